"""Reads the pending messages themselves from the history, after `lifetimes.settle`."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from duckdb import DuckDBPyConnection

from mqtwin.connectors.delta.event_table import EventTable, places_of
from mqtwin.schemas import tables
from mqtwin.schemas.errors import IntegrityError
from mqtwin.schemas.positions import Position

_PAGE_MESSAGES = 2000
_READ_BYTES = 4 << 20

Row = dict[str, Any]

_STRUCTURE = """
    select max(place) as written, arg_max(pieces, place), []::varchar[] from chosen
    where destination = $destination and key = '' and piece = 0 and kind != 'delete' and place > (
        select coalesce(max(place), 0) from chosen
        where destination = $destination and kind = 'delete'
    )
    group by subscription having arg_max(kind, place) != 'unsubscribe' order by written
"""
_MESSAGES = """
    select written, pieces, coalesce(held.names, []::varchar[])
    from living join chosen on place = written
    left join (
        select born, list(subscription order by subscription) as names from holdings group by born
    ) held using (born)
    where living.destination = $destination order by born
"""


def bodies(
    table: EventTable, database: DuckDBPyConnection, destination: str, subscription: str | None
) -> Iterator[bytes | None]:
    """A destination's messages in order; with `subscription`, only those that wait for it.

    None stands for a message that has been erased.
    """
    database.execute(
        """select written, pieces from living join chosen on place = written
        where $name is null or born in (select born from holdings where subscription = $name)
        order by born""",
        {"name": subscription},
    )
    for _, pieces in _selected(table, database, destination, ["body"]):
        yield None if _is_erased(pieces) else b"".join(piece["body"] for piece in pieces)


def as_events(table: EventTable, database: DuckDBPyConnection, destination: str) -> Iterator[Row]:
    """The events that give an empty store this destination, its subscriptions and its messages."""
    for query in (_STRUCTURE, _MESSAGES):
        database.execute(query, {"destination": destination})
        for found, pieces in _selected(table, database, destination, list(tables.EVENT_COLUMNS)):
            if _is_erased(pieces):
                raise IntegrityError(
                    f"a message of {destination} has been erased", next_step="run `mqtwin reseed`"
                )
            for piece in pieces:
                kind = "add" if piece["key"] else piece["kind"]  # its newest body may be an update
                yield piece | {"kind": kind, "holders": found[2]}


def _is_erased(pieces: list[Row]) -> bool:
    return any(piece["body"] is None for piece in pieces)


def _selected(
    table: EventTable, database: DuckDBPyConnection, destination: str, names: Sequence[str]
) -> Iterator[tuple[tuple[Any, ...], list[Row]]]:
    """Each row of the last query, which begins with a place and a count of pieces, and the pieces.

    They are read a few MiB at a time, so that a page of big messages is never all in memory.
    """
    while page := database.fetchmany(_PAGE_MESSAGES):
        sizes = _rows_at(table, destination, ["size"], [found[0] for found in page])
        totals = itertools.accumulate(sizes[found[0]]["size"] for found in page)
        for _, part in itertools.groupby(
            zip(page, totals, strict=True), lambda x: x[1] // _READ_BYTES
        ):
            spans = [(found, range(found[0], found[0] + found[1])) for found, _ in part]
            rows = _rows_at(table, destination, names, [at for _, span in spans for at in span])
            yield from ((found, [rows[at] for at in span]) for found, span in spans)


def _rows_at(
    table: EventTable, destination: str, names: Sequence[str], places: list[int]
) -> dict[int, Row]:
    first, last = Position.at(min(places) - 1), Position.at(max(places))
    condition = (
        f"{tables.VIEWS['history']} and destination = {tables.text(destination)}"
        f" and {tables.after(first)} and {tables.up_to(last)}"
    )
    found: dict[int, Row] = {}
    for batch in table.read(list(dict.fromkeys(("epoch", "sequence", *names))), condition):
        batch_places = places_of(batch)
        is_wanted = pc.is_in(batch_places, pa.array(places, pa.int64()))
        rows = batch.filter(is_wanted).select(names).to_pylist()
        found.update(zip(batch_places.filter(is_wanted).to_pylist(), rows, strict=True))
    if len(found) != len(places):
        raise IntegrityError(
            f"{table.location} lacks part of a message", next_step="run `mqtwin audit --full`"
        )
    return found
