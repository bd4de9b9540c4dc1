"""Writes to the Kafka log when a standby reached each position, for the `progress` view.

A thread of its own does the writing, and drops what it cannot send: replay never waits for Kafka.
"""

import threading
from collections import deque
from typing import Self

from mqtwin.connectors.kafka.kafka_log import KafkaLog
from mqtwin.runtime.logs import log
from mqtwin.schemas import records
from mqtwin.schemas.errors import MqtwinError
from mqtwin.schemas.positions import Position
from mqtwin.schemas.settings import Settings

_EVERY_SECONDS = 5.0
_MAX_UNSENT = 1000
_MIN_STEP_MS = 50


class Heartbeats:
    def __init__(self, settings: Settings, group: str, site: str) -> None:
        self._kafka = KafkaLog(settings, group, timeout_seconds=2)
        self._site = site
        self._unsent: deque[tuple[Position, int]] = deque(maxlen=_MAX_UNSENT)
        self._lock = threading.Lock()
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping.set()
        self._thread.join()

    def add(self, applied: Position) -> None:
        """A standby that follows the log moves too often to keep each position."""
        with self._lock:
            now_ms = records.now_ms()
            if len(self._unsent) > 1 and now_ms - self._unsent[-2][1] < _MIN_STEP_MS:
                self._unsent.pop()
            self._unsent.append((applied, now_ms))

    def _run(self) -> None:
        with self._kafka:
            while not self._stopping.wait(_EVERY_SECONDS):
                self._send()
            self._send()

    def _send(self) -> None:
        with self._lock:
            arrivals = list(self._unsent)
            self._unsent.clear()
        if arrivals:
            try:
                self._kafka.append([records.heartbeat(self._kafka.group, self._site, arrivals)])
            except MqtwinError as error:
                log.debug("dropped a heartbeat for site %s: %s", self._site, error.reason)
