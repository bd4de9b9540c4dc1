"""The messages that were pending in a group at a past time."""

import contextlib
from collections.abc import Iterator

from duckdb import DuckDBPyConnection

from mqtwin.connectors.delta.event_table import EventTable
from mqtwin.connectors.scratch import scratch_database
from mqtwin.queries import lifetimes
from mqtwin.queries.blanks import refuse_unless_known
from mqtwin.schemas import tables
from mqtwin.schemas.durations import describe_time
from mqtwin.schemas.errors import CannotTellError, SettingsError
from mqtwin.schemas.records import now_ms
from mqtwin.schemas.settings import Settings
from mqtwin.schemas.tables import Moment


def qualified(destination: str) -> str:
    """A name without queue:// or topic:// is taken as a queue."""
    is_qualified = destination.startswith(("queue://", "topic://"))
    return destination if is_qualified else f"queue://{destination}"


@contextlib.contextmanager
def state_at(
    settings: Settings, table: EventTable, time_ms: int | None, destination: str | None = None
) -> Iterator[tuple[Moment, DuckDBPyConnection]]:
    """The last commit up to a time, and a database with its `living` and `holdings`."""
    if time_ms is not None and time_ms > now_ms():
        raise SettingsError(
            f"{describe_time(time_ms)} is still to come", next_step="choose a past time"
        )
    table.refresh()
    if time_ms is None or time_ms >= table.floor.time:
        refuse_unless_known(settings, table, time_ms)
    ledger, floor = table.refresh().ledger, table.floor
    if time_ms is not None and time_ms < floor.time:
        raise SettingsError(
            f"the history is trimmed up to {describe_time(floor.time)}",
            next_step="choose a later time",
        )
    found = lifetimes.last_commit(table, "true" if time_ms is None else f"time <= {time_ms:d}")
    moment = max(found or Moment(), floor)
    if moment == Moment():
        first = table.first(f"select min(time) as time from events where {tables.VIEWS['history']}")
        if first is None or first["time"] is None:
            raise CannotTellError("the history has no events yet", next_step="see `mqtwin status`")
        raise SettingsError(
            f"the history begins at {describe_time(first['time'])}", next_step="choose a later time"
        )
    condition = lifetimes.lineage(table, ledger, moment.position)
    if condition is None:
        raise CannotTellError(
            f"a seed was being copied at {describe_time(moment.time)}, so the history has only "
            "part of that state",
            next_step="choose a time before or after it",
        )
    if destination is not None:
        condition += f" and destination = {tables.text(qualified(destination))}"
    with scratch_database() as database:
        lifetimes.load_keys(database, "past", table, condition)
        lifetimes.settle(database, "from past")
        yield moment, database
