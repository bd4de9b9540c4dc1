"""Moves one epoch's frames from a site's outbox to the Kafka log.

A site forgets a frame only when Kafka has it with no seal before it. A lease is renewed only by an
append with no seal before it. When in doubt, capture appends a frame again and renews nothing.

For each batch of frames:

1. fetch the frames from the site's outbox;
2. append them to the log, and wait for all in-sync replicas;
3. read whatever others appended before them, looking for a seal;
4. confirm them with the next fetch, which lets the site forget them.

On a link with a long round trip several batches are in step 2 at once, and they leave it in order.
A crash before step 4 repeats frames, which every reader drops. A seal found in step 3 fences the
site, and its frames stay in its outbox. If there is no seal, the site's lease is renewed, counted
from a reading of its clock before step 2.

A read alone renews nothing, because a Kafka leader that is cut off can answer it with an old end.
So when a primary has no frames and lacks promises, capture appends a heartbeat instead. If the log
has lost records that could have been a seal, nothing is confirmed or renewed until there is other
evidence that the site is still the primary.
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
from mqtwin.schemas.control import Bookmark, BriefState, Role
from mqtwin.schemas.errors import IntegrityError, MqtwinError, RefusedError, UnavailableError
from mqtwin.schemas.positions import Position
from mqtwin.schemas.records import Header

_WAIT_SECONDS = 0.25
# Frames that arrive within this time share one round trip. The exposure grows by the same time.
_GATHER_SECONDS = 0.001
_NEAR_KAFKA_SECONDS = 0.004
"""If Kafka takes longer to confirm a batch, capture fetches the next one meanwhile."""
_HEARTBEATS_PER_LEASE = 4
_OPEN_RETRY_SECONDS = 5.0


class _InFlightBatch(NamedTuple):
    delivery: Delivery
    end: Position
    size_bytes: int
    clock: str
    """The site's clock before the append. A renewal of the lease counts from there."""
    terms_version: int = 0
    """For a heartbeat that states the site's terms, their version; otherwise 0."""


class Shipment:
    def __init__(self, site: SiteClient, kafka: KafkaLog, state: BriefState) -> None:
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
        self._confirm_delivered()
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
            self._confirm_delivered()
            self._report_to_site()

    def flow(self) -> None:
        """Ship one batch, and leave in flight what Kafka does not confirm at once."""
        if self._in_flight:
            self._fetch_and_append(wait_seconds=0, gather_seconds=0)
        else:
            self._fetch_and_append(_WAIT_SECONDS, _GATHER_SECONDS)
        while self._in_flight and not self.is_over:
            self._confirm_delivered(_NEAR_KAFKA_SECONDS)
            in_flight_bytes = sum(batch.size_bytes for batch in self._in_flight)
            if self._window.has_room(in_flight_bytes, time.monotonic()):
                return

    def drain(self) -> None:
        """Ship all that the site has committed, unless a seal comes first."""
        goal = self._site.barrier().position
        while not self.is_over and self.confirmed < goal:
            self._fetch_and_append(wait_seconds=0, gather_seconds=0)
            self._confirm_delivered()
        self._report_to_site()

    def _report_to_site(self) -> None:
        if not self.is_over:
            self._site.fetch(
                self.confirmed,
                confirm=self._bookmark,
                max_bytes=0,
                since=self._unsealed_since,
                terms_logged=self._terms_logged,
            )

    def _fetch_and_append(self, wait_seconds: float, gather_seconds: float) -> None:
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
            log.debug("site %s has left its epoch, or its break has changed", self._site.name)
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
        log.debug("site %s: appending a heartbeat in epoch %d", site.name, self.confirmed.epoch)
        self._terms_sent, self._owes_heartbeat = version, False

    def _ship(self, frames: Sequence[bytes]) -> None:
        newest = records.read_header(frames[-1])
        if not isinstance(newest, Header):
            raise UnavailableError(f"a frame from site {self._site.name}: {newest.reason}")
        end, size_bytes = Position(newest.epoch, newest.last), sum(map(len, frames))
        with self._appending():
            delivery = self._kafka.begin_append(frames)
        self._in_flight.append(_InFlightBatch(delivery, end, size_bytes, self.state.clock))

    def _confirm_delivered(self, seconds: float | None = None) -> None:
        """Count as confirmed each batch that Kafka has, unless a seal lies before its end."""
        if self.is_over or not self._in_flight:
            return
        with self._appending():
            delivered = self._await_kafka(seconds)
            if not delivered:
                return
            offsets = [offset for batch in delivered for offset in batch.delivery.offsets]
            start = self._bookmark.offset
            if offsets == list(range(start, start + len(offsets))):
                self._bookmark = Bookmark(self._bookmark.topic_id, start + len(offsets))
            elif len(delivered) < len(self._in_flight) and min(offsets) >= start:
                self._look_for_seal(max(offsets) + 1)
            else:
                # Wait for every batch, and search for a seal up to the log's end. Either no batch
                # is still waiting, or the offsets cannot say where the search may stop: Kafka did
                # not report them, or they lie before the bookmark, as in a re-created topic.
                delivered = self._await_kafka(None)
                self._look_for_seal()
        del self._in_flight[: len(delivered)]
        if not self.is_over:
            self._advance(delivered[-1].end, sum(batch.size_bytes for batch in delivered))
            self._renew(delivered)

    def _renew(self, delivered: list[_InFlightBatch]) -> None:
        """Renew the lease from the batches that lie in the part of the log that was searched."""
        for batch in delivered:
            if all(0 <= offset < self._bookmark.offset for offset in batch.delivery.offsets):
                self._unsealed_since, self._renewed_at = batch.clock, time.monotonic()
                self._terms_logged = max(self._terms_logged, batch.terms_version)
            elif batch.terms_version:
                self._terms_sent = 0

    def _await_kafka(self, seconds: float | None) -> list[_InFlightBatch]:
        self._kafka.await_appends([batch.delivery for batch in self._in_flight], seconds)
        return list(takewhile(lambda batch: batch.delivery.is_done, self._in_flight))

    @contextlib.contextmanager
    def _appending(self) -> Iterator[None]:
        """After a failure, all that is not confirmed is fetched and appended again."""
        try:
            yield
        except MqtwinError as error:
            log.debug("site %s ships again from %s: %s", self._site.name, self.confirmed, error)
            self._in_flight.clear()
            self._terms_sent = 0
            raise

    def _advance(self, end: Position, size_bytes: int) -> None:
        labels = self._site.group, self._site.name
        metrics.CAPTURED_EVENTS.labels(*labels).inc(max(end.sequence - self.confirmed.sequence, 0))
        metrics.CAPTURED_BYTES.labels(*labels).inc(size_bytes)
        self._window.delivered(size_bytes, time.monotonic())
        self.confirmed = max(self.confirmed, end)
        log.debug("site %s: Kafka has %d more bytes, up to %s", self._site.name, size_bytes, end)

    def _look_for_seal(self, before: int | None = None) -> None:
        """Search up to the offset `before`, or else to the log's end."""
        owed = b"" if self.state.confirmed else self.state.owed_seal
        found = look_for_seal(self._kafka, self.confirmed.epoch, self._bookmark, owed, before)
        if found.successor is not None:
            self._end_epoch(found.successor, found.successor_has_frames, found.end.topic_id)
            return
        if found.has_gap:
            self._pass_gap()
        self._bookmark = found.end

    def _pass_gap(self) -> None:
        """Go past lost records only if other evidence shows that the site was not replaced."""
        state = self.state
        is_vouched_for = state.serving and (
            state.promised or state.alone or not state.lease_applies
        )
        if state.role == Role.PRIMARY and not is_vouched_for:
            name = self._site.name
            raise IntegrityError(
                f"the log has lost records, so it cannot show that site {name} was not replaced",
                next_step="see `mqtwin status`, and if no other site was promoted, run "
                f"`mqtwin open {name} --alone`",
            )
        log.debug("site %s goes on past records that Kafka has lost", self._site.name)
        self._owes_heartbeat = True  # so that an older primary finds this epoch in the log

    def _end_epoch(self, newest: Epoch, has_frames: bool, topic_id: str) -> None:
        self.is_over = True
        site, state = self._site, self._site.state()
        if not state.has_led(self.confirmed.epoch):
            return
        if newest.site != site.name or state.role != Role.PRIMARY:
            site.fence(self.confirmed.epoch, sealed=True)
            log.warning("site %s is fenced: site %s has taken over", site.name, newest.site)
        elif newest.seeded and not has_frames:  # finish a reseed that was interrupted
            site.promote(newest, topic_id, state.position, peers=newest.members or ())
        else:
            raise IntegrityError(
                f"fork: site {site.name} is in epoch {self.confirmed.epoch}, and the log has "
                "seen it in a later one, so its store was restored",
                next_step="run `mqtwin reseed`",
            )

    def _open_if_closed(self) -> None:
        is_closed = self.state.role == Role.PRIMARY and not self.state.serving
        is_due = time.monotonic() - self._tried_to_open_at > _OPEN_RETRY_SECONDS
        if self.is_over or not (is_closed and is_due):
            return
        self._tried_to_open_at = time.monotonic()
        self._send_heartbeat()
        self._confirm_delivered()
        if self.is_over:
            return
        try:
            self.state = self._site.vouch(self.confirmed.epoch, self._unsealed_since)
        except RefusedError as refusal:  # its frames are still shipped
            log.error("%s", refusal)
        else:
            log.info("the log has no seal for site %s", self._site.name)
