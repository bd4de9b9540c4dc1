"""Times how long a group's Kafka log has had no record that could renew a primary's lease.

Only the records since the timing began are read, so this needs neither Delta nor a ledger.
"""

import math
import time

from mqtwin.connectors.kafka.kafka_log import KafkaLog
from mqtwin.monitor.survey import LogEnd
from mqtwin.schemas import records
from mqtwin.schemas.control import Bookmark
from mqtwin.schemas.records import Header

_APPEND_EVERY_SECONDS = 3.0


class LogSilence:
    """Make a new one after any failure: a primary cannot write to a Kafka that is down."""

    def __init__(self, kafka: KafkaLog) -> None:
        self._kafka = kafka
        extent = kafka.extent()
        self.start = LogEnd(Bookmark(extent.topic_id, extent.high), time.monotonic())
        """Every record that could have renewed a lease lies before this end."""
        self._read_up_to = extent.high
        self._appended_at = -math.inf

    def seconds(self, *, as_site: str | None) -> float:
        """Read what is new, and return the length of the silence.

        With `as_site`, a record of that standby is appended now and then. That shows that Kafka
        takes writes, and that the node which answers is still the topic's leader.
        """
        kafka = self._kafka
        if as_site is not None and time.monotonic() - self._appended_at > _APPEND_EVERY_SECONDS:
            kafka.append([records.heartbeat(kafka.group, as_site, [])])
            self._appended_at = time.monotonic()
        asked_at, extent = time.monotonic(), kafka.extent()
        is_same_log = extent.topic_id == self.start.end.topic_id
        is_whole = is_same_log and extent.low <= self._read_up_to <= extent.high
        if not is_whole or self._has_renewal(extent.high):
            self.start = LogEnd(Bookmark(extent.topic_id, extent.high), time.monotonic())
        self._read_up_to = extent.high
        return max(asked_at - self.start.seen_at, 0)

    def _has_renewal(self, end: int) -> bool:
        """Any record counts but a standby's heartbeat, and a seal that trimming has restated."""
        for entry in self._kafka.read(self._read_up_to, end):
            header = entry.header
            if not isinstance(header, Header) or (
                (header.epoch or header.kind != "heartbeat") and "ledger" not in header.attributes
            ):
                return True
        return False
