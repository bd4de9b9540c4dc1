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

from mqtwin.connectors.delta.event_table import EventTable
from mqtwin.connectors.delta.table import arrow_schema
from mqtwin.connectors.scratch import load, scratch_database, scratch_failures
from mqtwin.protocol.route import refuse_below
from mqtwin.runtime.logs import log
from mqtwin.schemas import columns, tables
from mqtwin.schemas.errors import UnavailableError
from mqtwin.schemas.positions import EpochRange
from mqtwin.schemas.records import Header

PART_BYTES = 4 << 20
_EVENT_BYTES = 512  # what an event costs beside its body
_KEY_COLUMNS = ("epoch", "sequence", "kind", "destination", "key", "fresh", "gone", "piece")
_KEYS = arrow_schema((*_KEY_COLUMNS, "size", "pieces"))
_EVENTS = arrow_schema(tables.EVENT_COLUMNS)
_ID_ONLY_EVENT = {"kind": "audit", "body": b"", "size": 0, "pieces": 1}

# Most of a backlog is keys with one add and then its last remove. The compaction rule would drop
# each such pair, and needs to see only each producer's highest id, which it keeps as an id-only
# event. Grouping finds the other pairs without a sort.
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
    """The number of its events for each destination; empty for raw frames."""


class Planner:
    """Splits ranges into parts. Reuse one planner: its DuckDB connection is slow to open."""

    def __init__(self, part_bytes: int) -> None:
        self._part_bytes = part_bytes
        self._resources = contextlib.ExitStack()
        with scratch_failures():
            self._database = self._resources.enter_context(scratch_database())

    def close(self) -> None:
        with contextlib.suppress(UnavailableError), scratch_failures():
            self._resources.close()

    def parts(self, table: EventTable, epoch_range: EpochRange) -> Iterator[Part]:
        """A range's parts in order, the last ending where it ends. The table must have it all."""
        _check_whole(table, epoch_range)
        log.debug(
            "group %s: planning epoch %d, sequences %d to %d",
            table.group,
            epoch_range.epoch,
            epoch_range.after + 1,
            epoch_range.until,
        )
        after = epoch_range.after
        for chosen, is_last in self._choices(table, epoch_range):
            last = epoch_range.until if is_last else chosen["sequence"][-1].as_py()
            events = _read(table, epoch_range, chosen)
            span = EpochRange(epoch_range.epoch, after, last)
            yield part_of(table.group, span, events, chosen["audit"])
            after = last

    def _choices(
        self, table: EventTable, epoch_range: EpochRange
    ) -> Iterator[tuple[pa.Table, bool]]:
        with scratch_failures():
            yield from self._choose(table, epoch_range)

    def _choose(
        self, table: EventTable, epoch_range: EpochRange
    ) -> Iterator[tuple[pa.Table, bool]]:
        """Each part's sequences, and whether it is the last. There is always at least one part."""
        owed = tables.owed(
            epoch_range.epoch, epoch_range.after, epoch_range.after, epoch_range.until
        )
        kind = "case when audit then 'audit' else kind end as kind"
        names = ", ".join(kind if name == "kind" else f'"{name}"' for name in _KEYS.names)
        batches = (batch.cast(_KEYS) for batch in table.scan(names, owed))
        load(self._database, "keys", _KEYS, batches)
        sql = _PLAN.format(cut=epoch_range.until, bytes=self._part_bytes)
        plan = self._database.sql(sql).to_arrow_reader(8192)
        unsent = plan.schema.empty_table()
        for batch in plan:
            unsent = pa.concat_tables([unsent, pa.Table.from_batches([batch])])
            while unsent["part"][0] != unsent["part"][-1]:
                size = pc.sum(pc.equal(unsent["part"], unsent["part"][0])).as_py()
                yield unsent.slice(0, size), False
                unsent = unsent.slice(size)
        self._database.execute("drop table keys")
        yield unsent, True


def part_of(group: str, span: EpochRange, events: pa.Table, id_only: pa.ChunkedArray) -> Part:
    """One segment of events, in order. Of those that `id_only` marks, it has only the ids."""
    if pc.any(id_only).as_py():
        for name, value in _ID_ONLY_EVENT.items():
            changed = pc.if_else(id_only, pa.scalar(value, events[name].type), events[name])
            events = events.set_column(events.schema.get_field_index(name), name, changed)
    log.debug("group %s: the part %s has %d events after compaction", group, span, len(events))
    header = Header("segment", group, "", span.epoch, span.after + 1, span.until)
    segments = [columns.encode(header, events)] if span.after < span.until else []
    counts = pc.value_counts(events["destination"]).to_pylist()
    return Part(span.until, segments, Counter({each["values"]: each["counts"] for each in counts}))


def _read(table: EventTable, epoch_range: EpochRange, chosen: pa.Table) -> pa.Table:
    if not len(chosen):
        return _EVENTS.empty_table()
    wanted = chosen["sequence"].combine_chunks()
    owed = tables.owed(
        epoch_range.epoch, epoch_range.after, wanted[0].as_py() - 1, wanted[-1].as_py()
    )
    batches = table.read(_EVENTS.names, owed)
    events = pa.Table.from_batches(
        (batch.filter(pc.is_in(batch["sequence"], wanted)) for batch in batches), _EVENTS
    ).sort_by("sequence")
    is_whole = not any(column.null_count for column in events.columns)
    if not (is_whole and events["sequence"].combine_chunks().equals(wanted)):
        raise table.tampered(epoch_range)
    return events


def _check_whole(table: EventTable, epoch_range: EpochRange) -> None:
    """Compaction leaves gaps in what is sent, so a missing row would not show there."""
    refuse_below(table.floor.position, epoch_range)
    if table.count(tables.events_of(epoch_range)) != epoch_range.until - epoch_range.after:
        raise table.tampered(epoch_range)
