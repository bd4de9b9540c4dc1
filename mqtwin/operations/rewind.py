"""Makes an old primary a standby at the end of its epoch, by undoing its stranded events.

The work follows the number of those events, and no other site takes part. A destination in which
they cannot be undone (see protocol/undo.py) is rebuilt from the history. The site keeps its outbox
until the last step, so the command can be run again after a crash at any step.
"""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

from mqtwin.connectors.activemq.site_client import SiteClient
from mqtwin.connectors.delta.event_table import EventTable
from mqtwin.connectors.scratch import scratch_database, scratch_failures
from mqtwin.protocol.ledger import Ledger
from mqtwin.protocol.undo import Undo
from mqtwin.queries import contents, lifetimes
from mqtwin.runtime.logs import log
from mqtwin.schemas import records, tables
from mqtwin.schemas.positions import EpochRange, Position
from mqtwin.schemas.records import Header

_PART_BYTES = 4 << 20
_EVENT_BYTES = 512  # what an event costs beside its body
_LATER_COLUMNS = ("kind", "destination", "key", "subscription", "gone", "retroactive")

Event = dict[str, Any]


def rewind(site: SiteClient, table: EventTable, cut: Position, stranded: Iterable[Event]) -> bool:
    """Call once Delta has the outcome of every stranded commit.

    False, with nothing changed, if the history cannot take the site to the cut and on from there.
    """
    ledger = table.refresh().ledger
    is_seeded_since = any(each.seeded for each in ledger.epochs if each.number > cut.epoch)
    if is_seeded_since or cut < table.floor.position:
        return False
    state, undo = site.state(), Undo.of(stranded)
    resumes = state.position < state.dirty_until
    if not resumes:
        undo.follow(_later_events(table, ledger, cut, undo.changed))
    rebuilt = undo.changed if resumes else undo.to_rebuild
    if rebuilt and not _is_whole(table, ledger, cut):
        log.warning("the history up to %s lacks or repeats events, so a seed is needed", cut)
        return False
    log.info("taking site %s back from %s to %s", site.name, state.position, cut)
    events = itertools.chain(_removes(undo, rebuilt), _rebuilding(table, ledger, cut, rebuilt))
    parts = _parts(table.group, cut, events)
    site.rewind(state.position, cut, ledger.cut, parts, resumes=resumes)
    return True


def _is_whole(table: EventTable, ledger: Ledger, cut: Position) -> bool:
    """Counts the events from the newest seed, or the floor, as a rebuild would not miss one."""
    floor = table.floor.position
    for epoch in reversed(ledger.epochs):
        if floor.epoch <= epoch.number <= cut.epoch:
            after = floor.sequence if epoch.number == floor.epoch else 0
            span = EpochRange(epoch.number, after, max(after, epoch.cut))
            if table.count(tables.events_of(span)) != span.until - span.after:
                return False
            if epoch.seeded:
                break
    return True


def _later_events(
    table: EventTable, ledger: Ledger, cut: Position, destinations: set[str]
) -> Iterator[Event]:
    """Compaction never drops the remove of a message from an earlier epoch."""
    later = lifetimes.within(ledger, cut.epoch + 1, ledger.cut)
    kinds = f"{tables.VIEWS['compacted']} and kind in ('remove', 'subscribe')"
    for batch in table.read(_LATER_COLUMNS, f"{later} and {kinds} and {_among(destinations)}"):
        yield from batch.to_pylist()


def _removes(undo: Undo, rebuilt: set[str]) -> Iterator[Event]:
    for (destination, key), holders in undo.added.items():
        for name in () if destination in rebuilt else holders or [""]:
            # An ordinary ack would also move the subscription's mark of its last ack.
            yield records.event(
                "remove", destination, key=key, subscription=name, unmatched=bool(name)
            )


def _rebuilding(
    table: EventTable, ledger: Ledger, cut: Position, destinations: set[str]
) -> Iterator[Event]:
    if not destinations:
        return
    lineage = lifetimes.lineage(table, ledger, cut)
    assert lineage is not None, "a cut is never inside a seed"
    with scratch_failures(), scratch_database() as database:
        lifetimes.load_keys(database, "past", table, f"{lineage} and {_among(destinations)}")
        lifetimes.settle(database, "from past")
        for destination in sorted(destinations):
            log.info("rebuilding %s from the history", destination)
            yield records.event("delete", destination)
            yield from contents.as_events(table, database, destination)


def _among(destinations: set[str]) -> str:
    names = ", ".join(map(tables.text, sorted(destinations)))
    return f"destination in ({names})" if names else "false"


def _parts(group: str, cut: Position, events: Iterator[Event]) -> Iterator[bytes]:
    header = Header("segment", group, "", cut.epoch)
    part, size = [], 0
    for event in events:
        part.append(event)
        size += len(event["body"]) + _EVENT_BYTES
        if size >= _PART_BYTES:
            yield records.encode(header, part)
            part, size = [], 0
    if part:
        yield records.encode(header, part)
