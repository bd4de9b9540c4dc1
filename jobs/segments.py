"""Turns a range of a Delta table into the parts that a standby applies.

The rows that Spark kept are compacted once more, across the whole range, by their keys alone.
DuckDB does that in a fixed amount of memory, and bodies are then read one part at a time.
"""

import contextlib
import itertools
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from mqtwin.connectors.delta import EventTable, arrow_schema, quoted
from mqtwin.connectors.scratch import scratch_database
from mqtwin.schemas import records, tables
from mqtwin.schemas.records import Header
from mqtwin.schemas.route import Leg, refuse_below

PART_BYTES = 4 << 20
_EVENT_BYTES = 512  # what an event costs beside its body
_KEY_COLUMNS = ("epoch", "sequence", "kind", "destination", "key", "fresh", "gone", "piece")
_KEYS = arrow_schema((*_KEY_COLUMNS, "size", "pieces"))
_EVENTS = arrow_schema(tables.EVENT_COLUMNS)

_JUDGED = tables.COMPACTION_SQL.format(events="select *, 0 as lane, $cut as cut from keys")
# A part is a stretch of rows of bounded size, counting those that it must read only to skip.
_PLAN = f"""
    with judged as ({_JUDGED}),
    slim as (
        select sequence, audit, audit or (died is null and kind != 'audit') as wanted,
            size // greatest(pieces, 1) + {_EVENT_BYTES} as bytes
        from judged
    ),
    parted as (
        select *, sum(bytes) over (order by sequence rows unbounded preceding) // $bytes as part
        from slim
    )
    select part::bigint, sequence, audit from parted where wanted order by sequence
"""


@dataclass(frozen=True)
class Part:
    """What a standby must apply to get from where it is to sequence `last`."""

    last: int
    records: list[bytes]
    counts: Counter[str] = field(default_factory=Counter, compare=False)
    """Its events by destination, where they are known."""


class Planner:
    """Holds the DuckDB connection, which is slow to open."""

    def __init__(self, part_bytes: int = PART_BYTES) -> None:
        self._part_bytes = part_bytes
        self._resources = contextlib.ExitStack()
        self._database = self._resources.enter_context(scratch_database())

    def close(self) -> None:
        self._resources.close()

    def parts(self, table: EventTable, leg: Leg) -> Iterator[Part]:
        """The parts of a leg, the last of which ends at its end. The table must hold it all."""
        _check_whole(table, leg)
        after = leg.after
        held: Part | None = None
        chosen = self._choose(table, leg)
        for _, rows in itertools.groupby(chosen, key=lambda row: row[0]):
            audits = {sequence: audit for _, sequence, audit in rows}
            if held is not None:
                yield held
            events = self._read(table, leg, audits)
            segment = _segment(table.group, leg, after, max(audits), events)
            held = Part(max(audits), [segment], Counter(each["destination"] for each in events))
            after = held.last
        filler = [_segment(table.group, leg, after, leg.until, [])] if after < leg.until else []
        held = held or Part(after, [])
        yield Part(leg.until, [*held.records, *filler], held.counts)

    def _choose(self, table: EventTable, leg: Leg) -> Iterator[tuple[int, int, bool]]:
        owed = tables.owed(leg.epoch, leg.after, leg.after, leg.until)
        kind = "case when audit then 'audit' else kind end as kind"
        columns = ", ".join(kind if name == "kind" else f'"{name}"' for name in _KEYS.names)
        failures: list[Exception] = []

        def keys() -> Iterator[pa.RecordBatch]:
            try:
                for batch in table.scan(columns, owed):
                    yield batch.cast(_KEYS)
            except Exception as failure:  # DuckDB would keep only its text
                failures.append(failure)

        self._database.register("keys", pa.RecordBatchReader.from_batches(_KEYS, keys()))
        self._database.execute(_PLAN, {"cut": leg.until, "bytes": self._part_bytes})
        while True:
            rows = self._database.fetchmany(8192)
            if failures:
                raise failures[0]
            if not rows:
                return
            yield from rows

    def _read(self, table: EventTable, leg: Leg, audits: dict[int, bool]) -> list[dict[str, Any]]:
        owed = tables.owed(leg.epoch, leg.after, min(audits) - 1, max(audits))
        wanted = pa.array(audits, pa.int64())
        events: list[dict[str, Any]] = []
        for batch in table.scan(quoted(_EVENTS.names), owed):
            events += batch.cast(_EVENTS).filter(pc.is_in(batch["sequence"], wanted)).to_pylist()
        events.sort(key=lambda event: event["sequence"])
        if [event["sequence"] for event in events] != list(audits):
            raise table.tampered(leg)
        for event in events:
            if audits[event["sequence"]]:
                event.update(kind="audit", body=b"", size=0, pieces=1)
        return events


def _check_whole(table: EventTable, leg: Leg) -> None:
    """Compaction leaves gaps in what is sent, so a missing row would not show there."""
    refuse_below(table.floor.position, leg)
    if table.count(tables.events_of(leg)) != leg.until - leg.after:
        raise table.tampered(leg)


def _segment(group: str, leg: Leg, after: int, last: int, events: list[dict[str, Any]]) -> bytes:
    return records.encode(Header("segment", group, "", leg.epoch, after + 1, last), events)
