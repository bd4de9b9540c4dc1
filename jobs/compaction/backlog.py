"""How much of a group's topic waits for compact, and how many records one micro-batch may take.

Spark limits a batch by its number of records, and a record has from 100 bytes to 512 KiB. So the
limit is worked out from the records' size, as the last batch or a sample shows it.
"""

import math
import random
from collections.abc import Callable, Collection
from dataclasses import dataclass

FAR_BYTES = 16 << 20
"""A group with a longer backlog would noticeably delay the others in its batch."""
_VERY_FAR = 16
"""Groups in one stream catch up together, so those this many times further behind get their own."""
TIERS = range(3)
_CALM_SECONDS = 10.0
_FEW_RECORDS = 128  # so few make a batch of bounded size, however big they are
_GROWTH = 4
_PLACES = 12
_NEIGHBOURS = 4  # the last frame of a big commit is often small


@dataclass
class Backlog:
    records: int = 0
    record_bytes: float = 0
    measured_records: int = 0
    """The number of records that `record_bytes` stands for."""
    is_sampled: bool = False
    """`record_bytes` is of the records that wait, and not of an earlier batch."""
    tier: int = 0
    """Which stream has the group: 0 if it keeps up, 1 if it is far behind, 2 if very far.

    It rises at once, and falls only after a calm time, because each change restarts a stream.
    """
    _busy_at: float = 0

    @property
    def size_bytes(self) -> float:
        return self.records * self.record_bytes

    @property
    def needs_sample(self) -> bool:
        has_grown = self.records > _GROWTH * self.measured_records
        is_stale = self.size_bytes > FAR_BYTES and not self.is_sampled
        return self.records > _FEW_RECORDS and (has_grown or is_stale)

    def sample(
        self,
        offset: int,
        mean_bytes: Callable[[list[range]], float | None],
        max_records: int,
        max_bytes: int,
    ) -> None:
        """Size up the records from `offset`: all that a batch may take, then those that it would.

        `mean_bytes` reads runs of offsets, and gives None if it cannot.
        """
        reach = min(self.records, max_records)
        size = mean_bytes(_spread(offset, reach)) or self.record_bytes
        if size * reach > max_bytes:
            size = max(size, mean_bytes(_spread(offset, math.ceil(max_bytes / size))) or 0)
        self.record_bytes, self.measured_records, self.is_sampled = size, self.records, True

    def compacted(self, records: int, size_bytes: int) -> None:
        self.records = max(self.records - records, 0)
        self.record_bytes, self.is_sampled = size_bytes / records, False
        # A batch says something of traffic that keeps coming, and nothing of what it left behind.
        self.measured_records = 0 if self.records > _FEW_RECORDS else records

    def judge(self, now: float, max_records: int) -> None:
        distance = max(self.size_bytes / FAR_BYTES, self.records / max_records)
        tier, with_margin = ((each > 1) + (each > _VERY_FAR) for each in (distance, 4 * distance))
        self.tier = max(self.tier, tier)
        if with_margin >= self.tier:
            self._busy_at = now
        elif now - self._busy_at > _CALM_SECONDS:
            self.tier = tier


def _spread(offset: int, count: int) -> list[range]:
    """A run in each part of a range, at random: at even steps, all could miss regular bursts."""
    length = min(count, _NEIGHBOURS)
    step = (count - length) / _PLACES
    starts = {offset + int((place + random.random()) * step) for place in range(_PLACES)}
    return [range(start, start + length) for start in sorted(starts)]


def record_limit(backlogs: Collection[Backlog], max_records: int, max_bytes: int) -> int:
    """Spark shares the limit among the topics in proportion to their backlogs."""
    size_bytes = sum(each.size_bytes for each in backlogs)
    if size_bytes <= max_bytes:
        return max_records
    records = sum(each.records for each in backlogs)
    return min(math.ceil(records * max_bytes / size_bytes), max_records)


def is_misfit(limit: int, wanted: int, backlogs: Collection[Backlog]) -> bool:
    """True if a stream's limit makes its next batch much too big, or much smaller than need be."""
    records = sum(each.records for each in backlogs)
    now, better = min(limit, records), min(wanted, records)
    return now > 1.5 * better or better > 2 * now
