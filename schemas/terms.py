"""The terms of an epoch: its lease, the sites that may be promoted, and the safeguards in force.

A seal states them, and a heartbeat from the primary states each later version. So a failover
finds them in Kafka, whatever has become of the primary and whatever the settings file says.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Self

RULE = "rule."
STANDBY = "standby"
"""The one value of Rule.UNTIL."""


class Rule(StrEnum):
    """The safeguards that the plugin enforces. The key of each is RULE followed by its name."""

    SYNCHRONOUS = "synchronous"
    TIMEOUT_MS = "timeout_ms"
    ON_TIMEOUT = "on_timeout"
    MAX_OUTBOX_BYTES = "max_outbox_bytes"
    WHEN_FULL = "when_full"
    UNTIL = "until"
    """Present if a synchronous request waits for a standby too."""
    BRIDGES = "bridges"
    """Present if bridges are exact."""
    KEY = "key"
    """Present if bodies are encrypted: the id of the key."""
    RELAY = "relay"
    """If the standbys relay: followed by a dot and a site's name, the hosts of that site."""


KEY = RULE + Rule.KEY
KEY_SUFFIX = ".mqtwin-key"
"""A key's file is named by its id and this."""
_SYNCHRONOUS = RULE + Rule.SYNCHRONOUS
_TIMEOUT = RULE + Rule.TIMEOUT_MS
_ON_TIMEOUT = RULE + Rule.ON_TIMEOUT
_UPPER_BOUNDS = tuple(f"{RULE}{key}" for key in ("max_lag_ms", "max_events", "rate"))


@dataclass(frozen=True)
class Terms:
    lease_ms: int = 0
    """0 for no lease."""
    members: tuple[str, ...] | None = None
    """The sites whose promises the primary asks for. None if the epoch names no members;
    then only the Kafka log renews the lease."""
    rules: Mapping[str, str] = field(default_factory=dict, hash=False)
    """The safeguards, as the plugin stores them."""

    @classmethod
    def of(cls, fields: Mapping[str, str]) -> Self:
        """Read the terms from a record's attributes, or from a site's state."""
        return cls(
            number_in(fields, "lease_ms"),
            names_in(fields, "members"),
            {key: value for key, value in fields.items() if key.startswith(RULE)},
        )

    def fields(self) -> dict[str, str]:
        lease = {"lease_ms": str(self.lease_ms)} if self.lease_ms else {}
        members = {} if self.members is None else {"members": ",".join(self.members)}
        return {**lease, **members, **self.rules}

    def joined_by(self, names: Iterable[str], first_lease_ms: int) -> "Terms":
        """These terms with more members. An epoch that gets its first members also gets a lease."""
        added = set(names) - set(self.members or ())
        if not added:
            return self
        lease_ms = self.lease_ms or (first_lease_ms if self.members is None else 0)
        return Terms(lease_ms, tuple(sorted({*(self.members or ()), *added})), self.rules)


def number_in(fields: Mapping[str, str], key: str) -> int:
    """The number under a key; 0 if it is absent, or is not one that mqtwin could have written."""
    text = fields.get(key, "")
    return int(text) if text.isascii() and text.isdecimal() and len(text) < 10 else 0


def names_in(fields: Mapping[str, str], key: str) -> tuple[str, ...] | None:
    return tuple(filter(None, fields[key].split(","))) if key in fields else None


def waits_for_standby(rules: Mapping[str, str]) -> bool:
    return RULE + Rule.UNTIL in rules


def strongest(
    in_force: Mapping[str, str], wanted: Mapping[str, str], usable_keys: Iterable[str] | None = None
) -> dict[str, str]:
    """The wanted rules, with none weaker than the one in force: the settings may be stale.

    A key that is in force stays. With none, the wanted key is taken if it is among `usable_keys`.
    """
    rules = {**in_force, **wanted}
    if KEY in in_force:
        rules[KEY] = in_force[KEY]
    elif KEY in wanted and wanted[KEY] not in (usable_keys or ()):
        del rules[KEY]
    shared = in_force.keys() & wanted.keys()

    def extreme(key: str, *, highest: bool) -> None:
        if key in shared:
            rules[key] = (max if highest else min)(in_force[key], wanted[key], key=int)

    if _SYNCHRONOUS in shared:
        patterns = f"{wanted[_SYNCHRONOUS]}\n{in_force[_SYNCHRONOUS]}".splitlines()
        rules[_SYNCHRONOUS] = "\n".join(dict.fromkeys(patterns))
        if in_force[_ON_TIMEOUT] == "fail":
            rules[_ON_TIMEOUT] = "fail"
        elif wanted[_ON_TIMEOUT] != "fail":
            extreme(_TIMEOUT, highest=True)  # a shorter wait gives up on Kafka sooner
    extreme(RULE + Rule.MAX_OUTBOX_BYTES, highest=True)  # a smaller outbox breaks sooner
    for key in _UPPER_BOUNDS:
        extreme(key, highest=False)
    return rules
