"""Judges, for `status`, whether a watcher would fail over if the primary were lost now."""

from collections.abc import Mapping

from mqtwin.monitor.status_report import AutoFailover, SiteStatus
from mqtwin.monitor.survey import Survey
from mqtwin.protocol import watching
from mqtwin.protocol.rivals import why_unbounded
from mqtwin.schemas.control import Role, SiteState
from mqtwin.schemas.settings import Settings

_DEAD_SECONDS = 10.0


def auto_failover(
    settings: Settings, observed: Survey, judged: Mapping[str, SiteStatus]
) -> AutoFailover:
    """A watcher acts on its own settings, so its word counts even if these settings lack it."""
    armed_for = [name for name, state in observed.sites.items() if _has_armed_watcher(state)]
    targets = dict.fromkeys([*settings.groups[observed.group].automatic_targets, *armed_for])
    if not targets:
        return AutoFailover(configured=False, armed=False, reason="it is not configured")
    pause_seconds = watching.pause_seconds(observed.sites) or None
    reasons = {
        name: _why_not(observed, name, judged[name])
        for name in targets
        if name in observed.sites and observed.sites[name].role == Role.STANDBY
    }
    if (to := next((name for name, why in reasons.items() if why is None), None)) is None:
        reason = next(iter(reasons.values()), "no standby that it may promote answers")
        return AutoFailover(True, armed=False, reason=reason, pause_seconds=pause_seconds)
    if judged[to].failover_safe is None:
        return AutoFailover(True, armed=None, to=to, reason=judged[to].failover_obstacle)
    return AutoFailover(True, armed=True, to=to)


def _has_armed_watcher(state: SiteState) -> bool:
    return _is_recent(state.watching.armed_silent_seconds)


def _is_recent(seconds: float | None) -> bool:
    return seconds is not None and seconds <= _DEAD_SECONDS


def _why_not(observed: Survey, name: str, site: SiteStatus) -> str | None:
    state = observed.sites[name]
    if hindrance := watching.hindrance(observed.sites, name):
        return hindrance
    if site.failover_safe is False:
        return site.failover_obstacle
    if observed.logged is not None and (why := why_unbounded(observed.logged.epoch, name)):
        return f"nothing would close the primary, as {why}"
    if _has_armed_watcher(state):
        return None
    if not _is_recent(state.watching.silent_seconds):
        return f"no watcher is in touch with site {name}; start `mqtwin run watch`"
    if state.watching.trouble:
        return f"the watcher cannot act: {state.watching.trouble}"
    return f"the watcher's settings do not let it promote site {name}; restart it with these"
