"""The kinds of error and their exit codes. Each error gives its reason and the next step."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import IntEnum


class Exit(IntEnum):
    DONE = 0
    FAILED = 1
    USAGE = 2
    BEHIND = 3
    REFUSED = 4
    UNKNOWN = 5


@dataclass(frozen=True)
class Problem:
    """Something that is wrong, and what the operator should do about it."""

    reason: str
    next_step: str | None = None
    """None if there is nothing for the operator to do."""

    def __str__(self) -> str:
        return self.reason if self.next_step is None else f"{self.reason}; {self.next_step}"

    @classmethod
    def combined(cls, problems: Iterable["Problem"]) -> "Problem":
        """Join one or more problems into one, whose next step is that of the last."""
        *earlier, last = problems
        return cls("; ".join([*map(str, earlier), last.reason]), last.next_step)


class MqtwinError(Exception):
    """An error that mqtwin expects and can explain. Any other exception is a bug."""

    exit_code = Exit.FAILED

    def __init__(self, reason: str, next_step: str | None = None) -> None:
        super().__init__(reason, next_step)
        self.reason = reason
        self.next_step = next_step

    @property
    def problem(self) -> Problem:
        return Problem(self.reason, self.next_step)

    def __str__(self) -> str:
        return str(self.problem)


class SettingsError(MqtwinError):
    """The settings file or the command line is wrong."""

    exit_code = Exit.USAGE


class UnavailableError(MqtwinError):
    """A broker, Kafka or the storage did not answer. Trying again is safe."""


class RefusedError(MqtwinError):
    """The request is unsafe, and was not carried out."""

    exit_code = Exit.REFUSED


class IntegrityError(MqtwinError):
    """Stored data contradicts itself. Going on could lose or duplicate messages."""


class StillBehindError(MqtwinError):
    """The command worked, and found that a stage is behind or that two copies differ."""

    exit_code = Exit.BEHIND


class CannotTellError(MqtwinError):
    """The command cannot answer, because a part that it needs cannot be read."""

    exit_code = Exit.UNKNOWN
