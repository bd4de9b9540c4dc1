"""Looks for a text wherever the pipeline keeps messages."""

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from mqtwin.connectors.delta.table_lock import TableLock
from mqtwin.schemas.tables import FATES


def files_with(settings, text):
    """Every data file that has the text in a body, whether or not the table still lists it."""
    lock = TableLock(settings)
    with lock.maintaining(), lock.committing():
        folders = [f"events/fate={fate}" for fate in FATES]
        paths = [f"{each}/{name}" for each in folders for name in lock.folder.listing(each)]
        data = (path for path in paths if path.endswith(".parquet"))
        return [path for path in data if _has(lock.folder.read(path) or b"", text)]


def _has(content, text):
    if not content.endswith(b"PAR1") or len(content) == 4:  # its writer was killed
        return text.encode() in content
    bodies = pq.ParquetFile(pa.BufferReader(content)).read(["body"])["body"]
    return pc.any(pc.match_substring(bodies, text)).as_py()


def records_with(pair, text, start=0):
    """How many of Kafka's records have the text."""
    with pair.log() as log:
        extent = log.extent()
        records = log.read(max(start, extent.low), extent.high)
        return sum(text.encode() in record.record for record in records)
