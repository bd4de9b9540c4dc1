"""A group's Delta table, without Spark."""

import contextlib
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
from deltalake import DeltaTable, QueryBuilder
from deltalake.exceptions import DeltaError, TableNotFoundError

from mqtwin.schemas import tables
from mqtwin.schemas.errors import IntegrityError, UnavailableError
from mqtwin.schemas.ledger import Ledger
from mqtwin.schemas.positions import Position
from mqtwin.schemas.settings import Settings

ARROW_TYPES = {
    "array<string>": pa.list_(pa.string()),
    "bigint": pa.int64(),
    "binary": pa.binary(),
    "boolean": pa.bool_(),
    "int": pa.int32(),
    "string": pa.string(),
}
_MAX_CLAIMS = 10


@dataclass(frozen=True)
class Checkpoint:
    """How far the table's rows go. It is a row of the same commit, so the two cannot disagree."""

    batch: int
    ledger: Ledger


class EventTable:
    """Queries see the version that the last `refresh` saw. Not for use by two threads at once."""

    def __init__(self, settings: Settings, group: str) -> None:
        self.group = group
        self.location = settings.table_of(group)
        self._table: DeltaTable | None = None
        self._checkpoint = Checkpoint(0, Ledger(group))

    def refresh(self) -> Checkpoint:
        """Move to the newest version. Before the table exists, nothing has been read."""
        with self._trying("read"):
            if self._table is None:
                self._checkpoint = Checkpoint(0, Ledger(self.group))
                try:
                    self._table = DeltaTable(self.location)
                except TableNotFoundError:
                    return self._checkpoint
            else:
                version = self._table.version()
                self._table.update_incremental()
                if self._table.version() == version:
                    return self._checkpoint
        # If the batch that was newest is gone, the table has been restored to an older version.
        newest = self._newest_since(self._checkpoint.batch) or self._newest_since(0)
        self._checkpoint = newest or Checkpoint(0, Ledger(self.group))
        return self._checkpoint

    def reopen(self) -> None:
        """Forget the table, which may have been deleted and made again since it was opened."""
        self._table = None

    def claim(self) -> tuple[str, Checkpoint]:
        """Become the table's only writer, making it if need be. Returns the writer's name.

        The claim is a check constraint, so Delta itself refuses any later batch of an earlier
        writer, such as the JVM that outlives a killed job by a moment.
        """
        writer = uuid.uuid4().hex
        schema = pa.schema({name: ARROW_TYPES[kind] for name, kind in tables.COLUMNS.items()})
        for _ in range(_MAX_CLAIMS):
            self.reopen()
            before = self.refresh()
            with self._trying("claim"):
                table = self._table or DeltaTable.create(
                    self.location,
                    schema,
                    mode="ignore",
                    partition_by=[tables.PARTITION],
                    configuration=tables.PROPERTIES,
                )
                rule = f"batch <= {before.batch} or writer = '{writer}'"
                table.alter.set_table_properties(
                    {"delta.constraints.one_writer": rule}, raise_if_not_exists=False
                )
            self.reopen()
            if self.refresh() == before:
                return writer, before
        raise UnavailableError(f"another compact job keeps writing to {self.location}; stop it")

    def scan(self, columns: str, condition: str) -> Iterator[pa.RecordBatch]:
        """Rows in no order, a few at a time."""
        return self._query(f"select {columns} from events where {condition}")

    def time_of(self, position: Position) -> int | None:
        """When the primary committed an event, in milliseconds."""
        where = f"epoch = {position.epoch:d} and sequence = {position.sequence:d}"
        row = self._first(f"select time from events where {where} and {tables.VIEWS['history']}")
        return None if row is None else int(row["time"])

    def count(self, condition: str) -> int:
        row = self._first(f"select count(*) as total from events where {condition}")
        return 0 if row is None else int(row["total"])

    def _newest_since(self, batch: int) -> Checkpoint | None:
        batches = f"from events where {tables.VIEWS['batches']}"
        if batch == 0 and self._table is not None:
            with self._trying("read"):
                files = pa.table(self._table.get_add_actions(flatten=True))
            if "max.batch" in files.column_names:
                batch = max(files["max.batch"].drop_null().to_pylist(), default=0)
        row = self._first(f"select batch, note {batches} and batch >= {batch} order by batch desc")
        if row is None:
            return None
        ledger = Ledger.from_json(row["note"])
        if ledger.group != self.group:
            raise IntegrityError(f"{self.location} holds group {ledger.group!r}; correct `storage`")
        return Checkpoint(row["batch"], ledger)

    def _first(self, sql: str) -> dict[str, Any] | None:
        rows = [row for batch in self._query(f"{sql} limit 1") for row in batch.to_pylist()]
        return rows[0] if rows else None

    def _query(self, sql: str) -> Iterator[pa.RecordBatch]:
        if self._table is not None:
            with self._trying("read"):
                result = QueryBuilder().register("events", self._table).execute(sql)
                yield from pa.RecordBatchReader.from_stream(result)

    @contextlib.contextmanager
    def _trying(self, action: str) -> Iterator[None]:
        try:
            yield
        except (DeltaError, OSError, pa.ArrowException) as failure:
            self.reopen()
            raise UnavailableError(
                f"cannot {action} the Delta table {self.location} ({failure}); check `storage`"
            ) from None
