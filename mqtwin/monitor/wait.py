"""Waits until every standby has applied all that the primary had committed when the wait began."""

import contextlib
import time

from mqtwin.connectors.activemq.site_client import SiteClient
from mqtwin.connectors.delta.event_table import EventTable
from mqtwin.connectors.waiting import poll
from mqtwin.monitor.survey import ANSWER_SECONDS, survey
from mqtwin.runtime.logs import log
from mqtwin.schemas.control import Role
from mqtwin.schemas.durations import describe_seconds
from mqtwin.schemas.errors import (
    CannotTellError,
    IntegrityError,
    Problem,
    StillBehindError,
    UnavailableError,
)
from mqtwin.schemas.positions import Position
from mqtwin.schemas.settings import Settings

_POLL_SECONDS = 0.05
# Frames out of order open a hole that closes by itself. Kafka is asked about one that lasts.
_FAULT_SECONDS = 5.0


class _Watch:
    """Follows the standbys until they reach the goal: the primary's position at the start."""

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
        self.obstacle: StillBehindError | UnavailableError | None = None
        """Why the last attempt failed."""

    def attempt(self) -> bool:
        """True if every standby has reached the goal. Raise if one of them never will."""
        try:
            self._check_standbys()
        except (StillBehindError, UnavailableError) as obstacle:
            if str(obstacle) != str(self.obstacle):
                log.debug("still waiting: %s", obstacle)
            self.obstacle = obstacle
            return False
        return True

    def _check_standbys(self) -> None:
        goal = self.goal = self.goal or self._find_goal()
        self._check_for_fault(goal)
        for name, own_goal in list(self._goals.items()):
            state = self._sites[name].state()
            if state.role != Role.STANDBY:
                log.debug("not waiting for site %s, which is %s", name, state.role)
                del self._goals[name]
                continue
            if state.broken and state.position.epoch >= goal.epoch:
                if self._ignore_broken:
                    continue
                raise IntegrityError(
                    f"site {name}: {state.broken}", next_step="run `mqtwin reseed`"
                )
            if state.seeding:
                raise StillBehindError(f"site {name} is at {state.position}, inside a seed")
            if state.position >= goal and name not in self._reached:
                # Inside a compacted range, a standby may lack a message whose ack is yet to come.
                self._reached.add(name)
                own_goal = self._goals[name] = max(goal, state.dirty_until)
            if state.position < own_goal:
                raise StillBehindError(f"site {name} is at {state.position}, not yet at {own_goal}")

    def confirm(self) -> None:
        """Check for a fork or a failover, after which equal positions prove nothing."""
        if not self._goals:
            raise StillBehindError(
                "the group has no standby to wait for", next_step="run `mqtwin reseed`"
            )
        observed = survey(self._settings, self._table.group)
        if observed.fault:
            raise IntegrityError(str(observed.fault), next_step="run `mqtwin reseed`")
        if observed.logged is not None and self.goal is not None:
            ended, following = (observed.logged.find(self.goal.epoch + step) for step in (0, 1))
            if (
                ended
                and following
                and following.site != ended.site
                and ended.cut < self.goal.sequence
            ):
                raise IntegrityError(
                    f"a failover to site {following.site} has stranded the commits up to "
                    f"{self.goal} on site {ended.site}",
                    next_step="see `mqtwin status`",
                )

    def _find_goal(self) -> Position:
        claims, problems = {}, [Problem("no primary answers")]
        for name, site in self._sites.items():
            try:
                state = site.barrier()
            except UnavailableError as error:
                problems.append(error.problem)
            else:
                if state.role == Role.PRIMARY:
                    claims[name] = state.position
        if not claims:
            silence = Problem.combined(problems)
            raise UnavailableError(silence.reason, silence.next_step)
        primary = max(claims, key=claims.__getitem__)
        self._goals = {name: claims[primary] for name in self._sites if name != primary}
        log.debug("the goal is %s, the position of primary %s", claims[primary], primary)
        return claims[primary]

    def _check_for_fault(self, goal: Position) -> None:
        ledger = self._table.refresh().ledger
        if not ledger.fault or ledger.epoch.number < goal.epoch:
            self._fault_since = None
            return
        self._fault_since = self._fault_since or time.monotonic()
        if ledger.halt:
            raise IntegrityError(str(ledger.fault), next_step="run `mqtwin reseed`")
        if time.monotonic() - self._fault_since > _FAULT_SECONDS:
            # Kafka may have the missing frames, and compact may only be slow to read them.
            if fault := survey(self._settings, self._table.group).fault:
                raise IntegrityError(str(fault), next_step="run `mqtwin reseed`")
            self._fault_since = None


def wait(
    settings: Settings, group: str, timeout_seconds: float, *, ignore_broken: bool = False
) -> Position:
    """Return the position that the standbys have reached.

    A broken standby never reaches it, and is an error unless `ignore_broken` is set.
    """
    answer_seconds = min(ANSWER_SECONDS, max(timeout_seconds, 1))
    with contextlib.ExitStack() as stack:
        sites = {
            name: stack.enter_context(SiteClient(settings, group, name, answer_seconds))
            for name in settings.groups[group].sites
        }
        watch = _Watch(settings, sites, group, ignore_broken)
        if not poll(watch.attempt, timeout_seconds, _POLL_SECONDS):
            after, obstacle = f"after {describe_seconds(timeout_seconds)}", watch.obstacle
            if isinstance(obstacle, UnavailableError):
                reason = f"{after}: {obstacle.reason}"
                raise CannotTellError(reason, obstacle.next_step) from obstacle
            raise StillBehindError(
                f"{after}, {obstacle}", next_step="`mqtwin status` shows why"
            ) from obstacle
        watch.confirm()
        return watch.goal or Position(0, 0)
