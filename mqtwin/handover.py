"""Carries out a change of primary: look, let schemas/roles.py decide, take that step, repeat."""

import contextlib
import time
from collections.abc import Callable
from typing import Self

from mqtwin.connectors.broker import Site
from mqtwin.connectors.kafka import Log
from mqtwin.jobs.catch_up import catch_up
from mqtwin.jobs.logs import log
from mqtwin.jobs.shipment import Shipment
from mqtwin.schemas import roles
from mqtwin.schemas.control import Role, SiteState
from mqtwin.schemas.durations import describe_seconds
from mqtwin.schemas.errors import RefusedError, UnavailableError
from mqtwin.schemas.positions import Position
from mqtwin.schemas.roles import Action, Intent, Step, View
from mqtwin.schemas.settings import Settings
from mqtwin.survey import LOOK_SECONDS, Survey

_MAX_TRIES = 4
# For clocks that run at different rates, and for the broker to close its connectors.
_LEASE_MARGIN = 1.05
_LEASE_MARGIN_SECONDS = 1.0
# A switchover closes the primary only when the standby has no more than this left to apply.
_NEAR_EVENTS = 1000


def view_for(seen: Survey, to: str) -> View:
    if to in seen.silent:
        raise UnavailableError(f"{seen.silent[to]}. Nothing was changed")
    if seen.logged is None:
        raise RefusedError(
            f"{seen.log_error}. Without the log, the old primary cannot be fenced, nor the standby "
            "completed. Nothing was changed. If Kafka is lost too, see `failover --without-log`"
        )
    return seen.view(seen.logged)


class Handover:
    """It keeps its survey up to date. A site that has once been silent is not asked again."""

    def __init__(self, settings: Settings, seen: Survey, intent: Intent) -> None:
        self._seen = seen
        self._intent = intent
        self._view = view_for(seen, intent.to)
        self._stack = contextlib.ExitStack()
        self._kafka = self._stack.enter_context(Log(settings, seen.group))
        self._kafka.prepare_to_append()
        self._sites = {
            name: self._stack.enter_context(
                Site(settings, seen.group, name, None if name == intent.to else LOOK_SECONDS)
            )
            for name in seen.sites
        }
        self._clock = ""
        self._sealed_by: float | None = None
        self.taken: list[Step] = []
        self.last_states = dict(seen.sites)
        """Each site while it last had an outbox."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def run(self, before_step: Callable[[Step], None] = lambda _: None) -> View:
        self._look()
        while step := roles.next_step(self._intent, self._view, self.taken):
            if self.taken.count(step) == _MAX_TRIES:
                raise UnavailableError(f"cannot {step.action} site {step.site}; read its log")
            before_step(step)
            self.taken.append(step)
            try:
                self._take(step.action, self._sites[step.site], self._view.sites[step.site])
            except RefusedError:
                if self.taken.count(step) > 1:  # once, it may be that another operator was first
                    raise
            except UnavailableError as error:
                if step.site == self._intent.to:
                    raise
                log.warning("%s", error)
                if step.action != Action.DRAIN:
                    self._lose(step.site, error)
            self._look()
        return self._view

    def _take(self, action: Action, site: Site, state: SiteState) -> None:
        ledger = self._view.ledger
        match action:
            case Action.FENCE:
                if self._intent.planned:
                    self._bring_near()
                if site.name not in self._sites:
                    return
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
            case Action.STAND_DOWN:
                log.info("site %s becomes a standby at %s", site.name, state.position)
                site.stand_down(state.position)
                site.await_state(lambda now: not now.loaded, "as a standby")
            case Action.CATCH_UP:
                self._catch_up()
            case Action.OUTWAIT:
                self._outwait(roles.lease_to_outwait(self._view) / 1000)
            case Action.PROMOTE:
                log.info("promoting site %s at %s", site.name, state.position)
                site.promote(ledger.epoch, ledger.topic_id, state.position, self._clock)
            case Action.OPEN:
                if not site.vouch(ledger.epoch.number, self._clock).serving:
                    site.await_state(lambda now: now.serving or not now.loaded, "as the primary")

    def _look(self) -> None:
        """In the survey's order: the sites, then the log, then those that write to it."""
        seen = self._seen
        self._ask(list(self._sites))
        self._clock = seen.sites[self._intent.to].clock
        seen.confirmed = {n: Position(s.position.epoch, s.confirmed) for n, s in seen.sites.items()}
        seen.logged = self._kafka.advance(self._view.ledger)
        if seen.logged.epoch.site == self._intent.to:
            self._sealed_by = self._sealed_by or time.monotonic()
        self._ask([name for name in self._sites if seen.sites[name].has_outbox])
        self.last_states |= {name: state for name, state in seen.sites.items() if state.has_outbox}
        self._view = seen.view(seen.logged)

    def _ask(self, names: list[str]) -> None:
        for name in names:
            try:
                self._seen.sites[name] = self._sites[name].state()
            except UnavailableError as error:
                if name == self._intent.to:
                    raise
                self._lose(name, error)

    def _lose(self, name: str, error: UnavailableError) -> None:
        """What a fenced site was seen to hold still counts, until its epoch is sealed."""
        seen = self._seen
        is_fenced = seen.sites[name].role == Role.FENCED and self._sealed_by is None
        if not is_fenced:
            del self._sites[name], seen.sites[name]
            seen.silent[name] = str(error)

    def _bring_near(self) -> None:
        for _ in range(_MAX_TRIES):
            reached = self._catch_up()
            self._look()
            head = self._view.ledger.head
            if reached.epoch != head.epoch or head.sequence - reached.sequence <= _NEAR_EVENTS:
                return

    def _catch_up(self) -> Position:
        table = self._seen.table if self._seen.stored is not None else None
        return catch_up(self._sites[self._intent.to], self._kafka, table, self._view.ledger)

    def _seal(self, to: str, state: SiteState) -> None:
        ledger = self._view.ledger
        # A successor that is not exactly at the cut must give the other standbys a new start.
        seeded = not roles.reaches_cut(ledger, to, state)
        ended = max(ledger.epoch.number, state.position.epoch)  # the log may have lost its seals
        reached = roles.reach(ledger, to, state)
        cut = reached.sequence if reached.epoch == ended else 0
        log.info("sealing epoch %d at %s", ended, ledger.cut)
        self._kafka.seal(ledger, ended, to, seeded=seeded, scope=state.scope, cut=cut)

    def _outwait(self, lease_seconds: float) -> None:
        end = (self._sealed_by or time.monotonic()) + lease_seconds * _LEASE_MARGIN
        left = max(end + _LEASE_MARGIN_SECONDS - time.monotonic(), 0)
        log.info("waiting %s for the old primary's lease to end", describe_seconds(left))
        time.sleep(left)
