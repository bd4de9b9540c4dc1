"""Prepares groups to join compact's streams, on threads of its own, so that no other group waits.

A group comes here at the job's start, and whenever its topic fails or must be read from another
offset. It is tried again until its ledger is read from Delta, and fits a topic that can be read.
"""

import threading
import time
from collections.abc import Collection
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field

from pyspark.sql import SparkSession

from mqtwin.connectors import spark as engine
from mqtwin.connectors.delta.event_table import EventTable
from mqtwin.connectors.delta.table_lock import TableLock
from mqtwin.connectors.kafka.kafka_log import KafkaLog
from mqtwin.jobs.compaction.healing import skip_repeats
from mqtwin.jobs.compaction.member import Member
from mqtwin.jobs.compaction.moving import move_own_table, needs_move
from mqtwin.runtime import metrics
from mqtwin.runtime.lifecycle import Run, pause_after
from mqtwin.runtime.logs import Reminder
from mqtwin.schemas.errors import MqtwinError

_THREADS = 8
_MAX_COMPANY_SECONDS = 2.0


@dataclass
class _Waiting:
    errors: Reminder
    attempt: Future[Member | None] | None = None
    is_moving: bool = False
    trial_records: int = 0
    due_at: float = 0
    since: float = field(default_factory=time.monotonic)


class Admission:
    """Only compact's supervising thread calls this."""

    def __init__(
        self, spark: SparkSession, run: Run, lock: TableLock, on_done: threading.Event
    ) -> None:
        self._spark = spark
        self._run = run
        self._lock = lock
        self._on_done = on_done
        self._checks = ThreadPoolExecutor(_THREADS)
        self._moves = ThreadPoolExecutor(1)  # a move can take hours, so groups take turns
        self._waiting: dict[str, _Waiting] = {}
        self._ready: list[Member] = []
        self._ready_since = 0.0
        self.failures: list[MqtwinError] = []
        """Under --once, why groups were given up."""

    def close(self) -> None:
        for pool in (self._checks, self._moves):
            pool.shutdown(cancel_futures=True)

    @property
    def is_empty(self) -> bool:
        return not (self._waiting or self._ready)

    def add(self, groups: Collection[str], trial_records: int = 0) -> None:
        """With `trial_records`, Spark itself must first be able to read that many of each group.

        That finds the group for which a stream has failed.
        """
        for group in groups:
            self._waiting[group] = _Waiting(
                Reminder(f"compact {group}"), trial_records=trial_records
            )

    def take_ready(self) -> list[Member]:
        """Groups that become ready together are given together, as each join restarts a stream."""
        for group, waiting in list(self._waiting.items()):
            if waiting.attempt is not None and waiting.attempt.done():
                self._finish(group, waiting, waiting.attempt)
            if waiting.attempt is None and time.monotonic() >= waiting.due_at:
                pool = self._moves if waiting.is_moving else self._checks
                waiting.attempt = pool.submit(self._admit, group, waiting)
                waiting.attempt.add_done_callback(lambda _: self._on_done.set())
        is_soon = any(not (each.is_moving or each.due_at) for each in self._waiting.values())
        if is_soon and time.monotonic() - self._ready_since < _MAX_COMPANY_SECONDS:
            return []
        ready, self._ready = self._ready, []
        return ready

    def _finish(self, group: str, waiting: _Waiting, attempt: Future[Member | None]) -> None:
        try:
            member = attempt.result()
        except MqtwinError as error:
            if self._run.once:
                self.failures.append(error)
                del self._waiting[group]
                return
            metrics.ERRORS.labels("compact", group).inc()
            waiting.errors.report(error)
            now = time.monotonic()
            waiting.attempt, waiting.due_at = None, now + pause_after(error, now - waiting.since)
            return
        if member is None:
            waiting.attempt, waiting.is_moving = None, True
            return
        del self._waiting[group]
        self._ready_since = self._ready_since if self._ready else time.monotonic()
        self._ready.append(member)

    def _admit(self, group: str, waiting: _Waiting) -> Member | None:
        """None if the group's history must first be moved."""
        settings = self._run.settings
        if needs_move(settings, group) and not (
            waiting.is_moving and move_own_table(settings, group, self._lock)
        ):
            return None
        with KafkaLog(settings, group) as kafka:
            kafka.try_read()
            stored = EventTable(settings, group).refresh()
            ledger = stored.ledger.copy()
            end = kafka.align(ledger).high
            if ledger.lost:
                skip_repeats(kafka, ledger)
        if waiting.trial_records:
            end = min(end, ledger.offset + waiting.trial_records)
            engine.try_reading(self._spark, settings, kafka.topic, ledger.offset, end)
        is_stored = ledger.fault == stored.ledger.fault
        return Member(kafka.topic, ledger, stored.batch, is_stored=is_stored)
