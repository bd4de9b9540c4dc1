"""Gathers one group's report. Its dataclasses are the JSON: add keys, and change none."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from mqtwin.connectors.delta.event_table import EventTable
from mqtwin.connectors.delta.last_alive import read_last_alive
from mqtwin.connectors.delta.logbook import Deed, read_logbook
from mqtwin.connectors.delta.storage import Folder
from mqtwin.queries import delays, lifetimes
from mqtwin.queries.blanks import refuse_unless_known
from mqtwin.queries.delays import MINUTE_MS, Delays, Unknown
from mqtwin.report.changes import ChangeOfPrimary, changes_of
from mqtwin.schemas.durations import describe_time
from mqtwin.schemas.errors import CannotTellError
from mqtwin.schemas.settings import Settings


@dataclass(frozen=True)
class Period:
    start: str
    end: str
    seconds: float
    reason: str | None = None


@dataclass(frozen=True)
class Measure:
    worst_seconds: float | None
    """None if no commit of the period could be measured."""
    within_objective: bool | None
    breaches: list[Period]
    """The minutes in which a commit was made that took longer than the objective."""
    minutes: dict[str, float]
    """The worst seconds of each minute that had a commit."""


@dataclass(frozen=True)
class Activity:
    time: str
    kind: Deed
    passed: bool | None
    summary: str
    by: str


@dataclass(frozen=True)
class GroupReport:
    rpo: Measure
    lag: Measure
    changes: list[ChangeOfPrimary]
    activities: list[Activity]
    """Drills, rehearsals, verifies, audits, rejoins, erasures, and changes that failed."""
    unknown: list[Period]


def gather(settings: Settings, group: str, since_ms: int, until_ms: int) -> GroupReport:
    table, folder = EventTable(settings, group).existing(), Folder(settings, group)
    end, tail = _end_of_history(settings, table, until_ms)
    alive = read_last_alive(folder)
    found = delays.measure(table, since_ms, end, min(end, alive.time if alive else end))
    found.add(delays.read_stored(folder, since_ms))  # later, as maintenance may trim meanwhile
    entries, unreadable = read_logbook(folder, since_ms)
    unknown = [*found.unknown, *_uncovered(found, since_ms, end), *tail]
    unknown += [Unknown(time, time, "an entry of the logbook is damaged") for time in unreadable]
    minutes = {at: worst for at, worst in found.minutes.items() if at + MINUTE_MS > since_ms}
    lags = {at: worst.lag_ms for at, worst in minutes.items() if worst.lag_ms is not None}
    return GroupReport(
        rpo=_measure({at: worst.exposure_ms for at, worst in minutes.items()}, settings.objective),
        lag=_measure(lags, settings.objective),
        changes=changes_of(table.refresh().ledger.epochs, entries, since_ms),
        activities=[
            Activity(describe_time(each.time), each.deed, each.passed, each.summary, each.by)
            for each in entries
            if not (each.deed in (Deed.CHANGE, Deed.RECOVERY) and each.passed)
        ],
        unknown=[
            _period(max(each.after, since_ms), each.before, each.reason)
            for each in sorted(unknown)
            if each.before >= since_ms
        ],
    )


def _end_of_history(
    settings: Settings, table: EventTable, until_ms: int
) -> tuple[int, list[Unknown]]:
    """Up to when the history is known to have every commit, and why not up to the present."""
    try:
        refuse_unless_known(settings, table, until_ms)
    except CannotTellError as error:
        last = max(lifetimes.last_commit(table, "true") or table.floor, table.floor)
        return min(last.time, until_ms), [Unknown(min(last.time, until_ms), until_ms, error.reason)]
    return until_ms, []


def _uncovered(found: Delays, since_ms: int, until_ms: int) -> Iterator[Unknown]:
    reached, reason = since_ms, "the group did not replicate yet, or that history is gone"
    for start, end in [*found.covered, (until_ms, until_ms)]:
        if min(start, until_ms) > reached:
            yield Unknown(reached, min(start, until_ms), reason)
        if end > reached:
            reached, reason = end, "that history is gone, and no figures were kept of it"


def _measure(worst_ms: Mapping[int, int], objective_seconds: float) -> Measure:
    seconds = {minute: worst_ms[minute] / 1000 for minute in sorted(worst_ms)}
    late = [(at, at + MINUTE_MS) for at, worst in seconds.items() if worst > objective_seconds]
    return Measure(
        worst_seconds=max(seconds.values(), default=None),
        within_objective=not late if seconds else None,
        breaches=[_period(*span) for span in delays.joined(late)],
        minutes={describe_time(minute): worst for minute, worst in seconds.items()},
    )


def _period(start_ms: int, end_ms: int, reason: str | None = None) -> Period:
    return Period(
        describe_time(start_ms), describe_time(end_ms), (end_ms - start_ms) / 1000, reason
    )
