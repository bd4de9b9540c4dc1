"""A change of primary, as hooks are told of it."""

from enum import StrEnum

from pydantic import BaseModel, ConfigDict

from mqtwin.schemas.control import Kind
from mqtwin.schemas.durations import describe_time
from mqtwin.schemas.settings import Name


class Cause(StrEnum):
    """Who or what has begun a change of primary."""

    OPERATOR = "operator"
    WATCHER = "watcher"
    JMX = "jmx"


class Moment(StrEnum):
    """When a hook runs."""

    BEFORE = "before"
    AFTER = "after"
    FAILED = "failed"


class Change(BaseModel):
    """The new primary keeps this as JSON. Its values are plain words, so safe in any command."""

    model_config = ConfigDict(frozen=True)

    group: Name
    kind: Kind
    cause: Cause
    old_primary: Name | None
    primary: Name
    epoch: int
    """The new primary's epoch."""
    time: int
    """In milliseconds."""

    def event(self, moment: Moment, error: str | None = None) -> dict[str, str | int | None]:
        """What a hook gets. Programs rely on these keys: add some, and change none."""
        outcome = {Moment.BEFORE: "begins", Moment.AFTER: "is done", Moment.FAILED: "has failed"}
        text = f"mqtwin: the {self.kind} of group {self.group} to {self.primary} {outcome[moment]}"
        return {
            "event": moment,
            **self.model_dump(mode="json"),
            "time": describe_time(self.time),
            "error": error,
            "text": f"{text}: {error}" if error else text,
        }
