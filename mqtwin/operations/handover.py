"""The loop of a change of primary: read the state, ask `failover_steps` for a step, take the step.

Once a failover has begun, only Kafka and the target site can stop it. Any other site that fails
counts as silent, which errs towards waiting for that site's lease. Every step may be repeated, and
the state is read again after each one, so the loop also copes with a second operator.
"""

import contextlib
import time
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import Self

from mqtwin.connectors.activemq.site_client import SiteClient
from mqtwin.connectors.kafka.kafka_log import KafkaLog
from mqtwin.jobs.applying.catch_up import BeyondTheLogError, catch_up
from mqtwin.jobs.shipping.shipment import Shipment
from mqtwin.monitor.survey import ANSWER_SECONDS, STORAGE_SECONDS, Survey, survey
from mqtwin.monitor.timed_table import TimedTable
from mqtwin.operations.hooks import run_after
from mqtwin.operations.step_reasons import describe_view, reason_for
from mqtwin.operations.stopwatch import Stopwatch
from mqtwin.protocol import failover_steps, rivals
from mqtwin.protocol.change import Cause
from mqtwin.protocol.failover_steps import Action, Intent, Step
from mqtwin.protocol.ledger import Ledger
from mqtwin.protocol.rivals import View
from mqtwin.runtime.background import in_background
from mqtwin.runtime.logs import log
from mqtwin.schemas import records
from mqtwin.schemas.control import BriefState, Role, SiteState
from mqtwin.schemas.durations import describe_seconds
from mqtwin.schemas.errors import (
    MqtwinError,
    Problem,
    RefusedError,
    SettingsError,
    UnavailableError,
)
from mqtwin.schemas.positions import Position
from mqtwin.schemas.settings import Settings
from mqtwin.schemas.terms import Terms, strongest

_MAX_TRIES = 4
# A switchover closes the primary only when the standby has no more than this left to apply.
_NEAR_EVENTS = 1000
_SPARE_SECONDS = 0.02
_STORAGE_WAIT_SECONDS = 300.0


def survey_for_change(
    settings: Settings, group: str, to: str, *, planned: bool, known_ledger: Ledger | None = None
) -> Survey:
    """A survey in which a site that is lost or damaged does not stand in a failover's way."""
    seconds = STORAGE_SECONDS if known_ledger is None else ANSWER_SECONDS
    observed = survey(settings, group, storage_seconds=seconds, known_ledger=known_ledger)
    if to in observed.errors:
        error = observed.errors[to]
        raise type(error)(f"{error.reason}. Nothing was changed", error.next_step) from error
    if rival := observed.unreadable_rival:
        raise RefusedError(f"{rival.reason}. Nothing was changed", rival.next_step)
    for name, state in list(observed.sites.items()):
        if name != to and not planned and (fork := failover_steps.two_masters(name, state)):
            # Only one of the site's two masters could be fenced, so wait for the lease instead.
            observed.count_as_silent(name, RefusedError(fork.reason, fork.next_step))
    if observed.stored is not None and observed.logged is not None and observed.logged.fault:
        _try_without_storage(settings, observed, observed.stored)
    return observed


def _try_without_storage(settings: Settings, observed: Survey, stored: Ledger) -> None:
    """Ignore a Delta table restored from an old copy, which shows a hole that Kafka lacks."""
    with KafkaLog(settings, observed.group) as kafka, contextlib.suppress(UnavailableError):
        origin = kafka.origin()
        if origin is None or origin.offset <= stored.offset:
            return
        logged = kafka.advance(origin)
        if not logged.fault and logged.head >= stored.head:
            log.debug("ignoring `storage`: Kafka alone has no fault, and reaches %s", logged.head)
            observed.logged, observed.stored = logged, None
            observed.storage_error = Problem(
                "`storage` is older than the log's start", next_step="check it"
            )


def view_for(observed: Survey, to: str) -> View:
    if observed.logged is None:
        raise RefusedError(
            f"{observed.log_error}. Without the log, the old primary cannot be fenced, nor the "
            "standby completed. Nothing was changed",
            next_step="if Kafka is lost too, see `failover --without-log`",
        )
    stopwatch = Stopwatch()
    stopwatch.record(observed, to, observed.ended_at)
    return observed.view(observed.logged)._replace(elapsed=stopwatch.read())


class Handover:
    """Runs the loop, and keeps its survey current. A site that went silent is not asked again."""

    def __init__(
        self,
        settings: Settings,
        observed: Survey,
        intent: Intent,
        on_step: Callable[[str], None] | None = None,
    ) -> None:
        """`on_step` gets the words that are logged as each long step begins."""
        self._on_step = on_step
        self._announcing: Future[list[str]] | None = None
        self._settings = settings
        self._observed = observed
        self._intent = intent
        self._view = view_for(observed, intent.to)
        self._stopwatch = Stopwatch()
        self._stopwatch.record(observed, intent.to, observed.ended_at)
        self._stack = contextlib.ExitStack()
        self._kafka = self._stack.enter_context(KafkaLog(settings, observed.group))
        self._kafka.prepare_to_append()
        self._sites: dict[str, SiteClient] = {}
        for name in list(observed.sites):
            try:
                site = SiteClient(
                    settings, observed.group, name, None if name == intent.to else ANSWER_SECONDS
                )
                self._sites[name] = self._stack.enter_context(site)
            except SettingsError as error:  # one of its files has gone since the survey
                if name == intent.to:
                    raise
                observed.count_as_silent(name, error)
        self._arrivals: list[tuple[Position, int]] = []
        self._taken: list[Step] = []
        self.closed_ms: int | None = None
        """When this loop began to close a primary that took clients."""
        self.opened_ms: int | None = None
        """When this loop first saw the target take clients, after a step of its own."""
        self.last_states = dict(observed.sites)
        """Each site's last state as a primary or a fenced site, or else its state in the survey."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()
        self.failed_hooks()

    def failed_hooks(self) -> list[str]:
        """Waits for the `after` hooks, if they have begun."""
        return self._announcing.result() if self._announcing else []

    def _tell(self, step: str) -> None:
        log.info("%s", step)
        if self._on_step is not None:
            self._on_step(step)

    def _announce_if_open(self, target: BriefState) -> None:
        """The hooks move the clients, so they do not wait for the old primary's restart."""
        if self.opened_ms is None and target.serving and self._taken:
            self.opened_ms = records.now_ms()
        if self._announcing is None and target.serving and target.unannounced:
            announce = partial(run_after, self._settings, target.group, target.unannounced)
            self._announcing = in_background(announce)

    def run(self) -> View:
        """Take steps until the change is complete, and return the final state."""
        self._refresh()
        while step := failover_steps.next_step(self._intent, self._view, self._taken):
            reason = reason_for(step, self._intent, self._view)
            log.debug("step `%s` on site %s: %s", step.action, step.site, reason)
            if step.action == Action.FENCE and self._intent.planned and not self._intent.turns_back:
                self._bring_near()
            if step.site in self._sites:
                self._try(step)
            self._refresh()
        log.debug("no step is left: site %s is the primary, and takes clients", self._intent.to)
        if self._arrivals:  # record the lag in the history, as replay would have done
            with contextlib.suppress(MqtwinError):
                heartbeat = records.heartbeat(self._observed.group, self._intent.to, self._arrivals)
                self._kafka.append([heartbeat])
        return self._view

    def _try(self, step: Step) -> None:
        tries = self._taken.count(step)
        self._taken.append(step)
        try:
            if tries == _MAX_TRIES:
                raise UnavailableError(
                    f"cannot {step.action} site {step.site}", next_step="read its log"
                )
            self._take(step.action, self._sites[step.site], self._view.sites[step.site])
        except MqtwinError as error:
            if isinstance(error, RefusedError) and not tries:
                # A first refusal may only mean that another operator has taken this step.
                log.debug("reading the state again after a first refusal: %s", error)
                return
            if step.site == self._intent.to:
                raise
            log.warning("%s", error)
            if step.action != Action.DRAIN:
                self._count_as_silent(step.site, error)

    def _take(self, action: Action, site: SiteClient, state: SiteState) -> None:
        ledger = self._view.ledger
        match action:
            case Action.FENCE:
                self._tell(f"closing site {site.name} to clients")
                self.closed_ms = self.closed_ms or (records.now_ms() if state.serving else None)
                fenced = site.fence(state.position.epoch, sealed=False)
                self._observed.sites[site.name] = state.updated(fenced)
            case Action.DRAIN:
                shipment = Shipment(site, self._kafka, state)
                shipment.begin()
                shipment.drain()
            case Action.SEAL:
                self._seal(site.name, state)
            case Action.NOTIFY:
                site.fence(state.position.epoch, sealed=True)
            case Action.WITHDRAW:
                site.withdraw(ledger.epoch.number)
            case Action.STAND_DOWN:
                self._tell(f"site {site.name} becomes a standby at {state.position}")
                site.stand_down(state.position)
                site.await_state(lambda now: not now.loaded, "as a standby")
            case Action.CATCH_UP:
                self._catch_up()
            case Action.OUTWAIT:
                seconds = rivals.seconds_to_outwait(self._view, site.name)
                self._tell(
                    f"waiting {describe_seconds(seconds)} for the old primary's lease to end"
                )
                time.sleep(seconds + _SPARE_SECONDS)
            case Action.PROMOTE:
                self._promote(site, state)
            case Action.OPEN:
                since = state.clock if self._kafka.confirm_epoch(ledger) else ""
                if not site.vouch(ledger.epoch.number, since).serving:
                    site.await_state(lambda now: now.serving or not now.loaded, "as the primary")

    def _promote(self, site: SiteClient, state: SiteState) -> None:
        ledger, is_stopped = self._view.ledger, self._intent.old_primary_is_stopped
        if not self._kafka.confirm_epoch(ledger):
            log.debug("not promoting site %s: Kafka has a later seal", site.name)
            return
        self._tell(f"promoting site {site.name} at {state.position}")
        lease_seconds = 0 if is_stopped else rivals.longest_lease_seconds(self._view, site.name)
        sites = self._settings.groups[ledger.group].sites
        others = [each for name, each in self._view.sites.items() if name != site.name]
        is_joined_soon = self._intent.planned and not self._intent.turns_back
        promoted = site.promote(
            ledger.epoch,
            ledger.topic_id,
            state.position,
            state.clock,
            outwait_seconds=lease_seconds,
            peers=self._view.sites.keys(),
            unannounced=self._intent.as_change(
                ledger, sites, records.now_ms(), is_sealed=True
            ).model_dump_json(),
            lacks_standby=not (is_joined_soon or any(s.role == Role.STANDBY for s in others)),
        )
        self._announce_if_open(promoted)

    def _refresh(self) -> None:
        """Read in a survey's order: the sites, then Kafka, then the sites with an outbox again."""
        observed, before = self._observed, self._view
        self._ask(list(self._sites))
        observed.confirmed = {
            n: Position(s.position.epoch, s.confirmed) for n, s in observed.sites.items()
        }
        observed.logged = self._kafka.advance(before.ledger)
        self._stopwatch.record(observed, self._intent.to, time.monotonic())
        self._ask([name for name in self._sites if observed.sites[name].has_outbox])
        self.last_states |= {
            name: state for name, state in observed.sites.items() if state.has_outbox
        }
        closed = {each.number for each in before.ledger.epochs if rivals.is_closed(before, each)}
        self._view = observed.view(observed.logged)._replace(
            closed=frozenset(closed), elapsed=self._stopwatch.read()
        )
        log.debug("state: %s", describe_view(self._view))
        self._announce_if_open(self._view.sites[self._intent.to])

    def _ask(self, names: list[str]) -> None:
        for name in names:
            try:
                self._observed.sites[name] = self._sites[name].state()
            except MqtwinError as error:
                if name == self._intent.to:
                    raise
                self._count_as_silent(name, error)

    def _count_as_silent(self, name: str, error: MqtwinError) -> None:
        """Count a site as silent. A fenced site's last state is kept until its epoch is sealed."""
        if self._observed.sites[name].role != Role.FENCED or self._stopwatch.has_seen_seal:
            del self._sites[name]
            self._observed.count_as_silent(name, error)
        else:
            log.debug("keeping the last state of fenced site %s until the seal: %s", name, error)

    def _bring_near(self) -> None:
        """Let the standby catch up while the primary still serves, to shorten the outage."""
        for _ in range(_MAX_TRIES):
            reached = self._catch_up()
            self._refresh()
            head = self._view.ledger.head
            log.debug("before the fence, the standby is at %s and Kafka at %s", reached, head)
            if reached.epoch != head.epoch or head.sequence - reached.sequence <= _NEAR_EVENTS:
                return

    def _catch_up(self) -> Position:
        table = self._observed.table if self._observed.stored is not None else None
        site, ledger = self._sites[self._intent.to], self._view.ledger
        try:
            reached = catch_up(site, self._kafka, table, ledger, self._observed.known_ledger)
        except BeyondTheLogError:
            log.warning(
                "Kafka no longer has all that site %s needs; waiting for storage", site.name
            )
            table = TimedTable(self._settings, site.group, _STORAGE_WAIT_SECONDS)
            reached = catch_up(site, self._kafka, table, ledger)
        self._arrivals.append((reached, records.now_ms()))
        return reached

    def _seal(self, to: str, state: SiteState) -> None:
        view, ledger = self._view, self._view.ledger
        ended = rivals.newest_epoch(view)
        is_unknown = ended > ledger.epoch.number
        if is_unknown and self._kafka.advance(ledger).epoch.number > ledger.epoch.number:
            log.debug("not sealing: another seal has reached Kafka since the state was read")
            return
        # A new primary that cannot reach the cut exactly must seed the other standbys.
        seeded = is_unknown or not failover_steps.reaches_cut(ledger, to, state)
        reached = failover_steps.reach(ledger, to, state)
        cut = reached.sequence if reached.epoch == ended else 0
        old = view.sites.get(ledger.epoch.site)
        wanted = self._settings.groups[ledger.group]
        rules = strongest(failover_steps.rules_in_force(view), wanted.rules, state.vitals.keys)
        terms = Terms(wanted.lease_ms, failover_steps.next_members(view, to), rules)
        self._tell(f"sealing epoch {ended} at {ledger.cut}")
        drained = bool(
            old and old.role == Role.FENCED and old.position == ledger.cut and not old.broken
        )
        log.debug("the seal names site %s: seeded=%s, drained=%s, %s", to, seeded, drained, terms)
        self._kafka.seal(
            ledger,
            ended,
            to,
            terms,
            seeded=seeded,
            scope=state.scope,
            cut=cut,
            drained=drained,
            cause="" if self._intent.cause == Cause.OPERATOR else self._intent.cause,
        )
