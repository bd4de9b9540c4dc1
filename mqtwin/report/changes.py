"""Each change of primary in a period: the seals in the history, and what the logbook adds."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace

from mqtwin.connectors.delta.logbook import Deed, Entry
from mqtwin.protocol.change import Cause
from mqtwin.protocol.ledger import Epoch
from mqtwin.schemas.durations import describe_time


@dataclass(frozen=True)
class ChangeOfPrimary:
    """None stands for what is unknown."""

    time: str
    epoch: int
    old_primary: str | None
    primary: str
    cause: str
    kind: str | None = None
    by: str | None = None
    """The user and the machine of the command or the watcher."""
    outage_seconds: float | None = None
    """From when the old primary closed, or was last seen, until the new one took clients."""
    stranded_events: int | None = None
    merged_commits: int | None = None
    parked_commits: int | None = None
    given_up: str | None = None
    opened: bool | None = None
    """True if the site is known to have taken clients. A change can fail after its seal."""


def changes_of(
    epochs: Sequence[Epoch], entries: Sequence[Entry], since_ms: int
) -> list[ChangeOfPrimary]:
    """Oldest first. Either source may lack a change that the other has."""
    found = {
        (new.number, new.site): ChangeOfPrimary(
            describe_time(new.began),
            new.number,
            old.site,
            new.site,
            new.cause or Cause.OPERATOR,
            stranded_events=0 if new.drained else None,
            given_up=str(old.fault) if old.fault else None,
            opened=True if new.head else None,
        )
        for old, new in itertools.pairwise(epochs)
        if old.site not in ("", new.site) and new.began >= since_ms
    }
    for entry in (each for each in entries if each.deed == Deed.CHANGE and each.passed):
        key = entry.details["epoch"], entry.details["primary"]
        if key not in found or found[key].by is None:  # of two operators, the first
            found[key] = _with_entry(found.get(key), entry)
    changes = [
        replace(each, merged_commits=0, parked_commits=0) if each.stranded_events == 0 else each
        for each in sorted(found.values(), key=lambda change: change.time)
    ]
    counting = (Deed.RECOVERY, Deed.REJOIN)
    for rejoin in (each.details for each in entries if each.deed in counting and each.passed):
        replacing = [
            number
            for number, change in enumerate(changes)
            if change.opened
            and change.old_primary == rejoin["site"]
            and change.epoch > (rejoin["epoch"] or change.epoch)
        ]
        if replacing:
            names = ("stranded_events", "merged_commits", "parked_commits")
            counts = {name: rejoin[name] for name in names}
            changes[replacing[0]] = replace(changes[replacing[0]], **counts)
    return changes


def _with_entry(sealed: ChangeOfPrimary | None, entry: Entry) -> ChangeOfPrimary:
    told = entry.details
    change = sealed or ChangeOfPrimary(
        describe_time(told["opened"]),
        told["epoch"],
        told["old_primary"],
        told["primary"],
        told["cause"],
    )
    is_counted = told["stranded_events"] is not None
    return replace(
        change,
        opened=True,
        old_primary=told["old_primary"] or change.old_primary,
        kind=told["kind"],
        by=entry.by,
        outage_seconds=told["closed"] and max(told["opened"] - told["closed"], 0) / 1000,
        stranded_events=told["stranded_events"] if is_counted else change.stranded_events,
        given_up=told["given_up"] or change.given_up,
    )
