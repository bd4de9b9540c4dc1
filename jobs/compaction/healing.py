"""Rebuilds the Delta table from Kafka, if it has a damaged or missing file.

Each group in that file goes back to its last batch before the damage, and compact reads the later
records again, as it does for a table that was restored from a copy. Nothing is deleted unless Kafka
still has all of those records. Otherwise the file stays as it is, and `status` reports it.
"""

import contextlib
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Literal

import pyarrow as pa
import pyarrow.compute as pc

from mqtwin.connectors.delta.claim import writers
from mqtwin.connectors.delta.disk_sync import DamagedTransactionLogError, LocalTransactionLog
from mqtwin.connectors.delta.event_table import Checkpoint, EventTable
from mqtwin.connectors.delta.last_maintenance import read_last_maintenance
from mqtwin.connectors.delta.storage import Folder
from mqtwin.connectors.delta.table import DataFile, Table
from mqtwin.connectors.delta.table_files import TableFiles
from mqtwin.connectors.delta.table_lock import TableLock
from mqtwin.connectors.kafka.kafka_log import Extent, KafkaLog
from mqtwin.protocol.ledger import Ledger, Verdict
from mqtwin.runtime.lifecycle import Run
from mqtwin.runtime.logs import log
from mqtwin.schemas import tables
from mqtwin.schemas.errors import Problem, UnavailableError
from mqtwin.schemas.tables import Rewrite

_CHECK_EVERY_SECONDS = 15.0


class Healer:
    """Heals the files of the job's own groups. A file that has another job's group stays."""

    def __init__(
        self, run: Run, lock: TableLock, extent_of: Callable[[str], Extent] | None = None
    ) -> None:
        self._run = run
        self._lock = lock
        self._extent_of = extent_of or self._ask_kafka
        self._table = Table(run.settings)
        self._files = TableFiles(self._table, lock)
        self._unhealed: set[str] = set()
        self._unanswered: set[str] = set()
        """The groups that could not go back because their topic did not answer."""
        self._is_log_checked = False
        self._checked_at = time.monotonic()

    def heal_log(self) -> None:
        """Repair Delta's transaction log at the job's start, and whenever the table does not open.

        Raises if an entry stays damaged.
        """
        if self._is_log_checked:
            with contextlib.suppress(UnavailableError):
                self._table.open()
                return
        with self._lock.maintaining():
            self._repair_transaction_log()
        self._is_log_checked = True

    def heal_files(self) -> set[str]:
        """Call with a new claim, before any stream. Returns the paths that stay damaged."""
        self._unanswered = set()
        if left := self._damaged():  # only then is a round of maintenance waited for
            with self._lock.maintaining():
                damaged = self._damaged()
                left = self._go_back(damaged) if damaged else []
        for group in self._run.groups:
            path = next((file.path for file in left if file.may_hold(group)), None)
            give_up = f"stop compact, run `mqtwin discard-history --group {group}`"
            self._record_damage(group, path, give_up)
        self._unhealed, self._checked_at = {file.path for file in left}, time.monotonic()
        return self._unhealed

    def has_new_damage(self) -> bool:
        """True if `heal_files` would now have another result. It looks only now and then."""
        if time.monotonic() - self._checked_at < _CHECK_EVERY_SECONDS:
            return False
        damaged = {file.path for file in self._damaged()}
        self._checked_at = time.monotonic()
        # A file that was merged away meanwhile is missing too, so read the live files again.
        return (
            (damaged != self._unhealed or any(map(self._answers, self._unanswered)))
            and self._table.open()
            and damaged <= {file.path for file in self._table.files()}
        )

    def _damaged(self) -> list[DataFile]:
        damaged = self._files.damaged() if self._table.open() else []
        own = set(self._run.groups)
        return [file for file in damaged if own & {file.first_group, file.last_group}]

    def _answers(self, group: str) -> bool:
        with contextlib.suppress(UnavailableError):
            return bool(self._extent_of(group))
        return False

    def _ask_kafka(self, group: str) -> Extent:
        with KafkaLog(self._run.settings, group) as kafka:
            return kafka.extent()

    def _repair_transaction_log(self) -> None:
        table, groups = self._table, self._run.groups

        def can_go_back_to(version: int) -> bool:
            try:
                table.open(version)
                is_all_ours = all(set(own) <= set(groups) for own in writers(table).values())
                return is_all_ours and all(
                    can_resume_from(self._checkpoint(group, "true").ledger, self._extent_of(group))
                    for group in groups
                )
            except UnavailableError:
                return False

        if table.folder.local is None:
            return
        try:
            with self._lock.committing(), table.trying("repair"):
                torn = LocalTransactionLog(table.folder.local).repair(can_go_back_to)
        except DamagedTransactionLogError as damage:
            for group in groups:
                give_up = f"stop compact, move {table.location} away"
                problem = self._record_damage(group, damage.entry, give_up)
            raise UnavailableError(str(problem)) from damage
        if torn:
            log.warning("%s: deleted what was torn in its log: %s", table.location, torn[:5])

    def _checkpoint(
        self, group: str, condition: str, order: Literal["asc", "desc"] = "desc"
    ) -> Checkpoint:
        """Batch 0, with an empty ledger, if no batch meets the condition."""
        found = EventTable(self._run.settings, group, self._table).checkpoint_where(
            condition, order
        )
        return found or Checkpoint(0, Ledger(group))

    def _go_back(self, damaged: Sequence[DataFile]) -> list[DataFile]:
        """Delete each group's batches from its first damaged one on. Returns what stays."""
        start = min(file.first_batch for file in damaged)
        later = [f for f in self._table.files() if f.last_batch >= start and f not in damaged]
        newest, own = self._files.newest_batches(later), set(self._run.groups)

        def holders_of(file: DataFile) -> set[str]:
            """The groups that would lack rows before their newest, if the file were deleted."""
            if file.group:
                return {file.group}
            fellows = self._files.newest_batches(later, file.first_writer)
            known = {g: b for g, b in newest.items() if g in own or g in fellows}
            return {
                g for g, batch in known.items() if file.may_hold(g) and batch >= file.first_batch
            }

        holders = {file: holders_of(file) for file in damaged}
        last_kept = {
            group: self._last_to_keep(group, [file for file in damaged if file.may_hold(group)])
            if group in own
            else None
            for group in set().union(*holders.values())
        }
        stuck = {group for group, batch in last_kept.items() if batch is None}
        while more := {g for held in holders.values() if held & stuck for g in held} - stuck:
            stuck |= more  # a file that one group must keep holds its other groups back too
        healed = [file for file in damaged if not holders[file] & stuck]
        if healed:
            limits = {g: batch or 0 for g, batch in last_kept.items() if g not in stuck}
            self._take_back(healed, later, limits)
            log.warning(
                "%s/%s is damaged; reading Kafka again", self._table.location, healed[0].path
            )
        return [file for file in damaged if file not in healed]

    def _last_to_keep(self, group: str, damaged: Sequence[DataFile]) -> int | None:
        """The batch to which a group goes back; None if Kafka lacks what follows it."""
        try:
            extent = self._extent_of(group)
        except UnavailableError as error:
            log.debug("group %s cannot go back yet: %s", group, error)
            self._unanswered.add(group)
            return None
        before = self._checkpoint(group, f"batch < {min(file.first_batch for file in damaged):d}")
        unreadable = max((file.last_batch for file in damaged if file.fate == "aside"), default=0)
        later = [self._checkpoint(group, f"batch > {unreadable:d}", end) for end in ("asc", "desc")]
        is_same_log = all(
            each.ledger.topic_id in ("", extent.topic_id) and each.ledger.seen <= extent.high
            for each in later
            if each.batch > before.batch
        )
        if is_same_log and can_resume_from(before.ledger, extent):
            return before.batch
        log.debug(
            "group %s cannot go back to batch %d: Kafka lacks what follows", group, before.batch
        )
        return None

    def _take_back(
        self, damaged: Sequence[DataFile], whole: Sequence[DataFile], limits: Mapping[str, int]
    ) -> None:
        def keep(rows: pa.RecordBatch) -> pa.RecordBatch:
            place = pc.index_in(rows[tables.GROUP], pa.array(list(limits), pa.string()))
            limit = pa.array(list(limits.values()), pa.int64()).take(place)
            return rows.filter(pc.less_equal(rows["batch"], limit).fill_null(True))

        old = [
            file
            for file in whole
            if any(file.may_hold(g) and file.last_batch > limit for g, limit in limits.items())
        ]
        straddling = [
            file for file in old if file.group is None or file.first_batch <= limits[file.group]
        ]
        new = [
            add
            for fate in {file.fate for file in straddling}
            for add in self._files.rewrite([each for each in straddling if each.fate == fate], keep)
        ]
        self._files.swap([*damaged, *old], new, Rewrite.TAKE_BACK)

    def _record_damage(self, group: str, path: str | None, give_up: str) -> Problem | None:
        """Store for `status` which file cannot be healed, or that there is none."""
        folder, damage = Folder(self._run.settings, group), None
        if path is not None:
            damage = Problem(
                f"{self._table.location}/{path} is damaged or missing, and Kafka no longer has "
                "its events",
                next_step=f"put it back from a backup, or {give_up}, start compact, and run "
                "`mqtwin reseed`",
            )
        last = read_last_maintenance(folder)
        if last.damage != damage:
            replace(last, damage=damage).save(folder)
            if damage is not None:
                log.error("%s", damage)
        return damage


def can_resume_from(ledger: Ledger, extent: Extent) -> bool:
    needed = min(ledger.offset, ledger.held_offset or ledger.offset)
    return ledger.topic_id in ("", extent.topic_id) and extent.low <= needed <= extent.high


def skip_repeats(kafka: KafkaLog, ledger: Ledger) -> None:
    """Clear a ledger's report of lost records, if none of them mattered.

    That is so when a truncated log has only repeats before the frame that continues the table.
    """
    ahead, harmless = ledger.copy(), (Verdict.REPEATED, Verdict.NO_EVENTS)
    with contextlib.closing(kafka.follow(ahead)) as tail:
        verdict, first = next((each for each in tail if each[0] not in harmless), (None, None))
    if first is not None and verdict == Verdict.ACCEPTED and not ahead.fault:
        for entry in kafka.read(ledger.offset, first.offset):
            ledger.admit(entry.offset, entry.header)
        ledger.lost = None
