"""`mqtwin erase`: takes the bodies of some consumed messages out of the history and its old files.

A message that is still pending anywhere is left, and named. So is one that a site has yet to be
told is consumed, because that site may still need the body.
"""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

from mqtwin.connectors.delta.event_table import EventTable
from mqtwin.connectors.delta.logbook import Deed, Entry
from mqtwin.connectors.delta.storage import Folder
from mqtwin.connectors.delta.table_files import IN_FLIGHT_SECONDS, TableFiles
from mqtwin.connectors.delta.table_lock import TableLock
from mqtwin.connectors.kafka.kafka_log import KafkaLog
from mqtwin.connectors.scratch import scratch_database
from mqtwin.jobs.upkeep import erasing, trimming
from mqtwin.monitor.survey import ANSWER_SECONDS
from mqtwin.monitor.wait import wait
from mqtwin.queries.trace import SEARCHED_CHARS
from mqtwin.runtime.logs import log
from mqtwin.runtime.recording import record
from mqtwin.schemas import tables
from mqtwin.schemas.control import HOLDING_MESSAGES, PARKED
from mqtwin.schemas.durations import describe_time
from mqtwin.schemas.errors import (
    CannotTellError,
    Exit,
    MqtwinError,
    RefusedError,
    SettingsError,
    UnavailableError,
)
from mqtwin.schemas.positions import Position
from mqtwin.schemas.records import now_ms
from mqtwin.schemas.settings import Settings

MAX_IDS = 1000
MAX_MESSAGES = 10_000
_ON_DISK = ". Its disks may keep the bytes for the topic's `segment.ms` after the send."


class Fate(StrEnum):
    ERASED = "erased"
    PENDING = "pending"
    """Not consumed yet."""
    NEEDED = "needed"
    """Consumed, but a site has not got that far."""
    COPIED = "copied"
    """Erased from the table, but on S3 a file outside it may have the body."""
    ABSENT = "absent"


_EXIT_CODES = {
    Fate.PENDING: Exit.REFUSED,
    Fate.NEEDED: Exit.BEHIND,
    Fate.COPIED: Exit.BEHIND,
    Fate.ABSENT: Exit.FAILED,
}


@dataclass(frozen=True)
class Outcome:
    id: str
    """As it was asked for."""
    message_id: str | None
    fate: Fate
    reason: str | None = None


@dataclass(frozen=True)
class Erased:
    messages: list[Outcome]
    unsearched: dict[str, int]
    """How many scheduled, prepared, retained and parked messages wait. Those have other ids, so
    one of them may be a copy."""
    deleted_files: int
    kafka: str
    """When Kafka's copy of the erased bodies goes, as a sentence."""
    kafka_until: str | None
    """The time from which maintenance trims that copy. None if Kafka has none."""

    @property
    def exit_code(self) -> Exit:
        return max(_EXIT_CODES.get(each.fate, Exit.DONE) for each in self.messages)


def check_ids(ids: Sequence[str]) -> list[str]:
    cleaned = list(dict.fromkeys(each.strip() for each in ids))
    if not all(cleaned):
        raise SettingsError("an id is empty", next_step="give message ids or correlation ids")
    if len(cleaned) > MAX_IDS:
        raise SettingsError(f"there are over {MAX_IDS:,} ids", next_step="give fewer at a time")
    return cleaned


def erase(settings: Settings, group: str, ids: Sequence[str], timeout_seconds: float) -> Erased:
    table = EventTable(settings, group).existing()
    if table.is_unmoved:
        raise RefusedError(f"the history of group {group} has yet to be moved", "run compact")
    behind = ""
    try:
        wait(settings, group, timeout_seconds)
    except MqtwinError as error:
        log.debug("going on with what the history has: %s", error)
        behind = f"; the history may lack the newest events ({error.reason})"
    lock = TableLock(settings)
    with lock.maintaining():
        files = TableFiles(table.stored, lock)
        cut = table.refresh().ledger.cut
        found = _find(table, ids, cut)
        keys = {key for matches in found.values() for key in matches}
        safe, slowest = erasing.passed_by_all(table, trimming.limits(settings, table).needs)
        pending = _pending(table, keys, cut)
        if pending is None:
            raise CannotTellError("a seed is being copied", next_step="run `mqtwin wait` first")
        needed = _needed(table, keys, safe)
        erasable = keys - pending.keys() - needed
        last = _last_record(table, erasable)
        erasure = erasing.Erasure(sorted(erasable), str(safe), table.refresh().ledger.offset)
        erasure.store(Folder(settings, group))
        rows = erasing.rows_of(erasable)
        erasing.erase_ended(table, files, safe, rows)
        unsearched = _unsearched(table, cut)
        # An id that is no longer in the history may still be in a file that trimming replaced.
        deleted_files = files.delete_replaced()
        is_copied = erasing.is_in_flight(files, group, safe, rows)

    def outcome_of(asked: str, key: str, message_id: str) -> Outcome:
        if key in pending:
            return Outcome(asked, message_id, Fate.PENDING, f"it waits in {pending[key]}{behind}")
        if key in needed:
            reason = f"site {slowest} may need it; run this again when that site has caught up"
            return Outcome(asked, message_id, Fate.NEEDED, reason)
        if is_copied:
            reason = (
                "a file that another process may still commit has a copy; "
                f"run this again in {IN_FLIGHT_SECONDS // 60} minutes"
            )
            return Outcome(asked, message_id, Fate.COPIED, reason)
        return Outcome(asked, message_id, Fate.ERASED)

    absent = f"no message in the history has this id{behind}"
    outcomes = [
        outcome
        for asked, matches in found.items()
        for outcome in [outcome_of(asked, *each) for each in matches.items()]
        or [Outcome(asked, None, Fate.ABSENT, absent)]
    ]
    erased = sorted({str(each.message_id) for each in outcomes if each.fate == Fate.ERASED})
    summary = f"{len(erased):,} of {len(outcomes):,} messages were erased"
    is_whole = all(each.fate == Fate.ERASED for each in outcomes)
    record(settings, group, Entry(Deed.ERASE, is_whole, summary, {"message_ids": erased}))
    return Erased(outcomes, unsearched, deleted_files, *_kafka_copy(settings, group, last))


def _find(table: EventTable, ids: Sequence[str], cut: Position) -> dict[str, dict[str, str]]:
    """For each id, the key and the message id of each message that has it."""
    wanted = ", ".join(tables.text(each[:SEARCHED_CHARS]) for each in ids)
    matches = f'message_id in ({wanted}) or correlation_id in ({wanted}) or "key" in ({wanted})'
    batches = table.query(
        f"select distinct \"key\", message_id, correlation_id from events where kind = 'add' and "
        f"{tables.VIEWS['history']} and {tables.up_to(cut)} and ({matches}) "
        f"limit {MAX_MESSAGES + 1}"
    )
    rows = [row for batch in batches for row in batch.to_pylist()]
    if len(rows) > MAX_MESSAGES:
        raise SettingsError(
            f"over {MAX_MESSAGES:,} messages have those ids", next_step="give fewer at a time"
        )
    by_id: dict[str, dict[str, str]] = {}
    for row in rows:
        for value in row.values():
            by_id.setdefault(value, {})[row["key"]] = row["message_id"]
    return {each: dict(sorted(by_id.get(each[:SEARCHED_CHARS], {}).items())) for each in ids}


def _pending(table: EventTable, keys: set[str], position: Position) -> dict[str, str] | None:
    """The destination of each of the messages that is pending at a position. None inside a seed."""
    with scratch_database() as database:
        if not erasing.settle_at(database, table, position, erasing.having(keys)):
            return None
        return dict(database.execute("select key, destination from living").fetchall())


def _unsearched(table: EventTable, position: Position) -> dict[str, int]:
    names = ", ".join(map(tables.text, (*HOLDING_MESSAGES, PARKED)))
    with scratch_database() as database:
        erasing.settle_at(database, table, position, f"destination in ({names})")
        counts = database.execute("select destination, count(*) from living group by 1").fetchall()
    return {destination.rpartition(".")[2]: count for destination, count in sorted(counts)}


def _needed(table: EventTable, keys: set[str], safe: Position) -> set[str]:
    """The messages that had not ended at the position which every site has passed."""
    pending = _pending(table, keys, safe)
    if pending is None:
        return keys
    later = f"{tables.VIEWS['history']} and {tables.after(safe)} and {erasing.having(keys)}"
    added = table.scan('distinct "key"', f"{later} and kind in ('add', 'update')")
    return {*pending, *(key for batch in added for key in batch["key"].to_pylist())}


def _last_record(table: EventTable, keys: set[str]) -> tuple[int, int] | None:
    """The offset and time of the last Kafka record that has a body of one of the messages."""
    row = table.first(
        "select max(log_offset) as last, max(log_time) as time from events where "
        f"{tables.VIEWS['history']} and kind in ('add', 'update') and {erasing.having(keys)}"
    )
    return None if row is None or row["last"] is None else (row["last"], row["time"])


def _kafka_copy(
    settings: Settings, group: str, last: tuple[int, int] | None
) -> tuple[str, str | None]:
    if last is None:
        return "Nothing was erased, so Kafka keeps what it has.", None
    offset, time_ms = last
    with contextlib.suppress(UnavailableError), KafkaLog(settings, group, ANSWER_SECONDS) as kafka:
        if offset < kafka.extent().low:
            return f"Kafka's copy has been trimmed already{_ON_DISK}", None
    due = describe_time(max(time_ms + round(settings.maintain.keep_log * 1000), now_ms()))
    return f"Kafka's copy goes with the first maintenance after {due}{_ON_DISK}", due
