"""Moves a group's history from its own table, as earlier releases had it, to that of all groups.

1. Claim the old table, so that the earlier compact can no longer write it.
2. Copy each of its files, with the group's name added. A copy is named after its source, so a move
   that was killed goes on where it was.
3. Copy the floor, and sync.
4. Replace the old table's rows with a note that the earlier release refuses by name.
5. Delete the old table's files.

Until step 4, every reader opens the old table, which is whole. So a kill changes no answer.
"""

import contextlib
import hashlib
import json
from collections import deque
from collections.abc import Sequence

import pyarrow as pa
from deltalake import write_deltalake
from deltalake.transaction import AddAction

from mqtwin.connectors.delta.claim import CONSTRAINT
from mqtwin.connectors.delta.disk_sync import DamagedTransactionLogError, LocalTransactionLog
from mqtwin.connectors.delta.event_table import EventTable
from mqtwin.connectors.delta.table import DataFile, Table, is_unmoved
from mqtwin.connectors.delta.table_files import TableFiles
from mqtwin.connectors.delta.table_lock import TableLock
from mqtwin.connectors.kafka.kafka_log import KafkaLog
from mqtwin.jobs.compaction.healing import can_resume_from
from mqtwin.protocol.ledger import FORMAT, Ledger
from mqtwin.runtime.logs import log
from mqtwin.schemas import tables
from mqtwin.schemas.errors import IntegrityError, UnavailableError
from mqtwin.schemas.settings import Settings
from mqtwin.schemas.tables import Rewrite

_WRITER = "moved"
_CLAIM = f"writer = '{_WRITER}'"
_COMMIT_BYTES = 256 << 20


def needs_move(settings: Settings, group: str) -> bool:
    """True until the group has no table of its own, or only the note that a move leaves."""
    own = Table(settings, group)
    if not own.has_log():
        return False
    left = [len(own.folder.listing(f"events/{tables.PARTITION}={fate}")) for fate in tables.FATES]
    return sum(left) != 1 or is_unmoved(own)


def move_own_table(settings: Settings, group: str, lock: TableLock) -> bool:
    """Copy up to 256 MiB, so that groups can take turns. True once the whole move is done."""
    old, shared = Table(settings, group), Table(settings)
    if not _is_claimed(old):
        with TableLock(settings, group).committing():
            _repair(settings, group, old)
            if is_unmoved(old):
                log.info("moving the history of group %s from %s", group, old.location)
                old.set_properties({CONSTRAINT: _CLAIM, "delta.dataSkippingStatsColumns": "batch"})
        old.open()
    old_files, claimed = TableFiles(old, lock), old.version
    if is_unmoved(old):
        history = EventTable(settings, group)
        batch = history.refresh().batch
        if damaged := old_files.damaged():
            raise _damage(old, damaged[0].path)
        if not _copy(old_files, old.files(), shared, group, lock):
            return False
        TableFiles(shared, lock).set_floor(group, history.floor)
        shared.open()
        shared.make_durable()
        if not (_is_claimed(old) and old.version == claimed):
            raise UnavailableError(
                f"an earlier mqtwin still writes {old.location}", next_step="stop its jobs"
            )
        _leave_note(old, batch + 1, shared.location)
        log.info("the history of group %s is now in %s", group, shared.location)
    if old.open():
        old.make_durable()
        for path in old_files.stored().keys() - {file.path for file in old.files()}:
            old.folder.delete(f"events/{path}")
    return True


def _is_claimed(old: Table) -> bool:
    with contextlib.suppress(UnavailableError):
        return old.open() and old.properties().get(CONSTRAINT) == _CLAIM
    return False


def _repair(settings: Settings, group: str, old: Table) -> None:
    """Delete the commits that a power cut has torn, if Kafka still has their records."""

    def can_go_back_to(version: int) -> bool:
        old.open(version)
        newest = EventTable(settings, group, old).checkpoint_where("true")
        with KafkaLog(settings, group) as kafka:
            return can_resume_from(newest.ledger if newest else Ledger(group), kafka.extent())

    if old.folder.local is not None:
        try:
            with old.trying("repair"):
                LocalTransactionLog(old.folder.local).repair(can_go_back_to, is_all_synced=True)
        except DamagedTransactionLogError as damage:
            raise _damage(old, damage.entry) from damage
    old.open()


def _damage(old: Table, path: str) -> IntegrityError:
    return IntegrityError(
        f"{old.location}/{path} is damaged or missing",
        next_step=f"put it back from a backup, or move {old.location} away",
    )


def _copy(
    source: TableFiles, old: Sequence[DataFile], shared: Table, group: str, lock: TableLock
) -> bool:
    """One commit. True if the group then has a copy of each file, and no other file."""

    def named(rows: pa.RecordBatch) -> pa.RecordBatch:
        return rows.append_column(tables.GROUP, pa.repeat(group, len(rows)))

    target, wanted = TableFiles(shared, lock), {_name_of_copy(group, file): file for file in old}
    with lock.maintaining():  # or a vacuum could delete a copy before its commit
        shared.open()
        copies = _copies_in(shared, target, group)
        outdated = [file for name, file in copies.items() if name not in wanted]
        lacking = deque(name for name in wanted if name not in copies)
        new: list[AddAction] = []
        while lacking and sum(each.size for each in new) < _COMMIT_BYTES:
            file = wanted[name := lacking.popleft()]
            new += target.write(file.fate, map(named, source.rows([file])), name)
        if new or outdated:
            target.swap(outdated, new, Rewrite.MOVE)
    return not lacking


def _name_of_copy(group: str, file: DataFile) -> str:
    digest = hashlib.sha256(f"{group}/{file.path}".encode()).hexdigest()
    return f"{_WRITER}-{digest[:32]}.snappy.parquet"


def _copies_in(shared: Table, files: TableFiles, group: str) -> dict[str, DataFile]:
    """By name. Raises if the group also has rows there that are no copies."""
    held = [file for file in shared.files() if file.may_hold(group)]
    named = {file.path.rpartition("/")[2]: file for file in held}
    copies = {name: file for name, file in named.items() if name.startswith(f"{_WRITER}-")}
    if group in files.newest_batches([file for name, file in named.items() if name not in copies]):
        raise IntegrityError(
            f"group {group} has a history in {shared.location}, and another in its own folder",
            next_step=f"move {shared.folder.location}/{group}/events away",
        )
    return copies


def _leave_note(old: Table, batch: int, location: str) -> None:
    """It has no column of an event, so a query of the old table fails, and is not just empty."""
    note = json.dumps({"format": FORMAT, "moved_to": location})
    row = {"fate": "aside", "kind": "batch", "batch": batch, "writer": _WRITER, "note": note}
    with old.trying("write"):
        write_deltalake(
            old.delta,
            pa.Table.from_pylist([row]),
            mode="overwrite",
            schema_mode="overwrite",
            partition_by=[tables.PARTITION],
        )
