"""`sites/SITE.json`: each site's role and position as replay last saw them.

This is all that is known of a site that no longer answers.
"""

import contextlib
import json
import time
from typing import NamedTuple

from mqtwin.connectors.delta.storage import Folder
from mqtwin.schemas.control import Role
from mqtwin.schemas.errors import UnavailableError
from mqtwin.schemas.positions import Position
from mqtwin.schemas.records import now_ms

_WRITE_CHANGED_EVERY_SECONDS = 1.0
_WRITE_UNCHANGED_EVERY_SECONDS = 10.0


class LastSeen(NamedTuple):
    role: Role
    position: Position
    time: int
    """In milliseconds, by the clock of replay's machine."""


def read_last_seen(folder: Folder, site: str) -> LastSeen | None:
    """None if the file is missing, damaged or cannot be read."""
    try:
        role, position, when = json.loads(folder.read(_name_of(site)) or b"")
        return LastSeen(Role(role), Position.parse(position), int(when))
    except (UnavailableError, ValueError, TypeError, AttributeError):
        return None


class LastSeenWriter:
    """Limits how often one site's file is written, and ignores a write that fails."""

    def __init__(self, folder: Folder, site: str) -> None:
        self._folder = folder
        self._site = site
        self._last: tuple[Role, Position] | None = None
        self._written_at = -_WRITE_UNCHANGED_EVERY_SECONDS

    def saw(self, role: Role, position: Position) -> None:
        interval_seconds = (
            _WRITE_UNCHANGED_EVERY_SECONDS
            if self._last == (role, position)
            else _WRITE_CHANGED_EVERY_SECONDS
        )
        if time.monotonic() - self._written_at >= interval_seconds:
            self._last, self._written_at = (role, position), time.monotonic()
            content = json.dumps([role, str(position), now_ms()]).encode()
            with contextlib.suppress(UnavailableError):  # replay may only be allowed to read
                self._folder.write(_name_of(self._site), content, is_durable=False)


def _name_of(site: str) -> str:
    return f"sites/{site}.json"
