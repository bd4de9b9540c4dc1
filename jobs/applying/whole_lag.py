"""The age of the oldest event that Kafka has and a standby lacks, whichever job delays it."""

import contextlib
import math
import threading
from typing import Self, TypeGuard

from mqtwin.connectors.kafka.kafka_log import KafkaLog
from mqtwin.protocol.ledger import Ledger, Verdict
from mqtwin.schemas.errors import MqtwinError
from mqtwin.schemas.positions import Position
from mqtwin.schemas.records import Header, age_of
from mqtwin.schemas.settings import Settings


class WholeLag:
    """Reads Kafka only when the metric is scraped while Delta has nothing for the standby."""

    def __init__(self, settings: Settings, group: str) -> None:
        self._kafka = KafkaLog(settings, group, timeout_seconds=2)
        self._reading = threading.Lock()
        self._in_delta: tuple[Ledger, Position, int | None] | None = None
        """Delta's ledger, the standby's position, and its next event's time if Delta has it."""
        self._ahead: tuple[int, Ledger, Header | None] | None = None
        """Delta's offset, a ledger that has read Kafka beyond it, and the frame where it is."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._reading:
            self._in_delta = None
            self._kafka.close()

    def update(self, stored: Ledger, applied: Position, oldest_in_delta_ms: int | None) -> None:
        self._in_delta = stored, applied, oldest_in_delta_ms

    def seconds(self) -> float:
        """NaN if the lag is unknown: Kafka does not answer, or a fault or a seed hides it."""
        with self._reading, contextlib.suppress(MqtwinError):
            if self._in_delta is not None:
                stored, applied, oldest = self._in_delta
                logged, oldest = (stored, oldest) if oldest else self._read_beyond(stored, applied)
                if oldest is None and (logged.fault or stored.epoch.is_seeding):
                    return math.nan
                return age_of(oldest) if oldest else 0
        return math.nan

    def _read_beyond(self, stored: Ledger, applied: Position) -> tuple[Ledger, int | None]:
        def is_lacking(frame: object) -> TypeGuard[Header]:
            return isinstance(frame, Header) and Position(frame.epoch, frame.last) > applied

        if self._ahead is None or self._ahead[0] != stored.offset:
            self._ahead = stored.offset, stored.copy(), None
        _, ledger, first = self._ahead
        if not is_lacking(first):
            with contextlib.closing(self._kafka.follow(ledger)) as tail:
                frames = (entry.header for verdict, entry in tail if verdict == Verdict.ACCEPTED)
                first = next(filter(is_lacking, frames), None)
            self._ahead = stored.offset, ledger, first
        return ledger, first.time if first else None
