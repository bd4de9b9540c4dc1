"""The one Delta table of a group, and the questions that it answers.

Each micro-batch is one commit of three partitions. `kept` is what a standby must apply, `dropped`
is what compaction removed, and `aside` holds rejected and stranded records and the batch's ledger.
"""

from importlib.resources import files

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
COLUMNS = {
    "fate": "string",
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
PROPERTIES = {
    "delta.checkpointInterval": "100",
    "delta.dataSkippingStatsColumns": "batch,epoch,sequence,time,born,died",
    "delta.minWriterVersion": "3",
}

VIEWS = {
    "history": "fate in ('kept', 'dropped')",
    "compacted": "fate = 'kept'",
    "compacted_away": "died is not null",
    "rejects": "fate = 'aside' and kind = 'rejected'",
    "stranded": "fate = 'aside' and kind = 'stranded'",
    "batches": "fate = 'aside' and kind = 'batch'",
}


def owed(epoch: int, applied: int, after: int, until: int) -> str:
    """The condition for the rows in (after, until] that a standby at `applied` needs.

    It may already hold the add of a lifetime that Spark dropped, so it gets the rest of that one.
    """
    return (
        f"epoch = {epoch:d} and sequence > {after:d} and sequence <= {until:d}"
        f" and (fate = 'kept' or (fate = 'dropped' and born <= {applied:d}))"
    )
