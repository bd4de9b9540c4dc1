"""Proves that a change of primary works: verify, switch over, send a canary, and switch back."""

from functools import partial

from mqtwin.connectors.activemq.site_client import SiteClient
from mqtwin.connectors.delta.logbook import Deed
from mqtwin.connectors.delta.storage import Folder
from mqtwin.monitor.check import send_canary
from mqtwin.monitor.findings import Level
from mqtwin.operations.failover import plan, switchover
from mqtwin.operations.rehearse import start_a_copy
from mqtwin.operations.trial import Stage, Trial, compare_with_primary
from mqtwin.runtime.recording import record, recording_errors
from mqtwin.schemas.control_requests import ClientLogin
from mqtwin.schemas.errors import MqtwinError, RefusedError, UnavailableError
from mqtwin.schemas.settings import Settings


def drill(
    settings: Settings,
    group: str,
    to: str,
    timeout_seconds: float,
    login: ClientLogin | None = None,
) -> Trial:
    """Run the stages and store the report. The drill stops at a failure, and undoes nothing.

    With an application's login, a rehearsal comes first, so that its clients are never moved to a
    site that would refuse them.
    """
    with recording_errors(settings, group, Deed.DRILL):
        original = plan(settings, group, to, planned=True).observed.primary or to
    if original == to:
        raise RefusedError(f"site {to} is the primary", next_step="name a standby with --to")

    def switch(name: str) -> str:
        done = switchover(settings, group, name)
        return f"site {name} leads epoch {done.epoch}, from {done.cut}"

    def canary(primary: str, standby: str) -> str:
        found = send_canary(settings, group, primary, [standby], timeout_seconds)
        if found.level != Level.OK:
            raise MqtwinError(found.text, next_step="`mqtwin status` shows why")
        return found.text

    def log_in(name: str, given: ClientLogin) -> str:
        with SiteClient(settings, group, name) as site:
            site.try_login(given)
        return f"user {given.user} can log in"

    done = Trial(Deed.DRILL, group, to)
    if login is not None:
        with recording_errors(settings, group, Deed.DRILL):
            start_a_copy(settings, done, login, None, timeout_seconds)
    done.run("verify", partial(compare_with_primary, settings, group, timeout_seconds))
    for way, primary, standby in (("over", to, original), ("back", original, to)):
        done.run(f"switch {way} to {primary}", partial(switch, primary))
        if login is not None:
            done.run(f"login at {primary}", partial(log_in, primary, login))
        done.run(f"canary from {primary}", partial(canary, primary, standby))
    record(settings, group, done.as_entry())
    folder, file = Folder(settings, group), f"drills/{done.time[:19].replace(':', '')}Z.txt"
    try:
        folder.write(file, f"{done}\n".encode())
        done.report = f"{folder.location}/{file}"
    except UnavailableError as error:  # the stages must still show which site is the primary
        done.stages.append(Stage("store the report", 0, passed=False, outcome=str(error)))
        done.exit_code = done.exit_code or error.exit_code
    return done
