"""Turns a range of a Delta table into the parts that a standby applies.

The rows that Spark kept are compacted once more, across the whole range, by their keys alone.
DuckDB does that in a fixed amount of memory, and bodies are then read one part at a time.
"""

import contextlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc

from mqtwin.connectors.delta.event_table import EventTable, arrow_schema
from mqtwin.connectors.scratch import load, scratch_database, scratch_failures
from mqtwin.protocol.route import refuse_below
from mqtwin.schemas import columns, tables
from mqtwin.schemas.errors import UnavailableError
from mqtwin.schemas.positions import EpochRange
from mqtwin.schemas.records import Header

PART_BYTES = 4 << 20
_EVENT_BYTES = 512  # what an event costs beside its body
_KEY_COLUMNS = ("epoch", "sequence", "kind", "destination", "key", "fresh", "gone", "piece")
_KEYS = arrow_schema((*_KEY_COLUMNS, "size", "pieces"))
_EVENTS = arrow_schema(tables.EVENT_COLUMNS)
_AUDIT = {"kind": "audit", "body": b"", "size": 0, "pieces": 1}

# Most of a backlog is keys with one add and then its last remove. The rule would drop each such
# pair, and needs to see only every producer's highest. Grouping finds them without a sort.
_THINNED = """
    with pairs as materialized (
        select key, split_part(key, ':', -1) as serial,
            min(sequence) as born, max(sequence) as died
        from keys group by destination, key
        having count(*) = 2
            and born = min(sequence) filter (kind = 'add' and fresh and piece = 0)
            and died = max(sequence) filter (kind = 'remove' and gone)
    ),
    highest as (
        select arg_max(born, try_cast(serial as bigint)) as born
        from pairs group by left(key, length(key) - length(serial))
    )
    select *, 0 as lane, {cut:d} as cut from keys
    anti join (select unnest([born, died]) as sequence from pairs anti join highest using (born))
    using (sequence)
"""
# A part is a stretch of rows of bounded size, counting those that it must read only to skip.
_PLAN = f"""
    with wanted as (
        select sequence, audit from ({tables.COMPACTION_SQL.format(events=_THINNED)})
        where audit or (died is null and kind != 'audit')
    ),
    parted as (
        select sequence, sum(size // greatest(pieces, 1) + {_EVENT_BYTES})
            over (order by sequence rows unbounded preceding) // {{bytes:d}} as part
        from keys
    )
    select part::bigint as part, sequence, audit
    from parted inner join wanted using (sequence) order by sequence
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
        with scratch_failures():
            self._database = self._resources.enter_context(scratch_database())

    def close(self) -> None:
        with contextlib.suppress(UnavailableError), scratch_failures():
            self._resources.close()

    def parts(self, table: EventTable, leg: EpochRange) -> Iterator[Part]:
        """The parts of a leg, the last of which ends at its end. The table must hold it all."""
        _check_whole(table, leg)
        after = leg.after
        for chosen, is_last in self._choices(table, leg):
            events = _read(table, leg, chosen)
            last = leg.until if is_last else chosen["sequence"][-1].as_py()
            counts = pc.value_counts(events["destination"]).to_pylist()
            header = Header("segment", table.group, "", leg.epoch, after + 1, last)
            segments = [columns.encode(header, events)] if after < last else []
            yield Part(last, segments, Counter({each["values"]: each["counts"] for each in counts}))
            after = last

    def _choices(self, table: EventTable, leg: EpochRange) -> Iterator[tuple[pa.Table, bool]]:
        with scratch_failures():
            yield from self._choose(table, leg)

    def _choose(self, table: EventTable, leg: EpochRange) -> Iterator[tuple[pa.Table, bool]]:
        """Each part's sequences, and whether it is the last. There is at least one, if empty."""
        owed = tables.owed(leg.epoch, leg.after, leg.after, leg.until)
        kind = "case when audit then 'audit' else kind end as kind"
        names = ", ".join(kind if name == "kind" else f'"{name}"' for name in _KEYS.names)
        batches = (batch.cast(_KEYS) for batch in table.scan(names, owed))
        load(self._database, "keys", _KEYS, batches)
        sql = _PLAN.format(cut=leg.until, bytes=self._part_bytes)
        plan = self._database.sql(sql).to_arrow_reader(8192)
        held = plan.schema.empty_table()
        for batch in plan:
            held = pa.concat_tables([held, pa.Table.from_batches([batch])])
            while held["part"][0] != held["part"][-1]:
                size = pc.sum(pc.equal(held["part"], held["part"][0])).as_py()
                yield held.slice(0, size), False
                held = held.slice(size)
        self._database.execute("drop table keys")
        yield held, True


def _read(table: EventTable, leg: EpochRange, chosen: pa.Table) -> pa.Table:
    if not len(chosen):
        return _EVENTS.empty_table()
    wanted, audit = chosen["sequence"].combine_chunks(), chosen["audit"]
    owed = tables.owed(leg.epoch, leg.after, wanted[0].as_py() - 1, wanted[-1].as_py())
    batches = table.read(_EVENTS.names, owed)
    events = pa.Table.from_batches(
        (batch.filter(pc.is_in(batch["sequence"], wanted)) for batch in batches), _EVENTS
    ).sort_by("sequence")
    is_whole = not any(column.null_count for column in events.columns)
    if not (is_whole and events["sequence"].combine_chunks().equals(wanted)):
        raise table.tampered(leg)
    if pc.any(audit).as_py():
        for name, value in _AUDIT.items():
            changed = pc.if_else(audit, pa.scalar(value, events[name].type), events[name])
            events = events.set_column(_EVENTS.get_field_index(name), name, changed)
    return events


def _check_whole(table: EventTable, leg: EpochRange) -> None:
    """Compaction leaves gaps in what is sent, so a missing row would not show there."""
    refuse_below(table.floor.position, leg)
    if table.count(tables.events_of(leg)) != leg.until - leg.after:
        raise table.tampered(leg)
