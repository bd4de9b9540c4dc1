"""Makes a site an ordinary broker again. It keeps every message that it holds."""

from mqtwin.connectors.broker import Site
from mqtwin.connectors.kafka import Log
from mqtwin.jobs.logs import log
from mqtwin.schemas import records
from mqtwin.schemas.control import Role
from mqtwin.schemas.errors import MqtwinError, RefusedError
from mqtwin.schemas.settings import Settings


def disable(settings: Settings, group: str, name: str, accept_data_loss: bool = False) -> None:
    """Returns when the site takes clients."""
    with Site(settings, group, name) as site:
        state = site.state()
        if state.position < state.dirty_until and not accept_data_loss:
            raise RefusedError(
                f"site {name} is in the middle of a range, and lacks messages until it reaches "
                f"{state.dirty_until}; let replay finish, or add --accept-data-loss"
            )
        if state.role == Role.PRIMARY:
            _tell_log(settings, site, state.position.epoch)
        if not site.release(force=accept_data_loss).serving:
            site.await_state(lambda now: now.serving, "as an ordinary broker")


def _tell_log(settings: Settings, site: Site, epoch: int) -> None:
    """So that nobody fails over to a standby that has silently gone stale."""
    reason = f"replication was disabled on site {site.name}"
    try:
        with Log(settings, site.group, timeout_seconds=5) as kafka:
            kafka.append([records.notice_of_break(site.group, epoch, site.name, reason)])
    except MqtwinError as error:
        log.warning("%s. The standbys are not told that they are stale: do not promote one", error)
