"""Reads each new micro-batch of the Delta table once, for all groups of a process.

A query of the table costs the same for a group with no new row as for a busy one. The feed reads
only the new entries of Delta's transaction log, and their files if those are small. So its cost
follows the traffic. It knows nothing from before its start, and forgets everything at any change
that it does not understand; a reader then asks the table.
"""

import json
import logging
import threading
import time
from collections import defaultdict, deque
from collections.abc import Sequence
from typing import Any, NamedTuple, Self
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq

from mqtwin.connectors.delta.data_files import by_group
from mqtwin.connectors.delta.disk_sync import LocalTransactionLog, entry_of
from mqtwin.connectors.delta.table import Table, arrow_schema
from mqtwin.schemas import tables
from mqtwin.schemas.errors import MqtwinError
from mqtwin.schemas.settings import Follow, Settings
from mqtwin.schemas.tables import Rewrite

_DISK_POLL_SECONDS = 0.02
_REMOTE_POLL_SECONDS = 0.1
_QUIET_POLL_SECONDS = 0.25
_QUIET_SECONDS = 3.0
_RECHECK_SECONDS = 1.0
_RECENT_BATCHES = 4
_SMALL_BYTES = 8 << 20
_COLUMNS = {
    "kept": [tables.GROUP, "epoch", "audit", *tables.EVENT_COLUMNS],
    "dropped": [tables.GROUP, "epoch", "sequence", "born"],
    "aside": [tables.GROUP, "kind", "batch", "note"],
}

log = logging.getLogger("mqtwin")


class NewestLedger(NamedTuple):
    batch: int
    json: str


class CommitFeed:
    """Any thread may call it. A batch that it gives has been synced."""

    def __init__(self, settings: Settings) -> None:
        self._table = Table(settings)
        self._folder = self._table.folder
        self._max_bytes = _SMALL_BYTES if settings.replay.follow == Follow.DELTA else 0
        """A standby that follows the log has a new batch's events already."""
        self._version = -1
        self._expected = -1
        self._entry: bytes | None = None
        self._ledgers: dict[str, NewestLedger] = {}
        self._recent: deque[dict[tuple[str, str], list[pa.Table]]] = deque(maxlen=_RECENT_BATCHES)
        self._signals: dict[str, set[threading.Event]] = defaultdict(set)
        self._lock = threading.Lock()
        self._stopping = threading.Event()
        self.run: object | None = None
        """A new object each time that the feed has forgotten everything; None until it reads."""

    def __enter__(self) -> Self:
        threading.Thread(target=self._follow, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping.set()

    def signal_once(self, group: str, signal: threading.Event) -> None:
        """Set the signal at the group's next batch."""
        with self._lock:
            self._signals[group].add(signal)

    def expect(self, version: int) -> None:
        """A reader has seen that version. If the feed does not find it, the table has gone back."""
        with self._lock:
            self._expected = max(self._expected, version)

    def newest(self, group: str) -> NewestLedger | None:
        return self._ledgers.get(group)

    def rows(self, group: str, fate: str) -> list[pa.Table]:
        """The group's rows in the last few batches, as far as those were small."""
        with self._lock:
            return [rows for batch in self._recent for rows in batch.get((group, fate), ())]

    def _follow(self) -> None:
        busy_seconds = _DISK_POLL_SECONDS if self._folder.local else _REMOTE_POLL_SECONDS
        changed_at = checked_at = time.monotonic()
        while not self._stopping.is_set():
            expected = self._expected
            try:
                if self.run is None:
                    self._begin()
                elif self._read_next():
                    changed_at = time.monotonic()
                    continue
                elif self._version < expected:
                    self._forget(f"version {expected} is gone")
                elif time.monotonic() - checked_at > _RECHECK_SECONDS:
                    checked_at = time.monotonic()
                    if self._folder.read(entry_of(self._version)) != self._entry:
                        self._forget("its newest entry has changed")
            except Exception as failure:  # each reader meets the cause in the table, and reports it
                self._forget(repr(failure))
            is_quiet = self.run is None or time.monotonic() - changed_at > _QUIET_SECONDS
            is_free = self.run is not None and self._folder.local is not None
            self._stopping.wait(_QUIET_POLL_SECONDS if is_quiet and not is_free else busy_seconds)

    def _begin(self) -> None:
        if self._table.open():
            self._version = self._table.version
            self._table.close()
            self._entry = self._folder.read(entry_of(self._version))
            self.run = object() if self._entry else None

    def _forget(self, reason: str) -> None:
        log.debug("reading %s anew: %s", self._table.location, reason)
        with self._lock:
            self.run, self._ledgers, self._expected = None, {}, -1
            self._recent.clear()

    def _read_next(self) -> bool:
        entry = self._folder.read(entry_of(self._version + 1))
        if entry is None:
            return False
        actions = [json.loads(line) for line in entry.splitlines()]
        (about,) = (each["commitInfo"] for each in actions if "commitInfo" in each)
        self._version, self._entry = self._version + 1, entry
        rewrite = about.get(tables.REWRITE_KEY)
        if rewrite in (Rewrite.MERGE, Rewrite.TRIM, Rewrite.ERASE, Rewrite.MOVE):
            return True
        if any("remove" in each for each in actions):
            self._forget("rows have been removed")
        elif added := [each["add"] for each in actions if "add" in each]:
            if self._folder.local is not None:
                LocalTransactionLog(self._folder.local).sync(self._version)
            self._read_batch(added)
        return True

    def _read_batch(self, added: Sequence[Any]) -> None:
        is_small = sum(each["size"] for each in added) <= self._max_bytes
        found: dict[tuple[str, str], list[pa.Table]] = defaultdict(list)
        ledgers = {}
        for each in added:
            fate = each["partitionValues"][tables.PARTITION]
            rows = self._read_file(each["path"], fate) if is_small or fate == "aside" else None
            if rows is not None and fate == "aside":
                for row in (row for row in rows.to_pylist() if row["kind"] == "batch"):
                    ledgers[row[tables.GROUP]] = NewestLedger(row["batch"], row["note"])
            elif rows is not None:
                for group, own in by_group(rows):
                    found[group, fate].append(own)
        with self._lock:
            self._recent.append(found)
            self._ledgers |= ledgers
            for signal in (each for group in ledgers for each in self._signals.pop(group, ())):
                signal.set()

    def _read_file(self, path: str, fate: str) -> pa.Table | None:
        """None for events that are big, however well they have been compressed."""
        content = self._folder.read(f"events/{unquote(path)}")
        if content is None:
            raise MqtwinError(f"{path} is missing")
        with pq.ParquetFile(pa.BufferReader(content), page_checksum_verification=True) as file:
            parts = map(file.metadata.row_group, range(file.num_row_groups))
            if fate != "aside" and sum(each.total_byte_size for each in parts) > _SMALL_BYTES:
                return None
            rows = file.read(_COLUMNS[fate], use_threads=False)
        return rows.cast(arrow_schema(rows.column_names))
