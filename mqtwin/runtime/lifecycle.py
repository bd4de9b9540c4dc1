"""What every job does around its work: arguments, signals, threads, and retry or stop.

A worker that meets an error of mqtwin logs it and tries again until its cause is gone, except under
--once. The other workers go on.
"""

import argparse
import os
import signal
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial

from mqtwin.connectors.settings_file import load_settings
from mqtwin.runtime import metrics
from mqtwin.runtime.logs import LogFormat, Reminder, exit_with, log, log_to_stderr
from mqtwin.schemas.errors import Exit, MqtwinError, SettingsError, StillBehindError
from mqtwin.schemas.settings import Settings

RUNNING = "is running"
_MAX_PAUSE_SECONDS = 2.0
_STOP_SECONDS = 20.0


@dataclass(frozen=True)
class Run:
    settings: Settings
    groups: list[str]
    site: str | None = None
    once: bool = False
    stopping: threading.Event = field(default_factory=threading.Event)

    @property
    def sites(self) -> list[tuple[str, str]]:
        """Each site to serve, after its group."""
        return [
            (group, name)
            for group in self.groups
            for name in self.settings.groups[group].sites
            if self.site in (None, name)
        ]


def run_script(job: Callable[[Run], None], description: str | None) -> None:
    """The `main` of a job that was started as a file, as spark-submit does."""
    parser = argparse.ArgumentParser(description=(description or "").partition("\n")[0])
    parser.add_argument("--config", help="the settings file")
    parser.add_argument("--group", help="serve this group only")
    parser.add_argument("--site", help="serve this site only")
    parser.add_argument("--once", action="store_true", help="drain what is there, then exit")
    parser.add_argument("--metrics", metavar="HOST:PORT", help="serve Prometheus metrics there")
    parser.add_argument("--log-format", type=LogFormat, choices=list(LogFormat))
    given = parser.parse_args()
    log_to_stderr(given.log_format)
    try:
        settings = load_settings(given.config)
        groups = settings.choose_groups(given.group, given.site)
        run_job(job, Run(settings, groups, given.site, given.once), given.metrics)
    except MqtwinError as error:
        exit_with(error)


def run_job(job: Callable[[Run], None], run: Run, metrics_address: str | None = None) -> None:
    if not log.handlers:
        log_to_stderr()
    if metrics_address is not None:
        log.info("metrics are at %s", metrics.serve(metrics_address))
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: run.stopping.set())
    if "PYSPARK_GATEWAY_PORT" in os.environ:
        threading.Thread(target=_stop_with_parent, args=[run.stopping], daemon=True).start()
    job(run)


def serve_sites(job: str, run: Run, serve: Callable[[Run, str, str], None]) -> None:
    workers = {f"{group}/{name}": partial(serve, run, group, name) for group, name in run.sites}
    supervise(job, run, workers)


def supervise(job: str, run: Run, workers: Mapping[str, Callable[[], None]]) -> None:
    """Run each worker in a thread until all have returned, or the job is told to stop."""
    failures: list[BaseException] = []
    drained: list[str] = []

    def persist(name: str, worker: Callable[[], None]) -> None:
        reminder, pause = Reminder(f"{job} {name}"), 0.1
        errors = metrics.ERRORS.labels(job, name)
        while not run.stopping.is_set():
            started = time.monotonic()
            try:
                worker()
                if not run.stopping.is_set():
                    drained.append(name)
                return None
            except MqtwinError as error:
                if run.once:
                    return failures.append(error)
                errors.inc()
                reminder.report(str(error))
                was_working = time.monotonic() - started > _MAX_PAUSE_SECONDS
                pause = 0.1 if was_working else min(pause * 2, _MAX_PAUSE_SECONDS)
                # A wrong password is not tried often enough to look like an attack.
                run.stopping.wait(pause * (5 if isinstance(error, SettingsError) else 1))
            except BaseException as crash:
                if not run.stopping.is_set():
                    failures.append(crash)
                run.stopping.set()
        return None

    threads = [threading.Thread(target=persist, args=each, daemon=True) for each in workers.items()]
    for thread in threads:
        thread.start()
    log.info("%s %s for %s", job, RUNNING, ", ".join(workers))
    while any(thread.is_alive() for thread in threads) and not run.stopping.is_set():
        time.sleep(0.1)  # not Event.wait, whose lock the signal handler needs
    deadline = time.monotonic() + _STOP_SECONDS
    for thread in threads:
        thread.join(max(deadline - time.monotonic(), 0))
    for failure in failures[1:]:
        log.error("%s: %s", job, failure)
    if failures:
        raise failures[0]
    log.info("%s has stopped", job)
    is_undrained = run.once and len(drained) < len(workers)
    if any(thread.is_alive() for thread in threads):
        # As safe as a kill, and a call that hangs cannot hold up the exit.
        os._exit(Exit.BEHIND if is_undrained else Exit.DONE)
    if is_undrained:
        raise StillBehindError(f"{job} was stopped before it had drained; run it again")


def _stop_with_parent(stopping: threading.Event) -> None:
    """A signal to spark-submit reaches its JVM only, which would leave this process behind."""
    parent = os.getppid()
    while os.getppid() == parent:
        time.sleep(0.2)
    stopping.set()
