"""`mqtwin open` and `mqtwin purge-outbox`: last resorts for a primary without Kafka or capture."""

import contextlib

from mqtwin.connectors.activemq.site_client import SiteClient
from mqtwin.connectors.kafka.kafka_log import KafkaLog
from mqtwin.jobs.shipping.shipment import Shipment
from mqtwin.monitor.survey import ANSWER_SECONDS, STORAGE_SECONDS, Survey, survey
from mqtwin.operations.disable import record_disabling
from mqtwin.runtime.logs import log
from mqtwin.schemas import records
from mqtwin.schemas.control import Role, SiteState
from mqtwin.schemas.errors import MqtwinError, RefusedError, UnavailableError
from mqtwin.schemas.settings import Settings


def open_site(settings: Settings, group: str, name: str, *, alone: bool = False) -> bool:
    """Open a site that is closed to clients. Returns False if the site serves only by --alone."""
    with SiteClient(settings, group, name) as site:
        site.state()  # fail at once, before the slower survey, if this site does not answer
        observed = survey(settings, group, storage_seconds=STORAGE_SECONDS)
        state = site.state()
        _refuse_to_open(observed, name, state)
        if state.role == Role.PRIMARY and observed.logged is not None:
            log.debug("Kafka answers, so trying to renew the lease of site %s from it", name)
            with (
                KafkaLog(settings, group, ANSWER_SECONDS) as kafka,
                contextlib.suppress(MqtwinError),
            ):
                Shipment(site, kafka, state).begin()
            _refuse_to_open(observed, name, state := site.state())
        if state.serving and (observed.logged is not None or not alone):
            return not state.alone
        if not alone:
            raise RefusedError(
                f"neither Kafka nor the standbys show that site {name} may serve",
                next_step="if you are sure that no other site was promoted, and that none will be, "
                "add --alone",
            )
        log.debug("opening site %s, which is %s, because of --alone", name, state.role)
        if state.role == Role.UNASSIGNED:
            site.release(force=False)
            if observed.logged is not None and observed.logged.epoch.site == name:
                record_disabling(settings, site, observed.logged.epoch.number)
        elif not site.open_alone(state.position.epoch).serving:
            _refuse_to_open(observed, name, site.state())
            raise UnavailableError(
                f"site {name} has not opened", next_step="see its log, and run this again"
            )
    return False


def _refuse_to_open(observed: Survey, name: str, state: SiteState) -> None:
    """Refuse, even with --alone, if the site is known to be unfit to serve."""
    if state.role == Role.STANDBY:
        raise RefusedError(
            f"site {name} is a standby", next_step=f"`mqtwin failover --to {name}` opens it"
        )
    if state.role == Role.PRIMARY and observed.shows_replaced(name, state):
        raise RefusedError(
            f"site {name} has been replaced", next_step=f"run `mqtwin rejoin {name}`"
        )
    if state.role == Role.FENCED:
        raise RefusedError(f"site {name} is fenced, not a primary", next_step="see `mqtwin status`")
    for other, other_state in observed.sites.items():
        if other != name and other_state.serving and other_state.role == Role.PRIMARY:
            raise RefusedError(
                f"site {other} takes clients as the primary", next_step="see `mqtwin status`"
            )
    if rival := observed.unreadable_rival:
        raise RefusedError(rival.reason, rival.next_step)
    if state.vitals.obstacle:
        raise RefusedError(
            f"site {name} cannot open to clients: {state.vitals.obstacle}",
            next_step="repair that on its machine",
        )


def purge_outbox(settings: Settings, group: str, name: str) -> int:
    """Returns the number of events discarded. The primary's own messages stay."""
    with SiteClient(settings, group, name) as site:
        before, after = site.state(), site.purge_outbox()
    notice = records.notice_of_break(group, after.position.epoch, name, after.broken or "")
    with contextlib.suppress(MqtwinError), KafkaLog(settings, group, ANSWER_SECONDS) as kafka:
        kafka.append([notice])  # if this fails, capture appends the notice when Kafka is back
    return after.position.sequence - before.confirmed
