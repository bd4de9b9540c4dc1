"""One epoch's frames on their way from a site to the log.

For each handful of frames:

1. fetch them from the site's outbox;
2. append them to the log, and wait for all in-sync replicas;
3. read whatever others appended before them, looking for a seal;
4. confirm them with the next fetch, which lets the site forget them.

On a long link several handfuls are in step 2 at once, and they leave it in order. A crash before
step 4 repeats frames, which every reader drops. A seal found in step 3 fences the site, and its
frames stay in its outbox. Finding none renews its lease, from before step 2.

A read alone renews nothing, as a leader that is cut off can answer it with an old end. So when a
primary has no frames and lacks promises, a heartbeat takes their place. Where the log has lost
records that could have been a seal, nothing is confirmed or renewed until other evidence is there.
"""

import contextlib
import math
import time
from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import NamedTuple

from mqtwin.connectors.activemq.site_client import MAX_FETCH_BYTES, SiteClient
from mqtwin.connectors.kafka.kafka_log import Delivery, KafkaLog
from mqtwin.jobs.shipping.seal_search import look_for_seal
from mqtwin.jobs.shipping.window import Window
from mqtwin.protocol.ledger import Epoch
from mqtwin.runtime import metrics
from mqtwin.runtime.logs import log
from mqtwin.schemas import records
from mqtwin.schemas.control import Bookmark, Role, SiteState
from mqtwin.schemas.errors import IntegrityError, MqtwinError, RefusedError, UnavailableError
from mqtwin.schemas.positions import Position
from mqtwin.schemas.records import Header

_WAIT_SECONDS = 0.25
# Frames that arrive within this time share one round trip. It adds as much to the exposure.
_GATHER_SECONDS = 0.004
_HEARTBEATS_PER_LEASE = 4
_OPEN_RETRY_SECONDS = 5.0


class _InFlightBatch(NamedTuple):
    delivery: Delivery
    end: Position
    size: int
    clock: str
    """The site's, from before the append."""
    terms_version: int = 0
    """Of the terms that it states, if it is such a heartbeat."""


class Shipment:
    def __init__(self, site: SiteClient, kafka: KafkaLog, state: SiteState) -> None:
        self._site = site
        self._kafka = kafka
        self._bookmark = state.bookmark
        self._unsealed_since = ""
        self._renewed_at = self._tried_to_open_at = -math.inf
        self._terms_sent = self._terms_logged = 0
        self._owes_heartbeat = False
        self._in_flight: list[_InFlightBatch] = []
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
        self._open_if_closed()

    def announce(self) -> None:
        """Write the site's terms to the log, and tell it when they are there."""
        self._look_for_seal()
        if not self.is_over:
            self._send_heartbeat()
            self._land()
            self._tell_site()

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
        self._tell_site()

    def _tell_site(self) -> None:
        if not self.is_over:
            self._site.fetch(
                self.confirmed,
                confirm=self._bookmark,
                max_bytes=0,
                since=self._unsealed_since,
                terms_logged=self._terms_logged,
            )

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
            terms_logged=self._terms_logged if self._terms_logged > self.state.terms_logged else 0,
        )
        if not self.state.has_led(self.confirmed.epoch) or self.state.broken != was_broken:
            self.is_over = True
            return
        # Another capture may have confirmed more; a site that has restarted, less.
        self.confirmed = Position(self.confirmed.epoch, self.state.confirmed)
        if frames:
            self._ship(frames)
        elif not self._in_flight:
            self._look_for_seal()
        self._open_if_closed()
        if not self.is_over and self._needs_heartbeat():
            self._send_heartbeat()

    def _needs_heartbeat(self) -> bool:
        state = self.state
        if state.role != Role.PRIMARY:
            return False
        if self._owes_heartbeat or state.terms_version > max(state.terms_logged, self._terms_sent):
            return True
        period_seconds = state.lease_ms / 1000 / _HEARTBEATS_PER_LEASE
        is_due = time.monotonic() - self._renewed_at > period_seconds
        return is_due and state.lease_applies and not (state.promised or self._in_flight)

    def _send_heartbeat(self) -> None:
        state, site = self.state, self._site
        version = state.terms_version if state.terms_version > state.terms_logged else 0
        heartbeat = records.primary_heartbeat(
            site.group, site.name, self.confirmed.epoch, state.terms if version else None, version
        )
        end = self._in_flight[-1].end if self._in_flight else self.confirmed
        with self._appending():
            delivery = self._kafka.begin_append([heartbeat])
        self._in_flight.append(_InFlightBatch(delivery, end, 0, state.clock, version))
        self._terms_sent, self._owes_heartbeat = version, False

    def _ship(self, frames: Sequence[bytes]) -> None:
        newest = records.read_header(frames[-1])
        if not isinstance(newest, Header):
            raise UnavailableError(f"a frame from site {self._site.name}: {newest.reason}")
        end, size = Position(newest.epoch, newest.last), sum(map(len, frames))
        with self._appending():
            delivery = self._kafka.begin_append(frames)
        self._in_flight.append(_InFlightBatch(delivery, end, size, self.state.clock))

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
            elif len(landed) < len(self._in_flight) and min(offsets) >= start:
                self._look_for_seal(max(offsets) + 1)
            else:  # offsets that are unknown, or of another topic, bound nothing
                landed = self._await_kafka(None)
                self._look_for_seal()
        del self._in_flight[: len(landed)]
        if not self.is_over:
            self._count(landed[-1].end, sum(handful.size for handful in landed))
            self._renew(landed)

    def _renew(self, landed: list[_InFlightBatch]) -> None:
        """From those that are known to lie in the part of the log that was read."""
        for handful in landed:
            if all(0 <= offset < self._bookmark.offset for offset in handful.delivery.offsets):
                self._unsealed_since, self._renewed_at = handful.clock, time.monotonic()
                self._terms_logged = max(self._terms_logged, handful.terms_version)
            elif handful.terms_version:
                self._terms_sent = 0

    def _await_kafka(self, seconds: float | None) -> list[_InFlightBatch]:
        self._kafka.await_appends([handful.delivery for handful in self._in_flight], seconds)
        return list(takewhile(lambda handful: handful.delivery.is_done, self._in_flight))

    @contextlib.contextmanager
    def _appending(self) -> Iterator[None]:
        """After a failure, all that is not confirmed is fetched and appended again."""
        try:
            yield
        except MqtwinError:
            self._in_flight.clear()
            self._terms_sent = 0
            raise

    def _count(self, end: Position, size: int) -> None:
        labels = self._site.group, self._site.name
        metrics.CAPTURED_EVENTS.labels(*labels).inc(max(end.sequence - self.confirmed.sequence, 0))
        metrics.CAPTURED_BYTES.labels(*labels).inc(size)
        self._window.delivered(size, time.monotonic())
        self.confirmed = max(self.confirmed, end)

    def _look_for_seal(self, before: int | None = None) -> None:
        """Up to an offset, or else to the log's end."""
        owed = b"" if self.state.confirmed else self.state.owed_seal
        found = look_for_seal(self._kafka, self.confirmed.epoch, self._bookmark, owed, before)
        if found.successor is not None:
            self._end(found.successor, found.successor_has_frames, found.end.topic_id)
            return
        if found.has_gap:
            self._pass_gap()
        self._bookmark = found.end

    def _pass_gap(self) -> None:
        """Goes on only if something other than the log shows that the site was not replaced."""
        state = self.state
        stands = state.serving and (state.promised or state.alone or not state.lease_applies)
        if state.role == Role.PRIMARY and not stands:
            name = self._site.name
            raise IntegrityError(
                f"the log has lost records, so it cannot show that site {name} was not replaced; "
                f"see `mqtwin status`, and if no other site was promoted, run `mqtwin open {name} "
                "--alone`"
            )
        self._owes_heartbeat = True  # so that an older primary finds this epoch in the log

    def _end(self, newest: Epoch, has_frames: bool, topic_id: str) -> None:
        self.is_over = True
        site, state = self._site, self._site.state()
        if not state.has_led(self.confirmed.epoch):
            return
        if newest.site != site.name or state.role != Role.PRIMARY:
            site.fence(self.confirmed.epoch, sealed=True)
            log.warning("site %s is fenced: site %s has taken over", site.name, newest.site)
        elif newest.seeded and not has_frames:  # a reseed was killed
            site.promote(newest, topic_id, state.position, peers=newest.members or ())
        else:
            raise IntegrityError(
                f"fork: site {site.name} is in epoch {self.confirmed.epoch}, and the log has "
                "seen it in a later one, so its store was restored; run `mqtwin reseed`"
            )

    def _open_if_closed(self) -> None:
        is_closed = self.state.role == Role.PRIMARY and not self.state.serving
        is_due = time.monotonic() - self._tried_to_open_at > _OPEN_RETRY_SECONDS
        if self.is_over or not (is_closed and is_due):
            return
        self._tried_to_open_at = time.monotonic()
        self._send_heartbeat()
        self._land()
        if self.is_over:
            return
        try:
            self.state = self._site.vouch(self.confirmed.epoch, self._unsealed_since)
        except RefusedError as refusal:  # its frames are still shipped
            log.error("%s", refusal)
        else:
            log.info("the log has no seal for site %s", self._site.name)
