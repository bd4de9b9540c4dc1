"""Maintain: trim the log and the history, merge small files, and delete unused ones.

It runs under traffic, starts no Spark, and may be killed at any step. Compact also does it from
time to time, which is the only way beside a running stream on an object store.
"""

import contextlib
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from mqtwin.connectors.delta import EventTable
from mqtwin.connectors.table_files import DataFile, TableFiles
from mqtwin.connectors.writers import Writer
from mqtwin.jobs import metrics, trimming
from mqtwin.jobs.lifecycle import Run, run_script, supervise
from mqtwin.jobs.logs import Reminder, log
from mqtwin.schemas.errors import CannotTellError, MqtwinError, UnavailableError
from mqtwin.schemas.settings import Settings
from mqtwin.schemas.tables import Moment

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

    def __str__(self) -> str:
        trimmed = (
            f"trimmed {self.trimmed_records:,} records of the log and "
            f"{self.trimmed_events:,} events of the history"
        )
        merged = f"merged {self.merged_files:,} files, deleted {self.deleted_files:,}"
        left = f"; trimming stopped: {self.not_trimmed}" if self.not_trimmed else ""
        return f"{trimmed}; {merged}, and left {self.files:,}{left}"


def maintain_group(settings: Settings, group: str) -> Maintenance:
    EventTable(settings, group).existing()
    with Writer(settings, group, "maintain") as writer:
        return _maintain(settings, group, writer, trim=True)


def _maintain(settings: Settings, group: str, writer: Writer, *, trim: bool) -> Maintenance:
    table, done = EventTable(settings, group), Maintenance()
    files = TableFiles(table, writer)
    with writer.maintaining():
        table.refresh()
        if bins := small_files(files.live()):
            merged = [file for each in bins for file in each]
            files.swap(merged, [add for each in bins for add in files.rewrite(each)], deletes=False)
            done.merged_files = len(merged)
        if trim:
            try:
                in_log, in_history = trimming.needs(settings, group, table.refresh().ledger)
                done.trimmed_records = trimming.trim_log(settings, table, in_log)
                done.trimmed_events = trimming.trim_history(settings, table, files, in_history)
            except UnavailableError as error:
                done.not_trimmed = str(error)
        done.deleted_files = files.vacuum(settings.maintain.keep_files)
        done.files = len(files.live())
    done.floor = None if table.floor == Moment() else str(table.floor.position)
    metrics.MAINTAINED.labels(group).set_to_current_time()
    metrics.FILES.labels(group).set(done.files)
    return done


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
def maintaining(run: Run, group: str, writer: Writer) -> Iterator[None]:
    """Maintain a group from time to time, beside the stream of the job that writes its table."""
    wanted, leaving = run.settings.maintain, threading.Event()

    def repeat() -> None:
        troubles = Reminder(f"maintenance of group {group}")
        while not leaving.wait(wanted.every):
            try:
                done = _maintain(run.settings, group, writer, trim=wanted.trim_in_compact)
                troubles.report(done.not_trimmed or "")
            except Exception as failure:  # the stream matters more, and goes on
                metrics.ERRORS.labels("maintain", group).inc()
                troubles.report(str(failure) if isinstance(failure, MqtwinError) else repr(failure))

    thread = threading.Thread(target=repeat, daemon=True)
    if wanted.every and not run.once:
        thread.start()
    try:
        yield
    finally:
        leaving.set()
        if thread.is_alive():
            thread.join()


def _maintain_repeatedly(run: Run, group: str) -> None:
    while True:
        done = maintain_group(run.settings, group)
        log.info("group %s: %s", group, done)
        if done.not_trimmed and run.once:
            raise CannotTellError(f"group {group} was not trimmed: {done.not_trimmed}")
        if run.once or run.stopping.wait(run.settings.maintain.every or None):
            return


def maintain(run: Run) -> None:
    supervise(
        "maintain", run, {each: partial(_maintain_repeatedly, run, each) for each in run.groups}
    )


if __name__ == "__main__":
    run_script(maintain, __doc__)
