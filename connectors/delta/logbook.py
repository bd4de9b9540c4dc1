"""`GROUP/logbook`: one small file for each thing that `mqtwin report` must be able to tell.

An entry is never changed. It holds no message and no secret.
"""

import contextlib
import getpass
import json
import logging
import socket
import uuid
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from enum import StrEnum
from typing import Any

from mqtwin.connectors.delta.storage import Folder
from mqtwin.schemas.records import now_ms

_FOLDER = "logbook"

log = logging.getLogger("mqtwin")


class Deed(StrEnum):
    CHANGE = "change of primary"
    REJOIN = "rejoin"
    RECOVERY = "recovery"
    """The step of a rejoin that accounts for what an old primary has stranded."""
    DRILL = "drill"
    REHEARSAL = "rehearsal"
    VERIFY = "verify"
    AUDIT = "audit"
    ERASE = "erase"


def this_user() -> str:
    """Who runs this process, and where."""
    with contextlib.suppress(KeyError, OSError):  # a container's user may have no name
        return f"{getpass.getuser()}@{socket.gethostname()}"
    return socket.gethostname()


@dataclass(frozen=True)
class Entry:
    deed: Deed
    passed: bool | None
    """None if it could not tell."""
    summary: str
    details: Mapping[str, Any] = field(default_factory=dict)
    time: int = field(default_factory=now_ms)
    by: str = field(default_factory=this_user)

    def store(self, folder: Folder) -> None:
        name = f"{_FOLDER}/{self.time}-{uuid.uuid4().hex[:8]}.json"
        folder.write(name, json.dumps(asdict(self)).encode())


def trim_logbook(folder: Folder, before_ms: int) -> None:
    for name in folder.listing(_FOLDER):
        time = name.partition("-")[0]
        if time.isdecimal() and int(time) < before_ms:
            folder.delete(f"{_FOLDER}/{name}")


def read_logbook(folder: Folder, since_ms: int) -> tuple[list[Entry], list[int]]:
    """The entries from a time on, oldest first; and the times of those that cannot be read."""
    entries, unreadable = [], []
    for name in folder.listing(_FOLDER):
        time, _, rest = name.partition("-")
        if time.isdecimal() and rest.endswith(".json") and int(time) >= since_ms:
            try:
                stored = json.loads(folder.read(f"{_FOLDER}/{name}") or b"")
                entries.append(Entry(**stored | {"deed": Deed(stored["deed"])}))
            except (ValueError, TypeError, KeyError) as damage:
                log.debug("cannot read the logbook's %s: %r", name, damage)
                unreadable.append(int(time))
    return sorted(entries, key=lambda entry: entry.time), sorted(unreadable)
