"""`writer.json`: where and when compact was last alive, so that `status` can report it as down."""

import contextlib
import json
import logging
import os
import socket
import threading
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict, dataclass

from mqtwin.connectors.delta.storage import Folder
from mqtwin.schemas.errors import UnavailableError
from mqtwin.schemas.records import now_ms

_FILE = "writer.json"
_WRITE_EVERY_SECONDS = 2.0

log = logging.getLogger("mqtwin")


@dataclass(frozen=True)
class LastAlive:
    host: str
    time: int
    """In milliseconds, by that host's clock."""
    job: str = ""
    """The job's id while it has the turn to write, and otherwise empty."""
    process: int = 0


def read_last_alive(folder: Folder) -> LastAlive | None:
    """None if compact has never run, or the file is damaged."""
    try:
        stored = json.loads(folder.read(_FILE) or b"")
        return LastAlive(
            stored["host"], stored["time"], stored.get("job", ""), stored.get("process", 0)
        )
    except (ValueError, TypeError, KeyError):
        return None


@contextlib.contextmanager
def reporting_alive(
    folders: Callable[[], Iterable[Folder]], job: Callable[[], str]
) -> Iterator[None]:
    """Write the groups' last-alive time now, and keep it current. Only the first write raises.

    An end with no error gives up the turn at once.
    """
    stopping = threading.Event()

    def write(holder: str) -> None:
        for folder in folders():
            alive = LastAlive(socket.gethostname(), now_ms(), holder, os.getpid())
            folder.write(_FILE, json.dumps(asdict(alive)).encode(), is_durable=False)

    def keep_writing() -> None:
        while not stopping.wait(_WRITE_EVERY_SECONDS):
            try:
                write(job())
            except UnavailableError as error:
                log.debug("compact's last-alive time is written again later: %s", error.reason)

    write(job())
    thread = threading.Thread(target=keep_writing, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stopping.set()
        thread.join()
    with contextlib.suppress(UnavailableError):
        write("")
