"""One commit to a table at a time, and the heartbeat of the job that writes it.

Spark can overwrite a commit that another process makes at the same moment, on a disk and on S3. On
a disk, writers take turns under a file lock. An object store has no lock, so one process at a time
holds a lease: a file that it rewrites every few seconds, and that another takes over only after it
has seen it stand still. A holder that could not renew in time commits nothing.
"""

import contextlib
import json
import socket
import threading
import time
import uuid
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Self

from mqtwin.connectors.storage import Folder
from mqtwin.schemas.errors import RefusedError, UnavailableError
from mqtwin.schemas.records import now_ms
from mqtwin.schemas.settings import Settings

_FILE = "writer.json"
_BEAT_SECONDS = 2.0
_VALID_SECONDS = 10.0
_LAPSE_SECONDS = 20.0
_TURN_SECONDS = 300.0


@dataclass(frozen=True)
class Beat:
    job: str
    host: str
    token: str
    time: int
    ended: bool


def last_beat(folder: Folder) -> Beat | None:
    try:
        return Beat(**json.loads(folder.read(_FILE) or b""))
    except (ValueError, TypeError):
        return None


class Writer:
    """A job's right to write a group's table, for as long as it is entered."""

    def __init__(self, settings: Settings, group: str, job: str) -> None:
        self.folder = Folder(settings, group)
        self._job = job
        self._token = uuid.uuid4().hex
        self._renewed_at = 0.0
        self._is_lost = False
        self._turn = threading.Lock()
        self._leaving = threading.Event()
        self._beats = threading.Thread(target=self._keep_beating, daemon=True)

    def __enter__(self) -> Self:
        if self.folder.local is None:
            self._take_lease()
        if self.folder.local is None or self._job == "compact":
            self._beat()
            self._beats.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._leaving.set()
        if self._beats.is_alive():
            self._beats.join()
            with contextlib.suppress(UnavailableError):
                self._beat(ended=True)

    @contextlib.contextmanager
    def turn(self) -> Iterator[None]:
        """Nobody else commits, or has files on their way into a commit of Spark's."""
        with self._turn, self._locked("commit.lock"):
            is_late = time.monotonic() - self._renewed_at > _VALID_SECONDS
            if self.folder.local is None and (self._is_lost or is_late):
                raise UnavailableError(f"the lease on {self.folder.location} has lapsed")
            yield

    def maintaining(self) -> contextlib.AbstractContextManager[None]:
        """Nobody else rewrites or deletes files."""
        return self._locked("maintain.lock")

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

    def _take_lease(self) -> None:
        held = last_beat(self.folder)
        lapses_at = time.monotonic() + _LAPSE_SECONDS
        while held is not None and not held.ended and time.monotonic() < lapses_at:
            time.sleep(_BEAT_SECONDS / 2)
            now = last_beat(self.folder)
            if now is not None and now != held and not now.ended:
                raise self._refusal(now)
            held = now
        self._write(ended=False)
        time.sleep(_BEAT_SECONDS)  # of two that began together, the later write wins
        now = last_beat(self.folder)
        if now is not None and now.token != self._token:
            raise self._refusal(now)

    def _refusal(self, holder: Beat) -> RefusedError:
        return RefusedError(
            f"{holder.job} on {holder.host} writes {self.folder.location}, and an object store "
            "takes one writer; let it end, or set maintain.trim_in_compact to trim beside compact"
        )

    def _keep_beating(self) -> None:
        while not self._leaving.wait(_BEAT_SECONDS):
            with contextlib.suppress(UnavailableError):
                self._beat()

    def _beat(self, ended: bool = False) -> None:
        started = time.monotonic()
        if self.folder.local is None:
            held = last_beat(self.folder)
            self._is_lost |= held is not None and held.token != self._token
        if not self._is_lost:
            self._write(ended)
            self._renewed_at = started

    def _write(self, ended: bool) -> None:
        beat = Beat(self._job, socket.gethostname(), self._token, now_ms(), ended)
        self.folder.write(_FILE, json.dumps(asdict(beat)).encode())
