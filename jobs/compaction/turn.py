"""Lets a second compact job wait, and take over when the first has gone.

The job that has the turn says so in each group's `writer.json`, every two seconds. That only keeps
two jobs from taking the table from each other again and again. It is the claim on the table that
keeps them from writing at once, so a wrong guess here costs a restart of the query and no more.
"""

import os
import socket
import time
import uuid
from collections.abc import Callable

from mqtwin.connectors.delta.event_table import EventTable
from mqtwin.connectors.delta.last_alive import LastAlive, read_last_alive
from mqtwin.connectors.delta.storage import Folder
from mqtwin.connectors.kafka.kafka_log import KafkaLog
from mqtwin.runtime.lifecycle import Run
from mqtwin.runtime.logs import log
from mqtwin.schemas.errors import IntegrityError
from mqtwin.schemas.records import age_of

GONE_SECONDS = 10.0
_POLL_SECONDS = 1.0


class Turn:
    def __init__(self, run: Run) -> None:
        self.job = uuid.uuid4().hex
        self._run = run
        self._has_lost = False
        self._first_seen: dict[str, tuple[LastAlive, float]] = {}

    def lose(self) -> None:
        """Call when another job has claimed the table, and give it time to say so."""
        self._has_lost = True
        self._run.stopping.wait(GONE_SECONDS / 2)

    def wait(self, is_needless: Callable[[], bool]) -> bool:
        """Returns True when no other job has the turn; False if this one need not run after all."""
        announced = None
        while holder := next(filter(None, map(self._holder_of, self._run.groups)), None):
            if holder.job != announced:
                log.info("another compact job writes, on %s; waiting for it to end", holder.host)
                announced = holder.job
            if is_needless() or self._run.stopping.wait(_POLL_SECONDS):
                return False
        if announced is not None:
            log.info("the other compact job has gone, so this one takes over")
        return True

    def _holder_of(self, group: str) -> LastAlive | None:
        alive = read_last_alive(Folder(self._run.settings, group))
        if alive is None or alive.job in ("", self.job):
            return None
        known, since = self._first_seen.get(group, (None, 0.0))
        if alive != known:
            self._first_seen[group] = alive, (since := time.monotonic())
        if time.monotonic() - since > GONE_SECONDS:
            return None
        # Clocks and process ids can mislead, so a job that has lost its turn goes by neither.
        seems_gone = age_of(alive.time) > GONE_SECONDS or _has_ended_here(alive)
        return None if seems_gone and not self._has_lost else alive


class Backlogs:
    """For --once: what Kafka had when the job began to wait, which the other job may work off."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._ends: dict[str, int] = {}

    def are_worked_off(self) -> bool:
        settings = self._run.settings
        for group in self._run.groups:
            if group not in self._ends:
                with KafkaLog(settings, group) as kafka:
                    self._ends[group] = kafka.extent().high
            ledger = EventTable(settings, group).refresh().ledger
            if ledger.fault:
                raise IntegrityError(f"group {group}: {ledger.fault}", "run `mqtwin reseed`")
            if ledger.offset < self._ends[group]:
                return False
        return True


def _has_ended_here(alive: LastAlive) -> bool:
    if alive.host != socket.gethostname():
        return False
    try:
        os.kill(alive.process, 0)  # signal 0 is never delivered
    except OSError as failure:
        return isinstance(failure, ProcessLookupError)
    return alive.process == os.getpid()  # as in a container that has restarted
