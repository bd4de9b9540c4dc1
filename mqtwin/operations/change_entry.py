"""What the logbook keeps of a change of primary, beyond what its seal says."""

import contextlib
from collections.abc import Mapping
from functools import partial
from typing import Any

from mqtwin.connectors.delta.last_seen import read_last_seen
from mqtwin.connectors.delta.logbook import Deed, Entry
from mqtwin.connectors.delta.storage import Folder
from mqtwin.monitor.survey import ANSWER_SECONDS, Survey
from mqtwin.protocol.change import Change
from mqtwin.runtime.background import within
from mqtwin.runtime.recording import record
from mqtwin.schemas.control import Role
from mqtwin.schemas.errors import MqtwinError
from mqtwin.schemas.settings import Settings


def last_sign_of_life(settings: Settings, observed: Survey, site: str | None) -> int | None:
    """When an old primary was last known to serve, in milliseconds, by a survey before the change.

    None if nothing is known, or if it answers: then nothing shows when it has closed.
    """
    ledger = observed.logged or observed.stored
    if site is None or site in observed.sites:
        return None
    times = [max(ledger.time, ledger.epoch.began)] if ledger and ledger.epoch.site == site else []
    if not observed.storage_error:
        with contextlib.suppress(TimeoutError):
            reading = partial(read_last_seen, Folder(settings, observed.group), site)
            last = within(ANSWER_SECONDS, reading)
            times += [last.time] if last is not None and last.role == Role.PRIMARY else []
    return max(times, default=0) or None


def record_change(
    settings: Settings,
    change: Change,
    outcome: Mapping[str, Any],
    closed_ms: int | None,
    opened_ms: int | None,
) -> None:
    times = {"closed": closed_ms, "opened": opened_ms}
    summary = f"{change.kind} to site {outcome['primary']}"
    details = {**outcome, **times, "kind": change.kind, "cause": change.cause}
    record(settings, change.group, Entry(Deed.CHANGE, True, summary, details))


def record_failure(settings: Settings, change: Change, error: MqtwinError) -> None:
    summary = f"{change.kind} to site {change.primary}, begun by {change.cause}: {error}"
    record(settings, change.group, Entry(Deed.CHANGE, False, summary))
