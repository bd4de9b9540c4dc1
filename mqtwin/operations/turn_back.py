"""Opens the old primary again when a switchover has closed it and could not promote the standby.

It errs towards leaving things as they are: a standby that shows any sign of having taken over is
not replaced, as only an operator may decide on a failover that strands commits.
"""

import time
from dataclasses import replace

from mqtwin.monitor.survey import Survey
from mqtwin.operations.handover import Handover, look_for_change, view_for
from mqtwin.protocol.failover_steps import Intent
from mqtwin.protocol.ledger import Epoch
from mqtwin.runtime.logs import log
from mqtwin.schemas.control import Role
from mqtwin.schemas.errors import MqtwinError
from mqtwin.schemas.settings import Settings


def turn_back(settings: Settings, group: str, failed: Intent, home: str) -> str:
    """Returns a sentence on how it went; or nothing, if there was nothing to undo."""
    to = failed.to
    try:
        seen = look_for_change(settings, group, home, planned=True)
        is_open = any(state.serving for state in seen.sites.values())
        if is_open or seen.sites[home].role != Role.FENCED:
            return ""
        epoch = view_for(seen, home).ledger.epoch
        if epoch.site not in (home, to) or epoch.number > failed.epoch + 1:
            return ""  # another operator has taken over
        is_unknown = epoch.site == to and to in seen.silent
        if is_unknown and _may_have_taken_over(settings, seen, epoch, home):
            return (
                f"Site {to} may have taken over; see `mqtwin status`, and if it is lost, run "
                f"`mqtwin failover --to {home}`"
            )
        log.warning("the switchover to site %s has failed, so site %s opens again", to, home)
        intent = replace(failed, to=home, epoch=epoch.number, turns_back=True)
        with Handover(settings, seen, intent) as handover:
            handover.run()
    except MqtwinError as error:
        return f"Site {home} could not be opened again ({error}); see `mqtwin status`"
    if is_unknown:
        return (
            f"Site {home} takes clients again. When site {to} answers, run `mqtwin rejoin {to}`, "
            "which recovers anything that it took meanwhile"
        )
    return f"Site {home} takes clients again, and nothing was lost"


def _may_have_taken_over(settings: Settings, seen: Survey, epoch: Epoch, home: str) -> bool:
    """A primary that serves asks for promises, or else writes to the log, within half a lease."""
    if epoch.head or not epoch.lease_ms:
        return True
    seconds = epoch.lease_ms / 1000 / 2
    time.sleep(seconds)  # it counts towards the lease that must be waited for in any case
    later = look_for_change(settings, seen.group, home, planned=True)
    since_promise = later.sites[home].last_promise_seconds or 0
    has_written = view_for(later, home).ledger.epoch.renewed_offset != epoch.renewed_offset
    return has_written or since_promise < seconds or epoch.site in later.sites
