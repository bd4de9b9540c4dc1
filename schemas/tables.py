"""The history: the columns of the Delta table, and SQL conditions for reading it.

Each micro-batch is one commit for all groups, in three partitions. `kept` is what a standby must
apply, `dropped` is what compaction removed, and `aside` holds every other row, such as a ledger.
"""

import math
from enum import StrEnum
from importlib.resources import files
from typing import NamedTuple, Self

from mqtwin.schemas.positions import EpochRange, Position
from mqtwin.schemas.records import EVENT_FIELDS

COMPACTION_SQL = files(__package__).joinpath("compaction.sql").read_text(encoding="utf-8")

_SQL_TYPES = {
    "array": "array<string>",
    "boolean": "boolean",
    "bytes": "binary",
    "int": "int",
    "long": "bigint",
    "string": "string",
}
EVENT_COLUMNS = {
    field["name"]: _SQL_TYPES[field["type"] if isinstance(field["type"], str) else "array"]
    for field in EVENT_FIELDS
}
GROUP = "group_name"
COLUMNS = {
    "fate": "string",
    GROUP: "string",
    "batch": "bigint",
    "writer": "string",
    "log_offset": "bigint",
    "log_time": "bigint",
    "epoch": "bigint",
    **EVENT_COLUMNS,
    "born": "bigint",
    "died": "bigint",
    "audit": "boolean",
    "note": "string",
}
PARTITION = "fate"
FATES = ("kept", "dropped", "aside")
PROPERTIES = {
    "delta.checkpointInterval": "100",
    "delta.dataSkippingStatsColumns": f"{GROUP},writer,batch,epoch,sequence,time,born,died",
    "delta.minWriterVersion": "3",
}

_MIN_LOG_SECONDS = 60  # a reader may still be on an older entry
# On S3, Spark lists Delta's whole transaction log at each refresh, so that log is kept short.
# Delta's quicker way to list it fails with Hadoop 3.5.
_MAX_REMOTE_LOG_SECONDS = 600

VIEWS = {
    "history": "fate in ('kept', 'dropped')",
    "compacted": "fate = 'kept'",
    "compacted_away": "died is not null",
    "rejects": "fate = 'aside' and kind = 'rejected'",
    "stranded": "fate = 'aside' and kind = 'stranded'",
    "batches": "fate = 'aside' and kind = 'batch'",
    "applied": "fate = 'aside' and kind = 'applied'",
}
FLOOR_PROPERTY = "mqtwin.floor"
"""In the table of all groups, a dot and the group's name follow."""
ERASED_PROPERTY = "mqtwin.erased"
"""With a dot and a group's name: the newest epoch that may have rows without their bodies."""
REWRITE_KEY = "mqtwin"
"""The key in a commit's information under which a commit that is no micro-batch says what it is."""


class Rewrite(StrEnum):
    MERGE = "merge"
    TRIM = "trim"
    ERASE = "erase"
    """Consumed messages lose their bodies, and keep their rows."""
    MOVE = "move"
    """Rows come in from a group's own table."""
    TAKE_BACK = "take back"
    """A group's newest batches go, so a reader must not rely on what it has seen."""


class Moment(NamedTuple):
    """The end of a commit, and when the primary made it, in milliseconds."""

    position: Position = Position(0, 0)
    time: int = 0

    @classmethod
    def parse(cls, text: str) -> Self:
        position, _, time = text.partition("@")
        return cls(Position.parse(position), int(time))

    def __str__(self) -> str:
        return f"{self.position}@{self.time}"


def retention(keep_seconds: float, *, is_remote: bool) -> dict[str, str]:
    """The table properties that limit how long Delta remembers removed files and old versions.

    By default Delta's state holds each removed file for a week, which fills a driver's heap.
    """
    seconds = math.ceil(keep_seconds)
    log_seconds = min(seconds, _MAX_REMOTE_LOG_SECONDS) if is_remote else seconds
    return {
        "delta.deletedFileRetentionDuration": f"interval {seconds} seconds",
        "delta.logRetentionDuration": f"interval {max(log_seconds, _MIN_LOG_SECONDS)} seconds",
    }


def text(value: str) -> str:
    """Any text as an SQL constant. The text is written in hex, so it cannot inject SQL."""
    return f"cast(X'{value.encode(errors='replace').hex()}' as varchar)"


def up_to(position: Position) -> str:
    """The condition for rows up to a position, in a form that file statistics can prune by."""
    epoch, sequence = position
    return f"(epoch < {epoch:d} or (epoch = {epoch:d} and sequence <= {sequence:d}))"


def after(position: Position) -> str:
    epoch, sequence = position
    return f"(epoch > {epoch:d} or (epoch = {epoch:d} and sequence > {sequence:d}))"


def events_of(events: EpochRange) -> str:
    span = f"sequence > {events.after:d} and sequence <= {events.until:d}"
    return f"{VIEWS['history']} and epoch = {events.epoch:d} and {span}"


def owed(epoch: int, applied: int, after: int, until: int) -> str:
    """The condition for the rows in (after, until] that a standby at `applied` needs.

    The standby may already hold a message whose add and remove compaction dropped. It then also
    needs the dropped events of that message.
    """
    return (
        f"epoch = {epoch:d} and sequence > {after:d} and sequence <= {until:d}"
        f" and (fate = 'kept' or (fate = 'dropped' and born <= {applied:d}))"
    )
