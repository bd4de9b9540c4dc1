"""With `replay.follow: log`: takes frames from the end of the Kafka log, ahead of Delta.

The frames pass through the same ledger as in compact, starting from the one in Delta, so a standby
gets exactly the events that Delta will get, and only up to a cut. Whatever this cannot give is left
to Delta: a commit or a seed that does not fit in memory, and everything while Kafka fails.
"""

import time
from collections import Counter, deque

from mqtwin.connectors.kafka.kafka_log import Entry, KafkaLog, log_verdict
from mqtwin.jobs.applying.segments import PART_BYTES, Part
from mqtwin.protocol.ledger import Ledger, Verdict
from mqtwin.protocol.route import next_range
from mqtwin.runtime.logs import Reminder, log
from mqtwin.runtime.metrics import OTHER_DESTINATIONS
from mqtwin.schemas.errors import MqtwinError
from mqtwin.schemas.positions import EpochRange, Position
from mqtwin.schemas.records import Header
from mqtwin.schemas.settings import Settings

_TIMEOUT_SECONDS = 2.0
_RETRY_SECONDS = 2.0
_CHECK_TOPIC_EVERY_SECONDS = 0.5
_MAX_HELD_BYTES = 2 * PART_BYTES


class FromLog:
    def __init__(self, settings: Settings, group: str, site: str) -> None:
        self._site = site
        self._kafka = KafkaLog(settings, group, _TIMEOUT_SECONDS, waits_at_end=True)
        self._troubles = Reminder(f"replay {group}/{site} follows Delta instead of the log")
        self.ledger: Ledger | None = None
        """None while the log is not being followed."""
        self._frames: deque[tuple[Header, bytes]] = deque()
        self._held_bytes = 0
        self._checked_at = self._retry_at = 0.0
        self._left_at: Position | None = None
        """Where the standby was when its next range was left to Delta."""

    def close(self) -> None:
        self._kafka.close()

    def stop(self) -> None:
        """Call when the standby has been moved by other means, or is no standby."""
        if self.ledger is not None:
            self.ledger, self._held_bytes = None, 0
            self._frames.clear()
            self._kafka.stop_tailing()

    def follows(self, stored: Ledger, applied: Position) -> bool:
        """Begin to follow the log from Delta's ledger, if that is of any use now."""
        is_due = time.monotonic() >= self._retry_at and applied != self._left_at
        if self.ledger is None and is_due and stored.topic_id and not stored.fault:
            ledger = stored.copy()
            try:
                self._kafka.align(ledger)
                self._kafka.tail_from(ledger.offset)
            except MqtwinError as error:
                self._fail(error)
            else:
                log.debug("site %s follows the log from offset %d", self._site, ledger.offset)
                self.ledger, self._checked_at = ledger, time.monotonic()
        return self.ledger is not None

    def next_part(self, applied: Position, seconds: float) -> tuple[EpochRange, Part] | None:
        """Wait at most so long for records, and give the frames up to the newest cut among them."""
        if (ledger := self.ledger) is None:
            return None
        try:
            is_whole = self._read(ledger, applied, seconds)
        except MqtwinError as error:
            self._fail(error)
            return None
        if not is_whole or ledger.fault:  # compact reports it, and its ledger shows the repair
            self._fail(None)
            return None
        if (span := next_range(ledger, self._site, applied)) is None:
            if self._held_bytes > _MAX_HELD_BYTES or ledger.epoch.is_seeding:
                self._leave_to_delta(applied)
            return None
        frames = [
            (frame, record)
            for frame, record in self._frames
            if frame.epoch == span.epoch and span.after < frame.last <= span.until
        ]
        if span.until > span.after and not (frames and frames[0][0].first <= span.after + 1):
            self._leave_to_delta(applied)
            return None
        counts = Counter({OTHER_DESTINATIONS: span.until - span.after})
        return span, Part(span.until, [record for _, record in frames], counts)

    def _read(self, ledger: Ledger, applied: Position, seconds: float) -> bool:
        """False if the topic is no longer the ledger's, in which a seal could have been missed."""
        while self._frames and _end_of(self._frames[0][0]) <= applied:
            self._held_bytes -= len(self._frames.popleft()[1])
        if next_range(ledger, self._site, applied) is None:
            for entry in self._kafka.tail(seconds, PART_BYTES):
                self._admit(ledger, entry, applied)
                if ledger.fault:
                    break
        if time.monotonic() - self._checked_at > _CHECK_TOPIC_EVERY_SECONDS:
            if self._kafka.topic_id() != ledger.topic_id:
                return False
            self._checked_at = time.monotonic()
            self._troubles.report(None)
        return True

    def _admit(self, ledger: Ledger, entry: Entry, applied: Position) -> None:
        verdict, frame = ledger.admit(entry.offset, entry.header), entry.header
        log_verdict(ledger, entry.offset, frame, verdict)
        if verdict == Verdict.ACCEPTED and isinstance(frame, Header) and _end_of(frame) > applied:
            self._frames.append((frame, entry.record))
            self._held_bytes += len(entry.record)

    def _leave_to_delta(self, applied: Position) -> None:
        log.debug("site %s waits for Delta to have what follows %s", self._site, applied)
        self._left_at = applied
        self.stop()

    def _fail(self, error: MqtwinError | None) -> None:
        self._troubles.report(error)
        self._retry_at = time.monotonic() + _RETRY_SECONDS
        self.stop()


def _end_of(frame: Header) -> Position:
    return Position(frame.epoch, frame.last)
