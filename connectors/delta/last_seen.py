"""Each site as replay last saw it, in `storage`: what is known of a site that no longer answers."""

import contextlib
import json
import time
from typing import NamedTuple

from mqtwin.connectors.delta.storage import Folder
from mqtwin.schemas.control import Role
from mqtwin.schemas.errors import UnavailableError
from mqtwin.schemas.positions import Position
from mqtwin.schemas.records import now_ms

_CHANGED_SECONDS = 1.0
_UNCHANGED_SECONDS = 10.0


class Sighting(NamedTuple):
    role: Role
    position: Position
    time: int


def last_sighting(folder: Folder, site: str) -> Sighting | None:
    try:
        role, position, when = json.loads(folder.read(_name_of(site)) or b"")
        return Sighting(Role(role), Position.parse(position), int(when))
    except (UnavailableError, ValueError, TypeError, AttributeError):
        return None


class LastSeenWriter:
    def __init__(self, folder: Folder, site: str) -> None:
        self._folder = folder
        self._site = site
        self._last: tuple[Role, Position] | None = None
        self._written_at = -_UNCHANGED_SECONDS

    def saw(self, role: Role, position: Position) -> None:
        pause = _UNCHANGED_SECONDS if self._last == (role, position) else _CHANGED_SECONDS
        if time.monotonic() - self._written_at >= pause:
            self._last, self._written_at = (role, position), time.monotonic()
            content = json.dumps([role, str(position), now_ms()]).encode()
            with contextlib.suppress(UnavailableError):  # replay may only be allowed to read
                self._folder.write(_name_of(self._site), content)


def _name_of(site: str) -> str:
    return f"sites/{site}.json"
