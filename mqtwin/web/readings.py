"""What the pages show. Readers share each reading for a moment, so many cost no more than one."""

import threading
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TypeVar

from cachetools import TTLCache, cached

from mqtwin.connectors.activemq.site_client import SiteClient
from mqtwin.monitor.browse import depths
from mqtwin.monitor.status import status
from mqtwin.monitor.status_report import GroupStatus, Health
from mqtwin.monitor.survey import ask_sites
from mqtwin.schemas.control import Role, SiteState
from mqtwin.schemas.errors import MqtwinError
from mqtwin.schemas.settings import Settings

T = TypeVar("T")

_ANSWER_SECONDS = 1.0
_DEPTHS_SECONDS = 5.0


class Readings:
    """Each attribute takes a group's name."""

    def __init__(self, settings: Settings) -> None:
        self.status = _shared(partial(_status, settings), seconds=2)
        self.depths = _shared(partial(_depths, settings), seconds=2)
        self.serving_site = _shared(partial(_serving_site, settings), seconds=0.25)


def _shared(read: Callable[[str], T], seconds: float) -> Callable[[str], T]:
    return cached(TTLCache[object, T](10_000, seconds), condition=threading.Condition())(read)


def _status(settings: Settings, group: str) -> GroupStatus:
    """One group's trouble must not hide the others."""
    try:
        return status(settings, group, timeout_seconds=_ANSWER_SECONDS)
    except MqtwinError as error:
        unknown = GroupStatus()
        unknown.add(Health.UNKNOWN, error.problem)
        return unknown


def _depths(settings: Settings, group: str) -> dict[str, dict[str, int] | None]:
    """By site; None for one that does not answer."""

    def ask(name: str) -> dict[str, int] | None:
        try:
            with SiteClient(settings, group, name, _DEPTHS_SECONDS) as site:
                return depths(site)[1]
        except MqtwinError:
            return None

    names = list(settings.groups[group].sites)
    with ThreadPoolExecutor(len(names)) as pool:
        return dict(zip(names, pool.map(ask, names), strict=True))


def _serving_site(settings: Settings, group: str) -> str | None:
    """This asks only the brokers, so it goes on working while Kafka or the storage is down."""
    names = list(settings.groups[group].sites)
    return site_for_clients(ask_sites(settings, group, names, _ANSWER_SECONDS))


def site_for_clients(answers: Mapping[str, SiteState | MqtwinError]) -> str | None:
    """The one site that a load balancer should lead to, if there is one."""
    states = {name: each for name, each in answers.items() if isinstance(each, SiteState)}
    newest = max((max(s.position.epoch, s.newest_epoch) for s in states.values()), default=0)
    serving = [name for name, state in states.items() if state.serving]
    primaries = [name for name in serving if states[name].role == Role.PRIMARY]
    if primaries:  # without a lease, one that has been replaced may still serve
        current = [name for name in primaries if states[name].position.epoch >= newest]
        return current[0] if len(current) == 1 else None
    # After `mqtwin disable`, a site is an ordinary broker. A silent site might be a primary.
    is_disabled = len(states) == len(answers) and all(not s.has_outbox for s in states.values())
    return serving[0] if is_disabled and len(serving) == 1 else None
