"""Carries out a change of primary: look, let `failover_steps` decide, take that step, repeat."""

import contextlib
import time
from collections.abc import Callable
from typing import Self

from mqtwin.connectors.activemq.site_client import SiteClient
from mqtwin.connectors.kafka.kafka_log import KafkaLog
from mqtwin.jobs.applying.catch_up import BeyondTheLogError, catch_up
from mqtwin.jobs.shipping.shipment import Shipment
from mqtwin.monitor.survey import LOOK_SECONDS, STORAGE_SECONDS, Survey, survey
from mqtwin.monitor.timed_table import ImpatientTable
from mqtwin.operations.stopwatch import Stopwatch
from mqtwin.protocol import failover_steps, rivals
from mqtwin.protocol.failover_steps import Action, Intent, Step
from mqtwin.protocol.ledger import Ledger
from mqtwin.protocol.rivals import View
from mqtwin.runtime.logs import log
from mqtwin.schemas import records
from mqtwin.schemas.control import Role, SiteState
from mqtwin.schemas.durations import describe_seconds
from mqtwin.schemas.errors import MqtwinError, RefusedError, SettingsError, UnavailableError
from mqtwin.schemas.positions import Position
from mqtwin.schemas.settings import Settings
from mqtwin.schemas.terms import Terms, strongest

_MAX_TRIES = 4
# A switchover closes the primary only when the standby has no more than this left to apply.
_NEAR_EVENTS = 1000
_SPARE_SECONDS = 0.02
_LAST_RESORT_SECONDS = 300.0


def look_for_change(settings: Settings, group: str, to: str, *, planned: bool) -> Survey:
    """A survey in which only Kafka and the target can stand in a failover's way."""
    seen = survey(settings, group, storage_seconds=STORAGE_SECONDS)
    if to in seen.errors:
        raise type(seen.errors[to])(f"{seen.errors[to]}. Nothing was changed")
    for name, state in list(seen.sites.items()):
        if name != to and not planned and (fork := failover_steps.rivalry(name, state)):
            seen.count_as_silent(name, RefusedError(fork))  # only one of them could be fenced
    if seen.stored is not None and seen.logged is not None and seen.logged.fault:
        _try_without_storage(settings, seen, seen.stored)
    return seen


def _try_without_storage(settings: Settings, seen: Survey, stored: Ledger) -> None:
    """A table that was put back from an old copy shows a hole that the log does not have."""
    with KafkaLog(settings, seen.group) as kafka, contextlib.suppress(UnavailableError):
        origin = kafka.origin()
        if origin is None or origin.offset <= stored.offset:
            return
        logged = kafka.advance(origin)
        if not logged.fault and logged.head >= stored.head:
            seen.logged, seen.stored = logged, None
            seen.storage_error = "`storage` is older than the log's start; check it"


def view_for(seen: Survey, to: str) -> View:
    if seen.logged is None:
        raise RefusedError(
            f"{seen.log_error}. Without the log, the old primary cannot be fenced, nor the standby "
            "completed. Nothing was changed. If Kafka is lost too, see `failover --without-log`"
        )
    stopwatch = Stopwatch()
    stopwatch.note(seen, to, seen.ended_at)
    return seen.view(seen.logged)._replace(elapsed=stopwatch.read())


class Handover:
    """It keeps its survey up to date. A site that has once been silent is not asked again."""

    def __init__(self, settings: Settings, seen: Survey, intent: Intent) -> None:
        self._settings = settings
        self._seen = seen
        self._intent = intent
        self._view = view_for(seen, intent.to)
        self._stopwatch = Stopwatch()
        self._stopwatch.note(seen, intent.to, seen.ended_at)
        self._stack = contextlib.ExitStack()
        self._kafka = self._stack.enter_context(KafkaLog(settings, seen.group))
        self._kafka.prepare_to_append()
        self._sites: dict[str, SiteClient] = {}
        for name in list(seen.sites):
            try:
                site = SiteClient(
                    settings, seen.group, name, None if name == intent.to else LOOK_SECONDS
                )
                self._sites[name] = self._stack.enter_context(site)
            except SettingsError as error:  # one of its files has gone since the survey
                if name == intent.to:
                    raise
                seen.count_as_silent(name, error)
        self._arrivals: list[tuple[Position, int]] = []
        self.taken: list[Step] = []
        self.last_states = dict(seen.sites)
        """Each site while it last had an outbox."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def run(self, before_step: Callable[[Step], None] = lambda _: None) -> View:
        self._look()
        while step := failover_steps.next_step(self._intent, self._view, self.taken):
            before_step(step)
            if step.action == Action.FENCE and self._intent.planned and not self._intent.turns_back:
                self._bring_near()
            if step.site in self._sites:
                self._try(step)
            self._look()
        if self._arrivals:  # as replay would tell, for the lag in the history
            with contextlib.suppress(MqtwinError):
                told = records.heartbeat(self._seen.group, self._intent.to, self._arrivals)
                self._kafka.append([told])
        return self._view

    def _try(self, step: Step) -> None:
        tries = self.taken.count(step)
        self.taken.append(step)
        try:
            if tries == _MAX_TRIES:
                raise UnavailableError(f"cannot {step.action} site {step.site}; read its log")
            self._take(step.action, self._sites[step.site], self._view.sites[step.site])
        except MqtwinError as error:
            if isinstance(error, RefusedError) and not tries:
                return  # once, it may be that another operator was first
            if step.site == self._intent.to:
                raise
            log.warning("%s", error)
            if step.action != Action.DRAIN:
                self._lose(step.site, error)

    def _take(self, action: Action, site: SiteClient, state: SiteState) -> None:
        ledger = self._view.ledger
        match action:
            case Action.FENCE:
                log.info("closing site %s to clients", site.name)
                self._seen.sites[site.name] = site.fence(state.position.epoch, sealed=False)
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
                log.info("site %s becomes a standby at %s", site.name, state.position)
                site.stand_down(state.position)
                site.await_state(lambda now: not now.loaded, "as a standby")
            case Action.CATCH_UP:
                self._catch_up()
            case Action.OUTWAIT:
                seconds = rivals.seconds_to_outwait(self._view, site.name)
                log.info("waiting %s for the old primary's lease to end", describe_seconds(seconds))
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
            return  # the next look shows a later seal
        log.info("promoting site %s at %s", site.name, state.position)
        site.promote(
            ledger.epoch,
            ledger.topic_id,
            state.position,
            state.clock,
            outwait_seconds=0
            if is_stopped
            else rivals.longest_lease_seconds(self._view, site.name),
            peers=self._view.sites.keys(),
        )

    def _look(self) -> None:
        """In the survey's order: the sites, then the log, then those that write to it."""
        seen, before = self._seen, self._view
        self._ask(list(self._sites))
        seen.confirmed = {n: Position(s.position.epoch, s.confirmed) for n, s in seen.sites.items()}
        seen.logged = self._kafka.advance(before.ledger)
        self._stopwatch.note(seen, self._intent.to, time.monotonic())
        self._ask([name for name in self._sites if seen.sites[name].has_outbox])
        self.last_states |= {name: state for name, state in seen.sites.items() if state.has_outbox}
        closed = {each.number for each in before.ledger.epochs if rivals.is_closed(before, each)}
        self._view = seen.view(seen.logged)._replace(
            closed=frozenset(closed), elapsed=self._stopwatch.read()
        )

    def _ask(self, names: list[str]) -> None:
        for name in names:
            try:
                self._seen.sites[name] = self._sites[name].state()
            except MqtwinError as error:
                if name == self._intent.to:
                    raise
                self._lose(name, error)

    def _lose(self, name: str, error: MqtwinError) -> None:
        """What a fenced site was seen to hold still counts, until its epoch is sealed."""
        if self._seen.sites[name].role != Role.FENCED or self._stopwatch.has_seen_seal:
            del self._sites[name]
            self._seen.count_as_silent(name, error)

    def _bring_near(self) -> None:
        for _ in range(_MAX_TRIES):
            reached = self._catch_up()
            self._look()
            head = self._view.ledger.head
            if reached.epoch != head.epoch or head.sequence - reached.sequence <= _NEAR_EVENTS:
                return

    def _catch_up(self) -> Position:
        table = self._seen.table if self._seen.stored is not None else None
        site, ledger = self._sites[self._intent.to], self._view.ledger
        try:
            reached = catch_up(site, self._kafka, table, ledger)
        except BeyondTheLogError:
            log.warning(
                "Kafka no longer has all that site %s needs; waiting for storage", site.name
            )
            table = ImpatientTable(self._settings, site.group, _LAST_RESORT_SECONDS)
            reached = catch_up(site, self._kafka, table, ledger)
        self._arrivals.append((reached, records.now_ms()))
        return reached

    def _seal(self, to: str, state: SiteState) -> None:
        view, ledger = self._view, self._view.ledger
        ended = rivals.newest_epoch(view)
        is_unknown = ended > ledger.epoch.number
        if is_unknown and self._kafka.advance(ledger).epoch.number > ledger.epoch.number:
            return  # the log has not lost that epoch: it began after this look
        # A successor that is not exactly at the cut must give the other standbys a new start.
        seeded = is_unknown or not failover_steps.reaches_cut(ledger, to, state)
        reached = failover_steps.reach(ledger, to, state)
        cut = reached.sequence if reached.epoch == ended else 0
        old = view.sites.get(ledger.epoch.site)
        in_force = old.rules if old and old.has_led(ledger.epoch.number) else ledger.epoch.rules
        wanted = self._settings.groups[ledger.group]
        rules = strongest(in_force, wanted.rules)
        terms = Terms(wanted.lease_ms, failover_steps.next_members(view, to), rules)
        log.info("sealing epoch %d at %s", ended, ledger.cut)
        drained = bool(
            old and old.role == Role.FENCED and old.position == ledger.cut and not old.broken
        )
        self._kafka.seal(
            ledger, ended, to, terms, seeded=seeded, scope=state.scope, cut=cut, drained=drained
        )
