"""The DataFrame steps from Kafka's records to the Delta table's rows.

What changes from batch to batch enters as one JSON literal, never as a number in an expression,
so Spark compiles each plan once.
"""

import json
from collections.abc import Mapping, Sequence
from typing import Any, TypedDict

from pyspark.sql import DataFrame, Row, SparkSession

from mqtwin.schemas import records, tables
from mqtwin.schemas.records import Header, Unreadable

_PAYLOAD = f"substring(value, {records.PAYLOAD_AT + 1})"
_CHECKSUM = f"substring(value, {len(records.MAGIC) + 1}, {records.HASH_BYTES})"
_IS_OURS = (
    f"length(value) >= {records.PAYLOAD_AT} "
    f"and substring(value, 1, {len(records.MAGIC)}) = X'{records.MAGIC.hex()}'"
)
_ALL_KEPT = """
    select *, cast(null as bigint) as born, cast(null as bigint) as died, false as audit
    from ({events})
"""

AsideRow = Mapping[str, Any]
"""A row of the partition `aside`: a ledger, a reject, a stranded frame or a standby's progress.

A column that the mapping lacks is null.
"""


class Span(TypedDict):
    """Neighbouring offsets whose frames the ledger has accepted."""

    low: int
    high: int
    cut: int
    batch: int


def decoded(log: DataFrame) -> DataFrame:
    """One row for each event, and one for each record without events.

    Only a record's first row carries its header, in `envelope`. A record is decoded only if its
    checksum is right.
    """
    checked = log.selectExpr(
        "offset",
        "value",
        "unix_millis(timestamp) as log_time",
        f"""case when not coalesce({_IS_OURS}, false) then {_text(records.FOREIGN)}
            when unhex(sha2({_PAYLOAD}, 256)) != {_CHECKSUM} then {_text(records.DAMAGED)}
            end as flaw""",
    )
    avro = f"from_avro({_PAYLOAD}, {_text(_schema_json())}, map('mode', 'PERMISSIVE'))"
    # A generator's result is computed once. A plain column would be decoded again at each use.
    opened = checked.selectExpr(
        "offset",
        "log_time",
        "flaw",
        "coalesce(length(value), 0) as bytes",
        f"{_CHECKSUM} as hash",
        f"explode_outer(array(if(flaw is null, {avro}, null))) as record",
    )
    fields = ", ".join(f"record.`{field['name']}`" for field in records.HEADER_SCHEMA["fields"])
    events = opened.selectExpr(
        "offset",
        "log_time",
        "record.epoch",
        f"""struct(
            flaw, bytes, hash, struct({fields}) as header,
            array_contains(record.events.gone, true) as ends_lifetimes
        ) as envelope""",
        "posexplode_outer(record.events) as (place, event)",
    )
    return events.selectExpr(
        "offset", "log_time", "epoch", "if(place > 0, null, envelope) as envelope", "event"
    )


def headers(events: DataFrame) -> DataFrame:
    """One row for each record, without bodies, so that the driver can collect them."""
    return events.where("envelope is not null").selectExpr("offset", "log_time", "envelope.*")


def header_of(row: Row) -> Header | Unreadable:
    if row.flaw is not None:
        return Unreadable(row.flaw)
    if row.header is None or row.header.kind is None:
        return Unreadable(records.MALFORMED)
    return Header(*row.header, hash=row.hash)  # type: ignore[misc]


def table_rows(
    events: DataFrame, spans: Sequence[Span], aside: Sequence[AsideRow], lanes: int, writer: str
) -> DataFrame:
    """A batch's rows, sorted so that a range of positions lies in few row groups.

    `lanes` is the number of tasks that compact. It is 0 for a batch that ends no message's
    lifetime, and so has nothing to drop. The work is one SQL statement, because Spark analyses
    the whole plan again at each DataFrame call.
    """
    events.createOrReplaceTempView("decoded")  # each batch has a session of its own
    judged = (tables.COMPACTION_SQL if lanes else _ALL_KEPT).format(
        events=_accepted_events(spans, max(lanes, 1))
    )
    return events.sparkSession.sql(f"""
        select {"" if lanes > 1 else "/*+ coalesce(1) */"} *
        from ({_events_sql(judged, writer)} union all {_aside_sql(aside, writer)})
        sort by {tables.PARTITION}, epoch, sequence
    """)


def aside_rows(spark: SparkSession, aside: Sequence[AsideRow], writer: str) -> DataFrame:
    """The rows of a batch that has no events."""
    return spark.sql(_aside_sql(aside, writer))


def _accepted_events(spans: Sequence[Span], lanes: int) -> str:
    """The events of accepted frames. Only the keys are unpacked, to keep the windows narrow."""
    fields = ", ".join(f"{name}: bigint" for name in Span.__annotations__)
    known = f"from_json({_text(json.dumps(spans))}, 'array<struct<{fields}>>')"
    return f"""
        select /*+ {f"repartition({lanes:d}, lane)" if lanes > 1 else "coalesce(1)"} */
            epoch, span.cut, pmod(hash(event.key), {lanes:d}) as lane,
            event.sequence, event.kind, event.destination, event.key,
            event.fresh, event.gone, event.piece,
            event, struct(span.batch, offset, log_time) as source
        from (
            select *, get(filter({known}, s -> offset between s.low and s.high), 0) as span
            from decoded
        )
        where span is not null
    """


def _events_sql(judged: str, writer: str) -> str:
    columns = {
        "fate": "if(died is null or audit, 'kept', 'dropped')",
        "batch": "source.batch",
        "writer": _text(writer),
        "log_offset": "source.offset",
        "log_time": "source.log_time",
        **{name: f"event.{name}" for name in tables.EVENT_COLUMNS},
        "born": "if(died is null, null, born)",
        "note": "cast(null as string)",
    }
    selected = ", ".join(f"{columns.get(name, name)} as {name}" for name in tables.COLUMNS)
    return f"select {selected} from ({judged})"


def _aside_sql(aside: Sequence[AsideRow], writer: str) -> str:
    fields = ", ".join(f"{name}: {kind}" for name, kind in tables.COLUMNS.items())
    rows = json.dumps([{**row, "fate": "aside", "writer": writer} for row in aside])
    return f"select inline(from_json({_text(rows)}, 'array<struct<{fields}>>'))"


def _schema_json() -> str:
    def without_doc(node: dict[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in node.items() if key != "doc"}

    return json.dumps(json.loads(json.dumps(records.RECORD_SCHEMA), object_hook=without_doc))


def _text(text: str) -> str:
    """Any text as an SQL constant. In hex, no quote, backslash or ${variable} in it can act."""
    return f"cast(X'{text.encode().hex()}' as string)"
