"""The age of the oldest event that Kafka has and a standby lacks, whichever job holds it up."""

import contextlib
import math
import threading
from typing import Self

from mqtwin.connectors.kafka.kafka_log import KafkaLog
from mqtwin.protocol.ledger import Ledger, Verdict
from mqtwin.schemas.errors import MqtwinError
from mqtwin.schemas.records import Header, age_of
from mqtwin.schemas.settings import Settings


class WholeLag:
    """It reads Kafka only when its metric is asked for, and Delta has nothing for the standby."""

    def __init__(self, settings: Settings, group: str) -> None:
        self._kafka = KafkaLog(settings, group, timeout_seconds=2)
        self._reading = threading.Lock()
        self._seen: tuple[Ledger, int | None] | None = None
        self._ahead: tuple[int, Ledger, int | None] | None = None
        """For Delta's offset: how far the log was read beyond it, and the first frame's time."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._reading:
            self._seen = None
            self._kafka.close()

    def note(self, stored: Ledger, oldest_in_delta: int | None) -> None:
        self._seen = stored, oldest_in_delta

    def seconds(self) -> float:
        """NaN if it cannot be told."""
        with self._reading, contextlib.suppress(MqtwinError):
            if self._seen is not None:
                stored, oldest = self._seen
                logged, oldest = (stored, oldest) if oldest else self._look_beyond(stored)
                is_held = oldest is None and (logged.fault or stored.epoch.is_seeding)
                return math.nan if is_held else age_of(oldest) if oldest else 0
        return math.nan

    def _look_beyond(self, stored: Ledger) -> tuple[Ledger, int | None]:
        if self._ahead is None or self._ahead[0] != stored.offset:
            self._ahead = stored.offset, stored.copy(), None
        _, ledger, oldest = self._ahead
        if oldest is None:
            with contextlib.closing(self._kafka.follow(ledger)) as tail:
                frames = (entry.header for verdict, entry in tail if verdict == Verdict.ACCEPTED)
                first = next(frames, None)
            oldest = first.time if isinstance(first, Header) else None
            self._ahead = stored.offset, ledger, oldest
        return ledger, oldest
