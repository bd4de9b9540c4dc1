"""The Delta table's files: rewriting them, and deleting those that no version needs.

A rewrite takes no lock. Its file is part of the table only from the commit that swaps it in, so a
crash leaves an unused file, which a later vacuum deletes.

deltalake says which files are unused, and cleans up Delta's transaction log. Its other operations
do not fit. `optimize` mixes the order of rows, which replay needs to skip row groups. `optimize`
and `vacuum` would keep the commit lock while they rewrite or delete. `delete` takes no list of
positions.
"""

import collections
import logging
import tempfile
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
from deltalake import CommitProperties, PostCommitHookProperties
from deltalake.transaction import AddAction, RemoveAction

from mqtwin.connectors.delta.data_files import batches_in, by_group, write_by_group
from mqtwin.connectors.delta.disk_sync import LocalTransactionLog, version_in
from mqtwin.connectors.delta.storage import Listed
from mqtwin.connectors.delta.table import DataFile, Table
from mqtwin.connectors.delta.table_lock import TableLock
from mqtwin.schemas import tables
from mqtwin.schemas.errors import UnavailableError
from mqtwin.schemas.records import now_ms
from mqtwin.schemas.tables import Moment, Rewrite

_UNREADABLE = "_unreadable"
"""Names the last data file that could not be decoded, although its size and footer are right."""
IN_FLIGHT_SECONDS = 600  # on S3, a younger file may be on its way into another process's commit
_NO_HOOKS = PostCommitHookProperties(create_checkpoint=False, cleanup_expired_logs=False)

log = logging.getLogger("mqtwin")

Filter = Callable[[pa.RecordBatch], pa.RecordBatch]


class TableFiles:
    def __init__(self, table: Table, lock: TableLock) -> None:
        self._table = table
        self._lock = lock
        self._folder = table.folder

    def damaged(self) -> list[DataFile]:
        """The live files that are missing, truncated, without a footer, or failed to decode."""
        stored, live = self.stored(), self._table.files()
        unreadable = self._folder.read(_UNREADABLE)

        def is_whole(file: DataFile) -> bool:
            if file.path not in stored or stored[file.path].size_bytes != file.size_bytes:
                return False
            if file.path.encode() == unreadable:
                return self._decodes(file)
            name = f"events/{file.path}"
            return self._folder.local is None or self._folder.read_end(name, 4) == b"PAR1"

        return [file for file in live if not is_whole(file)]

    def rows(self, files: Sequence[DataFile]) -> Iterator[pa.RecordBatch]:
        with tempfile.NamedTemporaryFile(prefix="mqtwin-") as copy:
            for file in files:
                self._folder.download(f"events/{file.path}", Path(copy.name))
                with self._table.trying("read"):
                    try:
                        yield from batches_in(Path(copy.name))
                    except (OSError, pa.ArrowException):
                        self._folder.write(_UNREADABLE, file.path.encode())
                        raise

    def newest_batches(
        self, files: Sequence[DataFile], writer: str | None = None
    ) -> dict[str, int]:
        """The newest batch of each group that has rows in some files, or in those of one writer."""
        files = [f for f in files if writer is None or f.first_writer <= writer <= f.last_writer]
        found = [(file.group, file.last_batch) for file in files if file.group]
        for rows in self.rows([file for file in files if not file.group]):
            found += [(group, pc.max(own["batch"]).as_py()) for group, own in by_group(rows)]
        return dict(sorted(found))

    def rewrite(self, files: Sequence[DataFile], keep: Filter | None = None) -> list[AddAction]:
        """Copy the rows of some files of one partition, in order, to one new file for each group.

        The result is for `swap`. It is empty if no row is kept.
        """
        rows = self.rows(files)
        return self.write(files[0].fate, map(keep, rows) if keep else rows)

    def write(
        self, fate: str, rows: Iterable[pa.RecordBatch], name: str | None = None
    ) -> list[AddAction]:
        """Like `rewrite`, for any rows. The file of a single group's rows may be given a `name`."""
        added = []
        with tempfile.TemporaryDirectory(prefix="mqtwin-") as scratch:
            for new in write_by_group(rows, Path(scratch)):
                path = f"{tables.PARTITION}={fate}/{name or f'part-{uuid.uuid4()}.snappy.parquet'}"
                self._folder.upload(new.path, f"events/{path}")
                added.append(
                    AddAction(
                        path=path,
                        size=new.path.stat().st_size,
                        partition_values={tables.PARTITION: fate},
                        modification_time=now_ms(),
                        data_change=False,
                        stats=new.statistics(),
                    )
                )
        return added

    def swap(self, old: Sequence[DataFile], new: Sequence[AddAction], why: Rewrite) -> None:
        """Replace files in one commit."""
        with self._lock.committing():
            self._table.open()
            if not {file.path for file in old} <= {file.path for file in self._table.files()}:
                if why != Rewrite.MOVE:  # another move would write files of the same names
                    for add in new:  # it may have bodies that were erased meanwhile
                        self._folder.delete(f"events/{add.path}")
                raise UnavailableError(
                    f"{self._table.location} was changed meanwhile", next_step="try again"
                )
            for add in new:
                add.data_change = why != Rewrite.MERGE
            removes = [
                RemoveAction(
                    path=file.path,
                    data_change=why != Rewrite.MERGE,
                    deletion_timestamp=now_ms(),
                    size=file.size_bytes,
                    partition_values={tables.PARTITION: file.fate},
                )
                for file in old
            ]
            with self._table.trying("write"):
                delta = self._table.delta
                delta.create_write_transaction(
                    [*removes, *new],
                    "append",
                    delta.schema(),
                    [tables.PARTITION],
                    commit_properties=CommitProperties({tables.REWRITE_KEY: why}),
                    post_commithook_properties=_NO_HOOKS,
                )
        self._table.open()
        self._table.make_durable()

    def set_floor(self, group: str, floor: Moment) -> None:
        self._set_properties({f"{tables.FLOOR_PROPERTY}.{group}": str(floor)})

    def set_erased_epoch(self, group: str, epoch: int) -> None:
        self._set_properties({f"{tables.ERASED_PROPERTY}.{group}": str(epoch)})

    def vacuum(self) -> int:
        """Delete the data files and commit files older than `keep_files`. Returns how many."""
        if lacking := self._table.lacks_retention:
            self._set_properties(lacking)
        stored, entries = self.stored(), len(self._folder.listing("events/_delta_log"))
        with self._lock.committing():  # now each listed file is committed, or never will be
            self._table.update()
        self._table.make_durable()
        with self._table.trying("clean up"):
            if self._folder.local is not None:
                LocalTransactionLog(self._folder.local).sync_checkpoints()
            # The dry run names every expired file that Delta knows of, even one long deleted.
            expired = set(self._table.delta.vacuum(dry_run=True, full=True))
            self._table.delta.cleanup_metadata()
        gone = expired & self._settled(stored)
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

    def delete_replaced(self) -> int:
        """Delete at once every data file that the newest version lacks. Returns how many.

        A reader of an older version fails, and must begin again. On S3, a young file that no
        version has had may be on its way into another process's commit, and is left to `vacuum`.
        """
        stored = self.stored()
        with self._lock.committing():  # as in `vacuum`
            self._table.update()
        self._table.make_durable()
        with self._table.trying("clean up"):
            removed = self._table.delta.vacuum(0, enforce_retention_duration=False, dry_run=True)
        live = {file.path for file in self._table.files()}
        unused = self._settled(stored) | (stored.keys() & set(removed))
        gone = {path for path in unused if path not in live and _checked_by(path) not in live}
        for path in gone:
            self._folder.delete(f"events/{path}")
        return len(gone)

    def rows_in_flight(self) -> Iterator[pa.RecordBatch]:
        """After `delete_replaced`: the rows of the files that it has had to leave."""
        if self._folder.local:
            return
        stored = self.stored()
        self._table.update()
        with tempfile.NamedTemporaryFile(prefix="mqtwin-") as copy, self._table.trying("read"):
            for path in stored.keys() - {file.path for file in self._table.files()}:
                if path.endswith(".parquet") and self._fetched(path, Path(copy.name)):
                    yield from batches_in(Path(copy.name))

    def _fetched(self, path: str, copy: Path) -> bool:
        """Download a file. False if another process has deleted it."""
        try:
            self._folder.download(f"events/{path}", copy)
        except UnavailableError:
            if path in self.stored():
                raise
            return False
        return True

    def _settled(self, stored: dict[str, Listed]) -> set[str]:
        """Of files listed before the commit lock was taken: those that no commit is yet to add."""
        if self._folder.local:
            return set(stored)
        newest = time.time() - IN_FLIGHT_SECONDS
        return {path for path, listed in stored.items() if listed.modified_seconds <= newest}

    def _set_properties(self, properties: dict[str, str]) -> None:
        with self._lock.committing():
            self._table.update()
            self._table.set_properties(properties)

    def stored(self) -> dict[str, Listed]:
        """Every file in the partitions' folders, whether or not a version has it."""
        folders = [f"{tables.PARTITION}={fate}" for fate in tables.FATES]
        return {
            f"{folder}/{name}": listed
            for folder in folders
            for name, listed in self._folder.listing(f"events/{folder}").items()
        }

    def _decodes(self, file: DataFile) -> bool:
        with tempfile.NamedTemporaryFile(prefix="mqtwin-") as copy:
            self._folder.download(f"events/{file.path}", Path(copy.name))
            try:
                collections.deque(batches_in(Path(copy.name)), maxlen=0)
            except (OSError, pa.ArrowException):
                return False
        return True


def _checked_by(checksum: str) -> str:
    folder, _, name = checksum.rpartition("/.")
    return f"{folder}/{name.removesuffix('.crc')}"
