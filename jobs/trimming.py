"""Retention: what may go from the log and from the history.

Nothing goes that a site in the settings may need; one that does not answer counts as last seen.
The log goes only below a ledger that Delta holds. The history keeps what is pending at its floor.
The floor is raised first, and the rows go in one commit, so a crash changes no answer.
"""

from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from mqtwin.connectors.broker import Site
from mqtwin.connectors.delta import EventTable, places_of
from mqtwin.connectors.kafka import Log
from mqtwin.connectors.scratch import scratch_database
from mqtwin.connectors.sightings import last_sighting
from mqtwin.connectors.storage import Folder
from mqtwin.connectors.table_files import TableFiles
from mqtwin.jobs import lifetimes
from mqtwin.schemas import records, tables
from mqtwin.schemas.control import Role
from mqtwin.schemas.errors import UnavailableError
from mqtwin.schemas.ledger import Ledger
from mqtwin.schemas.positions import PLACE, Position
from mqtwin.schemas.roles import inherited
from mqtwin.schemas.settings import Settings
from mqtwin.schemas.tables import Moment

_HISTORY = tables.VIEWS["history"]
_PROGRESS = ("batch", "applied")


def needs(settings: Settings, group: str, ledger: Ledger) -> tuple[Position, Position]:
    """From where a standby needs the log; and a standby or an old primary the history."""
    in_log, in_history = [ledger.cut], []
    for name in settings.groups[group].sites:
        role, position = _whereabouts(settings, group, name)
        kept = inherited(ledger, name, position.epoch)
        if role == Role.STANDBY:
            in_log.append(position)
        elif kept is not None and position.epoch < ledger.epoch.number:
            in_history.append(Position(position.epoch, kept))  # `rejoin` reads from there
    return min(in_log), min(*in_log, *in_history, ledger.cut)


def _whereabouts(settings: Settings, group: str, name: str) -> tuple[Role, Position]:
    """Raises UnavailableError for a site that neither answers nor has been seen in a role."""
    try:
        with Site(settings, group, name) as site:
            state = site.state()
    except UnavailableError:
        seen = last_sighting(Folder(settings, group), name)
        if seen is None or seen.role == Role.UNASSIGNED:
            raise
        return seen.role, seen.position
    return state.role, state.position


def trim_log(settings: Settings, table: EventTable, applied: Position) -> int:
    """Returns the number of records deleted."""
    before = records.now_ms() - round(settings.maintain.keep_log * 1000)
    owed = table.first(
        f"select min(batch) as batch from events where {_HISTORY} and {tables.after(applied)}"
    )
    bound = f" and batch < {owed['batch']:d}" if owed and owed["batch"] is not None else ""
    row = table.first(
        f"select note from events where {tables.VIEWS['batches']} and time <= {before}{bound} "
        "order by batch desc"
    )
    if row is None:
        return 0
    ledger = Ledger.from_json(row["note"])
    # Capture may still need the seal of an epoch that has no frame, to finish a reseed.
    if ledger.fault or not ledger.epoch.head:
        return 0
    with Log(settings, table.group) as kafka:
        extent = kafka.extent()
        if ledger.topic_id != extent.topic_id or not extent.low < ledger.offset <= extent.high:
            return 0
        kafka.trim(ledger)
    return ledger.offset - extent.low


def trim_history(
    settings: Settings, table: EventTable, files: TableFiles, applied: Position
) -> int:
    """Returns the number of events deleted."""
    before = records.now_ms() - round(settings.maintain.keep_history * 1000)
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
        old, new = [], []
        for file in files.live():
            if file.first_batch > (last_batch or -1):
                break
            if file.fate == "aside":
                keep = (
                    partial(_without_progress, last_batch)
                    if file.first_batch < last_batch
                    else None
                )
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


def _without_progress(before_batch: int, rows: pa.RecordBatch) -> pa.RecordBatch:
    is_progress = pc.is_in(rows["kind"], pa.array(_PROGRESS))
    return rows.filter(pc.invert(pc.and_(is_progress, pc.less(rows["batch"], before_batch))))
