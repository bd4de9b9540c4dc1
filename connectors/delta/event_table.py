"""A group's history, read with deltalake. Only compact's appends need Spark.

Each batch commits its events together with one row that holds the ledger, so the table always says
how far it has read Kafka. After a failure every query raises until the table is opened again, so a
table that cannot be read never passes for an empty one.
"""

import contextlib
import logging
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self

import pyarrow as pa
from deltalake import DeltaTable, QueryBuilder
from deltalake.exceptions import DeltaError, TableNotFoundError

from mqtwin.connectors.delta.disk_sync import LocalTransactionLog
from mqtwin.connectors.delta.storage import Folder, cause_of, storage_options
from mqtwin.connectors.waiting import poll
from mqtwin.protocol.ledger import Ledger
from mqtwin.schemas import tables
from mqtwin.schemas.errors import CannotTellError, IntegrityError, Problem, UnavailableError
from mqtwin.schemas.positions import EpochRange, Position
from mqtwin.schemas.settings import Settings
from mqtwin.schemas.tables import Moment

ARROW_TYPES = {
    "array<string>": pa.list_(pa.string()),
    "bigint": pa.int64(),
    "binary": pa.binary(),
    "boolean": pa.bool_(),
    "int": pa.int32(),
    "string": pa.string(),
}
_MAX_CLAIM_ATTEMPTS = 10
_CLAIM_PROPERTY = "delta.constraints.one_writer"

log = logging.getLogger("mqtwin")


def arrow_schema(names: Iterable[str]) -> pa.Schema:
    return pa.schema({name: ARROW_TYPES[tables.COLUMNS[name]] for name in names})


def places_of(rows: pa.RecordBatch) -> pa.Array:
    """Each row's position as one integer, as `Position.place` gives it."""
    import pyarrow.compute as pc  # too slow to load for `status`

    return pc.add(pc.multiply(rows["epoch"], Position(1, 0).place), rows["sequence"])


def quoted(names: Iterable[str]) -> str:
    return ", ".join(f'"{name}"' for name in names)


def gathered(batches: Iterable[pa.RecordBatch], min_bytes: int) -> Iterator[pa.Table]:
    """Join batches into tables of at least `min_bytes`. The last table may be smaller."""
    pending, size_bytes = [], 0
    for batch in filter(len, batches):
        pending.append(batch)
        size_bytes += batch.nbytes
        if size_bytes >= min_bytes:
            yield pa.Table.from_batches(pending)
            pending, size_bytes = [], 0
    if pending:
        yield pa.Table.from_batches(pending)


@dataclass(frozen=True)
class Checkpoint:
    """A batch's number and its ledger, which is stored in the same commit as its events."""

    batch: int
    ledger: Ledger


class EventTable:
    """Queries see the version that the last `refresh` saw. Not for use by two threads at once."""

    def __init__(self, settings: Settings, group: str) -> None:
        self.group = group
        self.location = settings.table_of(group)
        self._options = storage_options(settings)
        self._folder = Folder(settings, group)
        is_remote = self._folder.local is None
        self._retention = tables.retention(settings.maintain.keep_files, is_remote=is_remote)
        self._table: DeltaTable | None = None
        self._checkpoint = Checkpoint(0, Ledger(group))
        self._failure: Problem | None = None

    def refresh(self) -> Checkpoint:
        """Move to the newest version. A table that does not exist yet gives batch 0."""
        self._failure = None
        with self.trying("read"):
            if self._table is None:
                self._checkpoint = Checkpoint(0, Ledger(self.group))
                try:
                    self._table = DeltaTable(self.location, storage_options=self._options)
                except TableNotFoundError:
                    return self._checkpoint
            else:
                version = self._table.version()
                if self._checkpoint.batch and self._is_newest_on_disk(version):
                    return self._checkpoint
                self._table.update_incremental()
                if self._table.version() == version and self._checkpoint.batch:
                    return self._checkpoint
        # If the batch that was newest is gone, the table has been restored to an older version.
        newest = self._newest_since(self._checkpoint.batch) or self._newest_since(0)
        self._checkpoint = newest or Checkpoint(0, Ledger(self.group))
        return self._checkpoint

    def _is_newest_on_disk(self, version: int) -> bool:
        """Asking deltalake would list its whole transaction log, many times a second."""
        local = self._folder.local
        return local is not None and LocalTransactionLog(local).ends_at(version)

    def open_files(self, version: int | None = None) -> bool:
        """Move to a version, or the newest, and read no rows. False if there is no table."""
        self._failure, self._table = None, None
        self._checkpoint = Checkpoint(0, Ledger(self.group))
        with self.trying("read"), contextlib.suppress(TableNotFoundError):
            self._table = DeltaTable(self.location, version, storage_options=self._options)
        return self._table is not None

    def make_durable(self) -> None:
        """Sync the present version, if it is on a disk. Call this before relying on it."""
        if self._table is not None and self._folder.local is not None:
            with self.trying("sync"):
                LocalTransactionLog(self._folder.local).sync(self._table.version())

    def existing(self) -> Self:
        """Refresh, and raise CannotTellError if the table is missing, empty or unreadable."""
        try:
            if self.refresh().batch:
                return self
        except UnavailableError as error:
            raise CannotTellError(error.reason, error.next_step) from error
        raise CannotTellError(
            f"there is no history at {self.location}",
            next_step="check `storage`, and that compact has run",
        )

    def await_ledger(
        self, condition: Callable[[Ledger], bool], timeout_seconds: float, if_late: Problem
    ) -> Ledger:
        """Refresh until the ledger meets a condition. At the timeout, raise CannotTellError."""

        def ledger_if_ready() -> Ledger | None:
            ledger = self.refresh().ledger
            return ledger if condition(ledger) else None

        ready = poll(ledger_if_ready, timeout_seconds, every_seconds=0.1)
        if ready is None:
            raise CannotTellError(if_late.reason, if_late.next_step)
        return ready

    @property
    def version(self) -> DeltaTable:
        """The table as the last `refresh` saw it, for maintenance."""
        if self._table is None:
            raise UnavailableError(
                f"there is no Delta table at {self.location}", next_step="check `storage`"
            )
        return self._table

    @property
    def floor(self) -> Moment:
        """How far the history is trimmed. Up to there, it has only what was still pending."""
        return Moment.parse(self._properties().get(tables.FLOOR_PROPERTY, str(Moment())))

    def is_claimed_by(self, writer: str) -> bool:
        return writer in self._properties().get(_CLAIM_PROPERTY, "")

    @property
    def lacks_retention(self) -> dict[str, str]:
        """The table's properties that `maintain.keep_files` asks for, and that it does not have."""
        return dict(self._retention.items() - self._properties().items())

    def tampered(self, events: EpochRange) -> IntegrityError:
        """The error for a range of events that the table does not have exactly once."""
        return IntegrityError(
            f"{self.location} lacks or repeats events of epoch {events.epoch} after "
            f"{events.after}, so it was changed from outside",
            next_step="run `mqtwin reseed`",
        )

    def _properties(self) -> dict[str, str]:
        self._check_open()
        return {} if self._table is None else self._table.metadata().configuration

    def _check_open(self) -> None:
        """A table that failed must not pass for an empty one."""
        if self._failure is not None:
            raise UnavailableError(self._failure.reason, self._failure.next_step)

    def reopen(self) -> None:
        """Forget the table, which may have been deleted and made again since it was opened."""
        self._table = None

    def reopen_if_replaced(self) -> None:
        """deltalake does not notice a table that was deleted, or put back from an older copy."""
        if self._table is not None:
            entry = f"events/_delta_log/{self._table.version():020}.json"
            if self._folder.read(entry) is None:
                self.reopen()

    def claim(self) -> tuple[str, Checkpoint]:
        """Become the table's only writer, making it if need be. Returns the writer's name.

        The claim is a check constraint, so Delta itself refuses any later batch of an earlier
        writer, such as the JVM that outlives a killed job by a moment.
        """
        writer = uuid.uuid4().hex
        for _ in range(_MAX_CLAIM_ATTEMPTS):
            self.reopen()
            before = self.refresh()
            with self.trying("claim"):
                table = self._table or DeltaTable.create(
                    self.location,
                    arrow_schema(tables.COLUMNS),
                    storage_options=self._options,
                    mode="ignore",
                    partition_by=[tables.PARTITION],
                    configuration=tables.PROPERTIES,
                )
                rule = f"batch <= {before.batch} or writer = '{writer}'"
                must_shrink = before.batch and self.lacks_retention
                changes = {_CLAIM_PROPERTY: rule, **self._retention}
                table.alter.set_table_properties(changes, raise_if_not_exists=False)
                if must_shrink:  # Spark would first load every removed file of the last week
                    DeltaTable(self.location, storage_options=self._options).create_checkpoint()
            self.reopen()
            if self.refresh() == before:
                return writer, before
            log.debug("another job wrote to %s while it was being claimed", self.location)
        raise UnavailableError(
            f"another compact job keeps writing to {self.location}", next_step="stop it"
        )

    def scan(self, columns: str, condition: str) -> Iterator[pa.RecordBatch]:
        """Rows in no order, a few at a time."""
        return self.query(f"select {columns} from events where {condition}")

    def read(self, names: Sequence[str], condition: str) -> Iterator[pa.RecordBatch]:
        """Like `scan`, with the table's own types."""
        schema = arrow_schema(names)
        return (batch.cast(schema) for batch in self.scan(quoted(names), condition))

    def time_of(self, position: Position) -> int | None:
        """When the primary committed an event, in milliseconds."""
        where = f"epoch = {position.epoch:d} and sequence = {position.sequence:d}"
        row = self.first(f"select time from events where {where} and {tables.VIEWS['history']}")
        return None if row is None else int(row["time"])

    def count(self, condition: str) -> int:
        row = self.first(f"select count(*) as total from events where {condition}")
        return 0 if row is None else int(row["total"])

    def checkpoint_where(
        self, condition: str, order: Literal["asc", "desc"] = "desc"
    ) -> Checkpoint | None:
        """The checkpoint of the newest batch that meets a condition; with "asc", of the oldest."""
        row = self.first(
            f"select batch, note from events where {tables.VIEWS['batches']} and {condition} "
            f"order by batch {order}"
        )
        return None if row is None else Checkpoint(row["batch"], Ledger.from_json(row["note"]))

    def _newest_since(self, batch: int) -> Checkpoint | None:
        if batch == 0 and self._table is not None:  # the files' statistics save a full scan
            with self.trying("read"):
                files = self._table.get_add_actions(flatten=True)
            if "max.batch" in files.column_names:
                batch = max(filter(None, files["max.batch"].to_pylist()), default=0)
        newest = self.checkpoint_where(f"batch >= {batch}")
        if newest is not None and newest.ledger.group != self.group:
            raise IntegrityError(
                f"{self.location} holds group {newest.ledger.group!r}",
                next_step="correct `storage`",
            )
        return newest

    def first(self, sql: str) -> dict[str, Any] | None:
        rows = [row for batch in self.query(f"{sql} limit 1") for row in batch.to_pylist()]
        return rows[0] if rows else None

    def query(self, sql: str) -> Iterator[pa.RecordBatch]:
        """Any SQL of DataFusion's, in which the table is `events`."""
        self._check_open()
        if self._table is not None:
            with self.trying("read"):
                result = QueryBuilder().register("events", self._table).execute(sql)
                yield from pa.RecordBatchReader.from_stream(result)

    @contextlib.contextmanager
    def trying(self, action: str) -> Iterator[None]:
        """Turn a failure into UnavailableError. `action` completes "cannot ... the table"."""
        try:
            yield
        except (DeltaError, OSError, pa.ArrowException) as failure:
            self.reopen()
            self._failure = Problem(
                f"cannot {action} the Delta table {self.location} ({cause_of(failure)})",
                next_step="check `storage`",
            )
            raise UnavailableError(self._failure.reason, self._failure.next_step) from failure
