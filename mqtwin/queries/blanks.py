"""Blanks: the periods in which a primary may have done something that the history lacks.

Every query about the past checks here first, and refuses rather than answer from partial data.
"""

import itertools
import math
import time
from dataclasses import dataclass

from mqtwin.connectors.activemq.site_client import SiteClient
from mqtwin.connectors.delta.event_table import EventTable
from mqtwin.connectors.delta.last_seen import read_last_seen
from mqtwin.connectors.delta.storage import Folder
from mqtwin.connectors.waiting import poll
from mqtwin.protocol.ledger import Epoch, Ledger
from mqtwin.queries import lifetimes
from mqtwin.runtime.logs import log
from mqtwin.schemas import tables
from mqtwin.schemas.control import Role
from mqtwin.schemas.durations import describe_time
from mqtwin.schemas.errors import CannotTellError, MqtwinError, Problem
from mqtwin.schemas.positions import Position
from mqtwin.schemas.settings import Settings

_SITE_TIMEOUT_SECONDS = 5.0
_LAST_SEEN_TIMEOUT_SECONDS = 12.0  # replay records a quiet site every 10 s
_CATCH_UP_SECONDS = 60.0


@dataclass(frozen=True)
class Blank:
    """Between two times, in milliseconds, a primary may have done what the history lacks."""

    after: int
    before: float
    """Infinite if the blank has not ended."""
    reason: str
    is_loss: bool
    """Events that took effect may be missing. A reseed discards those that Kafka lacks."""

    def __str__(self) -> str:
        end = "on" if math.isinf(self.before) else f"to {describe_time(int(self.before))}"
        return f"the history is not whole from {describe_time(self.after)} {end} ({self.reason})"


def blanks(table: EventTable, ledger: Ledger, since: int = 0) -> list[Blank]:
    """The blanks that end after a time, oldest first."""
    found, seeds = [], _ends_of_seeds(table) if len(ledger.epochs) > 2 else {}
    for old, new in itertools.pairwise(ledger.epochs):
        if new.seeded:
            end = min((at for epoch, at in seeds.items() if epoch >= new.number), default=math.inf)
            reason = old.fault or "the group was seeded anew"
        else:
            end, reason = new.began, old.fault or f"site {old.site} may have had more commits"
        if old.number and end > since and (new.seeded or not new.drained):
            found.append(Blank(_last_known(table, old), end, str(reason), is_loss=new.seeded))
    if ledger.fault:
        start = _last_known(table, ledger.epoch)
        found.append(Blank(start, math.inf, str(ledger.fault), is_loss=True))
    return found


def refuse_unless_known(settings: Settings, table: EventTable, time_ms: int | None) -> None:
    """Raise CannotTellError unless the history has the whole state at a time; None is its newest.

    This waits for Delta to reach that time, and leaves the table refreshed.
    """
    _refuse_inside(table, time_ms)
    while time_ms is not None and not _has_passed(table, time_ms):
        epoch, goal = _start(table).epoch, _primary_position(settings, table, time_ms)
        _await(table, goal, time_ms)
        _refuse_inside(table, time_ms)
        if goal.epoch <= epoch or table.refresh().ledger.fault:
            break


def _await(table: EventTable, goal: Position, time_ms: int) -> None:
    table.await_ledger(
        lambda now: now.cut >= goal or bool(now.fault) or _has_passed(table, time_ms),
        _CATCH_UP_SECONDS,
        Problem("Delta does not reach that time yet", next_step="`mqtwin status` shows why"),
    )


def whole_since(table: EventTable, start: int) -> int:
    """The time, from `start` on, after which no event is known to be missing."""
    losses = [each for each in blanks(table, table.refresh().ledger, start) if each.is_loss]
    if losses and math.isinf(losses[-1].before):
        raise CannotTellError(str(losses[-1]), next_step="see `mqtwin status`")
    return max([start, *(int(each.before) for each in losses)])


def refuse_losses(table: EventTable, start: int) -> None:
    for blank in blanks(table, table.refresh().ledger, start):
        if blank.is_loss:
            raise CannotTellError(str(blank), next_step="choose a later start")


def _refuse_inside(table: EventTable, time_ms: int | None) -> None:
    for blank in blanks(table, table.refresh().ledger, time_ms or 0):
        if math.isinf(blank.before) if time_ms is None else blank.after < time_ms < blank.before:
            raise CannotTellError(str(blank), next_step="choose a time outside that")


def _has_passed(table: EventTable, time_ms: int) -> bool:
    later = f"select time from events where {tables.VIEWS['history']} and time > {time_ms:d}"
    return table.refresh().ledger.epoch.began > time_ms or table.first(later) is not None


def _primary_position(settings: Settings, table: EventTable, time_ms: int) -> Position:
    """The primary's position at that time or later, from replay's record or from the site.

    If the site that Delta names is no longer the primary, this is the start of the next epoch.
    """
    name, folder = table.refresh().ledger.epoch.site, Folder(settings, table.group)
    successor = Position(_start(table).epoch + 1, 0)
    if name not in settings.groups[table.group].sites:
        raise _end_unknown(table, "it names no primary")
    started = time.monotonic()

    def as_last_seen() -> Position | None:
        last = read_last_seen(folder, name)
        if last is None or last.time <= time_ms or last.position < _start(table):
            return None
        return last.position if last.role == Role.PRIMARY else successor

    if (position := as_last_seen()) is not None:
        return position
    try:
        with SiteClient(settings, table.group, name, _SITE_TIMEOUT_SECONDS) as site:
            state = site.barrier()
    except MqtwinError as error:
        log.debug("waiting for replay to see site %s: %s", name, error.reason)
        left_seconds = _LAST_SEEN_TIMEOUT_SECONDS - (time.monotonic() - started)
        position = poll(as_last_seen, max(left_seconds, 0), every_seconds=0.2)
        if position is None:
            raise _end_unknown(table, f"site {name} does not answer") from error
        return position
    if state.position < _start(table) or state.broken:
        raise _end_unknown(table, f"site {name}: {state.broken or state.role}")
    return state.position if state.role == Role.PRIMARY else successor


def _end_unknown(table: EventTable, why: str) -> CannotTellError:
    last = _last_known(table, table.refresh().ledger.epoch)
    return CannotTellError(
        f"the history may not be whole after {describe_time(last)} ({why})",
        next_step="choose a time up to then",
    )


def _start(table: EventTable) -> Position:
    return Position(table.refresh().ledger.epoch.number, 0)


def _last_known(table: EventTable, epoch: Epoch) -> int:
    last = lifetimes.last_commit(table, tables.up_to(Position(epoch.number, epoch.cut)))
    return max(last.time if last else 0, epoch.began if not epoch.is_seeding else 0)


def _ends_of_seeds(table: EventTable) -> dict[int, float]:
    rows = table.scan("epoch, time", "fate = 'kept' and kind = 'seeded'")
    ends: dict[int, float] = {
        row["epoch"]: row["time"] for each in rows for row in each.to_pylist()
    }
    floor = table.floor  # an older seed has been trimmed, with all that it replaced
    return {floor.position.epoch - 1: floor.time, **ends}
