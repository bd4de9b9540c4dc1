"""What an operator can do to a primary whose pipeline is gone."""

import contextlib

from mqtwin.connectors.activemq.site_client import SiteClient
from mqtwin.connectors.kafka.kafka_log import KafkaLog
from mqtwin.jobs.shipping.shipment import Shipment
from mqtwin.monitor.survey import LOOK_SECONDS, STORAGE_SECONDS, Survey, survey
from mqtwin.operations.disable import tell_log_of_disabling
from mqtwin.schemas import records
from mqtwin.schemas.control import Role, SiteState
from mqtwin.schemas.errors import MqtwinError, RefusedError, UnavailableError
from mqtwin.schemas.settings import Settings


def open_site(settings: Settings, group: str, name: str, *, alone: bool = False) -> bool:
    """Open a site that has started closed. False if only the operator's word allowed that."""
    with SiteClient(settings, group, name) as site:
        site.state()  # so that its own silence is told at once
        seen = survey(settings, group, storage_seconds=STORAGE_SECONDS)
        state = site.state()
        _refuse_to_open(seen, name, state)
        if state.role == Role.PRIMARY and seen.logged is not None:
            with KafkaLog(settings, group, LOOK_SECONDS) as kafka, contextlib.suppress(MqtwinError):
                Shipment(site, kafka, state).begin()
            _refuse_to_open(seen, name, state := site.state())
        if state.serving and (seen.logged is not None or not alone):
            return not state.alone
        if not alone:
            raise RefusedError(
                f"neither Kafka nor the standbys show that site {name} may serve. If you are sure "
                "that no other site was promoted, and that none will be, add --alone"
            )
        if state.role == Role.UNASSIGNED:
            site.release(force=False)
            if seen.logged is not None and seen.logged.epoch.site == name:
                tell_log_of_disabling(settings, site, seen.logged.epoch.number)
        elif not site.open_alone(state.position.epoch).serving:
            _refuse_to_open(seen, name, site.state())
            raise UnavailableError(f"site {name} has not opened; see its log, and run this again")
    return False


def _refuse_to_open(seen: Survey, name: str, state: SiteState) -> None:
    """What is known to be wrong, no operator's word puts right."""
    if state.role == Role.STANDBY:
        raise RefusedError(f"site {name} is a standby; `mqtwin failover --to {name}` opens it")
    if state.role == Role.PRIMARY and seen.shows_replaced(name, state):
        raise RefusedError(f"site {name} has been replaced; run `mqtwin rejoin {name}`")
    if state.role == Role.FENCED:
        raise RefusedError(f"site {name} is fenced, not a primary; see `mqtwin status`")
    for other, own in seen.sites.items():
        if other != name and own.serving and own.role == Role.PRIMARY:
            raise RefusedError(f"site {other} takes clients as the primary; see `mqtwin status`")
    if state.vitals.obstacle:
        raise RefusedError(f"site {name} cannot open to clients: {state.vitals.obstacle}")


def purge_outbox(settings: Settings, group: str, name: str) -> int:
    """Returns the number of events given up. The primary's own messages stay."""
    with SiteClient(settings, group, name) as site:
        before, after = site.state(), site.purge_outbox()
    notice = records.notice_of_break(group, after.position.epoch, name, after.broken)
    with contextlib.suppress(MqtwinError), KafkaLog(settings, group, LOOK_SECONDS) as kafka:
        kafka.append([notice])  # or else its capture does, when Kafka is back
    return after.position.sequence - before.confirmed
