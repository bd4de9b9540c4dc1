"""One epoch's frames on their way from a site to the log.

For each handful of frames:

1. fetch them from the site's outbox;
2. append them to the log, and wait for all in-sync replicas;
3. read whatever others appended before them, looking for a seal;
4. confirm them with the next fetch, which lets the site forget them.

On a long link several handfuls are in step 2 at once, and they leave it in order. A crash before
step 4 repeats frames, which every reader drops. A seal found in step 3 fences the site, and its
frames stay in its outbox. Finding none renews its lease, from before step 2.
"""

import contextlib
import time
from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import NamedTuple

from mqtwin.connectors.broker import MAX_FETCH_BYTES, Site
from mqtwin.connectors.kafka import Delivery, Log
from mqtwin.jobs import metrics
from mqtwin.jobs.logs import log
from mqtwin.jobs.window import Window
from mqtwin.schemas import records
from mqtwin.schemas.control import Bookmark, Role, SiteState
from mqtwin.schemas.errors import IntegrityError, MqtwinError, UnavailableError
from mqtwin.schemas.ledger import Epoch
from mqtwin.schemas.positions import Position
from mqtwin.schemas.records import Header

_WAIT_SECONDS = 0.25
# Frames that arrive within this time share one round trip. It adds as much to the exposure.
_GATHER_SECONDS = 0.004


class _Handful(NamedTuple):
    delivery: Delivery
    end: Position
    size: int
    clock: str
    """The site's, from before the append."""


class Shipment:
    def __init__(self, site: Site, kafka: Log, state: SiteState) -> None:
        self._site = site
        self._kafka = kafka
        self._bookmark = state.bookmark
        self._unsealed_since = ""
        self._in_flight: list[_Handful] = []
        self._window = Window()
        self.state = state
        self.confirmed = Position(state.position.epoch, state.confirmed)
        self.is_over = False

    def begin(self) -> None:
        """Read the log to its end. Only then can the site be told that it is still the primary."""
        self._land()
        if self.is_over:
            return
        if self.state.owed_seal and not self.state.confirmed:
            self._kafka.append([self.state.owed_seal])
        self._look_for_seal()
        if self.is_over:
            return
        if self.state.broken:
            site, epoch = self._site, self.confirmed.epoch
            notice = records.notice_of_break(site.group, epoch, site.name, self.state.broken)
            self._kafka.append([notice])
            log.error("site %s: %s; run `mqtwin reseed`", site.name, self.state.broken)
        self._vouch()

    def step(self, wait_seconds: float) -> None:
        """Ship one handful, and wait until Kafka has it."""
        self._take(wait_seconds, 0)
        self._land()

    def flow(self) -> None:
        """Ship one handful, and leave in flight what Kafka does not confirm at once."""
        self._take(*((0, 0) if self._in_flight else (_WAIT_SECONDS, _GATHER_SECONDS)))
        while self._in_flight and not self.is_over:
            self._land(_GATHER_SECONDS)
            if self._window.has_room(sum(each.size for each in self._in_flight), time.monotonic()):
                return

    def drain(self) -> None:
        """Ship all that the site has committed, unless a seal comes first."""
        goal = self._site.barrier().position
        while not self.is_over and self.confirmed < goal:
            self.step(0)
        if not self.is_over:
            self._site.fetch(self.confirmed, confirm=self._bookmark, max_bytes=0)

    def _take(self, wait_seconds: float, gather_seconds: float) -> None:
        was_broken = self.state.broken
        self.state, frames = self._site.fetch(
            self._in_flight[-1].end if self._in_flight else self.confirmed,
            confirm=self._bookmark,
            confirmed=self.confirmed,
            max_bytes=min(self._window.size(time.monotonic()), MAX_FETCH_BYTES),
            wait_seconds=wait_seconds,
            gather_seconds=gather_seconds,
            since=self._unsealed_since,
        )
        if not self.state.has_led(self.confirmed.epoch) or self.state.broken != was_broken:
            self.is_over = True
            return
        # Another capture may have confirmed more; a site that has restarted, less.
        self.confirmed = Position(self.confirmed.epoch, self.state.confirmed)
        if self._is_closed():
            self.begin()
        elif frames:
            self._ship(frames)
        elif not self._in_flight:
            self._look_for_seal()

    def _ship(self, frames: Sequence[bytes]) -> None:
        newest = records.read_header(frames[-1])
        if not isinstance(newest, Header):
            raise UnavailableError(f"a frame from site {self._site.name}: {newest.reason}")
        end, size = Position(newest.epoch, newest.last), sum(map(len, frames))
        with self._appending():
            delivery = self._kafka.begin_append(frames)
        self._in_flight.append(_Handful(delivery, end, size, self.state.clock))

    def _land(self, seconds: float | None = None) -> None:
        """Count as confirmed each handful that Kafka has, unless a seal lies before its end."""
        if self.is_over or not self._in_flight:
            return
        with self._appending():
            landed = self._await_kafka(seconds)
            if not landed:
                return
            offsets = [offset for handful in landed for offset in handful.delivery.offsets]
            start = self._bookmark.offset
            if offsets == list(range(start, start + len(offsets))):
                self._bookmark = Bookmark(self._bookmark.topic_id, start + len(offsets))
                self._unsealed_since = landed[-1].clock
            elif len(landed) < len(self._in_flight) and min(offsets) >= start:
                self._look_for_seal(max(offsets) + 1, landed[-1].clock)
            else:  # offsets that are unknown, or of another topic, bound nothing
                landed = self._await_kafka(None)
                self._look_for_seal()
        del self._in_flight[: len(landed)]
        if not self.is_over:
            self._count(landed[-1].end, sum(handful.size for handful in landed))

    def _await_kafka(self, seconds: float | None) -> list[_Handful]:
        self._kafka.await_appends([handful.delivery for handful in self._in_flight], seconds)
        return list(takewhile(lambda handful: handful.delivery.is_done, self._in_flight))

    @contextlib.contextmanager
    def _appending(self) -> Iterator[None]:
        """After a failure, all that is not confirmed is fetched and appended again."""
        try:
            yield
        except MqtwinError:
            self._in_flight.clear()
            raise

    def _count(self, end: Position, size: int) -> None:
        labels = self._site.group, self._site.name
        metrics.CAPTURED_EVENTS.labels(*labels).inc(max(end.sequence - self.confirmed.sequence, 0))
        metrics.CAPTURED_BYTES.labels(*labels).inc(size)
        self._window.delivered(size, time.monotonic())
        self.confirmed = max(self.confirmed, end)

    def _look_for_seal(self, before: int | None = None, clock: str = "") -> None:
        """Up to an offset that was written after `clock`; or else to the log's end."""
        extent = self._kafka.extent()
        start, end = self._bookmark.offset, extent.high
        if self._bookmark.topic_id != extent.topic_id or not extent.low <= start <= end:
            start = extent.low
        elif before is not None:
            end = min(before, end)
        epoch, newest, has_frames = self.confirmed.epoch, None, False
        owed = records.read_header(self.state.owed_seal) if not self.state.confirmed else None
        for entry in self._kafka.read(start, end):
            header = entry.header
            if not isinstance(header, Header) or header.group != self._site.group:
                continue
            begun = {"seal": header.epoch + 1, "frame": header.epoch}.get(header.kind, 0)
            if isinstance(owed, Header) and header.kind == "seal" and begun == epoch:
                if header.site != owed.site:  # without the log, two can be given one epoch
                    newest = Epoch.begun_by(header, entry.offset)
                owed = None
            if begun > epoch:
                epoch, has_frames = begun, False
                newest = Epoch.begun_by(header, entry.offset)
            has_frames |= header.kind == "frame" and begun == epoch
        if newest is None:
            self._bookmark = Bookmark(extent.topic_id, end)
            self._unsealed_since = clock or self.state.clock
        elif end < extent.high:
            self._look_for_seal()  # what follows the seal decides what it means
        else:
            self._end(newest, has_frames, extent.topic_id)

    def _end(self, newest: Epoch, has_frames: bool, topic_id: str) -> None:
        self.is_over = True
        site, state = self._site, self._site.state()
        if not state.has_led(self.confirmed.epoch):
            return
        if newest.site != site.name or state.role != Role.PRIMARY:
            site.fence(self.confirmed.epoch, sealed=True)
            log.warning("site %s is fenced: site %s has taken over", site.name, newest.site)
        elif newest.seeded and not has_frames:
            site.promote(newest, topic_id, state.position, self.state.clock)  # a reseed was killed
        else:
            raise IntegrityError(
                f"fork: site {site.name} is in epoch {self.confirmed.epoch}, and the log has "
                "seen it in a later one, so its store was restored; run `mqtwin reseed`"
            )

    def _is_closed(self) -> bool:
        return self.state.role == Role.PRIMARY and not self.state.serving

    def _vouch(self) -> None:
        if self._is_closed():
            self.state = self._site.vouch(self.confirmed.epoch, self._unsealed_since)
            log.info("the log has no seal for site %s", self._site.name)
