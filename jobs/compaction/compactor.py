"""One group's streaming query, from its Kafka topic to its Delta table.

For each micro-batch:

1. the executors check each record's checksum, and decode it;
2. the driver folds the records' headers into the ledger, which accepts, repeats, holds or rejects;
3. the executors compact the events of the accepted frames;
4. the events and the new ledger go to Delta in one commit.

A stream always starts from the ledger in Delta, on a new Spark checkpoint. So a crash at any step,
or the loss of a checkpoint, repeats work and changes no result.
"""

import threading
import time
from typing import Any

from py4j.protocol import Py4JError
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame, Row, SparkSession

from mqtwin.connectors import spark as engine
from mqtwin.connectors.delta.event_table import EventTable
from mqtwin.connectors.delta.table_files import TableFiles
from mqtwin.connectors.delta.table_lock import TableLock
from mqtwin.connectors.kafka.kafka_log import KafkaLog
from mqtwin.jobs.compaction import transforms
from mqtwin.jobs.compaction.healing import heal, skip_repeats
from mqtwin.jobs.compaction.transforms import Note, Span
from mqtwin.protocol.ledger import Ledger, Verdict
from mqtwin.runtime import metrics
from mqtwin.runtime.lifecycle import Run
from mqtwin.runtime.logs import Reminder, log
from mqtwin.schemas import records
from mqtwin.schemas.records import Header

# A batch gets one task for each of these, up to the number of cores. A shuffle costs a small
# batch more than it saves.
_LANE_BYTES = 32 << 20
_WATCH_SECONDS = 1.0
_INSPECT_SECONDS = 15.0
_MAX_COMMITS = 5


class ReplacedError(Exception):
    """Another compact job has claimed the table. Claiming it back would only start a fight."""


class Compactor:
    """One streaming query, from the ledger in Delta until it must start from somewhere else."""

    def __init__(
        self, spark: SparkSession, run: Run, kafka: KafkaLog, right: TableLock | None = None
    ) -> None:
        self._right = right or TableLock(run.settings, kafka.group)
        self._spark = spark
        self._run = run
        self._kafka = kafka
        self._table = EventTable(run.settings, kafka.group)
        self._faults = Reminder(f"group {kafka.group} is halted")
        self._busy = threading.Lock()
        self._timer = metrics.BATCHES.labels(kafka.group)
        self._is_stale = False
        self._failure: Exception | None = None
        kafka.extent()  # a job that cannot reach Kafka must not take the table
        self._unhealed = heal(self._table, self._right, kafka)
        self._inspected_at = time.monotonic()
        with self._right.committing():
            self._writer, checkpoint = self._table.claim()
        self._batch = checkpoint.batch
        self.ledger = checkpoint.ledger.copy()
        kafka.align(self.ledger)
        if self.ledger.lost:
            skip_repeats(kafka, self.ledger)
        if self.ledger.fault != checkpoint.ledger.fault:
            notes = self._stamped([], self.ledger)
            self._commit(transforms.note_rows(spark, notes, self._writer), self.ledger)

    def stream(self) -> bool:
        """Returns True if a new stream must follow, as the ledger has left this one's offset."""
        settings, group = self._run.settings, self.ledger.group
        log.info(
            "compacting group %s from %s, offset %d", group, self.ledger.head, self.ledger.offset
        )
        checkpoint = engine.new_checkpoint(self._spark, settings.checkpoints_of(group))
        interval = f"{round(settings.compact.trigger * 1000)} milliseconds"
        trigger: Any = {"availableNow": True} if self._run.once else {"processingTime": interval}
        query = (
            transforms.decoded(engine.read_log(self._spark, settings, group, self.ledger.offset))
            .writeStream.foreachBatch(self._on_batch)
            .option("checkpointLocation", checkpoint)
            .trigger(**trigger)
            .start()
        )
        try:
            while not (self._is_stale or self._run.stopping.is_set()):
                if query.awaitTermination(_WATCH_SECONDS):  # type: ignore[arg-type]
                    break
                with self._busy:
                    self._check_topic()
                    self._check_table()
                    self._report()
                    self._measure(self._kafka.extent().high - self.ledger.offset, None)
                self._check_files()
        except PySparkException:
            with self._busy:
                self._check_table()  # a job that takes it deletes this one's checkpoint
            raise
        finally:
            with self._busy:  # stopping in mid-batch is safe, but noisy
                must_restart, self._is_stale = self._is_stale, True
            query.stop()
        if self._failure is not None:
            raise self._failure
        return must_restart

    def _on_batch(self, batch: DataFrame, _: int) -> None:
        with self._busy:
            try:
                if not self._is_stale:
                    with engine.kept(batch) as events, self._timer.time():
                        self._take(events)
            except Exception as failure:
                self._failure, self._is_stale = failure, True

    def _take(self, batch: DataFrame) -> None:
        rows = sorted(transforms.headers(batch).collect(), key=lambda row: row.offset)
        self._check_topic()
        if self._is_stale or not rows:
            return
        self._measure(len(rows), rows[0].log_time)
        ledger = self.ledger.copy()
        spans, notes = self._judge(ledger, rows)
        lanes = 0
        if any(row.ends_lifetimes for row in rows):
            lanes = 1 + sum(row.bytes for row in rows) // _LANE_BYTES
            lanes = min(lanes, self._spark.sparkContext.defaultParallelism)
        notes = self._stamped(notes, ledger)
        if spans:
            self._commit(transforms.table_rows(batch, spans, notes, lanes, self._writer), ledger)
        else:
            self._commit(transforms.note_rows(self._spark, notes, self._writer), ledger)
        if rejects := [note for note in notes if note["kind"] == Verdict.REJECTED]:
            log.error(
                "group %s: %d records went to rejects, the first at offset %d: %s",
                *(ledger.group, len(rejects), rejects[0]["log_offset"], rejects[0]["note"]),
            )
        self._is_stale |= ledger.offset != rows[-1].offset + 1

    def _judge(self, ledger: Ledger, rows: list[Row]) -> tuple[list[Span], list[Note]]:
        spans: list[Span] = []
        epochs = []
        notes: list[Note] = []
        for row in rows:
            header = transforms.header_of(row)
            verdict = ledger.admit(row.offset, header)
            note = {"kind": verdict, "log_offset": row.offset, "log_time": row.log_time}
            if verdict == Verdict.REJECTED:
                notes.append({**note, "size": row.bytes, "note": ledger.objection(header)})
            elif verdict == Verdict.STRANDED and isinstance(header, Header):
                notes.append({**note, "epoch": header.epoch, "sequence": header.first})
            elif verdict == Verdict.NOTED and isinstance(header, Header):
                notes += [
                    {"kind": "applied", **at._asdict(), "time": when, "note": header.site}
                    for at, when in records.applied_in(header)
                ]
            elif verdict == Verdict.ACCEPTED:
                if not spans or spans[-1]["high"] != row.offset - 1:
                    spans.append(Span(low=row.offset, high=0, cut=0, batch=self._batch + 1))
                    epochs.append(ledger.epoch)
                spans[-1]["high"] = row.offset
            if ledger.offset <= row.offset:
                break  # a hole was filled, and what it held back is read again
        for span, epoch in zip(spans, epochs, strict=True):
            span["cut"] = epoch.cut
        return spans, notes

    def _stamped(self, notes: list[Note], ledger: Ledger) -> list[Note]:
        """The next batch's notes, the last of which is its ledger."""
        checkpoint = {
            "kind": "batch",
            "log_offset": ledger.offset,
            **ledger.head._asdict(),
            "time": records.now_ms(),
            "note": ledger.to_json(),
        }
        return [{**note, "batch": self._batch + 1} for note in [*notes, checkpoint]]

    def _commit(self, rows: DataFrame, ledger: Ledger) -> None:
        """On S3 it can lose to another process's commit, and then tries again."""
        with self._right.committing():
            for tries_left in reversed(range(_MAX_COMMITS)):
                if not self._check_table():
                    return
                if tries_left < _MAX_COMMITS - 1 and self._table.refresh().batch > self._batch:
                    break  # the store took the last try, and refused its own client's repeat of it
                try:
                    engine.append(rows, self._table.location)
                    break
                except (PySparkException, Py4JError) as failure:
                    if not (tries_left and engine.is_conflict(failure)):
                        self._check_table()
                        raise
        self._table.refresh()
        self._table.make_durable()
        self._batch, self.ledger = self._batch + 1, ledger
        self._report()

    def _check_files(self) -> None:
        """A new stream heals the table as it starts."""
        if time.monotonic() - self._inspected_at < _INSPECT_SECONDS:
            return
        table = EventTable(self._run.settings, self.ledger.group)
        files = TableFiles(table, self._right)
        damaged = {file.path for file in files.damaged()} if table.open_files() else set()
        if damaged != self._unhealed and table.open_files():
            self._is_stale |= damaged <= {file.path for file in files.live()}  # not just merged
        self._inspected_at = time.monotonic()

    def _check_topic(self) -> None:
        """Spark does not notice a topic that was made again and filled past its offset."""
        self._is_stale |= self._kafka.topic_id() != self.ledger.topic_id

    def _check_table(self) -> bool:
        """False if the table has lost batches. A new stream then reads them from Kafka again."""
        self._table.reopen_if_replaced()
        if self._table.refresh().batch < self._batch:
            self._table.reopen()
            if self._table.refresh().batch < self._batch:
                log.warning("%s has gone back to an older version", self._table.location)
                self._is_stale = True
                return False
        if not self._table.is_claimed_by(self._writer):
            raise ReplacedError(self._table.location)
        return True

    def _measure(self, backlog: int, oldest_time: int | None) -> None:
        group = self.ledger.group
        metrics.BACKLOG.labels(group).set(max(backlog, 0))
        if oldest_time is not None:
            metrics.COMPACT_SECONDS.labels(group).set_function(lambda: records.age_of(oldest_time))
        elif backlog <= 0:
            metrics.COMPACT_SECONDS.labels(group).set_function(lambda: 0)

    def _report(self) -> None:
        metrics.HALTED.labels(self.ledger.group).set(bool(self.ledger.fault))
        metrics.REJECTS.labels(self.ledger.group).set(self.ledger.rejected)
        fault = self.ledger.fault
        self._faults.report(f"{fault}; run `mqtwin reseed`" if fault else "")
