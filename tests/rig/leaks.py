"""Looks for a text wherever the pipeline keeps messages."""

from pathlib import Path

import pyarrow.compute as pc
import pyarrow.parquet as pq


def files_with(settings, text):
    """Every data file that has the text in a body, whether or not the table still lists it."""
    found = []
    for path in Path(settings.storage).glob("events/fate=*/*.parquet"):
        bodies = pq.ParquetFile(path).read(["body"])["body"]
        if pc.any(pc.match_substring(bodies, text)).as_py():
            found.append(path)
    return found


def records_with(pair, text, start=0):
    """How many of Kafka's records have the text."""
    with pair.log() as log:
        extent = log.extent()
        records = log.read(max(start, extent.low), extent.high)
        return sum(text.encode() in record.record for record in records)
