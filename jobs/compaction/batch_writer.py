"""Commits micro-batches to the Delta table, under this job's claim."""

import uuid
from collections.abc import Callable, Collection

from pyspark.sql import DataFrame

from mqtwin.connectors import spark as engine
from mqtwin.connectors.delta.claim import claim, writers
from mqtwin.connectors.delta.event_table import EventTable
from mqtwin.connectors.delta.table import Table
from mqtwin.connectors.delta.table_lock import TableLock
from mqtwin.runtime.logs import log
from mqtwin.schemas.settings import Settings

_MAX_COMMIT_ATTEMPTS = 5


class ReplacedError(Exception):
    """Another job has claimed a group of this one. This job must wait until that one ends."""


class GoneBackError(Exception):
    """The table has lost batches, so every group must start again from its ledger there."""


class BatchWriter:
    """Not for use by two threads at once."""

    def __init__(self, settings: Settings, lock: TableLock) -> None:
        self.name = uuid.uuid4().hex
        self._settings = settings
        self._lock = lock
        self._table = Table(settings)
        self._groups: list[str] = []
        self._newest = 0, ""
        """The newest batch of this job's groups, and one group that it has. It must not vanish."""
        self._checked = -1, -1
        """The opening and the version of the table in which that batch was last seen."""
        self.is_in_doubt = False
        """True after a commit that failed, and that the table may still have."""

    def claim(self, groups: Collection[str]) -> None:
        with self._lock.committing():
            if self._groups:
                self.check()
            claim(self._table, self.name, groups)
        self._groups = list(groups)

    def rely_on(self, batch: int, group: str) -> None:
        """Take note of the batch from which a group goes on."""
        if (batch, group) > self._newest:
            self._newest, self._checked = (batch, group), (-1, -1)

    def check(self) -> None:
        """Raises GoneBackError or ReplacedError. It reads no row while nobody else commits."""
        table = self._table
        table.close_if_replaced()
        table.update()
        if (table.openings, table.version) == self._checked:
            return
        # deltalake may have missed that the table was replaced.
        has_gone_back = not (
            self._has(*self._newest) or (table.open() and self._has(*self._newest))
        )
        claims = writers(table)
        is_taken = any(not set(self._groups).isdisjoint(own) for own in claims.values())
        if has_gone_back or not is_taken:  # an older copy of the table has older claims too
            log.warning("%s has gone back to an older version", table.location)
            raise GoneBackError
        if self.name not in claims:
            raise ReplacedError(table.location)
        self._checked = table.openings, table.version

    def commit(self, group: str, rows_of: Callable[[int], DataFrame]) -> int:
        """Append the next batch, and return its number. `group` is any that has a ledger in it.

        On S3 the commit can lose to another process's, and is then tried again.
        """
        batch = self._newest[0] + 1
        rows, self.is_in_doubt = rows_of(batch), True
        with self._lock.committing():
            for tries_left in reversed(range(_MAX_COMMIT_ATTEMPTS)):
                self.check()
                before = self._table.version
                if tries_left < _MAX_COMMIT_ATTEMPTS - 1 and self._has(batch, group):
                    break  # the last try did commit: S3 refused only its client's own retry
                try:
                    engine.append(rows, self._table.location)
                    break
                except engine.SPARK_FAILURES as failure:
                    if not (tries_left and engine.is_conflict(failure)):
                        self.check()
                        raise
                    log.debug("another commit to %s came first; retrying", self._table.location)
        self._table.update()
        self._table.make_durable()
        self._newest, self.is_in_doubt = (batch, group), False
        if self._table.version == before + 1:
            self._checked = self._table.openings, self._table.version
        return batch

    def _has(self, batch: int, group: str) -> bool:
        history = EventTable(self._settings, group, self._table)
        return not batch or history.checkpoint_where(f"batch = {batch:d}") is not None
