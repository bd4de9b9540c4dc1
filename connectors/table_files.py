"""A Delta table's files: rewriting them, and deleting those that no version needs.

A rewrite takes no lock. Its file is part of the table only from the commit that swaps it in, so a
crash leaves an unused file, which a later vacuum deletes.
"""

import json
import math
import re
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from deltalake import PostCommitHookProperties
from deltalake.transaction import AddAction, RemoveAction

from mqtwin.connectors.delta import EventTable, arrow_schema, gathered
from mqtwin.connectors.writers import Writer
from mqtwin.schemas import tables
from mqtwin.schemas.errors import UnavailableError
from mqtwin.schemas.records import now_ms
from mqtwin.schemas.tables import Moment

_STORED = arrow_schema(name for name in tables.COLUMNS if name != tables.PARTITION)
_MEASURED = tables.PROPERTIES["delta.dataSkippingStatsColumns"].split(",")
_ROW_GROUP_BYTES = 4 << 20  # replay reads a row group at a time
_NO_HOOKS = PostCommitHookProperties(create_checkpoint=False, cleanup_expired_logs=False)

Filter = Callable[[pa.RecordBatch], pa.RecordBatch]


@dataclass(frozen=True)
class DataFile:
    path: str
    fate: str
    size: int
    first_batch: int
    last_batch: int


class TableFiles:
    def __init__(self, table: EventTable, writer: Writer) -> None:
        self._table = table
        self._writer = writer
        self._folder = writer.folder

    def live(self) -> list[DataFile]:
        """The files of the version that the table was refreshed to, oldest first."""
        with self._table.trying("read"):
            rows = pa.table(self._table.version.get_add_actions(flatten=True)).to_pylist()
        found = [
            DataFile(
                unquote(row["path"]),
                row[f"partition.{tables.PARTITION}"],
                row["size_bytes"],
                row.get("min.batch") or 0,
                row.get("max.batch") or 2**62,
            )
            for row in rows
        ]
        return sorted(found, key=lambda file: (file.first_batch, file.last_batch))

    def rewrite(self, files: Sequence[DataFile], keep: Filter | None = None) -> list[AddAction]:
        """One file with the rows of some of one partition, in their order; none if it has none."""
        with tempfile.TemporaryDirectory(prefix="mqtwin-") as scratch:
            new = Path(scratch, "new")
            others = [name for name in _STORED.names if name not in ("body", "note")]
            ranges = []
            with pq.ParquetWriter(
                new, _STORED, use_dictionary=others, write_statistics=others
            ) as out:
                for rows in gathered(
                    self._rows(files, Path(scratch, "old"), keep), _ROW_GROUP_BYTES
                ):
                    out.write_table(rows, row_group_size=len(rows))
                    ranges.append(_range_of(rows))
            if not ranges:
                return []
            fate = files[0].fate
            path = f"{tables.PARTITION}={fate}/part-{uuid.uuid4()}.snappy.parquet"
            self._folder.upload(new, f"events/{path}")
            partition = {tables.PARTITION: fate}
            return [AddAction(path, new.stat().st_size, partition, now_ms(), False, _stats(ranges))]

    def swap(self, old: Sequence[DataFile], new: Sequence[AddAction], *, deletes: bool) -> None:
        """One commit. `deletes` tells readers of the table's changes that rows have gone."""
        with self._writer.turn():
            self._table.refresh()
            if not {file.path for file in old} <= {file.path for file in self.live()}:
                raise UnavailableError(f"{self._table.location} was changed meanwhile; try again")
            for add in new:
                add.data_change = deletes
            removes = [
                RemoveAction(file.path, deletes, now_ms(), file.size, {tables.PARTITION: file.fate})
                for file in old
            ]
            with self._table.trying("write"):
                version = self._table.version
                version.create_write_transaction(
                    [*removes, *new],
                    "append",
                    version.schema(),
                    [tables.PARTITION],
                    post_commithook_properties=_NO_HOOKS,
                )
        self._table.reopen()
        self._table.refresh()

    def raise_floor(self, floor: Moment) -> None:
        with self._writer.turn():
            self._table.refresh()
            with self._table.trying("write"):
                self._table.version.alter.set_table_properties(
                    {tables.FLOOR_PROPERTY: str(floor)}, raise_if_not_exists=False
                )

    def vacuum(self, keep_seconds: float) -> int:
        """Delete the files and log entries that have been unused for a time. Returns how many."""
        with self._writer.turn():
            self._table.refresh()
            with self._table.trying("list"):
                unused = self._table.version.vacuum(
                    math.ceil(keep_seconds / 3600),
                    dry_run=True,  # a real one commits twice
                    enforce_retention_duration=False,
                    full=True,
                )
        names = [*unused, *self._old_log_entries(time.time() - keep_seconds)]
        for name in names:
            self._folder.delete(f"events/{name}")
        return len(names)

    def _old_log_entries(self, before: float) -> list[str]:
        written = self._folder.times("events/_delta_log")
        versions = {name: int(name[:20]) for name in written if re.match(r"[0-9]{20}\.", name)}
        checkpoints = sorted(name for name in versions if name[20:] == ".checkpoint.parquet")
        # A reader may still be on the checkpoint before the newest.
        old = [versions[name] for name in checkpoints[:-1] if written[name] < before]
        first = max(old, default=0)
        return [f"_delta_log/{name}" for name in sorted(versions) if versions[name] < first]

    def _rows(
        self, files: Sequence[DataFile], copy: Path, keep: Filter | None
    ) -> Iterator[pa.RecordBatch]:
        for file in files:
            self._folder.download(f"events/{file.path}", copy)
            with self._table.trying("read"), pq.ParquetFile(copy) as parquet:
                for group in range(parquet.num_row_groups):
                    rows = parquet.read_row_group(group, _STORED.names, use_threads=False)
                    for batch in rows.cast(_STORED).to_batches():
                        yield batch if keep is None else keep(batch)


_Range = tuple[int, dict[str, tuple[int | None, int | None, int]]]
"""A number of rows; and each measured column's least and greatest value, and its nulls."""


def _range_of(rows: pa.Table) -> _Range:
    columns = {name: rows[name] for name in _MEASURED}
    return len(rows), {
        name: (pc.min(each).as_py(), pc.max(each).as_py(), each.null_count)
        for name, each in columns.items()
    }


def _stats(ranges: Sequence[_Range]) -> str:
    lows, highs, nulls = {}, {}, {}
    for name in _MEASURED:
        parts = [columns[name] for _, columns in ranges]
        nulls[name] = sum(part[2] for part in parts)
        if values := [value for part in parts for value in part[:2] if value is not None]:
            lows[name], highs[name] = min(values), max(values)
    count = sum(rows for rows, _ in ranges)
    return json.dumps(
        {"numRecords": count, "minValues": lows, "maxValues": highs, "nullCount": nulls}
    )
