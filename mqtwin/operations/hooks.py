"""Tells a group's hooks of a change of primary. Nothing that a hook does can stop the change.

Several commands and watchers may take part in one change, and any of them may be killed. So the
target site grants one of them a claim to the hooks, and the new primary keeps the change until its
`after` hooks have run. In doubt, a hook runs twice.
"""

import contextlib
import time
from concurrent import futures
from functools import partial

from mqtwin.connectors.activemq.site_client import SiteClient
from mqtwin.connectors.hooks import HookError, run_hook
from mqtwin.connectors.waiting import poll
from mqtwin.monitor.survey import ANSWER_SECONDS
from mqtwin.protocol.change import Change, Moment
from mqtwin.runtime.background import in_background
from mqtwin.runtime.logs import log
from mqtwin.runtime.terminal import printable
from mqtwin.schemas.durations import describe_seconds
from mqtwin.schemas.errors import MqtwinError
from mqtwin.schemas.records import age_of
from mqtwin.schemas.settings import HookSettings, Settings

_SPARE_SECONDS = 1.0
_POLL_SECONDS = 0.2
_STALE_SECONDS = 86400.0
"""Hooks that were added long after a change must not page anyone about it."""


def run_before(settings: Settings, change: Change) -> list[str]:
    """Returns what went wrong, once the hooks have ended or their time is up."""
    if not (hooks := settings.groups[change.group].hooks.before):
        return []
    seconds, name = _longest(hooks), f"before {change.epoch}"
    with contextlib.suppress(MqtwinError), _site_of(settings, change) as site:
        if not site.claim(name, seconds):
            log.info("another process has begun the `before` hooks")
            poll(lambda: not site.claim(f"{name} ended", 0), seconds, _POLL_SECONDS)
            return []
    failures = _run_all(hooks, Moment.BEFORE, change)
    with contextlib.suppress(MqtwinError), _site_of(settings, change) as site:
        site.claim(f"{name} ended", seconds)  # which those who wait find to be taken
    return failures


def run_after(settings: Settings, group: str, unannounced: str) -> list[str]:
    """`unannounced` is from the state of a primary that takes clients."""
    if not (hooks := settings.groups[group].hooks.after):
        return []  # a watcher may have settings with hooks
    change, seconds = Change.model_validate_json(unannounced), _longest(hooks) + ANSWER_SECONDS
    with contextlib.suppress(MqtwinError), _site_of(settings, change) as site:
        while site.state().unannounced == unannounced:
            if site.claim(f"after {change.epoch}", seconds):
                break
            time.sleep(_POLL_SECONDS)
        else:
            return []
    failures = _run_all(hooks, Moment.AFTER, change) if age_of(change.time) < _STALE_SECONDS else []
    with contextlib.suppress(MqtwinError), _site_of(settings, change) as site:
        site.mark_announced(unannounced)
    return failures


def run_failed(settings: Settings, change: Change, error: MqtwinError) -> None:
    _run_all(settings.groups[change.group].hooks.failed, Moment.FAILED, change, str(error))


def _site_of(settings: Settings, change: Change) -> SiteClient:
    return SiteClient(settings, change.group, change.primary, ANSWER_SECONDS)


def _longest(hooks: list[HookSettings]) -> float:
    return max((hook.timeout for hook in hooks), default=0) + _SPARE_SECONDS


def _run_all(
    hooks: list[HookSettings], moment: Moment, change: Change, error: str | None = None
) -> list[str]:
    """All at once, so that one that hangs delays no other."""
    if hooks:
        log.info("running the `%s` hooks", moment)
    runs = [in_background(partial(run_hook, hook, change.event(moment, error))) for hook in hooks]
    futures.wait(runs, _longest(hooks))
    failures = []
    for number, (hook, run) in enumerate(zip(hooks, runs, strict=True), 1):
        late = HookError(f"it did not end within {describe_seconds(hook.timeout)}")
        if failure := run.exception() if run.done() else late:
            failures.append(printable(f"`{moment}` hook {number} failed: {failure}"))
            log.error("%s", failures[-1])
    return failures
