"""The terms of an epoch: its lease, the sites that may be promoted, and the safeguards in force.

A seal states them, and a heartbeat of the primary's states each later version. So a failover
finds them in the log, whatever has become of the primary and whatever the settings file says.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Self

RULE = "rule."
_SYNCHRONOUS, _TIMEOUT, _ON_TIMEOUT = (
    f"{RULE}{key}" for key in ("synchronous", "timeout_ms", "on_timeout")
)
_UPPER_BOUNDS = tuple(f"{RULE}{key}" for key in ("max_lag_ms", "max_events", "rate"))


@dataclass(frozen=True)
class Terms:
    lease_ms: int = 0
    """0 for no lease."""
    members: tuple[str, ...] | None = None
    """The sites whose promises the primary asks for. None in an epoch that names none, whose
    lease only the log renews."""
    rules: Mapping[str, str] = field(default_factory=dict, hash=False)
    """The safeguards, as the plugin stores them."""

    @classmethod
    def of(cls, fields: Mapping[str, str]) -> Self:
        """From a record's attributes, or from a site's state."""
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
        """With more members. An epoch that names its first ones also gets a lease."""
        added = set(names) - set(self.members or ())
        if not added:
            return self
        lease_ms = self.lease_ms or (first_lease_ms if self.members is None else 0)
        return Terms(lease_ms, tuple(sorted({*(self.members or ()), *added})), self.rules)


def number_in(fields: Mapping[str, str], key: str) -> int:
    """0 for a number that is absent, or that no mqtwin wrote."""
    text = fields.get(key, "")
    return int(text) if text.isascii() and text.isdecimal() and len(text) < 10 else 0


def names_in(fields: Mapping[str, str], key: str) -> tuple[str, ...] | None:
    return tuple(filter(None, fields[key].split(","))) if key in fields else None


def strongest(in_force: Mapping[str, str], wanted: Mapping[str, str]) -> dict[str, str]:
    """The wanted rules, but none weaker than it is now: the settings file may be a stale one."""
    rules = {**in_force, **wanted}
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
    extreme(f"{RULE}max_outbox_bytes", highest=True)  # a smaller outbox breaks sooner
    for key in _UPPER_BOUNDS:
        extreme(key, highest=False)
    return rules
