"""The locks that let compact and maintain write the Delta table.

On a disk, Spark can overwrite a commit that another process makes at the same moment, so writers
take a file lock. On S3 each commit is a conditional write, and S3 refuses the later of two. There
these locks exclude only the threads of one process.
"""

import contextlib
import threading
from collections.abc import Iterator

from mqtwin.connectors.delta.storage import Folder
from mqtwin.schemas.errors import UnavailableError
from mqtwin.schemas.settings import Settings

_LOCK_TIMEOUT_SECONDS = 300.0


class TableLock:
    """The threads of one process must share one instance. Take `maintaining` first."""

    def __init__(self, settings: Settings, group: str | None = None) -> None:
        """With `group`, the locks that an earlier release takes on that group's own table."""
        self.folder = Folder(settings, group)
        self._prefix = "_" if group is None else ""  # no group's folder begins so
        self._committing = threading.Lock()
        self._maintaining = threading.Lock()

    @contextlib.contextmanager
    def committing(self) -> Iterator[None]:
        """No other writer commits, or has written files that wait for their commit."""
        with self._committing, self._locked("commit.lock"):
            yield

    @contextlib.contextmanager
    def maintaining(self) -> Iterator[None]:
        """No other writer rewrites or deletes files."""
        with self._maintaining, self._locked("maintain.lock"):
            yield

    @contextlib.contextmanager
    def _locked(self, name: str) -> Iterator[None]:
        if self.folder.local is None:
            yield
            return
        from filelock import FileLock

        lock = FileLock(self.folder.local / f"{self._prefix}{name}")
        try:
            self.folder.local.mkdir(parents=True, exist_ok=True)
            lock.acquire(_LOCK_TIMEOUT_SECONDS, poll_interval=0.005)
        except OSError as failure:
            raise UnavailableError(
                f"cannot lock {lock.lock_file} ({failure})",
                next_step="check `storage`, and look for a stalled compact or maintain job",
            ) from failure
        try:
            yield
        finally:
            lock.release()
