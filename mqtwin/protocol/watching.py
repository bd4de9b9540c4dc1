"""Decides whether a failover may begin by itself.

Safety does not rest on these rules: the first seal picks one winner, and the lease closes the old
primary. They keep the watcher from replacing a primary that serves. Such a primary renews its
lease, so within each lease it asks the target for a promise, or has a record appended to Kafka.
"""

from collections.abc import Mapping

from mqtwin.protocol.rivals import View, with_margin
from mqtwin.schemas.control import Role, SiteState
from mqtwin.schemas.durations import describe_seconds


def needed_silence(after_seconds: float, lease_ms: int) -> float:
    """A shorter silence than the lease would not show that the primary has closed."""
    return max(after_seconds, with_margin(lease_ms))


def risk_of(primary: SiteState, objective_seconds: float) -> str | None:
    """Why a failover from this primary would strand more than an RPO allows, if it would.

    Kafka need not know of a break: a primary discards its outbox while capture is down.
    """
    if primary.broken:
        return f"replication was broken when the primary was last seen ({primary.broken})"
    if primary.vitals.outbox_seconds > objective_seconds:
        return "the primary's exposure was older than `objective` when it was last seen"
    return None


def objection(view: View, to: str, after_seconds: float) -> str | None:
    """Why the epoch must not be sealed for that standby without an operator, if it must not."""
    epoch = view.ledger.epoch
    old, seconds = view.sites.get(epoch.site), needed_silence(after_seconds, epoch.lease_ms)
    if old is not None and (old.serving or old.role == Role.PRIMARY):
        return f"site {epoch.site} answers"
    if view.sites[to].last_promise_seconds < seconds:
        return f"site {to} has heard from the primary, or has started, within {_text(seconds)}"
    if view.elapsed.since_offset.get(epoch.renewed_offset, 0) < seconds:
        return f"Kafka may have had a record from the primary within {_text(seconds)}"
    return hindrance(view.sites, to)


def hindrance(sites: Mapping[str, SiteState], to: str) -> str | None:
    """What would keep the watcher from that standby even if the primary were lost."""
    if seconds := pause_seconds(sites):
        return f"it is paused for another {_text(seconds)}"
    return sites[to].watching.risk


def pause_seconds(sites: Mapping[str, SiteState]) -> float:
    """The primary's copy of a pause does not count, as it would be lost with the primary."""
    others = (each for each in sites.values() if each.role != Role.PRIMARY)
    return max((each.watching.pause_seconds or 0 for each in others), default=0)


def leader_among(sites: Mapping[str, SiteState]) -> str | None:
    """The site that answers as the primary of the newest epoch that any of them knows of."""
    epochs = (max(s.position.epoch, s.newest_epoch, s.promised_epoch) for s in sites.values())
    newest = max(epochs, default=0)
    leaders = (n for n, s in sites.items() if s.role == Role.PRIMARY and s.has_led(newest))
    return next(leaders, None)


def _text(seconds: float) -> str:
    return describe_seconds(max(round(seconds), 1))
