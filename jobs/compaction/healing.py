"""Rebuilds a Delta table that has a damaged or missing file, from Kafka.

The table goes back to the last batch before the damage, and compact reads the later records again,
as it does for a table that was restored from a copy. Nothing is deleted unless Kafka still has all
of those records. Otherwise the table stays as it is, and `status` reports the file.
"""

import contextlib
from dataclasses import replace
from functools import partial
from typing import Literal

import pyarrow as pa
import pyarrow.compute as pc

from mqtwin.connectors.delta.disk_sync import DamagedTransactionLogError, LocalTransactionLog
from mqtwin.connectors.delta.event_table import Checkpoint, EventTable
from mqtwin.connectors.delta.last_maintenance import read_last_maintenance
from mqtwin.connectors.delta.table_files import DataFile, TableFiles
from mqtwin.connectors.delta.table_lock import TableLock
from mqtwin.connectors.kafka.kafka_log import Extent, KafkaLog
from mqtwin.protocol.ledger import Ledger, Verdict
from mqtwin.runtime.logs import log
from mqtwin.schemas.errors import Problem, UnavailableError


def heal(table: EventTable, lock: TableLock, kafka: KafkaLog) -> set[str]:
    """Returns the paths of the data files that are still damaged."""
    files = TableFiles(table, lock)
    with lock.maintaining():
        damaged_entry = _repair_transaction_log(table, lock, kafka)
        if damaged_entry is not None:
            _record_damage(table, lock, damaged_entry)
        damaged = files.damaged() if table.open_files() else []
        if damaged and _go_back(table, files, damaged, kafka):
            log.warning("%s/%s is damaged; reading Kafka again", table.location, damaged[0].path)
            damaged = []
        if damaged_entry is None:
            _record_damage(table, lock, damaged[0].path if damaged else None)
    return {file.path for file in damaged}


def skip_repeats(kafka: KafkaLog, ledger: Ledger) -> None:
    """Clear a ledger's report of lost records, if none of them mattered.

    That is so when a truncated log has only repeats before the frame that continues the table.
    """
    ahead, harmless = ledger.copy(), (Verdict.REPEATED, Verdict.NO_EVENTS)
    with contextlib.closing(kafka.follow(ahead)) as tail:
        verdict, first = next((each for each in tail if each[0] not in harmless), (None, None))
    if first is not None and verdict == Verdict.ACCEPTED and not ahead.fault:
        for entry in kafka.read(ledger.offset, first.offset):
            ledger.admit(entry.offset, entry.header)
        ledger.lost = None


def _repair_transaction_log(table: EventTable, lock: TableLock, kafka: KafkaLog) -> str | None:
    """Returns the path of an entry that stays damaged, if there is one."""

    def can_go_back_to(version: int) -> bool:
        try:
            table.open_files(version)
            newest = _checkpoint_where(table, "true")
        except UnavailableError:
            return False
        return _can_resume_from(newest.ledger, kafka.extent())

    if lock.folder.local is None:
        return None
    try:
        with lock.committing(), table.trying("repair"):
            torn = LocalTransactionLog(lock.folder.local).repair(can_go_back_to)
    except DamagedTransactionLogError as damage:
        return damage.entry
    if torn:
        log.warning("%s: deleted what was torn in its log: %s", table.location, torn[:5])
    return None


def _checkpoint_where(
    table: EventTable, condition: str, order: Literal["asc", "desc"] = "desc"
) -> Checkpoint:
    """Batch 0, with an empty ledger, if no batch meets the condition."""
    return table.checkpoint_where(condition, order) or Checkpoint(0, Ledger(table.group))


def _can_resume_from(ledger: Ledger, extent: Extent) -> bool:
    needed = min(ledger.offset, ledger.held_offset or ledger.offset)
    return ledger.topic_id in ("", extent.topic_id) and extent.low <= needed <= extent.high


def _go_back(
    table: EventTable, files: TableFiles, damaged: list[DataFile], kafka: KafkaLog
) -> bool:
    """Delete every batch from the first damaged one on. False if Kafka lacks their records."""
    before = _checkpoint_where(table, f"batch < {min(file.first_batch for file in damaged):d}")
    unreadable = max((file.last_batch for file in damaged if file.fate == "aside"), default=0)
    readable = f"batch > {unreadable:d}"
    later = [_checkpoint_where(table, readable, "asc"), _checkpoint_where(table, readable, "desc")]
    batch, extent = before.batch, kafka.extent()
    is_same_log = all(
        each.ledger.topic_id in ("", extent.topic_id) and each.ledger.seen <= extent.high
        for each in later
        if each.batch > batch
    )
    if not (is_same_log and _can_resume_from(before.ledger, extent)):
        log.debug("%s cannot go back to batch %d: Kafka lacks what follows", table.location, batch)
        return False
    old = [file for file in files.live() if file.last_batch > batch]
    straddling = [file for file in old if file.first_batch <= batch]
    new = [add for file in straddling for add in files.rewrite([file], partial(_up_to, batch))]
    files.swap(old, new, deletes=True)
    return True


def _up_to(batch: int, rows: pa.RecordBatch) -> pa.RecordBatch:
    return rows.filter(pc.less_equal(rows["batch"], batch))


def _record_damage(table: EventTable, lock: TableLock, path: str | None) -> None:
    """Store for `status` which file cannot be healed, or that there is none."""
    damage = None
    if path is not None:
        damage = Problem(
            f"{table.location}/{path} is damaged or missing, and Kafka no longer has its events",
            next_step=f"put it back from a backup, or stop compact, move {lock.folder.location} "
            "away, start compact, and run `mqtwin reseed`",
        )
        log.error("%s", damage)
    last = read_last_maintenance(lock.folder)
    if last.damage != damage:
        replace(last, damage=damage).save(lock.folder)
