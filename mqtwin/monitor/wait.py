"""Waits until every standby holds all that the primary had committed at the call."""

import contextlib
import time

from mqtwin.connectors.activemq.site_client import SiteClient
from mqtwin.connectors.delta.event_table import EventTable
from mqtwin.monitor.survey import LOOK_SECONDS, survey
from mqtwin.schemas.control import Role
from mqtwin.schemas.durations import describe_seconds
from mqtwin.schemas.errors import (
    CannotTellError,
    IntegrityError,
    StillBehindError,
    UnavailableError,
)
from mqtwin.schemas.positions import Position
from mqtwin.schemas.settings import Settings

_POLL_SECONDS = 0.05
# Frames out of order open a hole that closes by itself. One that lasts this long will not.
_FAULT_SECONDS = 5.0


class _Watch:
    """One attempt after another, each of which raises what is still in the way."""

    def __init__(
        self, settings: Settings, sites: dict[str, SiteClient], group: str, ignore_broken: bool
    ) -> None:
        self._ignore_broken = ignore_broken
        self._settings = settings
        self._sites = sites
        self._table = EventTable(settings, group)
        self._goals: dict[str, Position] = {}
        self._reached: set[str] = set()
        self._fault_since: float | None = None
        self.goal: Position | None = None

    def attempt(self) -> None:
        goal = self.goal = self.goal or self._find_goal()
        self._check_for_fault(goal)
        for name, own_goal in list(self._goals.items()):
            state = self._sites[name].state()
            if state.role != Role.STANDBY:
                del self._goals[name]
                continue
            if state.broken and state.position.epoch >= goal.epoch:
                if self._ignore_broken:
                    continue
                raise IntegrityError(f"site {name}: {state.broken}; run `mqtwin reseed`")
            if state.position >= goal and name not in self._reached:
                # In the middle of a compacted range it may lack a message whose ack is to come.
                self._reached.add(name)
                own_goal = self._goals[name] = max(goal, state.dirty_until)
            if state.position < own_goal:
                raise StillBehindError(f"site {name} is at {state.position}, not yet at {own_goal}")

    def confirm(self) -> None:
        """Equal positions prove nothing if the primary has forked."""
        if not self._goals:
            raise StillBehindError("the group has no standby to wait for; run `mqtwin reseed`")
        seen = survey(self._settings, self._table.group)
        if seen.fault:
            raise IntegrityError(f"{seen.fault}; run `mqtwin reseed`")
        if seen.logged is not None and self.goal is not None:
            ended, then = (seen.logged.find(self.goal.epoch + step) for step in (0, 1))
            if ended and then and then.site != ended.site and ended.cut < self.goal.sequence:
                raise IntegrityError(
                    f"a failover to site {then.site} has stranded the commits up to {self.goal} on "
                    f"site {ended.site}; see `mqtwin status`"
                )

    def _find_goal(self) -> Position:
        claims, errors = {}, []
        for name, site in self._sites.items():
            try:
                state = site.barrier()
            except UnavailableError as error:
                errors.append(str(error))
            else:
                if state.role == Role.PRIMARY:
                    claims[name] = state.position
        if not claims:
            raise UnavailableError("; ".join(["no primary answers", *errors]))
        primary = max(claims, key=claims.__getitem__)
        self._goals = {name: claims[primary] for name in self._sites if name != primary}
        return claims[primary]

    def _check_for_fault(self, goal: Position) -> None:
        ledger = self._table.refresh().ledger
        if not ledger.fault or ledger.epoch.number < goal.epoch:
            self._fault_since = None
            return
        self._fault_since = self._fault_since or time.monotonic()
        if ledger.halt or time.monotonic() - self._fault_since > _FAULT_SECONDS:
            raise IntegrityError(f"{ledger.fault}; run `mqtwin reseed`")


def wait(
    settings: Settings, group: str, timeout_seconds: float, *, ignore_broken: bool = False
) -> Position:
    """Returns the position that the standbys have reached. A broken one never will."""
    deadline = time.monotonic() + timeout_seconds
    look_seconds = min(LOOK_SECONDS, max(timeout_seconds, 1))
    with contextlib.ExitStack() as stack:
        sites = {
            name: stack.enter_context(SiteClient(settings, group, name, look_seconds))
            for name in settings.groups[group].sites
        }
        watch = _Watch(settings, sites, group, ignore_broken)
        while True:
            try:
                watch.attempt()
            except (StillBehindError, UnavailableError) as obstacle:
                if time.monotonic() < deadline:
                    time.sleep(_POLL_SECONDS)
                    continue
                after = f"after {describe_seconds(timeout_seconds)}"
                if isinstance(obstacle, UnavailableError):
                    raise CannotTellError(f"{after}: {obstacle}") from None
                raise StillBehindError(f"{after}, {obstacle}; `mqtwin status` shows why") from None
            watch.confirm()
            return watch.goal or Position(0, 0)
