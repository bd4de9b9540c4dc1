"""One round of maintenance of a group, and the thread that repeats it inside compact."""

import contextlib
import itertools
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from mqtwin.connectors.delta.event_table import EventTable
from mqtwin.connectors.delta.last_maintenance import describe_hold, last_upkeep
from mqtwin.connectors.delta.storage import Folder
from mqtwin.connectors.delta.table_files import DataFile, TableFiles
from mqtwin.connectors.delta.table_lock import TableLock
from mqtwin.jobs.upkeep import trimming
from mqtwin.runtime import metrics
from mqtwin.runtime.lifecycle import Run
from mqtwin.runtime.logs import Reminder
from mqtwin.schemas.errors import MqtwinError, UnavailableError
from mqtwin.schemas.records import age_of, now_ms
from mqtwin.schemas.settings import Settings
from mqtwin.schemas.tables import Moment

_RETRY_SECONDS = 30.0
_SMALL_BYTES = 8 << 20
_TARGET_BYTES = 32 << 20


@dataclass
class Maintenance:
    trimmed_records: int = 0
    trimmed_events: int = 0
    floor: str | None = None
    merged_files: int = 0
    deleted_files: int = 0
    files: int = 0
    """What the table has now."""
    not_trimmed: str | None = None
    """Why the log or the history was left as it is."""
    held_by: list[str] = field(default_factory=list)
    """Each site that holds trimming back, and until when."""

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


def maintain_group(settings: Settings, group: str) -> Maintenance:
    EventTable(settings, group).existing()
    with TableLock(settings, group, "maintain") as writer:
        return _maintain(settings, group, writer)


def _maintain(settings: Settings, group: str, writer: TableLock) -> Maintenance:
    """It leaves what it found for `status`, also after a failure."""
    done, holds, trouble = Maintenance(), {}, "it was interrupted"
    try:
        with writer.maintaining():
            holds = _work(settings, EventTable(settings, group), writer, done)
        trouble = done.not_trimmed or ""
    except Exception as failure:
        trouble = str(failure) if isinstance(failure, MqtwinError) else repr(failure)
        raise
    finally:
        _report(writer.folder, group, trouble, holds)
    metrics.FILES.labels(group).set(done.files)
    done.held_by = list(itertools.starmap(describe_hold, holds.items()))
    return done


def _work(
    settings: Settings, table: EventTable, writer: TableLock, done: Maintenance
) -> dict[str, int]:
    files, holds, troubles = TableFiles(table, writer), {}, []
    if not table.refresh().batch:
        return {}
    damaged = files.damaged()
    if bins := small_files([file for file in files.live() if file not in damaged]):
        merged = [file for each in bins for file in each]
        files.swap(merged, [add for each in bins for add in files.rewrite(each)], deletes=False)
        done.merged_files = len(merged)
    if damaged:  # Kafka must keep what compact heals it from
        troubles.append(f"{table.location}/{damaged[0].path} is damaged; see `mqtwin status`")
    elif trimming.is_due(settings, table):
        needs = trimming.needs(settings, table)
        holds = needs.holds
        try:
            done.trimmed_records = trimming.trim_log(settings, table, needs.in_log)
        except MqtwinError as error:
            troubles.append(str(error))
        try:
            done.trimmed_events = trimming.trim_history(settings, table, files, needs.in_history)
        except UnavailableError as error:
            troubles.append(str(error))
    done.not_trimmed = "; ".join(troubles) or None
    table.refresh()
    done.deleted_files = files.vacuum()
    done.files = len(files.live())
    done.floor = None if table.floor == Moment() else str(table.floor.position)
    return holds


def _report(folder: Folder, group: str, trouble: str, holds: dict[str, int]) -> None:
    if trouble:
        metrics.ERRORS.labels("maintain", group).inc()
    else:
        metrics.MAINTAINED.labels(group).set_to_current_time()
    metrics.RESEED_DEADLINE.remove_by_labels({"group": group})
    for site, deadline in holds.items():
        metrics.RESEED_DEADLINE.labels(group, site).set(deadline / 1000)
    with contextlib.suppress(UnavailableError):
        last, now = last_upkeep(folder), now_ms()
        since = (last.troubled_since or now) if trouble else 0
        replace(last, time=now, trouble=trouble, troubled_since=since, holds=holds).save(folder)


def small_files(files: Sequence[DataFile]) -> list[list[DataFile]]:
    """Neighbours of one partition that are worth making one file of."""
    bins: list[list[DataFile]] = []
    for fate in sorted({file.fate for file in files}):
        bins.append([])
        size = 0
        for file in (each for each in files if each.fate == fate and each.size < _SMALL_BYTES):
            if size >= _TARGET_BYTES:
                bins.append([])
                size = 0
            bins[-1].append(file)
            size += file.size
    return [each for each in bins if len(each) > 1]


@contextlib.contextmanager
def maintaining(run: Run, group: str, writer: TableLock) -> Iterator[None]:
    """Maintain a group from time to time, beside the stream of the job that writes its table."""
    every, leaving = run.settings.maintain.every, threading.Event()
    troubles = Reminder(f"maintenance of group {group}")
    last = last_upkeep(writer.folder).time  # or a job that restarts often would never get to it
    due_in = max(every - age_of(last), 0) if last else every

    def succeeds() -> bool:
        try:
            trouble = _maintain(run.settings, group, writer).not_trimmed or ""
        except Exception as failure:  # the stream matters more, and goes on
            trouble = str(failure) if isinstance(failure, MqtwinError) else repr(failure)
        troubles.report(trouble)
        return not trouble

    def repeat() -> None:
        pause = max(due_in, min(every, _RETRY_SECONDS))
        while not leaving.wait(pause):
            pause = every if succeeds() else min(every, _RETRY_SECONDS)

    thread = threading.Thread(target=repeat, daemon=True)
    if every and not run.once:
        thread.start()
    try:
        yield
    finally:
        leaving.set()
        if thread.is_alive():
            thread.join()
    if every and run.once and not (last and due_in) and not run.stopping.is_set():
        succeeds()
