"""Compares a standby's store with the primary's, while both go on working.

1. Record the primary's position B, and scan its store.
2. Wait until the standby has all that the primary had when that scan ended, and scan its store.
3. Record the position Q up to which the standby may have been changed meanwhile.
4. A message that no event in (B, Q] touched was the same throughout, and must be in both scans,
   with one content and in one order. The history shows which were touched.

A broken standby stays where it is, so its range starts at its own position.
"""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
from duckdb import DuckDBPyConnection

from mqtwin.connectors.activemq.site_client import SiteClient
from mqtwin.connectors.delta.event_table import EventTable
from mqtwin.connectors.delta.logbook import Deed, Entry
from mqtwin.connectors.scratch import load, scratch_database
from mqtwin.monitor.survey import survey
from mqtwin.monitor.wait import wait
from mqtwin.runtime.logs import log
from mqtwin.runtime.recording import record, recording_errors
from mqtwin.schemas import tables
from mqtwin.schemas.control import INTERNAL, Role
from mqtwin.schemas.errors import CannotTellError, Problem, RefusedError
from mqtwin.schemas.positions import EpochRange, Position
from mqtwin.schemas.settings import Settings

# While its clients write, a primary's scan rests this many times as long as it works.
_REST_RATIO = 1.5
_STORED = pa.schema(
    {"destination": pa.string(), "key": pa.string(), "place": pa.int64(), "digest": pa.int64()}
)
_TOUCHED = pa.schema({"destination": pa.string(), "key": pa.string(), "is_structural": pa.bool_()})

# A destination is a row with no key and the place -2. A subscription has the place -1.
_COMPARED = """
    create table compared as
    select destination, key, p.place as here, s.place as there, p.digest = s.digest as is_same
    from on_primary p full join on_standby s using (destination, key)
    anti join touched using (destination, key)
    anti join (select destination from touched where is_structural) using (destination)
"""
_DIFFERENCES = """
    with judged as (
        select destination, key,
            case when there is null then 'missing' when here is null then 'extra' else 'changed' end
            || case coalesce(here, there)
                when -2 then ' destination' when -1 then ' subscriptions' else ' messages'
            end as kind
        from compared where is_same is not true
        union all
        select destination, key, 'messages out of order' from compared
        where here >= 0 and there >= 0
        qualify there < lag(there) over (partition by destination order by here)
    )
    select destination, kind, count(*), min(nullif(key, ''), 5)
    from judged group by all order by all
"""


@dataclass(frozen=True)
class Difference:
    destination: str
    kind: str
    """How the standby differs, such as "missing messages" or "messages out of order"."""
    count: int
    examples: list[str]


@dataclass(frozen=True)
class Verification:
    primary: str
    standby: str
    destinations: int
    compared: int
    changing: int
    """Messages that were sent or consumed during the scans, and so were not compared."""
    skipped: list[str]
    """Destinations that were deleted, or whose subscriptions changed, during the scans."""
    differences: list[Difference]
    broken: str
    """Why the standby takes no more events; empty if it does, as `verify --json` prints it."""

    @property
    def is_equal(self) -> bool:
        return not self.differences and not self.broken


def verify(settings: Settings, group: str, timeout_seconds: float = 300) -> list[Verification]:
    """One result for each standby. The timeout bounds each wait for the standbys."""
    with recording_errors(settings, group, Deed.VERIFY):
        results = _verify(settings, group, timeout_seconds)
    for each in results:
        verdict = "equals" if each.is_equal else "DIFFERS from"
        summary = f"site {each.standby} {verdict} site {each.primary}: {each.compared:,} messages"
        record(settings, group, Entry(Deed.VERIFY, each.is_equal, summary))
    return results


def _verify(settings: Settings, group: str, timeout_seconds: float) -> list[Verification]:
    wait(settings, group, timeout_seconds, ignore_broken=True)
    observed = survey(settings, group)
    if observed.silent:
        silence = Problem.combined(error.problem for error in observed.errors.values())
        raise CannotTellError(silence.reason, silence.next_step)
    standbys = [name for name, state in observed.sites.items() if state.role == Role.STANDBY]
    with (
        SiteClient(settings, group, str(observed.primary)) as primary,
        scratch_database() as database,
    ):
        start = primary.barrier()
        _scan(database, "on_primary", primary, start.scope)
        reached = wait(settings, group, timeout_seconds, ignore_broken=True)
        results = []
        for name in standbys:
            with SiteClient(settings, group, name) as standby:
                first = min(start.position, standby.state().position)
                _scan(database, "on_standby", standby, start.scope)
                state = standby.barrier()
            last = max(reached, state.position, state.dirty_until)
            if last.epoch != first.epoch:
                raise RefusedError(
                    "a new epoch began during the scans", next_step="run `mqtwin verify` again"
                )
            log.debug("site %s: not comparing what changed from %s to %s", name, first, last)
            _await_history(observed.table, last, timeout_seconds)
            _load_touched(database, observed.table, first, last)
            results.append(_compare(database, primary.name, name, state.broken or ""))
    return results


def _scan(database: DuckDBPyConnection, name: str, site: SiteClient, scope: str) -> None:
    log.info("reading the store of site %s", site.name)
    load(
        database,
        name,
        _STORED,
        (pa.RecordBatch.from_pylist(p, _STORED) for p in _pages(site, scope)),
    )


def _pages(site: SiteClient, scope: str) -> Iterator[list[dict[str, Any]]]:
    position = site.state().position
    for destination, depth in site.depths(scope).items():
        after, is_first = -1, True
        # Messages that were there at the start come before all later ones, so this loop ends.
        while is_first or depth > 0:
            started = time.monotonic()
            page = site.scan(destination, after)
            if is_first and _must_be_on_both_sites(destination, is_empty=not page):
                yield [{"destination": destination, "key": "", "place": -2, "digest": 0}]
            yield [{**row, "destination": destination} for row in page]
            places = [row["place"] for row in page if row["place"] >= 0]
            if not places:
                break
            after, depth, is_first = places[-1], depth - len(places), False
            state = site.state()
            if state.serving and state.position != position:
                position = state.position
                time.sleep((time.monotonic() - started) * _REST_RATIO)


def _must_be_on_both_sites(destination: str, *, is_empty: bool) -> bool:
    """False for a destination that one store may have and the other lack, with nothing wrong.

    An internal queue is created by its first record, which compaction may have dropped. KahaDB
    deletes a topic with its last subscription, and creates the topic again at any later read.
    """
    is_bare_topic = is_empty and destination.startswith("topic://")
    return not (destination.startswith(INTERNAL) or is_bare_topic)


def _await_history(table: EventTable, end: Position, timeout_seconds: float) -> None:
    late = Problem(f"Delta does not reach {end}", "check `storage`, and that compact runs")
    table.await_ledger(lambda now: now.head >= end, timeout_seconds, late)


def _load_touched(
    database: DuckDBPyConnection, table: EventTable, start: Position, end: Position
) -> None:
    structural = "kind in ('delete', 'subscribe', 'unsubscribe') as is_structural"
    span = tables.events_of(EpochRange(end.epoch, start.sequence, end.sequence))
    found = table.scan(f'destination, "key", {structural}', span)
    load(database, "touched", _TOUCHED, (batch.cast(_TOUCHED) for batch in found))


def _compare(database: DuckDBPyConnection, primary: str, standby: str, broken: str) -> Verification:
    def rows(sql: str) -> list[tuple[Any, ...]]:
        return database.execute(sql).fetchall()

    database.execute(f"drop table if exists compared; {_COMPARED}")
    ((destinations, compared),) = rows(
        "select count(*) filter (here = -2), count(*) filter (here >= 0) from compared"
    )
    ((scanned,),) = rows("select count(*) from on_primary where place >= 0")
    skipped = rows("select distinct destination from touched where is_structural order by all")
    differences = [
        Difference(destination, kind, count, examples or [])
        for destination, kind, count, examples in rows(_DIFFERENCES)
    ]
    names = [name for (name,) in skipped]
    return Verification(
        primary, standby, destinations, compared, scanned - compared, names, differences, broken
    )
