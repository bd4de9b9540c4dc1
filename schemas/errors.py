"""The kinds of error, and the exit codes. Each message names its cause and the next step."""

from enum import IntEnum


class Exit(IntEnum):
    DONE = 0
    FAILED = 1
    USAGE = 2
    BEHIND = 3
    REFUSED = 4
    UNKNOWN = 5


class MqtwinError(Exception):
    exit_code = Exit.FAILED


class SettingsError(MqtwinError):
    """What the user wrote is wrong."""

    exit_code = Exit.USAGE


class UnavailableError(MqtwinError):
    """Something outside did not answer. Trying again is safe."""


class RefusedError(MqtwinError):
    """The request is unsafe, and was not carried out."""

    exit_code = Exit.REFUSED


class IntegrityError(MqtwinError):
    """Stored data contradicts itself. Going on could lose or double messages."""


class StillBehindError(MqtwinError):
    """An answer, not a fault: something is behind, or differs."""

    exit_code = Exit.BEHIND


class CannotTellError(MqtwinError):
    """A question has no answer, as a part that it needs cannot be seen."""

    exit_code = Exit.UNKNOWN
