"""Proves that a standby would work, and touches no client of the primary.

The standby's plugin does the work, on its own machine. This asks it to, and collects the stages.
"""

import uuid
from dataclasses import replace
from functools import partial

from mqtwin.connectors.activemq.site_client import SiteClient
from mqtwin.connectors.delta.logbook import Deed
from mqtwin.connectors.waiting import poll
from mqtwin.monitor.survey import ask_sites, survey
from mqtwin.operations.trial import Stage, Trial, compare_with_primary
from mqtwin.runtime.logs import log
from mqtwin.runtime.recording import record, recording_errors
from mqtwin.schemas.control import Role, SiteState
from mqtwin.schemas.control_requests import ClientLogin, Rehearse
from mqtwin.schemas.durations import describe_seconds
from mqtwin.schemas.errors import Exit, MqtwinError, SettingsError
from mqtwin.schemas.settings import Settings

_ASK_EVERY_SECONDS = 0.2


def rehearse(
    settings: Settings,
    group: str,
    name: str,
    login: ClientLogin,
    queue: str | None,
    timeout_seconds: float,
) -> Trial:
    queue = None if queue is None else queue.removeprefix("queue://")
    if queue is not None and (not queue or "://" in queue or set(queue) & set(",*>?")):
        raise SettingsError(f"--queue: {queue!r} is not the name of one queue")
    trial = Trial(Deed.REHEARSAL, group, name)
    with recording_errors(settings, group, Deed.REHEARSAL):
        start_a_copy(settings, trial, login, queue, timeout_seconds)
    if settings.groups[group].key is not None:
        trial.run("key", partial(_check_key, settings, group, name))
    trial.run("verify", partial(compare_with_primary, settings, group, timeout_seconds, name))
    record(settings, group, trial.as_entry())
    return trial


def _check_key(settings: Settings, group: str, name: str) -> str:
    """A standby goes on decrypting with a key whose file has gone, but is not promoted."""
    answers = ask_sites(settings, group, list(settings.groups[group].sites))
    if isinstance(own := answers[name], MqtwinError):
        raise own
    primaries = [s for s in answers.values() if isinstance(s, SiteState) and s.role == Role.PRIMARY]
    if lacking := own.lacking_key(
        name, (primaries[0] if primaries else settings.groups[group]).rules
    ):
        raise MqtwinError(lacking.reason, lacking.next_step)
    return "the standby has the key that is in force"


def standbys_of(settings: Settings, group: str) -> list[str]:
    """Every site but the primary, so that one which is down or fenced fails its rehearsal."""
    primary = survey(settings, group).primary
    return [name for name in settings.groups[group].sites if name != primary]


def start_a_copy(
    settings: Settings, trial: Trial, login: ClientLogin, queue: str | None, timeout_seconds: float
) -> None:
    """Adds the stages that the standby reports."""
    request = Rehearse(token=uuid.uuid4().hex, begins=True, login=login, queue=queue)
    first = len(trial.stages)

    def has_ended() -> bool:
        nonlocal request
        stages, ended = site.rehearse(request)
        request = replace(request, begins=False)
        for each in stages[len(trial.stages) - first :]:
            log.info("rehearsal: %s", each.name)
            trial.stages.append(Stage(each.name, each.seconds, each.passed, each.outcome))
            trial.exit_code = trial.exit_code if each.passed else Exit.FAILED
        return ended

    with SiteClient(settings, trial.group, trial.site) as site:
        if not poll(has_ended, timeout_seconds, every_seconds=_ASK_EVERY_SECONDS):
            outcome = f"it has not ended in {describe_seconds(timeout_seconds)}; raise --timeout"
            trial.stages.append(Stage("rehearsal", 0, passed=False, outcome=outcome))
            trial.exit_code = trial.exit_code or Exit.UNKNOWN
