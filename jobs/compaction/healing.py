"""A table with a damaged or missing file goes back to the batch before it, if Kafka has the rest.

Compact then reads those records again, as it does for a table that was restored from a copy.
"""

import contextlib
from dataclasses import replace
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from mqtwin.connectors.delta.disk_sync import DamagedLogError, LocalLog
from mqtwin.connectors.delta.event_table import Checkpoint, EventTable
from mqtwin.connectors.delta.last_maintenance import read_last_maintenance
from mqtwin.connectors.delta.table_files import DataFile, TableFiles
from mqtwin.connectors.delta.table_lock import TableLock
from mqtwin.connectors.kafka.kafka_log import Extent, KafkaLog
from mqtwin.protocol.ledger import Ledger, Verdict
from mqtwin.runtime.logs import log
from mqtwin.schemas import tables
from mqtwin.schemas.errors import UnavailableError


def heal(table: EventTable, writer: TableLock, kafka: KafkaLog) -> set[str]:
    """Returns the damaged data files that are left."""
    files = TableFiles(table, writer)
    with writer.maintaining():
        damage = _mend_log(table, writer, kafka)
        if damage:
            _tell(table, writer, damage)
        damaged = files.damaged() if table.open_files() else []
        if damaged and _go_back(table, files, damaged, kafka):
            log.warning("%s/%s is damaged; reading Kafka again", table.location, damaged[0].path)
            damaged = []
        if not damage:
            _tell(table, writer, damaged[0].path if damaged else "")
    return {file.path for file in damaged}


def skip_repeats(kafka: KafkaLog, ledger: Ledger) -> None:
    """A log that was cut short may go on where the table ends. Then nothing is lost after all."""
    ahead, old = ledger.copy(), (Verdict.REPEATED, Verdict.NOTED)
    with contextlib.closing(kafka.follow(ahead)) as tail:
        verdict, first = next((each for each in tail if each[0] not in old), (None, None))
    if first is not None and verdict == Verdict.ACCEPTED and not ahead.fault:
        for entry in kafka.read(ledger.offset, first.offset):
            ledger.admit(entry.offset, entry.header)
        ledger.lost = None


def _mend_log(table: EventTable, writer: TableLock, kafka: KafkaLog) -> str:
    """Returns the name of an entry that stays damaged, or nothing."""

    def can_go_back_to(version: int) -> bool:
        try:
            table.open_files(version)
            newest = _batch_where(table, "true")
        except UnavailableError:
            return False
        return _can_read_on(newest.ledger, kafka.extent())

    if writer.folder.local is None:
        return ""
    try:
        with writer.committing(), table.trying("mend"):
            torn = LocalLog(writer.folder.local).mend(can_go_back_to)
    except DamagedLogError as entry:
        return str(entry)
    if torn:
        log.warning("%s: deleted what was torn in its log: %s", table.location, torn[:5])
    return ""


def _batch_where(table: EventTable, condition: str, order: str = "desc") -> Checkpoint:
    row = table.first(
        f"select batch, note from events where {tables.VIEWS['batches']} and {condition} "
        f"order by batch {order}"
    )
    if row is None:
        return Checkpoint(0, Ledger(table.group))
    return Checkpoint(row["batch"], Ledger.from_json(row["note"]))


def _can_read_on(ledger: Ledger, extent: Extent) -> bool:
    needed = min(ledger.offset, ledger.held_offset or ledger.offset)
    return ledger.topic_id in ("", extent.topic_id) and extent.low <= needed <= extent.high


def _go_back(
    table: EventTable, files: TableFiles, damaged: list[DataFile], kafka: KafkaLog
) -> bool:
    before = _batch_where(table, f"batch < {min(file.first_batch for file in damaged):d}")
    unreadable = max((file.last_batch for file in damaged if file.fate == "aside"), default=0)
    later = [_batch_where(table, f"batch > {unreadable:d}", each) for each in ("asc", "desc")]
    batch, extent = before.batch, kafka.extent()
    is_same_log = all(
        each.ledger.topic_id in ("", extent.topic_id) and each.ledger.seen <= extent.high
        for each in later
        if each.batch > batch
    )
    if not (is_same_log and _can_read_on(before.ledger, extent)):
        return False
    old = [file for file in files.live() if file.last_batch > batch]
    straddling = [file for file in old if file.first_batch <= batch]
    new = [add for file in straddling for add in files.rewrite([file], partial(_up_to, batch))]
    files.swap(old, new, deletes=True)
    return True


def _up_to(batch: int, rows: pa.RecordBatch) -> pa.RecordBatch:
    return rows.filter(pc.less_equal(rows["batch"], batch))


def _tell(table: EventTable, writer: TableLock, name: str) -> None:
    """Leave word for `status` of a file that cannot be healed, or that there is none."""
    damage = name and (
        f"{table.location}/{name} is damaged or missing, and Kafka no longer has its events; "
        f"put it back from a backup, or stop compact, move {writer.folder.location} away, start "
        "compact, and run `mqtwin reseed`"
    )
    if damage:
        log.error("%s", damage)
    if (upkeep := read_last_maintenance(writer.folder)).damage != damage:
        replace(upkeep, damage=damage).save(writer.folder)
