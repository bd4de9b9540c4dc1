"""A Delta table for those who can do without it: storage that hangs counts as storage that fails.

A call into a dead mount cannot be interrupted, so each runs on a thread that may be left behind.
"""

import time
from collections.abc import Callable, Iterator
from typing import TypeVar

import pyarrow as pa

from mqtwin.connectors.delta.event_table import Checkpoint, EventTable
from mqtwin.runtime.background import within
from mqtwin.schemas.errors import UnavailableError
from mqtwin.schemas.settings import Settings
from mqtwin.schemas.tables import Moment

T = TypeVar("T")
_RECENT_SECONDS = 1.0


class ImpatientTable(EventTable):
    """After one failure it is not used again, as the abandoned call may still be changing it."""

    def __init__(self, settings: Settings, group: str, patience_seconds: float) -> None:
        super().__init__(settings, group)
        self._patience_seconds = patience_seconds
        self._given_up = ""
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
        if self._given_up:
            raise UnavailableError(self._given_up)
        return super().floor

    def query(self, sql: str) -> Iterator[pa.RecordBatch]:
        batches = super().query(sql)
        while (batch := self._bounded(lambda: next(batches, None))) is not None:
            yield batch

    def _bounded(self, work: Callable[[], T]) -> T:
        if self._given_up:
            raise UnavailableError(self._given_up)
        try:
            return within(self._patience_seconds, work)
        except UnavailableError as error:
            self._given_up = str(error)
            raise
        except Exception as failure:  # also a table that is damaged, or another group's
            self._given_up = f"cannot read {self.location} ({failure}); check `storage`"
            raise UnavailableError(self._given_up) from failure
