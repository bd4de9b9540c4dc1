"""The process of one part of a sandbox, which any later command can find again.

Each part leads a process group, so its children end with it. A process is identified by its id and
its start time together, so an unrelated process that has reused the id is never signalled.
"""

import contextlib
import os
import signal
import subprocess
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path

import psutil

from mqtwin.connectors.waiting import poll

_ENDING_SECONDS = 20.0


class Process:
    def __init__(self, home: Path, log: Path) -> None:
        self._home = home
        self._log = log
        self._id_file = home / "process"
        self._log_start = 0

    def start(self, command: Sequence[str], environment: Mapping[str, str] | None = None) -> None:
        with self._log.open("ab") as log:
            self._log_start = log.tell()
            child = subprocess.Popen(
                command,
                cwd=self._home,
                env={**os.environ, **(environment or {})},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self._id_file.write_text(f"{child.pid} {_started_at(psutil.Process(child.pid))}")
        threading.Thread(target=child.wait, daemon=True).start()

    def output(self) -> str:
        """What the process has written since this object started it."""
        with self._log.open("rb") as log:
            log.seek(self._log_start)
            return log.read().decode(errors="replace")

    def leader(self) -> psutil.Process | None:
        try:
            number, started_at = self._id_file.read_text().split()
            found = psutil.Process(int(number))
            is_same = abs(_started_at(found) - float(started_at)) < 1
            return found if is_same and found.status() != psutil.STATUS_ZOMBIE else None
        except (OSError, ValueError, psutil.Error):
            return None

    def family(self) -> list[psutil.Process]:
        leader = self.leader()
        with contextlib.suppress(psutil.Error):
            return [leader, *leader.children(recursive=True)] if leader else []
        return []

    def end(self, grace_seconds: float = 0) -> None:
        """Send SIGTERM if there is a grace time; then kill the process and its children."""
        family = self.family()
        if family and grace_seconds:
            with contextlib.suppress(psutil.Error):
                family[0].terminate()
                family[0].resume()
            _await_end(family, grace_seconds)
        if any(map(_is_alive, family)):
            with contextlib.suppress(ProcessLookupError):
                os.killpg(family[0].pid, signal.SIGKILL)
            for child in family[1:]:  # PostgreSQL's leave the process group
                with contextlib.suppress(psutil.Error):
                    child.kill()
            _await_end(family, _ENDING_SECONDS)
        self._id_file.unlink(missing_ok=True)


def _started_at(process: psutil.Process) -> float:
    """In seconds since boot, so that setting the clock does not change the result."""
    return process.create_time() - psutil.boot_time()


def _is_alive(process: psutil.Process) -> bool:
    """A zombie whose other threads are still ending holds its ports and its locks."""
    try:
        is_zombie = process.status() == psutil.STATUS_ZOMBIE
        return process.is_running() and not (is_zombie and process.num_threads() <= 1)
    except psutil.Error:
        return False


def _await_end(family: list[psutil.Process], seconds: float) -> None:
    poll(lambda: not any(map(_is_alive, family)), seconds, every_seconds=0.02)
