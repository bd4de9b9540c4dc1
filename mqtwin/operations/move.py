"""Brings the messages of a closed site's unreplicated queues over to the primary.

Each page is sent to the primary's queue of the same name, and only then removed here. So a crash
loses nothing. A second run skips what the primary still holds, and sends again what it has
delivered meanwhile.
"""

import sys
from dataclasses import dataclass

from mqtwin.connectors.activemq.site_client import SiteClient
from mqtwin.monitor import browse
from mqtwin.monitor.survey import ask_sites
from mqtwin.protocol.watching import leader_among
from mqtwin.schemas.control import Role, SiteState
from mqtwin.schemas.control_requests import Browse
from mqtwin.schemas.errors import RefusedError
from mqtwin.schemas.settings import Settings

_QUEUE = "queue://"


@dataclass(frozen=True)
class Move:
    primary: str
    depths: dict[str, int]
    """The queues to move from, with the number of messages in each."""


def plan_move(settings: Settings, site: SiteClient, destination: str | None) -> Move:
    """Changes nothing. With no destination, takes every unreplicated queue that has messages."""
    state, depths = browse.depths(site)
    if state.role not in (Role.STANDBY, Role.FENCED):
        raise RefusedError(
            f"site {site.name} is {state.role}, so its messages are its clients'",
            next_step="name a standby, or an old primary",
        )
    replicated = site.depths(state.scope)
    if destination in replicated:
        raise RefusedError(
            f"{destination} is replicated, so moving its messages would double them",
            next_step="`mqtwin rejoin` recovers what an old primary has stranded there",
        )
    if destination is not None and not destination.startswith(_QUEUE):
        raise RefusedError(
            "a topic's messages cannot be moved, as every subscriber would get them again",
            next_step=f"switch over to site {site.name}, and let its subscribers take them",
        )
    answers = ask_sites(settings, site.group, list(settings.groups[site.group].sites))
    states = {name: each for name, each in answers.items() if isinstance(each, SiteState)}
    primary = leader_among(states)
    if primary is None or not states[primary].serving:
        raise RefusedError("no primary takes clients", next_step="see `mqtwin status`")
    return Move(
        primary,
        {
            name: count
            for name, count in depths.items()
            if count and name.startswith(_QUEUE) and name not in replicated
            if destination in (None, name)
        },
    )


def move(
    settings: Settings, site: SiteClient, chosen: Move, selector: str | None
) -> dict[str, int]:
    """Returns how many messages have gone from each queue."""
    moved = dict.fromkeys(chosen.depths, 0)
    with SiteClient(settings, site.group, chosen.primary) as primary:
        for queue in moved:
            request = Browse(
                destination=queue, after=-1, limit=sys.maxsize, selector=selector, stored=True
            )
            for page in browse.pages(site, request):
                if page.state.serving or page.state.role not in (Role.STANDBY, Role.FENCED):
                    raise RefusedError(
                        f"site {site.name} has become {page.state.role}",
                        next_step="see `mqtwin status`",
                    )
                primary.restore(queue.removeprefix(_QUEUE), page.stored, unchanged=True)
                site.discard(queue, [each.key for each in page.messages])
                moved[queue] += len(page.messages)
    return moved
