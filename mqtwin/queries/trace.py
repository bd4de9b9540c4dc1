"""Every event of a message, from the history: what `mqtwin trace` shows."""

from dataclasses import dataclass
from typing import Any

from mqtwin.connectors.delta.event_table import EventTable
from mqtwin.protocol.ledger import Epoch
from mqtwin.queries import lifetimes
from mqtwin.queries.blanks import blanks, refuse_unless_known
from mqtwin.schemas import tables
from mqtwin.schemas.durations import describe_time
from mqtwin.schemas.errors import CannotTellError, MqtwinError, SettingsError
from mqtwin.schemas.positions import Position
from mqtwin.schemas.records import now_ms
from mqtwin.schemas.settings import Settings

MAX_MESSAGES = 1000
UNKNOWN = "unknown"
"""The event of a message that was pending where the history is not whole."""
SEARCHED_CHARS = 1024  # the plugin cuts an id there
_COLUMNS = (
    "epoch",
    "sequence",
    "time",
    "kind",
    "destination",
    "key",
    "message_id",
    "correlation_id",
    "holders",
    "subscription",
    "unmatched",
    "gone",
    "retroactive",
    "died",
)


@dataclass(frozen=True)
class Step:
    time: str
    position: str
    event: str
    destination: str
    message_id: str
    correlation_id: str
    subscriptions: list[str]
    compacted: bool
    """True if Spark dropped the event, so that no standby had to apply it."""


def trace(settings: Settings, table: EventTable, identifier: str) -> list[Step]:
    """Every event of the messages that have a message or correlation id, in order."""
    if not identifier:
        raise SettingsError("the id is empty", next_step="give a message id or a correlation id")
    asked_ms, is_behind = now_ms(), False
    try:
        refuse_unless_known(settings, table, asked_ms)
    except CannotTellError:
        is_behind = True
    ledger = table.refresh().ledger
    history = lifetimes.within(ledger, 0, ledger.cut)
    losses = [each for each in blanks(table, ledger, table.floor.time) if each.is_loss]
    wanted = tables.text(identifier[:SEARCHED_CHARS])
    matches = f'message_id = {wanted} or correlation_id = {wanted} or "key" = {wanted}'
    found = table.query(
        f"select distinct \"key\" from events where {history} and kind = 'add' and ({matches}) "
        f"limit {MAX_MESSAGES + 1}"
    )
    keys = [key for batch in found for key in batch["key"].to_pylist()]
    if not keys:
        floor = table.floor
        since = f", which is trimmed up to {describe_time(floor.time)}" if floor.time else ""
        absent = (
            f"no message has the id or correlation id {identifier[:200]!r} in the history{since}"
        )
        if is_behind:
            raise CannotTellError(
                f"{absent}, but that does not reach the present", next_step="see `mqtwin status`"
            )
        reason = f"{absent}, and {losses[-1]}" if losses else absent
        raise MqtwinError(reason, next_step="check the id")
    if len(keys) > MAX_MESSAGES:
        raise SettingsError(
            f"over {MAX_MESSAGES} messages have that id", next_step="trace one message id"
        )
    rows = _rows(table, f'{history} and "key" in ({", ".join(map(tables.text, keys))})')
    destinations = ", ".join(map(tables.text, {row["destination"] for row in rows}))
    rows += _rows(
        table,
        f"{history} and destination in ({destinations}) and "
        "(kind in ('delete', 'unsubscribe') or (kind = 'subscribe' and retroactive))",
    )
    rows += _rows(table, f"{history} and fate = 'kept' and kind in ('seed', 'seeded')")
    for epoch in ledger.epochs:
        if (ledger.fault if epoch is ledger.epoch else epoch.fault) and (
            times := [each.after for each in losses if each.after >= epoch.began]
        ):
            rows.append(_gap_after(epoch, times[0]))
    if is_behind:
        rows.append(_gap_after(ledger.epoch, asked_ms))
    return _steps_of(sorted(rows, key=lambda row: (row["epoch"], row["sequence"])))


def _gap_after(epoch: Epoch, time_ms: int) -> dict[str, Any]:
    end = {"epoch": epoch.number, "sequence": epoch.head + 1, "time": time_ms}
    return {**dict.fromkeys(_COLUMNS), **end, "kind": "gap"}


def _rows(table: EventTable, condition: str) -> list[dict[str, Any]]:
    """One row for each event. A large message has several pieces, whose holders are joined."""
    events: dict[tuple[int, int], dict[str, Any]] = {}
    batches = table.read((*_COLUMNS, "piece"), condition)
    rows = [row for batch in batches for row in batch.to_pylist()]
    for row in sorted(rows, key=lambda row: (row["epoch"], row["sequence"])):
        first = row["epoch"], row["sequence"] - row["piece"]
        if first in events:
            events[first]["holders"] += row["holders"]
        else:
            events[first] = row
    return list(events.values())


def _steps_of(rows: list[dict[str, Any]]) -> list[Step]:
    pending: dict[tuple[str, str], dict[str, Any]] = {}
    steps: list[Step] = []
    seed_epoch = None

    def add_step(row: dict[str, Any], add: dict[str, Any], event: str, names: list[str]) -> None:
        steps.append(
            Step(
                time=describe_time(row["time"]),
                position=str(Position(row["epoch"], row["sequence"])),
                event=event,
                destination=row["destination"],
                message_id=add["message_id"],
                correlation_id=add["correlation_id"],
                subscriptions=names,
                compacted=row["died"] is not None,
            )
        )

    for row in rows:
        kind, where, name = row["kind"], (row["destination"], row["key"]), row["subscription"]
        if kind == "seed":
            seed_epoch = row["epoch"]
        elif kind in ("seeded", "gap"):
            seed_epoch = None
            for where, add in list(pending.items()):
                if kind == "gap" or add["epoch"] < row["epoch"]:  # the seed does not have it
                    add_step({**row, "destination": where[0]}, pending.pop(where), UNKNOWN, [])
        elif kind == "add":
            pending[where] = {**row, "holders": set(row["holders"])}
            add_step(
                row, row, "in a seed" if row["epoch"] == seed_epoch else "stored", row["holders"]
            )
        elif kind == "update" and where in pending:
            add_step(row, pending[where], "updated", [])
        elif kind == "audit" and where in pending:  # id-only: removed before the seed reached it
            add_step(row, pending.pop(where), "removed", [])
        elif kind == "remove" and where in pending:
            event = "not selected" if row["unmatched"] else "removed"
            add_step(row, pending[where], event, [name] if name else [])
            pending[where]["holders"].discard(name)
            if row["gone"]:
                del pending[where]
        elif not row["key"]:
            for where, add in list(pending.items()):
                if where[0] != row["destination"]:
                    continue
                if kind == "delete":
                    add_step(row, add, "destination deleted", [])
                    del pending[where]
                elif kind == "subscribe" and add["holders"]:
                    add["holders"].add(name)
                    add_step(row, add, "subscribed", [name])
                elif name in add["holders"]:
                    add["holders"].remove(name)
                    add_step(row, add, "unsubscribed", [name])
    return steps
