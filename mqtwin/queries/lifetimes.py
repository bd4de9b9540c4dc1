"""What was pending at a position, worked out from the history's keys in a fixed amount of memory.

A message is pending from its newest fresh add until a remove that leaves no holder, or the deletion
of its destination. In a topic it also ends when the last subscription that holds it does.
"""

import itertools
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
from duckdb import DuckDBPyConnection

from mqtwin.connectors.delta.event_table import EventTable
from mqtwin.connectors.delta.table import arrow_schema
from mqtwin.connectors.scratch import load
from mqtwin.protocol.ledger import Ledger
from mqtwin.schemas import tables
from mqtwin.schemas.positions import PLACE, Position
from mqtwin.schemas.tables import Moment

KEYS = (
    "fate",
    "batch",
    "epoch",
    "sequence",
    "kind",
    "commit_end",
    "time",
    "destination",
    "key",
    "fresh",
    "gone",
    "holders",
    "subscription",
    "retroactive",
    "piece",
    "pieces",
)
_HISTORY = tables.VIEWS["history"]
_HOLDINGS = pa.schema({"born": pa.int64(), "subscription": pa.string()})
_CHUNK_ROWS = 8192

_UNENDED = """
    create or replace table unended as
    with newest as (
        select destination, key,
            max(place) filter (kind = 'add' and fresh and piece = 0) as born,
            max(place) filter (kind in ('add', 'update') and piece = 0) as written,
            max(place) filter (kind = 'remove' and gone) as ended
        from chosen where key != '' group by all
    ),
    deleted as (
        select destination, max(place) as deleted from chosen where kind = 'delete' group by all
    )
    select destination, key, born, written from newest left join deleted using (destination)
    where born > greatest(coalesce(ended, 0), coalesce(deleted, 0))
"""
_TOPIC_EVENTS = """
    select born, destination, place, kind, subscription, holders
    from unended join chosen using (destination, key)
    where destination like 'topic://%' and place >= born and (kind = 'remove' or fresh)
    order by born, place
"""
# Only the subscription changes that can alter who holds a pending message. Many cannot, because a
# broker unsubscribes from every topic at once.
_CHANGES = """
    create or replace table changes as
    with gains as (
        select destination, unnest(holders) as subscription, born
        from unended join chosen using (destination, key)
        where destination like 'topic://%' and kind = 'add' and place >= born
        union all
        select destination, subscription, oldest
        from chosen join (select destination, min(born) as oldest from unended group by all)
            using (destination)
        where kind = 'subscribe' and retroactive
    )
    select destination, place, kind, subscription
    from chosen join (select destination, subscription, min(born) as since from gains group by all)
        using (destination, subscription)
    where place > since and (kind = 'unsubscribe' or (kind = 'subscribe' and retroactive))
"""
NEEDED = """
    select chosen.* from chosen left join living using (destination, key)
    where (key != '' and place >= born) or kind in ('seed', 'seeded')
        or place in (select place from changes)
        or place in (
            select max(place) from chosen
                left join (
                    select destination, max(place) as deleted from chosen where kind = 'delete'
                    group by all
                ) using (destination)
            where key = '' and place > coalesce(deleted, 0) group by destination, subscription
            having arg_max(kind, place) in ('create', 'subscribe')
        )
"""
"""After `settle`: the rows that must be kept for `settle` to stay right, whatever follows them."""


def last_commit(table: EventTable, condition: str) -> Moment | None:
    """The newest commit that meets a condition. It may lie inside a seed."""
    row = table.first(
        f"select epoch, sequence, time from events where {_HISTORY} and commit_end "
        f"and {condition} order by epoch desc, sequence desc"
    )
    return None if row is None else Moment(Position(row["epoch"], row["sequence"]), row["time"])


def lineage(table: EventTable, ledger: Ledger, position: Position) -> str | None:
    """The condition for the events that make the state at a position. None inside a seed."""
    seed = table.first(
        f"select epoch, kind from events where fate = 'kept' and kind in ('seed', 'seeded') "
        f"and {tables.up_to(position)} order by epoch desc, sequence desc"
    )
    if seed is not None and seed["kind"] == "seed":
        return None
    return within(ledger, seed["epoch"] if seed else 0, position)


def within(ledger: Ledger, first_epoch: int, position: Position) -> str:
    """An epoch that has ended may have part of a commit after its cut, which never took effect."""
    torn = "".join(
        f" and not (epoch = {each.number:d} and sequence > {each.cut:d})"
        for each in ledger.epochs
        if each.number < position.epoch and each.head > each.cut
    )
    return f"{_HISTORY} and epoch >= {first_epoch:d} and {tables.up_to(position)}{torn}"


def load_keys(database: DuckDBPyConnection, name: str, table: EventTable, condition: str) -> None:
    load(database, name, arrow_schema(KEYS), table.read(KEYS, condition))


def settle(database: DuckDBPyConnection, events: str) -> None:
    """From a query of KEYS, make `living`, a row for each pending message, and `holdings`.

    `living` has the places of a message's add (`born`) and of its newest body (`written`).
    `holdings` has each subscription that holds a topic's message.
    """
    database.execute(f"create or replace view chosen as select *, {PLACE} as place from ({events})")
    database.execute(_UNENDED)
    database.execute(_CHANGES)
    with database.cursor() as reader:
        load(database, "holdings", _HOLDINGS, _holdings(reader))
    database.execute("""
        create or replace table living as from unended
        where destination not like 'topic://%' or born in (select born from holdings)
    """)


def _holdings(reader: DuckDBPyConnection) -> Iterator[pa.RecordBatch]:
    changes: dict[str, list[tuple[int, str, str]]] = {}
    for destination, *change in reader.execute("from changes order by place").fetchall():
        changes.setdefault(destination, []).append(tuple(change))
    reader.execute(_TOPIC_EVENTS)
    rows = itertools.chain.from_iterable(iter(lambda: reader.fetchmany(_CHUNK_ROWS), []))
    found: list[dict[str, Any]] = []
    for (born, destination), group in itertools.groupby(rows, key=lambda row: row[:2]):
        own = list(group)
        holding = {name for *_, kind, _, holders in own if kind == "add" for name in holders}
        later = [change for change in changes.get(destination, []) if change[0] > born]
        for _, kind, name in sorted([row[2:5] for row in own if row[3] == "remove"] + later):
            if kind != "subscribe":
                holding.discard(name)
            elif holding:  # a retroactive subscription gets what another still holds
                holding.add(name)
        found += [{"born": born, "subscription": name} for name in holding]
        if len(found) >= _CHUNK_ROWS:
            yield pa.RecordBatch.from_pylist(found, _HOLDINGS)
            found = []
    yield pa.RecordBatch.from_pylist(found, _HOLDINGS)
