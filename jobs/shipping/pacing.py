"""Flow control: slows a primary's producers while a standby that answers is too far behind.

Each request slows the primary for only a few seconds. So producers return to full speed soon after
the standby or this capture job is gone.
"""

import contextlib
import threading
import time
from collections import deque
from collections.abc import Iterator, Mapping

from mqtwin.connectors.activemq.site_client import SiteClient
from mqtwin.runtime.logs import log
from mqtwin.schemas.control import Role
from mqtwin.schemas.errors import MqtwinError, SettingsError
from mqtwin.schemas.positions import Position
from mqtwin.schemas.settings import FlowControlSettings, Settings

_CHECK_EVERY_SECONDS = 0.5
_PACE_SECONDS = 4.0
_SITE_TIMEOUT_SECONDS = 2.0
_MAX_SAMPLES = 10_000


class Backlog:
    """A standby's backlog. Its age counts from when the primary was first seen further ahead."""

    def __init__(self, limits: FlowControlSettings) -> None:
        self._limits = limits
        self._samples: deque[tuple[Position, float]] = deque()

    def is_over(self, committed: Position, applied: Position, now: float) -> bool:
        if len(self._samples) < _MAX_SAMPLES:
            self._samples.append((committed, now))
        while self._samples and self._samples[0][0] <= applied:
            self._samples.popleft()
        if applied.epoch != committed.epoch or not self._samples:
            return False  # a seed has a pace of its own
        events, seconds = committed.sequence - applied.sequence, now - self._samples[0][1]
        limits = self._limits
        is_long = limits.max_events is not None and events > limits.max_events
        return is_long or (limits.max_lag is not None and seconds > limits.max_lag)


@contextlib.contextmanager
def pacing(settings: Settings, group: str, name: str, rules: Mapping[str, str]) -> Iterator[None]:
    """Run flow control by the primary's own rules, which a stale settings file cannot weaken."""
    limits, stopping = FlowControlSettings.in_force(rules), threading.Event()
    if limits is not None:
        arguments = settings, group, name, limits, stopping
        threading.Thread(target=_watch, args=arguments, daemon=True).start()
    try:
        yield
    finally:
        stopping.set()


def _watch(
    settings: Settings,
    group: str,
    name: str,
    limits: FlowControlSettings,
    stopping: threading.Event,
) -> None:
    with contextlib.ExitStack() as stack:
        sites = {}
        for each in settings.groups[group].sites:
            try:
                sites[each] = stack.enter_context(
                    SiteClient(settings, group, each, _SITE_TIMEOUT_SECONDS)
                )
            except SettingsError as error:
                log.error("flow control ignores site %s until capture restarts: %s", each, error)
        primary, was_slowed = sites.pop(name), False
        backlogs = {each: Backlog(limits) for each in sites}
        while not stopping.wait(_CHECK_EVERY_SECONDS):
            with contextlib.suppress(MqtwinError):
                committed = primary.state().position
                behind = [
                    each for each in sites if _is_behind(sites[each], backlogs[each], committed)
                ]
                if behind or was_slowed:
                    primary.pace(limits.rate, _PACE_SECONDS if behind else 0)
                if behind and not was_slowed:
                    log.warning(
                        "site %s is behind, so site %s slows its producers", behind[0], name
                    )
                was_slowed = bool(behind)


def _is_behind(site: SiteClient, backlog: Backlog, committed: Position) -> bool:
    try:
        state = site.state()
    except MqtwinError as error:
        log.debug("flow control passes over site %s: %s", site.name, error.reason)
        return False
    is_following = state.role == Role.STANDBY and not (state.broken or state.seeding)
    return is_following and backlog.is_over(committed, state.position, time.monotonic())
