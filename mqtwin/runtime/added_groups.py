"""Notices the groups that are added to the settings file while a job runs.

Nothing else is taken from the changed file, so an edit cannot disturb a group that is served.
"""

import time
from pathlib import Path

from mqtwin.connectors.settings_file import load_settings
from mqtwin.runtime.logs import log
from mqtwin.schemas.errors import SettingsError
from mqtwin.schemas.settings import Settings

_READ_EVERY_SECONDS = 1.0


class AddedGroups:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._read_at = time.monotonic()
        self._seen = self._taken = b""

    def join(self, settings: Settings) -> Settings | None:
        """The settings with the file's new groups; None if it has none."""
        if not self._has_changed():
            return None
        try:
            edited = load_settings(self._path)
        except SettingsError as error:
            log.warning("no group is taken from the changed settings: %s", error)
            return None
        new = {name: own for name, own in edited.groups.items() if name not in settings.groups}
        if not new:
            return None
        topics = {own.topic for own in settings.groups.values()}
        is_elsewhere = (edited.kafka, edited.storage) != (settings.kafka, settings.storage)
        if is_elsewhere or any(own.topic in topics for own in new.values()):
            log.warning(
                "group %s is not taken from the changed settings, as `kafka`, `storage` or the "
                "owner of a topic has changed too; restart this job",
                ", ".join(new),
            )
            return None
        return settings.model_copy(update={"groups": settings.groups | new})

    def _has_changed(self) -> bool:
        """A file counts once it is the same twice in a row, since half of it can be valid too."""
        if time.monotonic() - self._read_at < _READ_EVERY_SECONDS:
            return False
        self._read_at, before = time.monotonic(), self._seen
        try:
            self._seen = self._path.read_bytes() if self._path.is_file() else b""
        except OSError:
            return False
        if self._seen != before or self._seen in (self._taken, b""):
            return False
        self._taken = self._seen
        return True
