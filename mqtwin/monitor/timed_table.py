"""A Delta table with a timeout on every read, for commands that can go on without storage.

Storage that hangs counts as storage that fails. A call into a dead mount cannot be interrupted, so
each call runs on a thread that may be left behind.
"""

import time
from collections.abc import Callable, Iterator
from typing import TypeVar

import pyarrow as pa

from mqtwin.connectors.delta.event_table import Checkpoint, EventTable
from mqtwin.runtime.background import within
from mqtwin.schemas.errors import Problem, UnavailableError
from mqtwin.schemas.settings import Settings
from mqtwin.schemas.tables import Moment

T = TypeVar("T")
_RECENT_SECONDS = 1.0


class TimedTable(EventTable):
    """After one failure every call fails, because an abandoned call may still change the table."""

    def __init__(self, settings: Settings, group: str, timeout_seconds: float) -> None:
        super().__init__(settings, group)
        self._timeout_seconds = timeout_seconds
        self._first_failure: Problem | None = None
        self._refreshed_at = 0.0

    def refresh(self) -> Checkpoint:
        # deltalake holds Python's global lock while it updates a table, and frees it to open one.
        if time.monotonic() - self._refreshed_at > _RECENT_SECONDS:
            self.reopen()
        checkpoint = self._bounded(super().refresh)
        self._refreshed_at = time.monotonic()
        return checkpoint

    @property
    def floor(self) -> Moment:
        self._refuse_after_failure()
        return super().floor

    def query(self, sql: str) -> Iterator[pa.RecordBatch]:
        batches = super().query(sql)
        while (batch := self._bounded(lambda: next(batches, None))) is not None:
            yield batch

    def _bounded(self, work: Callable[[], T]) -> T:
        self._refuse_after_failure()
        try:
            return within(self._timeout_seconds, work)
        except UnavailableError as error:
            self._first_failure = error.problem
            raise
        except Exception as failure:  # also a table that is damaged, or another group's
            reason = f"cannot read {self.location} ({failure})"
            self._first_failure = Problem(reason, "check `storage`")
            raise UnavailableError(reason, self._first_failure.next_step) from failure

    def _refuse_after_failure(self) -> None:
        if self._first_failure is not None:
            raise UnavailableError(self._first_failure.reason, self._first_failure.next_step)
