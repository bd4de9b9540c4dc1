"""Makes a site an ordinary broker again. The site keeps every message in its store."""

from dataclasses import replace

from mqtwin.connectors.activemq.site_client import SiteClient
from mqtwin.connectors.kafka.kafka_log import KafkaLog
from mqtwin.jobs.shipping.membership import change_terms
from mqtwin.monitor.survey import ANSWER_SECONDS, ask_sites
from mqtwin.runtime.logs import log
from mqtwin.schemas import records
from mqtwin.schemas.control import ProtocolError, Role, SiteState
from mqtwin.schemas.errors import MqtwinError, RefusedError
from mqtwin.schemas.settings import Settings


def disable(settings: Settings, group: str, name: str, accept_data_loss: bool = False) -> None:
    """Returns when the site takes clients."""
    with SiteClient(settings, group, name) as site:
        state = site.state()
        if state.position < state.dirty_until and not accept_data_loss:
            finish = f"run `mqtwin rejoin {name}`" if state.has_outbox else "let replay finish"
            raise RefusedError(
                f"site {name} is in the middle of a range, and lacks messages until it reaches "
                f"{state.dirty_until}",
                next_step=f"{finish}, or add --accept-data-loss",
            )
        if state.role == Role.PRIMARY:
            record_disabling(settings, site, state.position.epoch)
        primary = _primary_with_member(settings, group, name)
        if not site.release(force=accept_data_loss).serving:
            site.await_state(lambda now: now.serving, "as an ordinary broker")
    if primary is not None:
        log.debug("removing site %s from the members of primary %s", name, primary)
        with SiteClient(settings, group, primary) as site:
            state = site.state()
            members = tuple(each for each in state.terms.members or () if each != name)
            change_terms(settings, site, state, replace(state.terms, members=members))


def _primary_with_member(settings: Settings, group: str, name: str) -> str | None:
    """The primary that has the site as a member. Refuses if that primary would have to close."""
    others = [each for each in settings.groups[group].sites if each != name]
    for primary, state in ask_sites(settings, group, others).items():
        if isinstance(state, ProtocolError):  # it runs, and may depend on this site's promises
            raise RefusedError(
                f"{state.reason}. Nothing was changed", f"{state.next_step}, or stop that broker"
            )
        if not isinstance(state, SiteState) or state.role != Role.PRIMARY:
            continue
        if name not in (state.terms.members or ()):
            continue
        if state.serving and state.lease_applies and not state.alone:
            try:
                with KafkaLog(settings, group, ANSWER_SECONDS) as kafka:
                    kafka.extent()
            except MqtwinError as error:
                raise RefusedError(
                    f"{error.reason}. Site {primary} serves on the promises of site {name}, and "
                    "would close",
                    next_step=f"bring Kafka back, or disable site {primary} first",
                ) from error
        return primary
    return None


def record_disabling(settings: Settings, site: SiteClient, epoch: int) -> None:
    """Record a break in Kafka, so that no failover trusts the site's lease or a stale standby."""
    reason = f"replication was disabled on site {site.name}"
    try:
        with KafkaLog(settings, site.group, timeout_seconds=5) as kafka:
            notice = records.notice_of_break(site.group, epoch, site.name, reason, ends_lease=True)
            kafka.append([notice])
    except MqtwinError as error:
        log.warning("%s. The standbys are not told that they are stale: do not promote one", error)
