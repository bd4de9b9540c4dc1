"""One commit to a table at a time, and the heartbeat of the job that writes it.

On a disk, Spark can overwrite a commit that another process makes at the same moment, so writers
take turns under a file lock. On S3 each commit is a conditional write, and the later is refused.
"""

import contextlib
import json
import socket
import threading
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Self

from mqtwin.connectors.delta.storage import Folder
from mqtwin.schemas.errors import UnavailableError
from mqtwin.schemas.records import now_ms
from mqtwin.schemas.settings import Settings

_FILE = "writer.json"
_BEAT_SECONDS = 2.0
_TURN_SECONDS = 300.0


@dataclass(frozen=True)
class Beat:
    host: str
    time: int


def last_beat(folder: Folder) -> Beat | None:
    try:
        stored = json.loads(folder.read(_FILE) or b"")
        return Beat(stored["host"], stored["time"])
    except (ValueError, TypeError, KeyError):
        return None


class TableLock:
    """A job's right to write a group's table, for as long as it is entered."""

    def __init__(self, settings: Settings, group: str, job: str) -> None:
        self.folder = Folder(settings, group)
        self._job = job
        self._turn = threading.Lock()
        self._maintaining = threading.Lock()
        self._leaving = threading.Event()
        self._beats = threading.Thread(target=self._keep_beating, daemon=True)

    def __enter__(self) -> Self:
        if self._job == "compact":
            self._beat()
            self._beats.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._leaving.set()
        if self._beats.is_alive():
            self._beats.join()

    @contextlib.contextmanager
    def turn(self) -> Iterator[None]:
        """Nobody else commits, or has files on their way into a commit; on S3, in this process."""
        with self._turn, self._locked("commit.lock"):
            yield

    @contextlib.contextmanager
    def maintaining(self) -> Iterator[None]:
        """Nobody else rewrites or deletes files; on S3, in this process."""
        with self._maintaining, self._locked("maintain.lock"):
            yield

    @contextlib.contextmanager
    def _locked(self, name: str) -> Iterator[None]:
        if self.folder.local is None:
            yield
            return
        from filelock import FileLock

        lock = FileLock(self.folder.local / name)
        try:
            self.folder.local.mkdir(parents=True, exist_ok=True)
            lock.acquire(_TURN_SECONDS, poll_interval=0.005)
        except OSError as failure:
            raise UnavailableError(
                f"cannot lock {lock.lock_file} ({failure}); check `storage`, and look for a "
                "stalled compact or maintain job"
            ) from None
        try:
            yield
        finally:
            lock.release()

    def _keep_beating(self) -> None:
        while not self._leaving.wait(_BEAT_SECONDS):
            with contextlib.suppress(UnavailableError):
                self._beat()

    def _beat(self) -> None:
        self.folder.write(_FILE, json.dumps(asdict(Beat(socket.gethostname(), now_ms()))).encode())
