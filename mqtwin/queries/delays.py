"""The worst exposure and lag of each minute, and the times for which they are unknown.

Before maintenance trims the history, it stores these figures in `GROUP/delays`, one file for each
day. So a report reaches further back than `maintain.keep_history`.
"""

import json
import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import pyarrow as pa

from mqtwin.connectors.delta.event_table import EventTable
from mqtwin.connectors.delta.storage import Folder
from mqtwin.connectors.scratch import load, scratch_database
from mqtwin.queries.arrivals import load_arrivals
from mqtwin.queries.blanks import blanks
from mqtwin.runtime.logs import log
from mqtwin.schemas import tables
from mqtwin.schemas.durations import describe_time
from mqtwin.schemas.positions import PLACE
from mqtwin.schemas.records import now_ms
from mqtwin.schemas.tables import Moment

MINUTE_MS = 60_000
_FOLDER = "delays"
_FIRST_SEED = "the first seed was being copied, so no standby could have taken over"
_UNREPORTED_MS = 15_000  # replay reports its arrivals every few seconds
_SLOTS = pa.schema(dict.fromkeys(("epoch", "sequence", "time", "exposure"), pa.int64()))

# Events are taken a tenth of a second at a time, which can overstate a lag by that much.
_WORST = f"""
    with placed as (select *, {PLACE} as place from slots),
    reached as (
        select placed.place, min(applied.time) as time
        from placed cross join (select distinct site from applied) standbys
        anti join leaders on leaders.epoch = placed.epoch and leaders.site = standbys.site
        asof join applied on applied.site = standbys.site and placed.place <= applied.place
        group by all
    )
    select placed.time // {MINUTE_MS} * {MINUTE_MS}, max(greatest(exposure, 0)), max(case
        when reached.time is not null then greatest(reached.time - placed.time, 0)
        when $now - placed.time > {_UNREPORTED_MS} then $now - placed.time
    end)
    from placed left join reached using (place) group by 1
"""


class Worst(NamedTuple):
    exposure_ms: int
    """From a commit until Kafka had it."""
    lag_ms: int | None
    """From a commit until the first standby had it, or until now if none has."""


class Unknown(NamedTuple):
    after: int
    before: int
    reason: str


@dataclass
class Delays:
    minutes: dict[int, Worst] = field(default_factory=dict)
    """By the start of the minute in which the events were committed."""
    unknown: list[Unknown] = field(default_factory=list)
    covered: list[tuple[int, int]] = field(default_factory=list)
    """The times that have been looked at. A minute inside them with no figure had no commit."""

    def add(self, other: Self) -> None:
        """Adding the same again changes nothing."""
        for minute, new in other.minutes.items():
            old = self.minutes.get(minute, new)
            lags = [each for each in (old.lag_ms, new.lag_ms) if each is not None]
            self.minutes[minute] = Worst(max(old[0], new[0]), max(lags, default=None))
        self.covered = joined([*self.covered, *other.covered])
        blanks_found = [*self.unknown, *other.unknown]
        self.unknown = sorted(
            Unknown(*span, reason)
            for reason in {each.reason for each in blanks_found}
            for span in joined(each[:2] for each in blanks_found if each.reason == reason)
        )


def joined(spans: Iterable[tuple[int, int]]) -> list[tuple[int, int]]:
    """In order, with those that touch made one."""
    result: list[tuple[int, int]] = []
    for start, end in sorted(spans):
        if result and start <= result[-1][1]:
            result[-1] = result[-1][0], max(result[-1][1], end)
        else:
            result.append((start, end))
    return result


def measure(table: EventTable, since_ms: int, until_ms: int, read_until_ms: int) -> Delays:
    """From what the history still has of a time. It has the standbys' arrivals up to the last."""
    ledger, floor = table.refresh().ledger, table.floor
    began = min((epoch.began for epoch in ledger.epochs if epoch.began), default=until_ms)
    start = max(since_ms, floor.time or began)
    if start >= until_ms:
        return Delays()
    slots = table.query(
        "select epoch, max(sequence) as sequence, min(time) as time, "
        f"max(log_time - time) as exposure from events where {tables.VIEWS['history']} "
        f"and {tables.after(floor.position)} and time >= {start:d} and time <= {until_ms:d} "
        "group by epoch, time / 100"
    )
    with scratch_database() as database:
        load(database, "slots", _SLOTS, (batch.cast(_SLOTS) for batch in slots))
        load_arrivals(database, table, ledger, f"time >= {start:d}")
        rows = database.execute(_WORST, {"now": read_until_ms}).fetchall()
    unknown = [
        Unknown(max(each.after, start), math.floor(min(each.before, until_ms)), each.reason)
        for each in blanks(table, ledger, start)
        if each.after < until_ms
    ]
    if not floor.time:
        first = table.first("select min(time) as time from events where kind = 'seeded'")
        whole_at = min((first and first["time"]) or until_ms, until_ms)
        unknown += [Unknown(start, whole_at, _FIRST_SEED)] if start < whole_at else []
    return Delays({row[0]: Worst(*row[1:]) for row in rows}, unknown, [(start, until_ms)])


def store_before_trimming(folder: Folder, table: EventTable, floor: Moment) -> None:
    """Keep the figures of the events between the table's floor and a higher one."""
    name = _name_of(floor.time)
    day = _read(folder, name)
    day.add(measure(table, 0, floor.time, now_ms()))
    stored = {"minutes": day.minutes, "unknown": day.unknown, "covered": day.covered}
    folder.write(f"{_FOLDER}/{name}", json.dumps(stored).encode())


def read_stored(folder: Folder, since_ms: int) -> Delays:
    found = Delays()
    for name in folder.listing(_FOLDER):
        if name.endswith(".json") and name >= _name_of(since_ms):
            found.add(_read(folder, name))
    return found


def trim_stored(folder: Folder, before_ms: int) -> None:
    for name in folder.listing(_FOLDER):
        if name < _name_of(before_ms):
            folder.delete(f"{_FOLDER}/{name}")


def _name_of(time_ms: int) -> str:
    """A file has the figures that were stored for the floors of one day."""
    return f"{describe_time(time_ms)[:10]}.json"


def _read(folder: Folder, name: str) -> Delays:
    """A file that is missing or damaged covers no time, so a report shows its times as unknown."""
    try:
        stored = json.loads(folder.read(f"{_FOLDER}/{name}") or b"")
        return Delays(
            {int(minute): Worst(*worst) for minute, worst in stored["minutes"].items()},
            [Unknown(*each) for each in stored["unknown"]],
            [(start, end) for start, end in stored["covered"]],
        )
    except (ValueError, TypeError, KeyError, AttributeError) as damage:
        log.debug("no figures in %s/%s: %r", _FOLDER, name, damage)
        return Delays()
