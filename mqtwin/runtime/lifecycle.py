"""What every job does around its work: flags, signals, threads, and the choice of retry or stop.

A job runs one worker thread for each site or group. A worker that meets an `MqtwinError` logs the
error and starts again until the cause is gone, except under --once; the other workers go on. Any
other exception is a bug, and stops the whole job.
"""

import json
import os
import signal
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial

from mqtwin.connectors.settings_file import find_settings, load_settings
from mqtwin.runtime import metrics
from mqtwin.runtime.added_groups import AddedGroups
from mqtwin.runtime.command_line import JobOptions, new_app, run_app, with_shared_flags
from mqtwin.runtime.logs import Reminder, log, log_causes
from mqtwin.runtime.masking import masked
from mqtwin.schemas.errors import Exit, MqtwinError, SettingsError, StillBehindError
from mqtwin.schemas.settings import Settings

RUNNING = "is running"
"""The words in a job's log output by which the sandbox knows that the job has started."""
_MIN_PAUSE_SECONDS = 0.1
_MAX_PAUSE_SECONDS = 2.0
_STOP_SECONDS = 20.0


@dataclass
class Run:
    """One run of a job: what the job serves, and the event that asks it to stop."""

    settings: Settings
    groups: list[str]
    site: str | None = None
    once: bool = False
    stopping: threading.Event = field(default_factory=threading.Event)
    added: AddedGroups | None = None
    """If set, `settings` and `groups` grow with each group that is added to the settings file."""

    def take_added_groups(self) -> None:
        if self.added is not None and (grown := self.added.join(self.settings)):
            self.settings = grown
            self.groups = grown.choose_groups(None, self.site)

    @property
    def sites(self) -> list[tuple[str, str]]:
        """The sites to serve, as (group, site) pairs."""
        return [
            (group, name)
            for group in self.groups
            for name in self.settings.groups[group].sites
            if self.site in (None, name)
        ]


def run_script(job: Callable[[Run], None], description: str | None) -> None:
    """The `main` of a job that was started as a file, as spark-submit does."""

    def command(options: JobOptions) -> None:
        run_job(job, options)

    app = new_app()
    summary = (description or "").partition("\n")[0]
    add = app.command(help=summary, context_settings={"help_option_names": ["-h", "--help"]})
    add(with_shared_flags(command))
    run_app(app)


def run_job(job: Callable[[Run], None], options: JobOptions) -> None:
    """Load the settings, and run the job until it returns. SIGTERM and SIGINT ask it to stop."""
    settings = load_settings(options.config)
    groups = settings.choose_groups(options.group, options.site)
    run = Run(settings, groups, site=options.site, once=options.once)
    if options.group is None and not options.once:
        run.added = AddedGroups(find_settings(options.config))
    log.debug("settings from %s: %s", find_settings(options.config), json.dumps(masked(settings)))
    if options.metrics is not None:
        log.info("metrics are at %s", metrics.serve(options.metrics))
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: run.stopping.set())
    if "PYSPARK_GATEWAY_PORT" in os.environ:
        threading.Thread(target=_stop_with_parent, args=[run.stopping], daemon=True).start()
    job(run)


def serve_sites(job: str, run: Run, serve: Callable[[Run, str, str], None]) -> None:
    def workers() -> dict[str, Callable[[], None]]:
        return {f"{group}/{name}": partial(serve, run, group, name) for group, name in run.sites}

    supervise(job, run, workers)


def supervise(job: str, run: Run, workers: Callable[[], Mapping[str, Callable[[], None]]]) -> None:
    """Run each worker in a thread until all have returned, or the job is told to stop.

    `workers` is asked again when a group has been added.
    """
    failures: list[BaseException] = []
    drained: list[str] = []

    def run_with_retries(name: str, worker: Callable[[], None]) -> None:
        reminder = Reminder(f"{job} {name}")
        failing_since = time.monotonic()
        errors = metrics.ERRORS.labels(job, name)
        while not run.stopping.is_set():
            started = time.monotonic()
            try:
                worker()
                if not run.stopping.is_set():
                    drained.append(name)
                return
            except MqtwinError as error:
                if run.once:
                    log.debug("%s %s is not retried, because of --once", job, name)
                    failures.append(error)
                    return
                errors.inc()
                reminder.report(error)
                if time.monotonic() - started > _MAX_PAUSE_SECONDS:  # it had been working
                    failing_since = time.monotonic()
                wait_seconds = pause_after(error, time.monotonic() - failing_since)
                log.debug("%s %s starts again in %.1f s: %s", job, name, wait_seconds, error.reason)
                run.stopping.wait(wait_seconds)
            except BaseException as crash:
                if not run.stopping.is_set():
                    log.debug("%s stops, because %s met an unexpected error", job, name)
                    failures.append(crash)
                run.stopping.set()

    threads: dict[str, threading.Thread] = {}

    def start_new_workers() -> None:
        for name, worker in workers().items():
            if name not in threads:
                threads[name] = threading.Thread(
                    target=run_with_retries, args=(name, worker), daemon=True
                )
                threads[name].start()
        log.info("%s %s for %s", job, RUNNING, ", ".join(run.groups))

    start_new_workers()
    while any(thread.is_alive() for thread in threads.values()) and not run.stopping.is_set():
        time.sleep(0.1)  # not Event.wait, whose lock the signal handler needs
        known = run.groups
        run.take_added_groups()
        if run.groups != known:
            start_new_workers()
    deadline = time.monotonic() + _STOP_SECONDS
    for thread in threads.values():
        thread.join(max(deadline - time.monotonic(), 0))
    for failure in failures[1:]:
        log.error("%s: %s", job, failure)
        log_causes(failure)
    if failures:
        raise failures[0]
    log.info("%s has stopped", job)
    is_undrained = run.once and len(drained) < len(threads)
    if any(thread.is_alive() for thread in threads.values()):
        # A job may be killed at any moment, so exit rather than wait for a call that hangs.
        os._exit(Exit.BEHIND if is_undrained else Exit.DONE)
    if is_undrained:
        raise StillBehindError(f"{job} was stopped before it had drained", next_step="run it again")


def pause_after(error: MqtwinError, outage_seconds: float) -> float:
    """The pause before the next try. It adds at most a twentieth to an outage of some length."""
    if isinstance(error, SettingsError):  # a wrong password must not look like an attack
        return min(max(outage_seconds, 1), 5 * _MAX_PAUSE_SECONDS)
    return min(max(outage_seconds / 20, _MIN_PAUSE_SECONDS), _MAX_PAUSE_SECONDS)


def _stop_with_parent(stopping: threading.Event) -> None:
    """Stop the job when spark-submit's JVM ends: a signal to that JVM never reaches Python."""
    parent = os.getppid()
    while os.getppid() == parent:
        time.sleep(0.2)
    stopping.set()
