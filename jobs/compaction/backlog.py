"""How much of a group's topic waits for compact, and how many records one micro-batch may take.

Spark limits a batch by its number of records, and a record has from 100 bytes to 512 KiB. So the
limit is worked out from the records' size. The last batch shows that while compact keeps up. In a
backlog the next records are read ahead, once each: a sample can miss the few that hold most bytes.
"""

import bisect
import math
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from functools import partial
from statistics import fmean

FAR_BYTES = 16 << 20
"""A group with a longer backlog would noticeably delay the others in its batch."""
_VERY_FAR = 16
"""Groups in one stream catch up together, so those this many times further behind get their own."""
TIERS = range(3)
_CALM_SECONDS = 10.0
_FEW_RECORDS = 128  # so few make a batch of bounded size, however big they are
_GROWTH = 4
_LARGEST_BYTES = 512 << 10
_LEEWAY = 1.5  # a new limit restarts the stream, so a batch may be this much too big


@dataclass
class Backlog:
    records: int = 0
    record_bytes: float = 0
    measured_records: int = 0
    """The number of records that `record_bytes` stands for."""
    is_measured: bool = False
    """`record_bytes` is of the records that wait, and not of an earlier batch."""
    tier: int = 0
    """Which stream has the group: 0 if it keeps up, 1 if it is far behind, 2 if very far.

    It rises at once, and falls only after a calm time, because each change restarts a stream.
    """
    _busy_at: float = 0
    _sizes: list[int] = field(default_factory=list)
    """Of the next records, as far as they have been read ahead."""
    _is_cut_short: bool = False

    @property
    def size_bytes(self) -> float:
        return self.records * self.record_bytes

    @property
    def needs_measuring(self) -> bool:
        has_grown = self.records > _GROWTH * self.measured_records
        is_stale = self.size_bytes > FAR_BYTES and not self.is_measured
        return self.records > _FEW_RECORDS and (has_grown or is_stale)

    def measure(
        self,
        offset: int,
        sizes_of: Callable[[range], Iterable[int]],
        max_records: int,
        max_bytes: int,
    ) -> None:
        """Size up the records from `offset`, as far as any limit that is no misfit could reach.

        `sizes_of` may end early. Records that it has not given count as the largest.
        """
        reach, room = min(self.records, max_records), _LEEWAY * max_bytes - sum(self._sizes)
        if room > 0 and len(self._sizes) < reach:
            for size in sizes_of(range(offset + len(self._sizes), offset + reach)):
                self._sizes.append(size)
                if (room := room - size) <= 0:
                    break
        self._is_cut_short = len(self._sizes) < reach
        self.record_bytes = fmean(self._sizes or [_LARGEST_BYTES])
        self.measured_records, self.is_measured = self.records, True

    def bytes_of_next(self, count: int) -> float:
        known = self._sizes[:count]
        each_other = _LARGEST_BYTES if self._is_cut_short else self.record_bytes
        return sum(known) + (count - len(known)) * each_other

    def compacted(self, records: int, size_bytes: int) -> None:
        self.records = max(self.records - records, 0)
        del self._sizes[:records]
        self.record_bytes, self.is_measured, self._is_cut_short = size_bytes / records, False, False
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


def _batch_bytes(backlogs: Collection[Backlog], limit: int) -> float:
    """Spark shares a limit among the topics in proportion to their backlogs."""
    share = min(limit / max(sum(each.records for each in backlogs), 1), 1)
    return sum(each.bytes_of_next(math.ceil(each.records * share)) for each in backlogs)


def record_limit(backlogs: Collection[Backlog], max_records: int, max_bytes: int) -> int:
    if _batch_bytes(backlogs, max_records) <= max_bytes:
        return max_records
    limits = range(1, max_records + 1)
    return max(
        bisect.bisect_right(limits, float(max_bytes), key=partial(_batch_bytes, backlogs)), 1
    )


def is_misfit(limit: int, backlogs: Collection[Backlog], max_records: int, max_bytes: int) -> bool:
    """True if a stream's limit makes its next batch much too big, or much smaller than need be."""
    records = sum(each.records for each in backlogs)
    now, better = min(limit, records), min(record_limit(backlogs, max_records, max_bytes), records)
    is_too_big = now > better and _batch_bytes(backlogs, now) > _LEEWAY * max_bytes
    return is_too_big or better > 2 * now
