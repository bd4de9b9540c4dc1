"""A Delta table's files: rewriting them, and deleting those that no version needs.

A rewrite takes no lock. Its file is part of the table only from the commit that swaps it in, so a
crash leaves an unused file, which a later vacuum deletes.

deltalake says which files are unused, and cleans up Delta's transaction log. Its other operations
do not fit. `optimize` mixes the order of rows, which replay needs to skip row groups. `optimize`
and `vacuum` would keep the commit lock while they rewrite or delete. `delete` takes no list of
positions.
"""

import collections
import json
import logging
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from deltalake import PostCommitHookProperties
from deltalake.transaction import AddAction, RemoveAction

from mqtwin.connectors.delta.disk_sync import LocalTransactionLog, version_in
from mqtwin.connectors.delta.event_table import EventTable, arrow_schema, gathered
from mqtwin.connectors.delta.last_maintenance import read_last_maintenance
from mqtwin.connectors.delta.storage import Listed
from mqtwin.connectors.delta.table_lock import TableLock
from mqtwin.schemas import tables
from mqtwin.schemas.errors import UnavailableError
from mqtwin.schemas.records import now_ms
from mqtwin.schemas.tables import Moment

_FILE_SCHEMA = arrow_schema(name for name in tables.COLUMNS if name != tables.PARTITION)
_STATS_COLUMNS = tables.PROPERTIES["delta.dataSkippingStatsColumns"].split(",")
_ROW_GROUP_BYTES = 4 << 20  # replay reads a row group at a time
_IN_FLIGHT_SECONDS = 600  # on S3, a younger file may be on its way into another process's commit
_NO_HOOKS = PostCommitHookProperties(create_checkpoint=False, cleanup_expired_logs=False)

log = logging.getLogger("mqtwin")

Filter = Callable[[pa.RecordBatch], pa.RecordBatch]


@dataclass(frozen=True)
class DataFile:
    path: str
    fate: str
    """The file's partition."""
    size_bytes: int
    first_batch: int
    last_batch: int


class TableFiles:
    def __init__(self, table: EventTable, lock: TableLock) -> None:
        self._table = table
        self._lock = lock
        self._folder = lock.folder

    def live(self) -> list[DataFile]:
        """The files of the version that the table was refreshed to, oldest first."""
        with self._table.trying("read"):
            rows = pa.table(self._table.version.get_add_actions(flatten=True)).to_pylist()
        found = [
            DataFile(
                path=unquote(row["path"]),
                fate=row[f"partition.{tables.PARTITION}"],
                size_bytes=row["size_bytes"],
                first_batch=row.get("min.batch") or 0,
                last_batch=row.get("max.batch") or 2**62,
            )
            for row in rows
        ]
        return sorted(found, key=lambda file: (file.first_batch, file.last_batch))

    def damaged(self) -> list[DataFile]:
        """The live files that are missing, truncated, without a footer, or failed to decode."""
        stored, live = self._stored(), self.live()
        unreadable = read_last_maintenance(self._folder).unreadable_file

        def is_whole(file: DataFile) -> bool:
            if file.path not in stored or stored[file.path].size_bytes != file.size_bytes:
                return False
            if file.path == unreadable:
                return self._decodes(file)
            name = f"events/{file.path}"
            return self._folder.local is None or self._folder.read_end(name, 4) == b"PAR1"

        return [file for file in live if not is_whole(file)]

    def rewrite(self, files: Sequence[DataFile], keep: Filter | None = None) -> list[AddAction]:
        """Copy the rows of some files of one partition, in order, into one new file.

        The result is for `swap`. It is empty if no row is kept.
        """
        with tempfile.TemporaryDirectory(prefix="mqtwin-") as scratch:
            new = Path(scratch, "new")
            others = [name for name in _FILE_SCHEMA.names if name not in ("body", "note")]
            ranges = []
            with pq.ParquetWriter(
                new,
                _FILE_SCHEMA,
                use_dictionary=others,
                write_statistics=others,
                write_page_checksum=True,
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
            added = AddAction(
                path=path,
                size=new.stat().st_size,
                partition_values={tables.PARTITION: fate},
                modification_time=now_ms(),
                data_change=False,
                stats=_stats(ranges),
            )
            return [added]

    def swap(self, old: Sequence[DataFile], new: Sequence[AddAction], *, deletes: bool) -> None:
        """Replace files in one commit. `deletes` marks it as a change of data: rows have gone."""
        with self._lock.committing():
            self._table.open_files()  # unlike `refresh`, this works with a damaged file
            if not {file.path for file in old} <= {file.path for file in self.live()}:
                raise UnavailableError(
                    f"{self._table.location} was changed meanwhile", next_step="try again"
                )
            for add in new:
                add.data_change = deletes
            removes = [
                RemoveAction(
                    path=file.path,
                    data_change=deletes,
                    deletion_timestamp=now_ms(),
                    size=file.size_bytes,
                    partition_values={tables.PARTITION: file.fate},
                )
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
        self._table.make_durable()

    def raise_floor(self, floor: Moment) -> None:
        self._set_properties({tables.FLOOR_PROPERTY: str(floor)})

    def vacuum(self) -> int:
        """Delete the data files and commit files older than `keep_files`. Returns how many."""
        if lacking := self._table.lacks_retention:
            self._set_properties(lacking)
        stored, entries = self._stored(), len(self._folder.listing("events/_delta_log"))
        with self._lock.committing():  # now each listed file is committed, or never will be
            self._table.refresh()
        self._table.make_durable()
        with self._table.trying("clean up"):
            if self._folder.local is not None:
                LocalTransactionLog(self._folder.local).sync_checkpoints()
            # The dry run names every expired file that Delta knows of, even one long deleted.
            expired = set(self._table.version.vacuum(dry_run=True, full=True))
            self._table.version.cleanup_metadata()
        newest = time.time() - (0 if self._folder.local else _IN_FLIGHT_SECONDS)
        gone = {path for path in expired & stored.keys() if stored[path].modified_seconds <= newest}
        # deltalake leaves Delta's and Hadoop's checksum files.
        gone |= {path for path in stored if _checked_by(path) in gone}
        listed = self._folder.listing("events/_delta_log")
        versions = {name: version_in(name) or 0 for name in listed}
        commits = {name for name in listed if name.endswith(".json") and name[0].isdigit()}
        checksums = {name for name in listed if name.endswith(".crc") and name[1].isdigit()}
        first = min(versions[name] for name in commits)
        gone |= {f"_delta_log/{name}" for name in checksums if versions[name] < first}
        for path in gone:
            log.debug("deleting %s/%s: no kept version needs it", self._table.location, path)
            self._folder.delete(f"events/{path}")
        return len(gone) + max(entries - len(listed), 0)

    def _set_properties(self, properties: dict[str, str]) -> None:
        with self._lock.committing():
            self._table.refresh()
            with self._table.trying("write"):
                self._table.version.alter.set_table_properties(
                    properties, raise_if_not_exists=False
                )

    def _stored(self) -> dict[str, Listed]:
        folders = [f"{tables.PARTITION}={fate}" for fate in tables.FATES]
        return {
            f"{folder}/{name}": listed
            for folder in folders
            for name, listed in self._folder.listing(f"events/{folder}").items()
        }

    def _rows(
        self, files: Sequence[DataFile], copy: Path, keep: Filter | None
    ) -> Iterator[pa.RecordBatch]:
        for file in files:
            self._folder.download(f"events/{file.path}", copy)
            with self._table.trying("read"):
                try:
                    yield from map(keep, _batches_in(copy)) if keep else _batches_in(copy)
                except (OSError, pa.ArrowException):
                    replace(read_last_maintenance(self._folder), unreadable_file=file.path).save(
                        self._folder
                    )
                    raise

    def _decodes(self, file: DataFile) -> bool:
        with tempfile.NamedTemporaryFile(prefix="mqtwin-") as copy:
            self._folder.download(f"events/{file.path}", Path(copy.name))
            try:
                collections.deque(_batches_in(Path(copy.name)), maxlen=0)
            except (OSError, pa.ArrowException):
                return False
        return True


def _batches_in(path: Path) -> Iterator[pa.RecordBatch]:
    with pq.ParquetFile(path, page_checksum_verification=True) as parquet:
        for group in range(parquet.num_row_groups):
            rows = parquet.read_row_group(group, _FILE_SCHEMA.names, use_threads=False)
            yield from rows.cast(_FILE_SCHEMA).to_batches()


def _checked_by(checksum: str) -> str:
    folder, _, name = checksum.rpartition("/.")
    return f"{folder}/{name.removesuffix('.crc')}"


_Range = tuple[int, dict[str, tuple[int | None, int | None, int]]]
"""A number of rows; and for each statistics column, its least and greatest value and its nulls."""


def _range_of(rows: pa.Table) -> _Range:
    columns = {name: rows[name] for name in _STATS_COLUMNS}
    return len(rows), {
        name: (pc.min(each).as_py(), pc.max(each).as_py(), each.null_count)
        for name, each in columns.items()
    }


def _stats(ranges: Sequence[_Range]) -> str:
    lows, highs, nulls = {}, {}, {}
    for name in _STATS_COLUMNS:
        parts = [columns[name] for _, columns in ranges]
        nulls[name] = sum(part[2] for part in parts)
        if values := [value for part in parts for value in part[:2] if value is not None]:
            lows[name], highs[name] = min(values), max(values)
    count = sum(rows for rows, _ in ranges)
    return json.dumps(
        {"numRecords": count, "minValues": lows, "maxValues": highs, "nullCount": nulls}
    )
