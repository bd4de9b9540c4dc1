"""Decides whether a failover may begin by itself.

Safety does not rest on these rules: the first seal picks one winner, and the lease closes the old
primary. They keep the watcher from replacing a primary that serves. Such a primary renews its
lease, so within each lease it asks the target for a promise, or has a record appended to Kafka.
"""

from collections.abc import Mapping
from typing import NamedTuple

from mqtwin.protocol.rivals import View, with_margin
from mqtwin.schemas.control import Role, SiteState
from mqtwin.schemas.durations import describe_seconds
from mqtwin.schemas.settings import AutoFailoverSettings, Settings


class Conditions(NamedTuple):
    """What the settings ask of an automatic failover."""

    silence_seconds: float
    max_exposure_seconds: float

    @classmethod
    def of(cls, settings: Settings, group: str) -> "Conditions":
        wanted = settings.groups[group].auto_failover or AutoFailoverSettings()
        return cls(wanted.after, settings.objective)

    def silence_under(self, lease_ms: int) -> float:
        """A shorter silence than the lease would not show that the primary has closed."""
        return max(self.silence_seconds, with_margin(lease_ms))


def objection(view: View, to: str, conditions: Conditions) -> str | None:
    """Why the epoch must not be sealed for that standby without an operator, if it must not."""
    epoch = view.ledger.epoch
    old, seconds = view.sites.get(epoch.site), conditions.silence_under(epoch.lease_ms)
    if old is not None and (old.serving or old.role == Role.PRIMARY):
        return f"site {epoch.site} answers"
    if view.sites[to].last_promise_seconds < seconds:
        return f"site {to} has heard from the primary, or has started, within {_text(seconds)}"
    if view.elapsed.since_offset.get(epoch.renewed_offset, 0) < seconds:
        return f"Kafka may have had a record from the primary within {_text(seconds)}"
    return hindrance(view.sites, to, conditions)


def hindrance(sites: Mapping[str, SiteState], to: str, conditions: Conditions) -> str | None:
    """What would keep the watcher from that standby even if the primary were lost."""
    if seconds := pause_seconds(sites):
        return f"it is paused for another {_text(seconds)}"
    exposure_seconds = sites[to].watching.exposure_seconds or 0
    if exposure_seconds > conditions.max_exposure_seconds:
        return (
            f"when the primary was last seen, Kafka lacked {_text(exposure_seconds)} of its "
            "commits, which is more than `objective` allows"
        )
    return None


def pause_seconds(sites: Mapping[str, SiteState]) -> float:
    """A pause holds as long as any site that answers has it."""
    return max((each.watching.pause_seconds or 0 for each in sites.values()), default=0)


def leader_among(sites: Mapping[str, SiteState]) -> str | None:
    """The site that answers as the primary of the newest epoch that any of them knows of."""
    epochs = (max(s.position.epoch, s.newest_epoch, s.promised_epoch) for s in sites.values())
    newest = max(epochs, default=0)
    leaders = (n for n, s in sites.items() if s.role == Role.PRIMARY and s.has_led(newest))
    return next(leaders, None)


def _text(seconds: float) -> str:
    return describe_seconds(max(round(seconds), 1))
