"""Decides, for one group, when the watcher acts.

While a primary answers, the judge only checks that it could reach Kafka. Once none does, it times
the log's silence, and begins a failover when that has lasted long enough. The failover itself
checks every sign of life again before its seal: see protocol/watching.py.
"""

import math
import time
from collections.abc import Mapping
from concurrent.futures import Future
from functools import partial

from mqtwin.connectors.kafka.kafka_log import KafkaLog
from mqtwin.monitor.survey import ANSWER_SECONDS, survey
from mqtwin.operations.failover import carry_out, plan
from mqtwin.operations.failover_text import failover_lines
from mqtwin.operations.hooks import run_after
from mqtwin.protocol import watching
from mqtwin.protocol.change import Cause
from mqtwin.protocol.ledger import Epoch
from mqtwin.runtime import metrics
from mqtwin.runtime.background import in_background
from mqtwin.runtime.lifecycle import Run
from mqtwin.runtime.logs import Reminder, log
from mqtwin.schemas import records
from mqtwin.schemas.control import Role, SiteState
from mqtwin.schemas.durations import describe_seconds
from mqtwin.schemas.errors import MqtwinError, UnavailableError
from mqtwin.schemas.settings import AutoFailoverSettings
from mqtwin.watcher.contacts import Contacts
from mqtwin.watcher.jmx_request import serve_request
from mqtwin.watcher.log_silence import LogSilence
from mqtwin.watcher.recent_ledger import RecentLedger

_LOOK_EVERY_SECONDS = 0.25
_CHECK_KAFKA_EVERY_SECONDS = 5.0
_IN_TOUCH_SECONDS = 2.0
"""A primary asks for a promise every second."""
_ABANDONED_SECONDS = 3.0
"""After this much silence, the judge looks for a change that another watcher has left half done."""
_MIN_RETRY_SECONDS = 2.0
_MAX_RETRY_SECONDS = 30.0

States = Mapping[str, SiteState]


class Judge:
    """After an error, the job makes a new one, which begins to time the silence again."""

    def __init__(self, run: Run, contacts: Contacts, recent: RecentLedger) -> None:
        self._settings, self._stopping, self._group = run.settings, run.stopping, contacts.group
        self._contacts, self._recent = contacts, recent
        self._wanted = run.settings.groups[self._group]
        self._after_seconds = (self._wanted.auto_failover or AutoFailoverSettings()).after
        self._kafka = KafkaLog(run.settings, self._group, ANSWER_SECONDS)
        self._refusals = Reminder(f"watch {self._group} does not fail over")
        self._lease_ms = self._wanted.lease_ms
        self._silence: LogSilence | None = None
        self._surveyed_end: object = None
        """The start of the silence in which the judge has looked for a half-done change."""
        self._kafka_checked_at = self._retry_at = -math.inf
        self._retry_seconds = _MIN_RETRY_SECONDS
        self._announcing: Future[list[str]] | None = None
        self._served_request: str | None = None

    def close(self) -> None:
        self._kafka.close()

    def serve(self) -> None:
        try:
            while not self._stopping.wait(_LOOK_EVERY_SECONDS):
                self._look(self._contacts.states())
        except MqtwinError as error:
            self._contacts.trouble = error.reason
            self._show({}, None)
            raise

    def _look(self, states: States) -> None:
        for name, state in states.items():
            if state.watching.request_id not in (None, self._served_request):
                serve_request(self._settings, self._group, name, state.watching)
                self._served_request = state.watching.request_id
                return
        leader = watching.leader_among(states)
        self._show(states, leader)
        if leader is not None:
            self._lease_ms = states[leader].lease_ms
            self._announce(states[leader])
        standbys = [state for state in states.values() if state.role == Role.STANDBY]
        if leader is None and any(s.last_promise_seconds > _IN_TOUCH_SECONDS for s in standbys):
            self._judge_silence(states)
            return
        if self._silence is not None:
            log.info("group %s: the silence has ended", self._group)
            self._silence, self._retry_seconds = None, _MIN_RETRY_SECONDS
            self._refusals.report(None)
        if time.monotonic() - self._kafka_checked_at > _CHECK_KAFKA_EVERY_SECONDS:
            self._kafka.extent()
            if self._contacts.trouble is not None and self._wanted.auto_failover is not None:
                self._try_rights()
            self._kafka_checked_at, self._contacts.trouble = time.monotonic(), None

    def _try_rights(self) -> None:
        """A failover reads and appends. An empty heartbeat of a standby renews nothing."""
        self._kafka.try_read()
        self._kafka.append([records.heartbeat(self._group, self._wanted.automatic_targets[0], [])])

    def _announce(self, primary: SiteState) -> None:
        """Run the `after` hooks for a command that was killed, or whose settings had none."""
        is_busy = self._announcing is not None and not self._announcing.done()
        if primary.unannounced and primary.serving and self._wanted.hooks.after and not is_busy:
            announce = partial(run_after, self._settings, self._group, primary.unannounced)
            self._announcing = in_background(announce)

    def _judge_silence(self, states: States) -> None:
        if self._silence is None:
            log.warning("group %s: no primary answers, or asks for promises", self._group)
            self._silence = LogSilence(self._kafka)
        targets = self._targets(states)
        is_due = time.monotonic() >= self._retry_at
        seconds = self._silence.seconds(as_site=targets[0] if targets and is_due else None)
        if targets and is_due:
            self._contacts.trouble = None
        needed_seconds = watching.needed_silence(self._after_seconds, self._lease_ms)
        ready = [name for name in targets if states[name].last_promise_seconds >= needed_seconds]
        if seconds >= needed_seconds and ready and is_due:
            log.warning(
                "group %s: the primary has been silent for %s",
                self._group,
                describe_seconds(round(seconds)),
            )
            self._fail_over(ready, self._silence)
        elif seconds >= _ABANDONED_SECONDS and is_due and self._surveyed_end != self._silence.start:
            if (epoch := self._abandoned_epoch()) is None:
                self._surveyed_end = self._silence.start
            else:
                log.warning("group %s: finishing the change to site %s", self._group, epoch.site)
                is_switchover = epoch.drained and epoch.cause == Cause.JMX
                self._fail_over([epoch.site], self._silence, planned=is_switchover)

    def _targets(self, states: States) -> list[str]:
        """The standbys that the watcher may promote now, the preferred one first."""
        hindrances = {
            name: watching.hindrance(states, name)
            for name in self._wanted.automatic_targets
            if name in states and states[name].role == Role.STANDBY
        }
        if self._silence is not None and hindrances and all(hindrances.values()):
            is_paused = watching.pause_seconds(states)
            self._refusals.report("it is paused" if is_paused else next(iter(hindrances.values())))
        return [name for name, hindrance in hindrances.items() if hindrance is None]

    def _abandoned_epoch(self) -> Epoch | None:
        """The epoch that a watcher's seal has given to a standby which nobody has promoted."""
        observed = survey(
            self._settings,
            self._group,
            storage_seconds=ANSWER_SECONDS,
            known_ledger=self._recent.ledger,
        )
        if observed.logged is None:
            raise UnavailableError(str(observed.log_error))
        epoch = observed.logged.epoch
        named = observed.sites.get(epoch.site)
        return epoch if epoch.cause and named and named.role == Role.STANDBY else None

    def _fail_over(self, targets: list[str], silence: LogSilence, *, planned: bool = False) -> None:
        refusals = []
        for to in targets:
            try:
                chosen = plan(
                    self._settings,
                    self._group,
                    to,
                    cause=Cause.WATCHER,
                    planned=planned,
                    after_seconds=self._after_seconds,
                    known_ledger=self._recent.ledger,
                    known_end=silence.start,
                )
                done = carry_out(self._settings, chosen)
            except MqtwinError as error:
                refusals.append(f"site {to}: {error}")
            else:
                log.warning("group %s: %s", self._group, " ".join(failover_lines(done)))
                self._silence = None
                return
        metrics.ERRORS.labels("watch", self._group).inc()
        self._refusals.report("; ".join(refusals))
        self._retry_at = time.monotonic() + self._retry_seconds
        self._retry_seconds = min(2 * self._retry_seconds, _MAX_RETRY_SECONDS)

    def _show(self, states: States, leader: str | None) -> None:
        if self._wanted.auto_failover is None:
            return
        terms = states[leader].terms if leader else None
        is_armed = self._contacts.trouble is None and any(
            terms is None or (terms.lease_ms and name in (terms.members or ()))
            for name in self._targets(states)
            if not (states[name].broken or states[name].vitals.obstacle)
            and not (terms and states[name].lacking_key(name, terms.rules))
        )
        metrics.ARMED.labels(self._group).set(is_armed)
