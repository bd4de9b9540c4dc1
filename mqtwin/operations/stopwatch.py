"""How long the log is known to have had its records, which a failover deducts from its wait."""

import time

from mqtwin.monitor.survey import Survey
from mqtwin.protocol.failover_steps import must_seal_again
from mqtwin.protocol.rivals import Elapsed


class Stopwatch:
    """The earliest times, by this machine's monotonic clock, at which the log had some records."""

    def __init__(self) -> None:
        self._sealed_by: float | None = None
        self._logged_by: dict[int, float] = {}

    @property
    def has_seen_seal(self) -> bool:
        return self._sealed_by is not None

    def note(self, seen: Survey, to: str, now: float) -> None:
        """`now` must be no earlier than the end of that look."""
        if seen.logged is None:
            return
        epoch, own = seen.logged.epoch, seen.sites[to]
        times = {epoch.renewed_offset: now}
        if (mark := own.vitals.log_mark) and mark.topic_id == seen.logged.topic_id:
            times[mark.offset] = now - own.vitals.log_mark_seconds
        for offset, at in times.items():
            self._logged_by[offset] = min(at, self._logged_by.get(offset, at))
        if epoch.site == to and not must_seal_again(own, epoch):
            self._sealed_by = self._sealed_by or now

    def read(self) -> Elapsed:
        now = time.monotonic()
        since_offset = {offset: now - at for offset, at in self._logged_by.items()}
        return Elapsed(now - (self._sealed_by or now), since_offset)
