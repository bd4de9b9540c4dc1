"""Reads and writes the table's Parquet files. Each file that is written has one group's rows."""

import contextlib
import json
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from mqtwin.connectors.delta.event_table import gathered
from mqtwin.connectors.delta.table import arrow_schema
from mqtwin.schemas import tables

_SCHEMA = arrow_schema(name for name in tables.COLUMNS if name != tables.PARTITION)
_SMALL_COLUMNS = [name for name in _SCHEMA.names if name not in ("body", "note")]
_STATS_COLUMNS = tables.PROPERTIES["delta.dataSkippingStatsColumns"].split(",")
_ROW_GROUP_BYTES = 4 << 20  # replay reads a row group at a time
_MAX_PENDING_BYTES = 32 << 20

Rows = TypeVar("Rows", pa.RecordBatch, pa.Table)


def batches_in(path: Path) -> Iterator[pa.RecordBatch]:
    with pq.ParquetFile(path, page_checksum_verification=True) as parquet:
        for number in range(parquet.num_row_groups):
            yield from parquet.read_row_group(number, use_threads=False).to_batches()


def by_group(rows: Rows) -> Iterator[tuple[str, Rows]]:
    """Each run of rows of one group. Compact sorts a file by group, so a group has one run."""
    names = rows[tables.GROUP]
    runs = pc.run_end_encode(names.combine_chunks() if isinstance(rows, pa.Table) else names)
    start = 0
    for group, end in zip(runs.values.to_pylist(), runs.run_ends.to_pylist(), strict=True):
        yield group, rows.slice(start, end - start)
        start = end


class NewFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.pending_bytes = 0
        self._pending: list[pa.Table] = []
        self._writer: pq.ParquetWriter | None = None
        self._ends: list[pa.Table] = []
        """For each row group, the least and the greatest value of each statistics column."""
        self._nulls = dict.fromkeys(_STATS_COLUMNS, 0)
        self._count = 0

    def add(self, rows: pa.Table) -> None:
        self._pending.append(rows)
        self.pending_bytes += rows.nbytes
        if self.pending_bytes >= _ROW_GROUP_BYTES:
            self.flush()

    def flush(self) -> None:
        if not self._pending:
            return
        rows = pa.concat_tables(self._pending)
        self._pending, self.pending_bytes = [], 0
        self._writer = self._writer or pq.ParquetWriter(
            self.path,
            _SCHEMA,
            use_dictionary=_SMALL_COLUMNS,
            write_statistics=_SMALL_COLUMNS,
            write_page_checksum=True,
        )
        self._writer.write_table(rows, row_group_size=len(rows))
        self._count += len(rows)
        for name in _STATS_COLUMNS:
            self._nulls[name] += rows[name].null_count
        self._ends.append(
            pa.table({name: list(pc.min_max(rows[name]).values()) for name in _STATS_COLUMNS})
        )

    def close(self) -> None:
        if self._writer is not None:
            self._writer.close()

    def statistics(self) -> str:
        """In the form of Delta's transaction log."""
        ends = pa.concat_tables(self._ends)
        ranges = {name: pc.min_max(ends[name]).as_py() for name in _STATS_COLUMNS}
        known = {name: each for name, each in ranges.items() if each["min"] is not None}
        return json.dumps(
            {
                "numRecords": self._count,
                "minValues": {name: each["min"] for name, each in known.items()},
                "maxValues": {name: each["max"] for name, each in known.items()},
                "nullCount": self._nulls,
            }
        )


def _divided(rows: pa.Table) -> Iterator[tuple[str, pa.Table]]:
    """Each group's rows in order, as copies, since a slice would keep all rows in memory."""
    names = rows.select([tables.GROUP]).append_column("row", pa.array(range(len(rows))))
    runs = list(by_group(names.sort_by([(tables.GROUP, "ascending"), ("row", "ascending")])))
    if len(runs) == 1:
        yield runs[0][0], rows
        return
    rows = rows.combine_chunks()
    yield from ((group, rows.take(own["row"])) for group, own in runs)


def write_by_group(batches: Iterable[pa.RecordBatch], folder: Path) -> Sequence[NewFile]:
    """Write rows in their order, to one file for each group, in a bounded amount of memory."""
    files: dict[str, NewFile] = {}
    with contextlib.ExitStack() as stack:
        whole = (batch.select(_SCHEMA.names).cast(_SCHEMA) for batch in batches)
        for chunk in gathered(whole, _ROW_GROUP_BYTES):
            for group, rows in _divided(chunk):
                if group not in files:
                    files[group] = NewFile(folder / str(len(files)))
                    stack.callback(files[group].close)
                files[group].add(rows)
            while sum(each.pending_bytes for each in files.values()) > _MAX_PENDING_BYTES:
                max(files.values(), key=lambda each: each.pending_bytes).flush()
        for each in files.values():
            each.flush()
            each.close()
    return list(files.values())
