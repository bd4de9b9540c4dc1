"""What Delta has for one standby: from the feed of new batches if possible, or else by queries."""

import threading
import time
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from mqtwin.connectors.delta.commit_feed import CommitFeed
from mqtwin.connectors.delta.event_table import Checkpoint, EventTable
from mqtwin.jobs.applying.segments import PART_BYTES, Part, Planner, part_of
from mqtwin.protocol.ledger import Ledger
from mqtwin.protocol.route import next_range, seed_so_far
from mqtwin.schemas.positions import EpochRange, Position
from mqtwin.schemas.settings import Settings

_CLOSE_AFTER_SECONDS = 5.0
_OPENINGS = threading.Semaphore(4)  # an open table has a list of all groups' files


class Delivery(NamedTuple):
    span: EpochRange
    oldest_ms: int | None
    """The time of its first event."""
    parts: Iterable[Part]
    ends_at_cut: bool


class FromDelta:
    def __init__(self, settings: Settings, group: str, feed: CommitFeed) -> None:
        self._group = group
        self._feed = feed
        self._table = EventTable(settings, group)
        self._checkpoint = Checkpoint(0, Ledger(group))
        self._feed_run: object | None = None
        """The feed's run since before the table was last read, so the feed has each later batch."""
        self._opened_at = 0.0
        self._signal = threading.Event()

    def close(self) -> None:
        if "_planner" in vars(self):
            self._planner.close()

    @cached_property
    def _planner(self) -> Planner:
        return Planner(PART_BYTES)

    def ledger(self) -> Ledger:
        """The group's newest ledger."""
        self._signal.clear()
        self._feed.signal_once(self._group, self._signal)
        run = self._feed.run
        if run is not self._feed_run or time.monotonic() - self._opened_at > _CLOSE_AFTER_SECONDS:
            self._table.reopen()
            self._opened_at = time.monotonic()
        if run is None or run is not self._feed_run or self._table.is_unmoved:
            with _OPENINGS:
                self._checkpoint, self._feed_run = self._read_table(), run
                if run is not None and not self._table.is_unmoved:
                    self._table.reopen()
        if (newest := self._feed.newest(self._group)) and newest.batch > self._checkpoint.batch:
            self._checkpoint = Checkpoint(newest.batch, Ledger.from_json(newest.json))
        return self._checkpoint.ledger

    def await_batch(self, seconds: float) -> None:
        """Wait at most so long for a batch that is newer than the last `ledger`."""
        self._signal.wait(seconds)

    def next_delivery(
        self, site: str, applied: Position, has_no_copy: Callable[[], bool]
    ) -> Delivery | None:
        """What a standby must apply next, by the last `ledger` or a newer one."""

        def choose() -> tuple[EpochRange | None, bool]:
            ledger = self._checkpoint.ledger
            whole = next_range(ledger, site, applied)
            return whole or seed_so_far(ledger, applied, has_no_copy), whole is not None

        span, ends_at_cut = choose()
        if span and (events := recent_events(self._feed, self._group, span)) is not None:
            part = part_of(self._group, span, events, events["audit"].fill_null(False))
            oldest_ms = events["time"][0].as_py() if len(events) else None
            return Delivery(span, oldest_ms, [part], ends_at_cut)
        if span:
            self._checkpoint, self._opened_at = self._read_table(), time.monotonic()
            span, ends_at_cut = choose()
        ledger = self._checkpoint.ledger
        is_trimmed = span and Position(span.epoch, span.after) < self._table.floor.position
        if is_trimmed and ledger.epoch.is_seeding and not ledger.fault:  # the seed will serve
            span, ends_at_cut = seed_so_far(ledger, applied, has_no_copy), False
        if span is None:
            return None
        self._table.make_durable()
        oldest_ms = self._table.time_of(Position(span.epoch, span.after + 1))
        return Delivery(span, oldest_ms, self._planner.parts(self._table, span), ends_at_cut)

    def _read_table(self) -> Checkpoint:
        checkpoint = self._table.refresh()
        if not self._table.is_unmoved:
            self._feed.expect(self._table.stored.version)
        return checkpoint


def recent_events(feed: CommitFeed, group: str, span: EpochRange) -> pa.Table | None:
    """The kept rows of a short range, in order; None unless the feed has all that a standby needs.

    Spark has just compacted these rows, so they are not compacted again.
    """

    def within(fate: str) -> pa.Table | None:
        if not (recent := feed.rows(group, fate)):
            return None
        rows = pa.concat_tables(recent)
        sequence = rows["sequence"]
        is_inside = pc.and_(pc.greater(sequence, span.after), pc.less_equal(sequence, span.until))
        return rows.filter(pc.and_(pc.equal(rows["epoch"], span.epoch), is_inside))

    kept, dropped = within("kept"), within("dropped")
    if kept is None or len(kept) + len(dropped or ()) != span.until - span.after:
        return None
    if dropped and pc.min(dropped["born"]).as_py() <= span.after:
        return None  # the standby has the start of that lifetime, and needs its end
    return kept.sort_by("sequence") if kept.nbytes <= PART_BYTES else None
