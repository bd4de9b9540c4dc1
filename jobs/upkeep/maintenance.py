"""One round of maintenance of a group, and the thread that repeats it inside compact."""

import contextlib
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from mqtwin.connectors.delta.event_table import EventTable
from mqtwin.connectors.delta.last_maintenance import read_last_maintenance, reseed_warning
from mqtwin.connectors.delta.storage import Folder
from mqtwin.connectors.delta.table_files import DataFile, TableFiles
from mqtwin.connectors.delta.table_lock import TableLock
from mqtwin.jobs.upkeep import trimming
from mqtwin.runtime import metrics
from mqtwin.runtime.lifecycle import Run
from mqtwin.runtime.logs import Reminder, log
from mqtwin.schemas.errors import MqtwinError, Problem, UnavailableError
from mqtwin.schemas.records import age_of, now_ms
from mqtwin.schemas.settings import Settings
from mqtwin.schemas.tables import Moment

_RETRY_SECONDS = 30.0
_SMALL_BYTES = 8 << 20
_TARGET_BYTES = 32 << 20


@dataclass
class Maintenance:
    """What one round did. The fields are the keys of `mqtwin maintain --json`."""

    trimmed_records: int = 0
    trimmed_events: int = 0
    floor: str | None = None
    merged_files: int = 0
    deleted_files: int = 0
    files: int = 0
    """The number of data files that the table has now."""
    not_trimmed: str | None = None
    """Why the Kafka log or the history was not trimmed."""
    held_by: list[str] = field(default_factory=list)
    """A warning for each site that delays trimming, with the time when it will need a reseed."""

    def __str__(self) -> str:
        trimmed = (
            f"trimmed {self.trimmed_records:,} records of the log and "
            f"{self.trimmed_events:,} events of the history"
        )
        merged = f"merged {self.merged_files:,} files, deleted {self.deleted_files:,}"
        left = f"; trimming stopped: {self.not_trimmed}" if self.not_trimmed else ""
        return f"{trimmed}; {merged}, and left {self.files:,}{left}" + "".join(
            f". Note: {each}" for each in self.held_by
        )


@dataclass
class _Round:
    """The outcome of a round: what the command prints, and what is stored for `status`."""

    done: Maintenance = field(default_factory=Maintenance)
    trouble: Problem | None = None
    reseed_deadlines: dict[str, int] = field(default_factory=dict)


def maintain_group(settings: Settings, group: str) -> Maintenance:
    EventTable(settings, group).existing()
    return _maintain(settings, group, TableLock(settings, group)).done


def _maintain(settings: Settings, group: str, lock: TableLock) -> _Round:
    """Run one round, and store its outcome for `status`, also after a failure."""
    outcome = _Round(trouble=Problem("it was interrupted"))
    try:
        with lock.maintaining():
            outcome = _run_round(settings, EventTable(settings, group), lock)
    except Exception as failure:
        outcome.trouble = _problem_of(failure)
        raise
    finally:
        _report(lock.folder, group, outcome)
    metrics.FILES.labels(group).set(outcome.done.files)
    return outcome


def _run_round(settings: Settings, table: EventTable, lock: TableLock) -> _Round:
    files, done = TableFiles(table, lock), Maintenance()
    if not table.refresh().batch:
        return _Round()
    damaged = files.damaged()
    if bins := small_files([file for file in files.live() if file not in damaged]):
        merged = [file for each in bins for file in each]
        log.debug("group %s: merging %d small files into %d", table.group, len(merged), len(bins))
        files.swap(merged, [add for each in bins for add in files.rewrite(each)], deletes=False)
        done.merged_files = len(merged)
    troubles, deadlines = [], {}
    if damaged:  # Kafka must keep the records from which compact heals the table
        reason = f"{table.location}/{damaged[0].path} is damaged"
        troubles.append(Problem(reason, next_step="see `mqtwin status`"))
    elif trimming.is_due(settings, table):
        limits = trimming.limits(settings, table)
        deadlines = limits.reseed_deadlines
        try:
            done.trimmed_records = trimming.trim_log(settings, table, limits.in_log)
        except MqtwinError as error:
            troubles.append(error.problem)
        try:
            done.trimmed_events = trimming.trim_history(settings, table, files, limits.in_history)
        except UnavailableError as error:
            troubles.append(error.problem)
    else:
        log.debug("group %s: nothing is old enough to trim", table.group)
    trouble = _joined(troubles)
    done.not_trimmed = None if trouble is None else str(trouble)
    done.held_by = [str(reseed_warning(site, deadline)) for site, deadline in deadlines.items()]
    table.refresh()
    done.deleted_files = files.vacuum()
    done.files = len(files.live())
    done.floor = None if table.floor == Moment() else str(table.floor.position)
    return _Round(done, trouble, deadlines)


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


def small_files(files: Sequence[DataFile]) -> list[list[DataFile]]:
    """Lists of small files that are worth merging. Each has neighbours of one partition."""
    bins: list[list[DataFile]] = []
    for fate in sorted({file.fate for file in files}):
        bins.append([])
        size_bytes = 0
        for file in (
            each for each in files if each.fate == fate and each.size_bytes < _SMALL_BYTES
        ):
            if size_bytes >= _TARGET_BYTES:
                bins.append([])
                size_bytes = 0
            bins[-1].append(file)
            size_bytes += file.size_bytes
    return [each for each in bins if len(each) > 1]


@contextlib.contextmanager
def maintaining(run: Run, group: str, lock: TableLock) -> Iterator[None]:
    """Maintain a group every `maintain.every`, beside the stream that writes its table."""
    every_seconds, stopping = run.settings.maintain.every, threading.Event()
    troubles = Reminder(f"maintenance of group {group}")
    # Count from the last round of any job, or a job that restarts often would never run one.
    last = read_last_maintenance(lock.folder).time
    due_in_seconds = max(every_seconds - age_of(last), 0) if last else every_seconds

    def succeeds() -> bool:
        try:
            trouble = _maintain(run.settings, group, lock).trouble
        except Exception as failure:  # the stream matters more, and goes on
            trouble = _problem_of(failure)
        troubles.report(trouble)
        return trouble is None

    def repeat() -> None:
        pause_seconds = max(due_in_seconds, min(every_seconds, _RETRY_SECONDS))
        while not stopping.wait(pause_seconds):
            pause_seconds = every_seconds if succeeds() else min(every_seconds, _RETRY_SECONDS)
            log.debug("group %s: the next maintenance is in %g s", group, pause_seconds)

    thread = threading.Thread(target=repeat, daemon=True)
    if every_seconds and not run.once:
        thread.start()
    try:
        yield
    finally:
        stopping.set()
        if thread.is_alive():
            thread.join()
    if every_seconds and run.once and not (last and due_in_seconds) and not run.stopping.is_set():
        succeeds()
