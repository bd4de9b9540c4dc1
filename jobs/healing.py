"""A table with a damaged or missing file goes back to the batch before it, if Kafka has the rest.

Compact then reads those records again, as it does for a table that was restored from a copy.
"""

from dataclasses import replace
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from mqtwin.connectors.delta import EventTable
from mqtwin.connectors.kafka import Log
from mqtwin.connectors.local_log import LocalLog
from mqtwin.connectors.table_files import DataFile, TableFiles
from mqtwin.connectors.upkeep import last_upkeep
from mqtwin.connectors.writers import Writer
from mqtwin.jobs.logs import log
from mqtwin.schemas import tables
from mqtwin.schemas.ledger import Ledger


def heal(table: EventTable, writer: Writer, kafka: Log) -> set[str]:
    """Returns the damaged files that are left."""
    files, folder = TableFiles(table, writer), writer.folder
    with writer.maintaining():
        with writer.turn(), table.trying("mend"):
            if folder.local is not None and (torn := LocalLog(folder.local).mend()):
                log.warning("%s: deleted what was torn in its log: %s", table.location, torn[:5])
        damaged = files.damaged() if table.open_files() else []
        if damaged and _go_back(table, files, damaged, kafka):
            log.warning("%s/%s is damaged; reading Kafka again", table.location, damaged[0].path)
            damaged = []
    damage = _advice(table, writer, damaged[0]) if damaged else ""
    if damage:
        log.error("%s", damage)
    if (upkeep := last_upkeep(folder)).damage != damage:
        replace(upkeep, damage=damage).save(folder)
    return {file.path for file in damaged}


def _go_back(table: EventTable, files: TableFiles, damaged: list[DataFile], kafka: Log) -> bool:
    row = table.first(
        f"select batch, note from events where {tables.VIEWS['batches']} "
        f"and batch < {min(file.first_batch for file in damaged):d} order by batch desc"
    )
    batch, ledger = (row["batch"], Ledger.from_json(row["note"])) if row else (0, Ledger(""))
    extent = kafka.extent()
    needed = min(ledger.offset, ledger.held_offset or ledger.offset)
    if ledger.topic_id not in ("", extent.topic_id) or not extent.low <= needed <= extent.high:
        return False
    old = [file for file in files.live() if file.last_batch > batch]
    straddling = [file for file in old if file.first_batch <= batch]
    new = [add for file in straddling for add in files.rewrite([file], partial(_up_to, batch))]
    files.swap(old, new, deletes=True)
    return True


def _up_to(batch: int, rows: pa.RecordBatch) -> pa.RecordBatch:
    return rows.filter(pc.less_equal(rows["batch"], batch))


def _advice(table: EventTable, writer: Writer, file: DataFile) -> str:
    return (
        f"{table.location}/{file.path} is damaged or missing, and Kafka no longer has its events; "
        f"put it back from a backup, or stop compact, move {writer.folder.location} away, start "
        "compact, and run `mqtwin reseed`"
    )
