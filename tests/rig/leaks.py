"""Looks for a text wherever the pipeline keeps messages."""

from pathlib import Path

import pyarrow.compute as pc
import pyarrow.parquet as pq

from mqtwin.connectors.delta.table_lock import TableLock


def files_with(settings, text):
    """Every data file that has the text in a body, whether or not the table still lists it."""
    lock = TableLock(settings)
    with lock.maintaining(), lock.committing():
        paths = Path(settings.storage).glob("events/fate=*/*.parquet")
        return [path for path in paths if _has(path, text)]


def _has(path, text):
    content = path.read_bytes()
    if not content.endswith(b"PAR1") or len(content) == 4:  # its writer was killed
        return text.encode() in content
    return pc.any(pc.match_substring(pq.ParquetFile(path).read(["body"])["body"], text)).as_py()


def records_with(pair, text, start=0):
    """How many of Kafka's records have the text."""
    with pair.log() as log:
        extent = log.extent()
        records = log.read(max(start, extent.low), extent.high)
        return sum(text.encode() in record.record for record in records)
