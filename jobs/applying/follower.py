"""Keeps one site up to date for as long as it is a standby, and watches it in any other role."""

import contextlib
import time
from collections.abc import Iterable
from dataclasses import replace
from itertools import takewhile

from mqtwin.connectors.activemq.site_client import SiteClient
from mqtwin.connectors.delta.commit_feed import CommitFeed
from mqtwin.connectors.delta.last_seen import LastSeenWriter
from mqtwin.connectors.delta.storage import Folder
from mqtwin.jobs.applying.from_delta import FromDelta
from mqtwin.jobs.applying.from_log import FromLog
from mqtwin.jobs.applying.heartbeats import Heartbeats
from mqtwin.jobs.applying.segments import Part
from mqtwin.jobs.applying.sending import send
from mqtwin.jobs.applying.succession import Succession
from mqtwin.jobs.applying.whole_lag import WholeLag
from mqtwin.protocol.ledger import Ledger
from mqtwin.runtime import metrics
from mqtwin.runtime.lifecycle import Run
from mqtwin.runtime.logs import log
from mqtwin.runtime.site_metrics import show_safety
from mqtwin.schemas import records
from mqtwin.schemas.control import Bookmark, Role
from mqtwin.schemas.errors import IntegrityError
from mqtwin.schemas.positions import EpochRange, Position
from mqtwin.schemas.settings import Follow
from mqtwin.schemas.terms import waits_for_standby

_READ_STATE_EVERY_SECONDS = 0.5
_GAUGES = metrics.REPLAY_EVENTS, metrics.REPLAY_SECONDS, metrics.STANDBY_SECONDS


class Follower:
    def __init__(
        self, run: Run, group: str, name: str, feed: CommitFeed, succession: Succession
    ) -> None:
        settings, self._stack = run.settings, contextlib.ExitStack()
        self._once, self._stopping = run.once, run.stopping
        self._follows_log = settings.replay.follow == Follow.LOG or waits_for_standby(
            settings.groups[group].rules
        )
        self._succession = succession
        self._site = self._stack.enter_context(SiteClient(settings, group, name, job="replay"))
        self._delta = self._stack.enter_context(
            contextlib.closing(FromDelta(settings, group, feed))
        )
        self._log = self._stack.enter_context(contextlib.closing(FromLog(settings, group, name)))
        self._heartbeats = self._stack.enter_context(Heartbeats(settings, group, name))
        self._lag = self._stack.enter_context(WholeLag(settings, group))
        self._last_seen = LastSeenWriter(Folder(settings, group), name)
        self._applied: Position | None = None
        """None if the site is no standby, or must be asked where it is."""
        self._last_renewal: Bookmark | None = None
        self._state_read_at = 0.0
        self._is_shown_idle = False

    def close(self) -> None:
        self._stack.close()
        show_safety(self._site.group, self._site.name, None)
        metrics.forget(self._site.group, self._site.name, *_GAUGES)

    def follow(self) -> None:
        """Until the job stops; or under --once, until the standby has all that Delta has."""
        while not self._stopping.is_set():
            if self._applied is None or self._seconds_to_state() == 0:
                self._read_state()
            if self._applied is None:
                if self._once or self._stopping.wait(_READ_STATE_EVERY_SECONDS):
                    return
            elif not self._advance(self._applied):
                return

    def _seconds_to_state(self) -> float:
        return max(self._state_read_at + _READ_STATE_EVERY_SECONDS - time.monotonic(), 0)

    def _read_state(self) -> None:
        site = self._site
        state, self._state_read_at = site.state(self._last_renewal), time.monotonic()
        show_safety(site.group, site.name, state)
        self._succession.check(site, state, self._delta.ledger)
        # After a break, a primary's position no longer follows its commits.
        if not (state.broken and state.has_outbox):
            self._last_seen.saw(state.role, state.position)
        applied = state.position if state.role == Role.STANDBY else None
        if applied != self._applied:
            self._log.stop()
        if applied is None:
            self._is_shown_idle = False
            metrics.forget(site.group, site.name, *_GAUGES)
        elif self._applied is None:
            log.info("replaying to site %s from %s", site.name, applied)
        self._applied = applied

    def _advance(self, applied: Position) -> bool:
        """Apply one range, or wait a moment for one. False if --once is done.

        The log is followed only while the standby is ahead of Delta. So a standby that falls
        further behind than Spark gets Spark's compacted events.
        """
        stored = self._delta.ledger()
        newest = self._log.ledger or stored
        # The newest record that may have renewed the primary's lease. The standby times how long
        # it stays the newest, and a failover deducts that time from its wait for the lease.
        self._last_renewal = Bookmark(newest.topic_id, newest.epoch.renewed_offset)

        def has_no_copy() -> bool:
            if applied.epoch:
                return self._site.state().seeding
            return not any(self._site.message_counts(stored.epoch.scope).values())

        if delivery := self._delta.next_delivery(self._site.name, applied, has_no_copy):
            self._log.stop()
            self._show_lag(stored, applied, delivery.span, delivery.oldest_ms)
            self._send(applied, delivery.span, delivery.parts, delivery.ends_at_cut)
            return True
        self._show_lag(stored, applied, None, None)
        if self._once:
            if stored.fault:
                raise IntegrityError(
                    f"group {stored.group}: {stored.fault}", next_step="run `mqtwin reseed`"
                )
            return False
        # The terms in force count too, so that `reconfigure` needs no restart of this job.
        in_force = newest.epoch.rules, self._succession.primary_rules
        follows_log = self._follows_log or any(map(waits_for_standby, in_force))
        if not follows_log:
            self._log.stop()
        if not (follows_log and self._log.follows(stored, applied)):
            self._delta.await_batch(self._seconds_to_state())
        elif tail := self._log.next_part(applied, self._seconds_to_state()):
            self._send(applied, tail[0], [tail[1]])
        return True

    def _send(
        self, applied: Position, span: EpochRange, parts: Iterable[Part], ends_at_cut: bool = True
    ) -> None:
        if not ends_at_cut:  # the standby stays inside its range, where it cannot be promoted
            span = replace(span, until=span.until + 1)
        if not isinstance(parts, list):
            parts = takewhile(lambda _: not self._stopping.is_set(), parts)
        self._applied = send(self._site, applied, span, parts, self._count)
        if self._applied is None:
            self._log.stop()
        else:
            if ends_at_cut:
                self._heartbeats.add(self._applied)
            self._last_seen.saw(Role.STANDBY, self._applied)

    def _count(self, part: Part) -> None:
        for destination, events in part.counts.items():
            metrics.count_replayed(self._site.group, self._site.name, destination, events)

    def _show_lag(
        self, stored: Ledger, applied: Position, span: EpochRange | None, oldest_ms: int | None
    ) -> None:
        """`span` is what Delta has and the standby lacks. `oldest_ms` is its first time."""
        self._lag.update(stored, applied, oldest_ms)
        if span is None and self._is_shown_idle:
            return
        self._is_shown_idle = span is None
        events, seconds, whole = (each.labels(stored.group, self._site.name) for each in _GAUGES)
        whole.set_function(self._lag.seconds)
        events.set(span.until - span.after if span else 0)
        seconds.set_function(lambda: records.age_of(oldest_ms) if oldest_ms else 0)
