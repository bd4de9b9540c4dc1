"""What an operator can do to a primary whose pipeline is gone."""

import contextlib

from mqtwin.connectors.broker import Site
from mqtwin.connectors.kafka import Log
from mqtwin.schemas import records
from mqtwin.schemas.control import Role
from mqtwin.schemas.errors import MqtwinError, RefusedError, UnavailableError
from mqtwin.schemas.settings import Settings
from mqtwin.survey import LOOK_SECONDS, survey


def open_site(settings: Settings, group: str, name: str) -> bool:
    """Open a primary that has started closed. False if the log could not confirm its epoch."""
    with Site(settings, group, name) as site:
        clock = site.state().clock
        seen = survey(settings, group)
        state = site.state()
        if state.role != Role.PRIMARY:
            raise RefusedError(f"site {name} is {state.role}, not a primary; see `mqtwin status`")
        if seen.shows_replaced(name, state):
            raise RefusedError(f"site {name} has been replaced; run `mqtwin rejoin {name}`")
        if state.lease_ms and seen.logged is None:
            raise RefusedError(
                f"site {name} has a lease, on which a failover relies, and Kafka cannot renew it; "
                f"bring Kafka back, or end replication with `mqtwin disable {name}`"
            )
        if not site.vouch(state.position.epoch, clock if seen.logged else "").serving:
            raise UnavailableError(f"site {name} restarts; run this again when it is up")
    return seen.logged is not None


def purge_outbox(settings: Settings, group: str, name: str) -> int:
    """Returns the number of events given up. The primary's own messages stay."""
    with Site(settings, group, name) as site:
        before, after = site.state(), site.purge_outbox()
    notice = records.notice_of_break(group, after.position.epoch, name, after.broken)
    with contextlib.suppress(MqtwinError), Log(settings, group, LOOK_SECONDS) as kafka:
        kafka.append([notice])  # or else its capture does, when Kafka is back
    return after.position.sequence - before.confirmed
