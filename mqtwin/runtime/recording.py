"""Writes a command's outcome into the group's logbook, without ever holding the command up."""

import contextlib
import logging
from collections.abc import Iterator
from functools import partial

from mqtwin.connectors.delta.logbook import Deed, Entry
from mqtwin.connectors.delta.storage import Folder
from mqtwin.runtime.background import within
from mqtwin.runtime.logs import log
from mqtwin.schemas.errors import MqtwinError
from mqtwin.schemas.settings import Settings

_STORAGE_SECONDS = 5.0


def record(settings: Settings, group: str, entry: Entry, level: int = logging.WARNING) -> None:
    """`level` is that of the line which says that the entry could not be stored."""
    folder = Folder(settings, group)
    try:
        within(_STORAGE_SECONDS, partial(_store, entry, folder))
    except (MqtwinError, OSError) as error:
        log.log(level, "`mqtwin report` will lack this %s: %s", entry.deed, error)


def _store(entry: Entry, folder: Folder) -> None:
    """A machine that lacks the storage's mount must not get a folder that nobody reads."""
    if folder.local is not None and not folder.local.parent.is_dir():
        raise FileNotFoundError(f"there is no {folder.local.parent} on this machine")
    entry.store(folder)


@contextlib.contextmanager
def recording_errors(settings: Settings, group: str, deed: Deed) -> Iterator[None]:
    """A check that could not be made belongs in a report too."""
    try:
        yield
    except MqtwinError as error:
        record(settings, group, Entry(deed, None, str(error)), logging.DEBUG)
        raise
