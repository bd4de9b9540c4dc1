"""One round of maintenance of some groups, and the thread that repeats it inside compact."""

import contextlib
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from mqtwin.connectors.delta.event_table import EventTable
from mqtwin.connectors.delta.last_maintenance import read_last_maintenance, reseed_warning
from mqtwin.connectors.delta.storage import Folder
from mqtwin.connectors.delta.table import DataFile, Table, is_unmoved
from mqtwin.connectors.delta.table_files import TableFiles
from mqtwin.connectors.delta.table_lock import TableLock
from mqtwin.jobs.upkeep import erasing, trimming
from mqtwin.jobs.upkeep.merging import merge
from mqtwin.runtime import metrics
from mqtwin.runtime.lifecycle import Run
from mqtwin.runtime.logs import Reminder, log
from mqtwin.schemas.errors import MqtwinError, Problem, UnavailableError
from mqtwin.schemas.records import age_of, now_ms
from mqtwin.schemas.settings import Settings
from mqtwin.schemas.tables import Moment

_RETRY_SECONDS = 30.0


@dataclass
class Maintenance:
    """What one round did. The fields are the keys of `mqtwin maintain --json`."""

    trimmed_records: int = 0
    trimmed_events: int = 0
    erased_bodies: int = 0
    floor: str | None = None
    merged_files: int = 0
    deleted_files: int = 0
    """Of the whole table."""
    files: int = 0
    """The number of data files that the group has now."""
    not_trimmed: str | None = None
    """Why the Kafka log or the history was not trimmed."""
    held_by: list[str] = field(default_factory=list)
    """A warning for each site that delays trimming, with the time when it will need a reseed."""

    def __str__(self) -> str:
        trimmed = (
            f"trimmed {self.trimmed_records:,} records of the log and "
            f"{self.trimmed_events:,} events of the history"
        )
        trimmed += f", and erased {self.erased_bodies:,} bodies" if self.erased_bodies else ""
        merged = f"merged {self.merged_files:,} files, deleted {self.deleted_files:,}"
        left = f"; trimming stopped: {self.not_trimmed}" if self.not_trimmed else ""
        return f"{trimmed}; {merged}, and left {self.files:,}{left}" + "".join(
            f". Note: {each}" for each in self.held_by
        )


@dataclass
class _Round:
    """A group's outcome: what the command prints, and what is stored for `status`."""

    done: Maintenance = field(default_factory=Maintenance)
    trouble: Problem | None = None
    reseed_deadlines: dict[str, int] = field(default_factory=dict)
    failure: Exception | None = None


def maintain_groups(settings: Settings, groups: Sequence[str]) -> dict[str, Maintenance]:
    """Raises the first group's failure, if there is one, after the others have been maintained."""
    if not (len(groups) > 1 and _has_table(settings)):
        EventTable(settings, groups[0]).existing()
    outcomes = _maintain(settings, groups, TableLock(settings))
    for outcome in outcomes.values():
        if outcome.failure is not None:
            raise outcome.failure
    return {group: outcome.done for group, outcome in outcomes.items()}


def _has_table(settings: Settings) -> bool:
    with contextlib.suppress(UnavailableError):
        return Table(settings).open()
    return False


def _maintain(
    settings: Settings,
    groups: Sequence[str],
    lock: TableLock,
    is_stopping: Callable[[], bool] = lambda: False,
) -> dict[str, _Round]:
    """Run one round, and store each group's outcome for `status`, also after a failure."""
    outcomes = {group: _Round() for group in groups}
    trouble: Problem | None = Problem("it was interrupted")
    try:
        with lock.maintaining():
            _run_round(settings, outcomes, lock, is_stopping)
        trouble = None
    except Exception as failure:
        trouble = _problem_of(failure)
        raise
    finally:
        for group, outcome in outcomes.items():
            outcome.trouble = trouble or outcome.trouble
            _report(Folder(settings, group), group, outcome)
    return outcomes


def _run_round(
    settings: Settings,
    outcomes: dict[str, _Round],
    lock: TableLock,
    is_stopping: Callable[[], bool],
) -> None:
    table = Table(settings)
    files, moved = TableFiles(table, lock), []
    for group, outcome in outcomes.items():
        with _failing_alone(outcome):
            if is_unmoved(Table(settings, group)):
                outcome.trouble = Problem("its history has yet to be moved", "run compact")
                outcome.done.not_trimmed = str(outcome.trouble)
            else:
                moved.append(group)
    if not table.open():
        return
    damaged = files.damaged()
    for group, merged in merge(table, files, moved, damaged).items():
        if isinstance(merged, MqtwinError):
            outcomes[group].failure, outcomes[group].trouble = merged, merged.problem
        else:
            outcomes[group].done.merged_files = merged
    for group in (each for each in moved if outcomes[each].failure is None and not is_stopping()):
        with _failing_alone(outcomes[group]):
            own = [file for file in damaged if file.may_hold(group)]
            _trim(settings, EventTable(settings, group, table), files, own, outcomes[group])
    table.update()
    deleted = files.vacuum()
    live = table.files()
    for group in moved:
        done = outcomes[group].done
        done.deleted_files, done.files = deleted, sum(file.may_hold(group) for file in live)
        metrics.FILES.labels(group).set(done.files)


@contextlib.contextmanager
def _failing_alone(outcome: _Round) -> Iterator[None]:
    try:
        yield
    except MqtwinError as error:
        outcome.failure, outcome.trouble = error, error.problem


def _trim(
    settings: Settings,
    table: EventTable,
    files: TableFiles,
    damaged: Sequence[DataFile],
    outcome: _Round,
) -> None:
    done = outcome.done
    troubles, deadlines = [], {}
    if damaged:  # Kafka must keep the records from which compact heals the table
        reason = f"{table.location}/{damaged[0].path} is damaged"
        troubles.append(Problem(reason, next_step="see `mqtwin status`"))
    elif table.refresh().batch and (
        trimming.is_due(settings, table) or not settings.maintain.keep_bodies
    ):
        limits = trimming.limits(settings, table)
        deadlines = limits.reseed_deadlines
        try:
            done.trimmed_records = trimming.trim_log(settings, table, limits.in_log)
        except MqtwinError as error:
            troubles.append(error.problem)
        try:
            done.trimmed_events = trimming.trim_history(settings, table, files, limits.in_history)
            if not settings.maintain.keep_bodies:
                done.erased_bodies = erasing.erase_consumed(table, files, limits.needs)
        except UnavailableError as error:
            troubles.append(error.problem)
    else:
        log.debug("group %s: nothing is old enough to trim", table.group)
    try:
        if not damaged:
            erasing.repeat_erasures(settings, table, files)
    except MqtwinError as error:
        troubles.append(error.problem)
    outcome.trouble, outcome.reseed_deadlines = _joined(troubles), deadlines
    done.not_trimmed = None if outcome.trouble is None else str(outcome.trouble)
    done.held_by = [str(reseed_warning(site, deadline)) for site, deadline in deadlines.items()]
    table.stored.update()
    done.floor = None if table.floor == Moment() else str(table.floor.position)


def _joined(problems: Sequence[Problem]) -> Problem | None:
    """One problem that says all of them. Its next step is that of the last."""
    if not problems:
        return None
    *earlier, last = problems
    return Problem("; ".join([*map(str, earlier), last.reason]), last.next_step)


def _problem_of(failure: Exception) -> Problem:
    return failure.problem if isinstance(failure, MqtwinError) else Problem(repr(failure))


def _report(folder: Folder, group: str, outcome: _Round) -> None:
    if outcome.trouble is None:
        metrics.MAINTAINED.labels(group).set_to_current_time()
    else:
        metrics.ERRORS.labels("maintain", group).inc()
    metrics.RESEED_DEADLINE.remove_by_labels({"group": group})
    for site, deadline_ms in outcome.reseed_deadlines.items():
        metrics.RESEED_DEADLINE.labels(group, site).set(deadline_ms / 1000)
    with contextlib.suppress(UnavailableError):
        last, now = read_last_maintenance(folder), now_ms()
        replace(
            last,
            time=now,
            trouble=outcome.trouble,
            troubled_since=0 if outcome.trouble is None else last.troubled_since or now,
            reseed_deadlines=outcome.reseed_deadlines,
        ).save(folder)


@contextlib.contextmanager
def maintaining(run: Run, lock: TableLock) -> Iterator[None]:
    """Maintain a job's groups every `maintain.every`, beside the stream that writes the table."""
    every_seconds, stopping = run.settings.maintain.every, threading.Event()
    reminders: dict[str, Reminder] = {}
    # Count from the last round of any job, or a job that restarts often would never run one.
    last = 0
    with contextlib.suppress(UnavailableError):
        last = read_last_maintenance(Folder(run.settings, run.groups[0])).time
    due_in_seconds = max(every_seconds - age_of(last), 0) if last else every_seconds

    def succeeds() -> bool:
        """One group's trouble does not make all of them start again early."""
        groups = run.groups
        try:
            outcomes = _maintain(run.settings, groups, lock, stopping.is_set)
            troubles = {group: outcome.trouble for group, outcome in outcomes.items()}
        except Exception as failure:  # the stream matters more, and goes on
            troubles = dict.fromkeys(groups, _problem_of(failure))
        for group, trouble in troubles.items():
            reminders.setdefault(group, Reminder(f"maintenance of group {group}")).report(trouble)
        return not all(troubles.values())

    def repeat() -> None:
        pause_seconds = max(due_in_seconds, min(every_seconds, _RETRY_SECONDS))
        while not stopping.wait(pause_seconds):
            pause_seconds = every_seconds if succeeds() else min(every_seconds, _RETRY_SECONDS)
            log.debug("the next maintenance is in %g s", pause_seconds)

    thread = threading.Thread(target=repeat, daemon=True)
    if every_seconds and not run.once:
        thread.start()
    try:
        yield
    finally:
        stopping.set()
        if thread.is_alive():
            thread.join()
        if (
            every_seconds
            and run.once
            and not (last and due_in_seconds)
            and not run.stopping.is_set()
        ):
            stopping.clear()
            succeeds()  # also if one of the groups is halted
