"""Retention: what may be deleted from the Kafka log and from the history.

- What a site in the settings may still need is kept for up to `maintain.wait_for_site`. A site that
  does not answer counts as being where replay last saw it.
- The Kafka log is trimmed only below a ledger that Delta has.
- The history keeps the events of every message that is pending at its floor.
- The floor is raised first, and the rows then go in one commit, so a crash changes no answer.

When in doubt, trimming keeps more.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc
from duckdb import DuckDBPyConnection

from mqtwin.connectors.activemq.site_client import SiteClient
from mqtwin.connectors.delta.event_table import EventTable, places_of
from mqtwin.connectors.delta.last_seen import read_last_seen
from mqtwin.connectors.delta.logbook import trim_logbook
from mqtwin.connectors.delta.storage import Folder
from mqtwin.connectors.delta.table import DataFile
from mqtwin.connectors.delta.table_files import TableFiles
from mqtwin.connectors.kafka.kafka_log import KafkaLog
from mqtwin.connectors.scratch import scratch_database
from mqtwin.protocol.failover_steps import inherited
from mqtwin.queries import delays, lifetimes
from mqtwin.runtime.logs import log
from mqtwin.schemas import records, tables
from mqtwin.schemas.control import Role
from mqtwin.schemas.errors import MqtwinError
from mqtwin.schemas.positions import PLACE, Position
from mqtwin.schemas.settings import Settings
from mqtwin.schemas.tables import Moment, Rewrite

_HISTORY, _BATCHES = tables.VIEWS["history"], tables.VIEWS["batches"]
_SITE_TIMEOUT_SECONDS = 5.0
_REPORTED_SECONDS = 400 * 86400.0  # a yearly audit, and a month to spare


@dataclass(frozen=True)
class Limits:
    """The positions up to which the sites allow the Kafka log and the history to be trimmed."""

    in_log: Position
    in_history: Position
    reseed_deadlines: dict[str, int]
    """Each site that delays trimming, and the time in milliseconds when it no longer will."""
    needs: dict[str, Position]
    """The position after which each site needs the history, however long it has been away."""


def is_due(settings: Settings, table: EventTable) -> bool:
    """False while nothing is old enough to be trimmed, or to warn of a site that delays it."""
    old = f"{_BATCHES} and time <= {_ms_ago(_warning_age_seconds(settings))}"
    return table.first(f"select batch from events where {old}") is not None


def limits(settings: Settings, table: EventTable) -> Limits:
    """A standby needs the log and the history; a former primary only the history, to rejoin."""
    ledger, wait = table.refresh().ledger, settings.maintain.wait_for_site
    in_log, needs, reseed_deadlines = [ledger.cut], {}, {}
    for name in settings.groups[table.group].sites:
        role, position = _role_and_position(settings, table.group, name)
        kept = inherited(ledger, name, position.epoch)
        if role == Role.STANDBY:
            in_log.append(position)
        elif position.epoch > ledger.epoch.number:
            # Until Delta has its seal, any event may be stranded.
            needs[name] = table.floor.position
            continue
        elif kept is not None and position.epoch < ledger.epoch.number:
            position = Position(position.epoch, kept)  # `rejoin` reads from there
        else:
            continue
        log.debug("site %s (%s) needs the events after %s", name, role, position)
        needs[name] = position
        since = _offered_since(table, position)
        if (
            since
            and position >= table.floor.position
            and since <= _ms_ago(_warning_age_seconds(settings))
        ):
            reseed_deadlines[name] = since + round(max(wait, settings.maintain.keep_history) * 1000)
    overdue = f"batch <= {_last_batch(table, f'time <= {_ms_ago(wait)}')}"
    expired = min((lifetimes.last_commit(table, overdue) or Moment()).position, ledger.cut)
    in_history = min([ledger.cut, *needs.values()])
    found = Limits(max(min(in_log), expired), max(in_history, expired), reseed_deadlines, needs)
    log.debug(
        "group %s: the sites allow trimming up to %s in Kafka and %s in the history; "
        "no site is waited for up to %s",
        table.group,
        found.in_log,
        found.in_history,
        expired,
    )
    return found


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


def _warning_age_seconds(settings: Settings) -> float:
    wanted = settings.maintain
    return min(wanted.keep_log, wanted.keep_history, wanted.wait_for_site / 2)


def _ms_ago(seconds: float) -> int:
    return records.now_ms() - round(seconds * 1000)


def _role_and_position(settings: Settings, group: str, name: str) -> tuple[Role, Position]:
    """A site that neither answers nor was ever seen in a role may be an empty standby."""
    try:
        with SiteClient(settings, group, name, _SITE_TIMEOUT_SECONDS) as site:
            state = site.state()
    except MqtwinError as error:
        log.debug("site %s counts as it was last seen: %s", name, error.reason)
        last_seen = read_last_seen(Folder(settings, group), name)
        if last_seen is None or last_seen.role == Role.UNASSIGNED:
            return Role.STANDBY, Position(0, 0)
        return last_seen.role, last_seen.position
    return state.role, state.position


def trim_log(settings: Settings, table: EventTable, applied: Position) -> int:
    """Returns the number of records deleted."""
    before = _ms_ago(settings.maintain.keep_log)
    owed = _first_batch_after(table, applied)
    bound = "" if owed is None else f" and batch < {owed:d}"
    checkpoint = table.checkpoint_where(f"time <= {before}{bound}")
    if checkpoint is None:
        log.debug("group %s: no batch is both applied and older than keep_log", table.group)
        return 0
    ledger = checkpoint.ledger
    table.make_durable()
    # Capture may still need the seal of an epoch that has no frame, to finish a reseed.
    if ledger.fault or not ledger.epoch.head:
        why = ledger.fault or "its epoch has no frame"
        log.debug("group %s: Kafka is not trimmed to %s: %s", table.group, ledger.head, why)
        return 0
    with KafkaLog(settings, table.group) as kafka:
        extent = kafka.extent()
        if ledger.topic_id != extent.topic_id or not extent.low < ledger.offset <= extent.high:
            log.debug("group %s: Kafka has nothing to trim at %d", table.group, ledger.offset)
            return 0
        log.debug("group %s: trimming Kafka before offset %d", table.group, ledger.offset)
        kafka.trim(ledger)
    return ledger.offset - extent.low


def trim_history(
    settings: Settings, table: EventTable, files: TableFiles, applied: Position
) -> int:
    """Returns the number of events deleted."""
    before = _ms_ago(settings.maintain.keep_history)
    ledger = table.refresh().ledger
    found = lifetimes.last_commit(table, f"time <= {before} and {tables.up_to(applied)}")
    floor = max(found or Moment(), table.floor)
    lineage = lifetimes.lineage(table, ledger, floor.position)
    if floor == Moment() or lineage is None:
        log.debug("group %s: the history has no old commit outside a seed to trim to", table.group)
        return 0
    log.debug("group %s: trimming the history up to %s", table.group, floor.position)
    if floor > table.floor:
        _keep_for_reports(Folder(settings, table.group), table, floor)
        files.set_floor(table.group, floor)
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
        for file in (each for each in table.stored.files() if each.may_hold(table.group)):
            if file.first_batch > max(last_batch or -1, first_kept):
                break
            if file.fate == "aside":
                keep = partial(_from_batch, first_kept) if file.first_batch < first_kept else None
            else:
                places = doomed_in(database, file)
                keep = partial(_without, places) if len(places) else None
            if keep is not None:
                log.debug("group %s: rewriting %s without its trimmed rows", table.group, file.path)
                old.append(file)
                new += files.rewrite([file], partial(_sparing_others, table.group, keep))
    if old:
        files.swap(old, new, Rewrite.TRIM)
    return int(count)


def doomed_in(database: DuckDBPyConnection, file: DataFile) -> pa.Array:
    """The places in the database's table `doomed` that a file may hold."""
    found = database.sql(
        "select place from doomed where fate = ? and batch between ? and ?",
        params=[file.fate, file.first_batch, file.last_batch],
    )
    return found.to_arrow_table()["place"].combine_chunks()


def _keep_for_reports(folder: Folder, table: EventTable, floor: Moment) -> None:
    delays.store_before_trimming(folder, table, floor)
    delays.trim_stored(folder, _ms_ago(_REPORTED_SECONDS))
    trim_logbook(folder, _ms_ago(_REPORTED_SECONDS))


def _sparing_others(
    group: str, keep: Callable[[pa.RecordBatch], pa.Array], rows: pa.RecordBatch
) -> pa.RecordBatch:
    return rows.filter(pc.or_kleene(pc.not_equal(rows[tables.GROUP], group), keep(rows)))


def _without(places: pa.Array, rows: pa.RecordBatch) -> pa.Array:
    return pc.invert(pc.is_in(places_of(rows), places))


def _first_batch_to_keep(settings: Settings, table: EventTable, floor: Moment) -> int:
    """The oldest batch whose `aside` rows stay. Trimming Kafka needs the ledgers among them.

    An idle group adds such rows too, so they are trimmed even when no event is.
    """
    before = _ms_ago(max(settings.maintain.keep_history, settings.maintain.keep_log))
    return _last_batch(table, f"time <= {before} and {tables.up_to(floor.position)}")


def _from_batch(first: int, rows: pa.RecordBatch) -> pa.Array:
    return pc.greater_equal(rows["batch"], first)
