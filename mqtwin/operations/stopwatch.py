"""Measures how much of a silent primary's lease has already passed, to shorten a failover's wait.

Each time is a lower bound, so any error makes the failover wait longer.
"""

import time

from mqtwin.monitor.survey import Survey
from mqtwin.protocol.failover_steps import must_seal_again
from mqtwin.protocol.rivals import Elapsed


class Stopwatch:
    """The earliest times, by this machine's monotonic clock, at which Kafka had given records."""

    def __init__(self) -> None:
        self._sealed_by: float | None = None
        self._logged_by: dict[int, float] = {}

    @property
    def has_seen_seal(self) -> bool:
        return self._sealed_by is not None

    def record(self, observed: Survey, to: str, now: float) -> None:
        """Record what a survey shows. `now` must be no earlier than the end of that survey."""
        if observed.logged is None:
            return
        epoch, target = observed.logged.epoch, observed.sites[to]
        times = {epoch.renewed_offset: now}
        if (mark := target.vitals.log_mark) and mark.topic_id == observed.logged.topic_id:
            times[mark.offset] = now - target.vitals.log_mark_seconds
        known = observed.known_end
        is_same_log = known is not None and known.end.topic_id == observed.logged.topic_id
        if known is not None and is_same_log and epoch.renewed_offset < known.end.offset:
            times[epoch.renewed_offset] = min(times[epoch.renewed_offset], known.seen_at)
        for offset, at in times.items():
            self._logged_by[offset] = min(at, self._logged_by.get(offset, at))
        if epoch.site == to and not must_seal_again(target, epoch):
            self._sealed_by = self._sealed_by or now

    def read(self) -> Elapsed:
        now = time.monotonic()
        since_offset = {offset: now - at for offset, at in self._logged_by.items()}
        return Elapsed(now - (self._sealed_by or now), since_offset)
