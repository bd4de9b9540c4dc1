"""Opens the old primary again when a switchover has closed it and could not promote the standby.

When in doubt, nothing is changed. A standby that shows any sign of having taken over is not
replaced, because only an operator may decide on a failover that strands commits.
"""

import time
from dataclasses import replace

from mqtwin.monitor.survey import Survey
from mqtwin.operations.handover import Handover, survey_for_change, view_for
from mqtwin.protocol.failover_steps import Intent
from mqtwin.protocol.ledger import Epoch
from mqtwin.runtime.logs import log, log_causes
from mqtwin.schemas.control import Role
from mqtwin.schemas.errors import MqtwinError, Problem
from mqtwin.schemas.settings import Settings


def turn_back(settings: Settings, group: str, failed: Intent, old_primary: str) -> Problem | None:
    """Returns the outcome, to add to the switchover's error. None if nothing had to be undone."""
    to = failed.to
    try:
        observed = survey_for_change(settings, group, old_primary, planned=True)
        is_open = any(state.serving for state in observed.sites.values())
        if is_open or observed.sites[old_primary].role != Role.FENCED:
            log.debug(
                "not turning back: a site takes clients, or site %s is not fenced", old_primary
            )
            return None
        epoch = view_for(observed, old_primary).ledger.epoch
        if epoch.site not in (old_primary, to) or epoch.number > failed.epoch + 1:
            log.debug("not turning back: another operator has begun epoch %d", epoch.number)
            return None
        is_unknown = epoch.site == to and to in observed.silent
        if is_unknown and _may_have_taken_over(settings, observed, epoch, old_primary):
            return Problem(
                f"Site {to} may have taken over",
                next_step="see `mqtwin status`, and if it is lost, run "
                f"`mqtwin failover --to {old_primary}`",
            )
        log.warning("the switchover to site %s has failed, so site %s opens again", to, old_primary)
        intent = replace(failed, to=old_primary, epoch=epoch.number, turns_back=True)
        with Handover(settings, observed, intent) as handover:
            handover.run()
    except MqtwinError as error:
        log_causes(error)
        return Problem(
            f"Site {old_primary} could not be opened again ({error})",
            next_step="see `mqtwin status`",
        )
    if is_unknown:
        return Problem(
            f"Site {old_primary} takes clients again",
            next_step=f"when site {to} answers, run `mqtwin rejoin {to}`, which recovers anything "
            "that it took meanwhile",
        )
    return Problem(f"Site {old_primary} takes clients again, and nothing was lost")


def _may_have_taken_over(
    settings: Settings, observed: Survey, epoch: Epoch, old_primary: str
) -> bool:
    """A serving primary asks for promises, or else writes to Kafka, within half a lease."""
    if epoch.head or not epoch.lease_ms:
        return True
    seconds = epoch.lease_ms / 1000 / 2
    log.debug("watching for %.1f s for a sign that site %s serves", seconds, epoch.site)
    time.sleep(seconds)  # costs nothing: turning back must wait for the whole lease anyway
    later = survey_for_change(settings, observed.group, old_primary, planned=True)
    since_promise = later.sites[old_primary].last_promise_seconds
    has_written = view_for(later, old_primary).ledger.epoch.renewed_offset != epoch.renewed_offset
    return has_written or since_promise < seconds or epoch.site in later.sites
