"""Tells the log when a standby reached each position, for the `progress` view.

It works on a thread of its own, and gives up what it cannot send: replay never waits for Kafka.
"""

import contextlib
import threading
from collections import deque
from typing import Self

from mqtwin.connectors.kafka.kafka_log import KafkaLog
from mqtwin.schemas import records
from mqtwin.schemas.errors import MqtwinError
from mqtwin.schemas.positions import Position
from mqtwin.schemas.settings import Settings

_EVERY_SECONDS = 5.0
_MAX_NOTES = 1000


class Heartbeats:
    def __init__(self, settings: Settings, group: str, site: str) -> None:
        self._kafka = KafkaLog(settings, group, timeout_seconds=2)
        self._site = site
        self._notes: deque[tuple[Position, int]] = deque(maxlen=_MAX_NOTES)
        self._leaving = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._leaving.set()
        self._thread.join()

    def note(self, applied: Position) -> None:
        self._notes.append((applied, records.now_ms()))

    def _run(self) -> None:
        with self._kafka:
            while not self._leaving.wait(_EVERY_SECONDS):
                self._send()
            self._send()

    def _send(self) -> None:
        notes = [self._notes.popleft() for _ in range(len(self._notes))]
        if notes:
            with contextlib.suppress(MqtwinError):
                self._kafka.append([records.heartbeat(self._kafka.group, self._site, notes)])
