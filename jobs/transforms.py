"""The DataFrame steps from Kafka's records to the Delta table's rows.

What changes from batch to batch enters as one JSON literal, never as a number in an expression,
so Spark compiles each plan once.
"""

import json
from collections.abc import Mapping, Sequence
from typing import Any, TypedDict

from pyspark.sql import DataFrame, Row, SparkSession
from pyspark.sql import functions as F

from mqtwin.schemas import records, tables
from mqtwin.schemas.records import Header, Unreadable

_PAYLOAD = f"substring(value, {records.PAYLOAD_AT + 1})"
_CHECKSUM = f"substring(value, {len(records.MAGIC) + 1}, {records.HASH_BYTES})"
_IS_OURS = (
    f"length(value) >= {records.PAYLOAD_AT} "
    f"and substring(value, 1, {len(records.MAGIC)}) = X'{records.MAGIC.hex()}'"
)


class Span(TypedDict):
    """Neighbouring offsets whose frames the ledger has accepted."""

    low: int
    high: int
    epoch: int
    cut: int
    batch: int


def headers(log: DataFrame) -> DataFrame:
    """Each record's header, decoded only where the checksum holds. No body is in the result."""
    checked = log.selectExpr(
        "offset",
        "value",
        "unix_millis(timestamp) as log_time",
        f"""case when not coalesce({_IS_OURS}, false) then {_text(records.FOREIGN)}
            when unhex(sha2({_PAYLOAD}, 256)) != {_CHECKSUM} then {_text(records.DAMAGED)}
            end as flaw""",
    )
    return checked.selectExpr(
        "offset",
        "log_time",
        "flaw",
        "coalesce(length(value), 0) as bytes",
        f"{_CHECKSUM} as hash",
        f"if(flaw is null, {_decoded(records.HEADER_SCHEMA, 'PERMISSIVE')}, null) as header",
    )


def header_of(row: Row) -> Header | Unreadable:
    if row.flaw is not None:
        return Unreadable(row.flaw)
    if row.header is None or row.header.kind is None:
        return Unreadable(records.MALFORMED)
    return Header(*row.header, hash=row.hash)  # type: ignore[misc]


def accepted_events(log: DataFrame, spans: Sequence[Span]) -> DataFrame:
    """The events of the accepted frames: so, each once."""
    fields = ", ".join(f"{name}: bigint" for name in Span.__annotations__)
    known = f"from_json({_text(json.dumps(spans))}, 'array<struct<{fields}>>')"
    frames = log.selectExpr(
        "offset as log_offset",
        "unix_millis(timestamp) as log_time",
        "value",
        f"get(filter({known}, span -> offset between span.low and span.high), 0) as span",
    ).where("span is not null")
    # `outer`, or Spark infers a filter that decodes each frame twice more.
    events = f"inline_outer({_decoded(records.RECORD_SCHEMA, 'FAILFAST')}.events)"
    return frames.selectExpr("span.batch", "log_offset", "log_time", "span.epoch", "span.cut", events)


def compacted(events: DataFrame, lanes: int) -> DataFrame:
    """The events with their fates, and one more kept row for each id that the audit needs."""
    laned = events.withColumn("lane", F.expr(f"pmod(hash(key), {lanes:d})"))
    spread = laned.repartitionById(lanes, "lane") if lanes > 1 else laned.coalesce(1)
    judged = events.sparkSession.sql(tables.COMPACTION_SQL, events=spread)
    fates = "if(audit, array('dropped', 'kept'), if(dropped, array('dropped'), array('kept')))"
    stub = "dropped and fate = 'kept'"
    replaced = {
        "kind": f"if({stub}, 'audit', kind)",
        "body": f"if({stub}, X'', body)",
        "size": f"if({stub}, 0, size)",
        "pieces": f"if({stub}, 1, pieces)",
        "born": "if(fate = 'dropped', born, null)",
        "died": "if(fate = 'dropped', died, null)",
        "note": "cast(null as string)",
    }
    return judged.selectExpr("*", f"explode({fates}) as fate").selectExpr(
        *(f"{replaced.get(name, name)} as {name}" for name in tables.COLUMNS if name != "writer")
    )


def aside(spark: SparkSession, notes: Sequence[Mapping[str, Any]]) -> DataFrame:
    """Rows that are not events. A column that a note lacks is null."""
    fields = ", ".join(f"{n}: {kind}" for n, kind in tables.COLUMNS.items() if n != "writer")
    rows = json.dumps([{**note, "fate": "aside"} for note in notes])
    return spark.sql("select 1").select(F.inline(F.from_json(F.lit(rows), f"array<struct<{fields}>>")))


def in_file_order(rows: DataFrame, writer: str) -> DataFrame:
    """Sorted, so that a range of positions lies in few row groups."""
    signed = rows.selectExpr(
        *(f"{_text(writer)} as writer" if name == "writer" else name for name in tables.COLUMNS)
    )
    return signed.sortWithinPartitions(tables.PARTITION, "epoch", "sequence")


def _decoded(schema: Mapping[str, Any], mode: str) -> str:
    return f"from_avro({_PAYLOAD}, {_text(_without_docs(schema))}, map('mode', '{mode}'))"


def _without_docs(schema: Mapping[str, Any]) -> str:
    def strip(node: dict[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in node.items() if key != "doc"}

    return json.dumps(json.loads(json.dumps(schema), object_hook=strip))


def _text(text: str) -> str:
    """One of this module's own strings, as SQL. Users' text never comes through here."""
    return "'" + text.replace("\\", "\\\\").replace("'", "\\'") + "'"
