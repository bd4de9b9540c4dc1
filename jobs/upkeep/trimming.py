"""Retention: what may go from the log and from the history.

What a site in the settings may need stays for `maintain.wait_for_site`; one that does not answer
counts as last seen.
The log goes only below a ledger that Delta holds. The history keeps what is pending at its floor.
The floor is raised first, and the rows go in one commit, so a crash changes no answer.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from mqtwin.connectors.activemq.site_client import SiteClient
from mqtwin.connectors.delta.event_table import EventTable, places_of
from mqtwin.connectors.delta.last_seen import last_sighting
from mqtwin.connectors.delta.storage import Folder
from mqtwin.connectors.delta.table_files import TableFiles
from mqtwin.connectors.kafka.kafka_log import KafkaLog
from mqtwin.connectors.scratch import scratch_database
from mqtwin.protocol.failover_steps import inherited
from mqtwin.protocol.ledger import Ledger
from mqtwin.queries import lifetimes
from mqtwin.schemas import records, tables
from mqtwin.schemas.control import Role
from mqtwin.schemas.errors import MqtwinError
from mqtwin.schemas.positions import PLACE, Position
from mqtwin.schemas.settings import Settings
from mqtwin.schemas.tables import Moment

_HISTORY, _BATCHES = tables.VIEWS["history"], tables.VIEWS["batches"]
_LOOK_SECONDS = 5.0


@dataclass(frozen=True)
class Needs:
    in_log: Position
    in_history: Position
    holds: dict[str, int]
    """Each site that holds trimming back, and the time at which it no longer will."""


def is_due(settings: Settings, table: EventTable) -> bool:
    """False while nothing is old enough to be trimmed, or to be told of."""
    old = f"{_BATCHES} and time <= {_ago(_notice_seconds(settings))}"
    return table.first(f"select batch from events where {old}") is not None


def needs(settings: Settings, table: EventTable) -> Needs:
    """From where a standby needs the log; and a standby or an old primary the history."""
    ledger, wait = table.refresh().ledger, settings.maintain.wait_for_site
    in_log, in_history, holds = [ledger.cut], [ledger.cut], {}
    for name in settings.groups[table.group].sites:
        role, position = _whereabouts(settings, table.group, name)
        kept = inherited(ledger, name, position.epoch)
        if role == Role.STANDBY:
            in_log.append(position)
        elif kept is not None and position.epoch < ledger.epoch.number:
            position = Position(position.epoch, kept)  # `rejoin` reads from there
        else:
            continue
        in_history.append(position)
        since = _offered_since(table, position)
        if since and position >= table.floor.position and since <= _ago(_notice_seconds(settings)):
            holds[name] = since + round(max(wait, settings.maintain.keep_history) * 1000)
    overdue = f"batch <= {_last_batch(table, f'time <= {_ago(wait)}')}"
    expired = min((lifetimes.last_commit(table, overdue) or Moment()).position, ledger.cut)
    return Needs(max(min(in_log), expired), max(min(in_history), expired), holds)


def _offered_since(table: EventTable, position: Position) -> int | None:
    """When Delta got the first event after a position. No site could have it before."""
    batch = _first_batch_after(table, position)
    if batch is None:
        return None
    row = table.first(f"select min(time) as time from events where {_BATCHES} and batch >= {batch}")
    return None if row is None else row["time"]


def _first_batch_after(table: EventTable, position: Position) -> int | None:
    row = table.first(
        f"select min(batch) as batch from events where {_HISTORY} and {tables.after(position)}"
    )
    return None if row is None else row["batch"]


def _last_batch(table: EventTable, condition: str) -> int:
    row = table.first(f"select max(batch) as batch from events where {_BATCHES} and {condition}")
    return int((row and row["batch"]) or 0)


def _notice_seconds(settings: Settings) -> float:
    wanted = settings.maintain
    return min(wanted.keep_log, wanted.keep_history, wanted.wait_for_site / 2)


def _ago(seconds: float) -> int:
    return records.now_ms() - round(seconds * 1000)


def _whereabouts(settings: Settings, group: str, name: str) -> tuple[Role, Position]:
    """A site that neither answers nor has been seen in a role may be a standby that lacks all."""
    try:
        with SiteClient(settings, group, name, _LOOK_SECONDS) as site:
            state = site.state()
    except MqtwinError:
        seen = last_sighting(Folder(settings, group), name)
        if seen is None or seen.role == Role.UNASSIGNED:
            return Role.STANDBY, Position(0, 0)
        return seen.role, seen.position
    return state.role, state.position


def trim_log(settings: Settings, table: EventTable, applied: Position) -> int:
    """Returns the number of records deleted."""
    before = _ago(settings.maintain.keep_log)
    owed = _first_batch_after(table, applied)
    bound = "" if owed is None else f" and batch < {owed:d}"
    row = table.first(
        f"select note from events where {_BATCHES} and time <= {before}{bound} order by batch desc"
    )
    if row is None:
        return 0
    ledger = Ledger.from_json(row["note"])
    table.make_durable()
    # Capture may still need the seal of an epoch that has no frame, to finish a reseed.
    if ledger.fault or not ledger.epoch.head:
        return 0
    with KafkaLog(settings, table.group) as kafka:
        extent = kafka.extent()
        if ledger.topic_id != extent.topic_id or not extent.low < ledger.offset <= extent.high:
            return 0
        kafka.trim(ledger)
    return ledger.offset - extent.low


def trim_history(
    settings: Settings, table: EventTable, files: TableFiles, applied: Position
) -> int:
    """Returns the number of events deleted."""
    before = _ago(settings.maintain.keep_history)
    ledger = table.refresh().ledger
    found = lifetimes.last_commit(table, f"time <= {before} and {tables.up_to(applied)}")
    floor = max(found or Moment(), table.floor)
    lineage = lifetimes.lineage(table, ledger, floor.position)
    if floor == Moment() or lineage is None:
        return 0
    if floor > table.floor:
        files.raise_floor(floor)
    with scratch_database() as database:
        lifetimes.load_keys(
            database, "old", table, f"{_HISTORY} and {tables.up_to(floor.position)}"
        )
        lifetimes.settle(database, f"from old where {lineage}")
        database.execute(f"""
            create table doomed as select fate, batch, {PLACE} as place from old
            where {PLACE} not in (select place from ({lifetimes.NEEDED}))
        """)
        ((count, last_batch),) = database.execute(
            "select count(*), max(batch) from doomed"
        ).fetchall()
        first_kept = _first_batch_to_keep(settings, table, floor)
        old, new = [], []
        for file in files.live():
            if file.first_batch > max(last_batch or -1, first_kept):
                break
            if file.fate == "aside":
                keep = partial(_from_batch, first_kept) if file.first_batch < first_kept else None
            else:
                found_rows: Any = database.sql(
                    "select place from doomed where fate = ? and batch between ? and ?",
                    params=[file.fate, file.first_batch, file.last_batch],
                ).to_arrow_table()
                places = found_rows["place"]
                keep = partial(_without, places.combine_chunks()) if len(places) else None
            if keep is not None:
                old.append(file)
                new += files.rewrite([file], keep)
    if old:
        files.swap(old, new, deletes=True)
    return int(count)


def _without(places: pa.Array, rows: pa.RecordBatch) -> pa.RecordBatch:
    return rows.filter(pc.invert(pc.is_in(places_of(rows), places)))


def _first_batch_to_keep(settings: Settings, table: EventTable, floor: Moment) -> int:
    """Of the rows that are no events, which an idle group has too. The log is trimmed by them."""
    before = _ago(max(settings.maintain.keep_history, settings.maintain.keep_log))
    return _last_batch(table, f"time <= {before} and {tables.up_to(floor.position)}")


def _from_batch(first: int, rows: pa.RecordBatch) -> pa.RecordBatch:
    return rows.filter(pc.greater_equal(rows["batch"], first))
