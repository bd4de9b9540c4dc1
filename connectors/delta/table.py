"""One Delta table, read with deltalake. Only compact's appends need Spark.

After a failure every query raises until the table is opened again, so a table that cannot be read
never passes for an empty one.
"""

import contextlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
from deltalake import DeltaTable, QueryBuilder
from deltalake.exceptions import DeltaError, TableNotFoundError

from mqtwin.connectors.delta.disk_sync import LocalTransactionLog, entry_of
from mqtwin.connectors.delta.storage import Folder, cause_of, storage_options
from mqtwin.schemas import tables
from mqtwin.schemas.errors import Problem, UnavailableError
from mqtwin.schemas.settings import Settings

ARROW_TYPES = {
    "array<string>": pa.list_(pa.string()),
    "bigint": pa.int64(),
    "binary": pa.binary(),
    "boolean": pa.bool_(),
    "int": pa.int32(),
    "string": pa.string(),
}
_RANGES: dict[str, tuple[Any, Any]] = {
    "batch": (0, 2**62),
    tables.GROUP: ("", "~"),
    "writer": ("", "~"),
}
"""The ranges of a `DataFile`, as they are taken for a file that has no statistics."""


def arrow_schema(names: Iterable[str]) -> pa.Schema:
    return pa.schema({name: ARROW_TYPES[tables.COLUMNS[name]] for name in names})


@dataclass(frozen=True)
class DataFile:
    """A file of the table, with the ranges that its statistics give."""

    path: str
    fate: str
    """The file's partition."""
    size_bytes: int
    first_batch: int
    last_batch: int
    first_group: str
    last_group: str
    first_writer: str
    last_writer: str

    @property
    def group(self) -> str | None:
        """None if the file has rows of several groups."""
        return self.first_group if self.first_group == self.last_group else None

    def may_hold(self, group: str) -> bool:
        return self.first_group <= group <= self.last_group


class Table:
    """The table of all groups; or, with `group`, the one that an earlier release made for it.

    Queries see the version that the last `update` saw. Not for use by two threads at once.
    """

    def __init__(self, settings: Settings, group: str | None = None) -> None:
        self.is_own = group is not None
        self.folder = Folder(settings, group)
        self.location = f"{self.folder.location}/events"
        self.options = storage_options(settings)
        is_remote = self.folder.local is None
        self._retention = tables.retention(settings.maintain.keep_files, is_remote=is_remote)
        self._table: DeltaTable | None = None
        self._failure: Problem | None = None
        self.openings = 0
        """Counts each `open`, after which the table may be another one, or an older copy."""

    def update(self) -> bool:
        """Move to the newest version. False if there is no table."""
        if self._table is None:
            return self.open()
        with self.trying("read"):
            # Asking deltalake would list the whole transaction log, many times a second.
            local = self.folder.local
            if local is None or not LocalTransactionLog(local).ends_at(self._table.version()):
                self._table.update_incremental()
        return True

    def open(self, version: int | None = None) -> bool:
        """Open a version, or the newest, anew. False if there is no table."""
        self._failure, self._table = None, None
        self.openings += 1
        with self.trying("read"), contextlib.suppress(TableNotFoundError):
            self._table = DeltaTable(self.location, version, storage_options=self.options)
        return self._table is not None

    def has_log(self) -> bool:
        """False if there is certainly no table, which is quicker to see than to open one."""
        try:
            return self.is_open or bool(self.folder.listing("events/_delta_log"))
        except UnavailableError as error:
            self._failure = error.problem
            raise

    def close(self) -> None:
        self._table = None

    def close_if_replaced(self) -> None:
        """deltalake does not notice a table that was deleted, or put back from an older copy."""
        if self._table is not None and self.folder.read(entry_of(self.version)) is None:
            self.close()

    @property
    def is_open(self) -> bool:
        return self._table is not None

    @property
    def delta(self) -> DeltaTable:
        self._refuse_after_failure()
        if self._table is None:
            raise UnavailableError(
                f"there is no Delta table at {self.location}", next_step="check `storage`"
            )
        return self._table

    @property
    def version(self) -> int:
        """-1 if there is no table."""
        return -1 if self._table is None else self._table.version()

    def make_durable(self) -> None:
        """Sync the present version, if it is on a disk. Call this before relying on it."""
        if self._table is not None and self.folder.local is not None:
            with self.trying("sync"):
                LocalTransactionLog(self.folder.local).sync(self.version)

    def properties(self) -> dict[str, str]:
        self._refuse_after_failure()
        return {} if self._table is None else self._table.metadata().configuration

    def set_properties(self, properties: Mapping[str, str]) -> None:
        """Commit a change of properties. The caller holds the commit lock."""
        with self.trying("write"):
            self.delta.alter.set_table_properties(dict(properties), raise_if_not_exists=False)

    @property
    def lacks_retention(self) -> dict[str, str]:
        """The properties that `maintain.keep_files` asks for, and that the table does not have."""
        return dict(self._retention.items() - self.properties().items())

    def files(self) -> list[DataFile]:
        """The files of the present version, oldest first."""
        wanted = ["path", "size_bytes", f"partition.{tables.PARTITION}"]
        wanted += [f"{end}.{name}" for name in _RANGES for end in ("min", "max")]
        with self.trying("read"):
            actions = self.delta.get_add_actions(flatten=True)
            columns = [
                actions[name].to_pylist() if name in actions.column_names else [None] * len(actions)
                for name in wanted
            ]
        widest = [end for ends in _RANGES.values() for end in ends]
        found = [
            DataFile(
                unquote(path), fate, size, *(a or b for a, b in zip(ends, widest, strict=True))
            )
            for path, size, fate, *ends in zip(*columns, strict=True)
        ]
        return sorted(found, key=lambda file: (file.first_batch, file.last_batch))

    def query(self, sql: str) -> Iterator[pa.RecordBatch]:
        """Any SQL of DataFusion's, in which the table is `stored`."""
        self._refuse_after_failure()
        if self._table is not None:
            with self.trying("read"):
                result = QueryBuilder().register("stored", self._table).execute(sql)
                yield from pa.RecordBatchReader.from_stream(result)

    @contextlib.contextmanager
    def trying(self, action: str) -> Iterator[None]:
        """Turn a failure into UnavailableError. `action` completes "cannot ... the table"."""
        try:
            yield
        except (DeltaError, OSError, pa.ArrowException) as failure:
            self.close()
            self._failure = Problem(
                f"cannot {action} the Delta table {self.location} ({cause_of(failure)})",
                next_step="check `storage`",
            )
            raise UnavailableError(self._failure.reason, self._failure.next_step) from failure

    def _refuse_after_failure(self) -> None:
        if self._failure is not None:
            raise UnavailableError(self._failure.reason, self._failure.next_step)


def is_unmoved(own: Table) -> bool:
    """Update a group's own table. True while it holds the group's history, until compact moves it.

    What a move leaves there has no events, and lacks their columns.
    """
    if not own.has_log():
        return False
    return own.update() and any(field.name == "epoch" for field in own.delta.schema().fields)
