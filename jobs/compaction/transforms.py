"""The DataFrame steps from Kafka's records to the Delta table's rows.

What changes from batch to batch enters as one JSON literal, never as a number in an expression,
so Spark compiles each plan once.
"""

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypedDict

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
_ROW = ", ".join(f"{name}: {kind}" for name, kind in tables.COLUMNS.items())
# Spark gives lanes to tasks by their hash, so only many lanes give each task about the same share.
_LANES_PER_TASK = 32

AsideRow = Mapping[str, Any]
"""A row of the partition `aside`: a ledger, a reject, a stranded frame or a standby's progress.

A column that the mapping lacks is null.
"""


class Span(TypedDict):
    """Neighbouring offsets whose frames the ledger has accepted."""

    low: int
    high: int
    cut: int


class Stamp(NamedTuple):
    """What every row of a batch has."""

    batch: int
    writer: str


class Work(NamedTuple):
    tasks: int
    ends_lifetimes: bool
    """False for a batch that has nothing to drop, and so needs no shuffle and no window."""


def decoded(log: DataFrame) -> DataFrame:
    """One row for each event, and one for each record without events.

    Only a record's first row carries its header, in `envelope`. A record is decoded only if its
    checksum is right.
    """
    checked = log.selectExpr(
        "topic",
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
        "topic",
        "offset",
        "log_time",
        "flaw",
        "coalesce(length(value), 0) as bytes",
        f"{_CHECKSUM} as hash",
        f"explode_outer(array(if(flaw is null, {avro}, null))) as record",
    )
    fields = ", ".join(f"record.`{field['name']}`" for field in records.HEADER_SCHEMA["fields"])
    events = opened.selectExpr(
        "topic",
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
        "topic", "offset", "log_time", "epoch", "if(place > 0, null, envelope) as envelope", "event"
    )


def headers(events: DataFrame) -> DataFrame:
    """One row for each record, without bodies, so that the driver can collect them."""
    return events.where("envelope is not null").selectExpr(
        "topic", "offset", "log_time", "envelope.*"
    )


def header_of(row: Row) -> Header | Unreadable:
    if row.flaw is not None:
        return Unreadable(row.flaw)
    if row.header is None or row.header.kind is None:
        return Unreadable(records.MALFORMED)
    return Header(*row.header, hash=row.hash)  # type: ignore[misc]


def table_rows(
    events: DataFrame,
    spans: Mapping[tuple[str, str], Sequence[Span]],
    aside: Sequence[AsideRow],
    work: Work,
    stamp: Stamp,
) -> DataFrame:
    """A batch's rows, sorted so that a group's range of positions lies in few row groups.

    `spans` is by topic and group. The work is one SQL statement, because Spark analyses the whole
    plan again at each DataFrame call.
    """
    events.createOrReplaceTempView("decoded")  # each batch has a session of its own
    is_shuffled = work.tasks > 1 and work.ends_lifetimes
    lanes = work.tasks * _LANES_PER_TASK if is_shuffled else 1
    known = {
        # A lane has the keys of one group only, as two groups can have equal keys and positions.
        topic: [{**span, "batch": stamp.batch, "name": group, "lane": n * lanes} for span in own]
        for n, ((topic, group), own) in enumerate(spans.items())
    }
    spread = f"repartition({work.tasks:d}, lane)" if is_shuffled else f"coalesce({work.tasks:d})"
    judged = (tables.COMPACTION_SQL if work.ends_lifetimes else _ALL_KEPT).format(
        events=_accepted_events(json.dumps(known), spread, lanes)
    )
    return events.sparkSession.sql(f"""
        select {"" if work.tasks > 1 else "/*+ coalesce(1) */"} *
        from ({_events_sql(judged, stamp.writer)} union all {_aside_sql(aside, stamp)})
        sort by {tables.PARTITION}, {tables.GROUP}, epoch, sequence
    """)


def aside_rows(spark: SparkSession, aside: Sequence[AsideRow], stamp: Stamp) -> DataFrame:
    """The rows of a batch that has no events."""
    return spark.sql(_aside_sql(aside, stamp))


def _accepted_events(spans: str, spread: str, lanes: int) -> str:
    """The events of accepted frames. Only the keys are unpacked, to keep the windows narrow."""
    numbers = "".join(f"{name}: bigint, " for name in (*Span.__annotations__, "batch", "lane"))
    known = f"from_json({_text(spans)}, 'map<string, array<struct<{numbers}name: string>>>')"
    own = f"try_element_at({known}, topic)"
    return f"""
        select /*+ {spread} */
            epoch, span.cut, span.lane + pmod(hash(event.key), {lanes:d}) as lane,
            event.sequence, event.kind, event.destination, event.key,
            event.fresh, event.gone, event.piece,
            event, struct(span.name, span.batch, offset, log_time) as source
        from (
            select *, get(filter({own}, s -> offset between s.low and s.high), 0) as span
            from decoded
        )
        where span is not null
    """


def _events_sql(judged: str, writer: str) -> str:
    columns = {
        "fate": "if(died is null or audit, 'kept', 'dropped')",
        tables.GROUP: "source.name",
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


def _aside_sql(aside: Sequence[AsideRow], stamp: Stamp) -> str:
    rows = json.dumps([{**row, "fate": "aside", **stamp._asdict()} for row in aside])
    return f"select inline(from_json({_text(rows)}, 'array<struct<{_ROW}>>'))"


def _schema_json() -> str:
    def without_doc(node: dict[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in node.items() if key != "doc"}

    return json.dumps(json.loads(json.dumps(records.RECORD_SCHEMA), object_hook=without_doc))


def _text(text: str) -> str:
    """Any text as an SQL constant. In hex, no quote, backslash or ${variable} in it can act."""
    return f"cast(X'{text.encode().hex()}' as string)"
