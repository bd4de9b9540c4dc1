"""Works out what takes an old primary's stranded events back, from their keys alone.

A stranded add is undone by a remove. A stranded remove or update cannot be undone, because a store
cannot put a message back in its place. It need not be, if the new primary has since removed that
message too: both stores are equal again once the old primary has followed it that far. Every other
destination that a stranded event has changed must be rebuilt.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from mqtwin.protocol.stranded import Key


@dataclass
class Undo:
    added: dict[Key, list[str]] = field(default_factory=dict)
    """The stranded messages that are still stored, with the subscriptions that got each."""
    changed: set[str] = field(default_factory=set)
    """Every destination whose messages or subscriptions the stranded events have changed."""
    _reshaped: set[str] = field(default_factory=set)
    _acknowledged: set[str] = field(default_factory=set)
    _unmatched: set[tuple[Key, str | None]] = field(default_factory=set)
    """The removes that the new primary has yet to repeat. None asks for the message's last one."""

    @classmethod
    def of(cls, stranded: Iterable[Mapping[str, Any]]) -> Self:
        undo = cls()
        for event in stranded:
            kind, key = event["kind"], (event["destination"], event["key"])
            if kind == "create":  # which is always merged
                continue
            undo.changed.add(key[0])
            if kind == "add":
                undo.added[key] = event["holders"]
            elif kind not in ("remove", "update"):
                undo._reshaped.add(key[0])
            elif key not in undo.added:
                undo._unmatched.add((key, event["subscription"] if kind == "remove" else None))
                undo._acknowledged.add(key[0])
            elif kind == "remove" and event["gone"]:
                del undo.added[key]
        return undo

    def follow(self, later: Iterable[Mapping[str, Any]]) -> None:
        """Take in the removes and subscribes of the later epochs, in any order."""
        for event in later:
            key = (event["destination"], event["key"])
            if event["kind"] == "remove":
                self._unmatched.discard((key, event["subscription"]))
                if event["gone"]:
                    self._unmatched.discard((key, None))
            elif event["retroactive"] and key[0] in self._acknowledged:
                self._reshaped.add(key[0])  # it may have got a message that the old site lacks

    @property
    def to_rebuild(self) -> set[str]:
        return self._reshaped | {destination for (destination, _), _ in self._unmatched}
