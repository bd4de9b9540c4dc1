"""One group's history: its rows of the Delta table.

Each batch commits a group's events together with one row that holds its ledger, so the table always
says how far it has read Kafka. A group that an earlier release has written is read from its own
table, until compact has moved it.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self

import pyarrow as pa

from mqtwin.connectors.delta.table import Table, arrow_schema, is_unmoved
from mqtwin.connectors.waiting import poll
from mqtwin.protocol.ledger import Ledger
from mqtwin.schemas import tables
from mqtwin.schemas.errors import CannotTellError, IntegrityError, Problem, UnavailableError
from mqtwin.schemas.positions import EpochRange, Position
from mqtwin.schemas.settings import Settings
from mqtwin.schemas.tables import Moment

_RECENT_BATCHES = 20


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

    def __init__(self, settings: Settings, group: str, shared: Table | None = None) -> None:
        """With `shared`, queries see that table as it is now, also before the first `refresh`."""
        self.group = group
        self._shared = shared or Table(settings)
        self._own = Table(settings, group)
        self.stored = self._shared
        """The table that has the group's rows."""
        self._is_placed = False
        """True once the group is known to have no table of its own."""
        self._seen = self.stored, -1, -1
        self._checkpoint = Checkpoint(0, Ledger(group))

    @property
    def location(self) -> str:
        return self.stored.location

    @property
    def is_unmoved(self) -> bool:
        return self.stored.is_own

    def refresh(self) -> Checkpoint:
        """Move to the newest version. A group that has no row yet gives batch 0."""
        if not self._is_placed:
            self.stored = self._own  # so that a failure to read it makes every query fail
            self._is_placed = not is_unmoved(self._own)
        if self._is_placed:
            self._own.close()
            self.stored = self._shared
            self._shared.update()
        seen = self.stored, self.stored.openings, self.stored.version
        if seen != self._seen:
            known = self._checkpoint.batch if seen[:2] == self._seen[:2] else 0
            # If the batch that was newest is gone, the table has been restored to an older version.
            newest = self._newest_since(known) if known else None
            self._checkpoint = newest or self._newest() or Checkpoint(0, Ledger(self.group))
            self._seen = seen
        return self._checkpoint

    def make_durable(self) -> None:
        self.stored.make_durable()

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
    def floor(self) -> Moment:
        """How far the history is trimmed. Up to there, it has only what was still pending."""
        name = tables.FLOOR_PROPERTY + ("" if self.is_unmoved else f".{self.group}")
        return Moment.parse(self.stored.properties().get(name, str(Moment())))

    @property
    def erased_epoch(self) -> int:
        """The newest epoch in which bodies may have been erased, or 0."""
        return int(self.stored.properties().get(f"{tables.ERASED_PROPERTY}.{self.group}", 0))

    def tampered(self, events: EpochRange) -> IntegrityError:
        """The error for a range of events that the table does not have exactly once."""
        return IntegrityError(
            f"{self.location} lacks or repeats events of group {self.group} after "
            f"{events.epoch}:{events.after}, so it was changed from outside, or they were erased",
            next_step="run `mqtwin reseed`",
        )

    def reopen(self) -> None:
        """Forget the table, which may have been deleted and made again since it was opened."""
        self.stored.close()
        self._is_placed = False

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

    def _newest(self) -> Checkpoint | None:
        """The files' statistics say where the search can stop, which saves a full scan."""
        files = self.stored.files() if self.stored.is_open else []
        if not self.is_unmoved:
            files = [file for file in files if file.may_hold(self.group)]
        own = (file for file in files if self.is_unmoved or file.group)
        certain = max((file.last_batch for file in own), default=0)
        likely = max((file.last_batch for file in files), default=0) - _RECENT_BATCHES
        starts = dict.fromkeys((max(likely, certain), certain, 0)) if files else ()
        return next(filter(None, map(self._newest_since, starts)), None)

    def _newest_since(self, batch: int) -> Checkpoint | None:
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
        """A `select` of DataFusion's, in which the group's rows are `events`."""
        own = "true" if self.is_unmoved else f"{tables.GROUP} = {tables.text(self.group)}"
        return self.stored.query(f"with events as (select * from stored where {own}) {sql}")
