"""One group's streaming query, from its Kafka topic to its Delta table.

For each micro-batch:

1. the executors check each record's checksum, and decode it;
2. the driver folds the records' headers into the ledger, which gives each record a verdict;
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
from mqtwin.connectors.kafka.kafka_log import KafkaLog, log_verdict
from mqtwin.jobs.compaction import transforms
from mqtwin.jobs.compaction.healing import heal, skip_repeats
from mqtwin.jobs.compaction.transforms import AsideRow, Span
from mqtwin.protocol.ledger import Ledger, Verdict
from mqtwin.runtime import metrics
from mqtwin.runtime.lifecycle import Run
from mqtwin.runtime.logs import Reminder, log
from mqtwin.schemas import records
from mqtwin.schemas.errors import Problem
from mqtwin.schemas.records import Header

# A batch gets one more task for each 32 MiB, up to the number of cores. For a small batch, a
# shuffle costs more than it saves.
_LANE_BYTES = 32 << 20
_CHECK_EVERY_SECONDS = 1.0
_CHECK_FILES_EVERY_SECONDS = 15.0
_MAX_COMMIT_ATTEMPTS = 5


class ReplacedError(Exception):
    """Another compact job has claimed the table. This job exits, or the two would take turns."""


class Compactor:
    """One streaming query, from the ledger in Delta until it must start from somewhere else."""

    def __init__(self, spark: SparkSession, run: Run, kafka: KafkaLog, lock: TableLock) -> None:
        self._lock = lock
        self._spark = spark
        self._run = run
        self._kafka = kafka
        self._table = EventTable(run.settings, kafka.group)
        self._faults = Reminder(f"group {kafka.group} is halted")
        self._busy = threading.Lock()
        self._timer = metrics.BATCHES.labels(kafka.group)
        self._is_stale = False
        """Set when this stream must end. No batch is committed after that."""
        self._failure: Exception | None = None
        kafka.extent()  # a job that cannot reach Kafka must not take the table
        self._unhealed = heal(self._table, self._lock, kafka)
        self._files_checked_at = time.monotonic()
        with self._lock.committing():
            self._writer, checkpoint = self._table.claim()
        self._batch = checkpoint.batch
        self.ledger = checkpoint.ledger.copy()
        kafka.align(self.ledger)
        if self.ledger.lost:
            skip_repeats(kafka, self.ledger)
        if self.ledger.fault != checkpoint.ledger.fault:
            aside = self._with_checkpoint([], self.ledger)
            self._commit(transforms.aside_rows(spark, aside, self._writer), self.ledger)

    def stream(self) -> bool:
        """Run until stopped or drained. True if a new stream must start from Delta's ledger."""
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
                if query.awaitTermination(_CHECK_EVERY_SECONDS):  # type: ignore[arg-type]
                    break
                with self._busy:
                    self._check_topic()
                    self._check_table()
                    self._show_faults()
                    self._show_backlog(self._kafka.extent().high - self.ledger.offset, None)
                self._check_files()
        except PySparkException:
            with self._busy:
                self._check_table()  # a job that claims the table deletes this checkpoint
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
                    with engine.cached(batch) as events, self._timer.time():
                        self._compact_batch(events)
            except Exception as failure:
                self._failure, self._is_stale = failure, True

    def _compact_batch(self, batch: DataFrame) -> None:
        rows = sorted(transforms.headers(batch).collect(), key=lambda row: row.offset)
        self._check_topic()
        if self._is_stale or not rows:
            return
        self._show_backlog(len(rows), rows[0].log_time)
        ledger = self.ledger.copy()
        spans, aside = self._judge(ledger, rows)
        lanes = 0
        if any(row.ends_lifetimes for row in rows):
            lanes = 1 + sum(row.bytes for row in rows) // _LANE_BYTES
            lanes = min(lanes, self._spark.sparkContext.defaultParallelism)
        log.debug(
            "group %s: batch %d has offsets %d to %d, reaches %s, and compacts in %d tasks",
            ledger.group,
            self._batch + 1,
            rows[0].offset,
            rows[-1].offset,
            ledger.head,
            lanes,
        )
        aside = self._with_checkpoint(aside, ledger)
        if spans:
            self._commit(transforms.table_rows(batch, spans, aside, lanes, self._writer), ledger)
        else:
            self._commit(transforms.aside_rows(self._spark, aside, self._writer), ledger)
        if rejects := [row for row in aside if row["kind"] == Verdict.REJECTED]:
            log.error(
                "group %s: %d records went to rejects, the first at offset %d: %s",
                ledger.group,
                len(rejects),
                rejects[0]["log_offset"],
                rejects[0]["note"],
            )
        if ledger.offset != rows[-1].offset + 1:
            self._restart(f"the ledger has gone back to offset {ledger.offset}")

    def _judge(self, ledger: Ledger, rows: list[Row]) -> tuple[list[Span], list[AsideRow]]:
        spans: list[Span] = []
        epochs = []
        aside: list[AsideRow] = []
        for row in rows:
            header = transforms.header_of(row)
            verdict = ledger.admit(row.offset, header)
            log_verdict(ledger, row.offset, header, verdict)
            common = {"kind": verdict, "log_offset": row.offset, "log_time": row.log_time}
            if verdict == Verdict.REJECTED:
                aside.append({**common, "size": row.bytes, "note": ledger.objection(header)})
            elif verdict == Verdict.STRANDED and isinstance(header, Header):
                aside.append({**common, "epoch": header.epoch, "sequence": header.first})
            elif verdict == Verdict.NO_EVENTS and isinstance(header, Header):
                aside += [
                    {"kind": "applied", **at._asdict(), "time": when, "note": header.site}
                    for at, when in records.applied_in(header)
                ]
            elif verdict == Verdict.ACCEPTED:
                if not spans or spans[-1]["high"] != row.offset - 1:
                    spans.append(Span(low=row.offset, high=0, cut=0, batch=self._batch + 1))
                    epochs.append(ledger.epoch)
                spans[-1]["high"] = row.offset
            if ledger.offset <= row.offset:
                break  # a hole was filled, so the deferred records are read again
        for span, epoch in zip(spans, epochs, strict=True):
            span["cut"] = epoch.cut
        return spans, aside

    def _with_checkpoint(self, aside: list[AsideRow], ledger: Ledger) -> list[AsideRow]:
        """Add the row that stores the ledger, and give every row the next batch's number."""
        checkpoint = {
            "kind": "batch",
            "log_offset": ledger.offset,
            **ledger.head._asdict(),
            "time": records.now_ms(),
            "note": ledger.to_json(),
        }
        return [{**row, "batch": self._batch + 1} for row in [*aside, checkpoint]]

    def _commit(self, rows: DataFrame, ledger: Ledger) -> None:
        """Append a batch. On S3 it can lose to another process's commit, and is then retried."""
        with self._lock.committing():
            for tries_left in reversed(range(_MAX_COMMIT_ATTEMPTS)):
                if not self._check_table():
                    return
                if (
                    tries_left < _MAX_COMMIT_ATTEMPTS - 1
                    and self._table.refresh().batch > self._batch
                ):
                    break  # the last try did commit: S3 refused only its client's own retry
                try:
                    engine.append(rows, self._table.location)
                    break
                except (PySparkException, Py4JError) as failure:
                    if not (tries_left and engine.is_conflict(failure)):
                        self._check_table()
                        raise
                    log.debug("another commit to %s came first; retrying", self._table.location)
        self._table.refresh()
        self._table.make_durable()
        self._batch, self.ledger = self._batch + 1, ledger
        self._show_faults()

    def _check_files(self) -> None:
        """Restart if the set of damaged files has changed, because a new stream heals the table."""
        if time.monotonic() - self._files_checked_at < _CHECK_FILES_EVERY_SECONDS:
            return
        table = EventTable(self._run.settings, self.ledger.group)
        files = TableFiles(table, self._lock)
        damaged = {file.path for file in files.damaged()} if table.open_files() else set()
        # A file that was merged away meanwhile is missing too, so read the live files again.
        if (
            damaged != self._unhealed
            and table.open_files()
            and damaged <= {file.path for file in files.live()}
        ):
            self._restart("the set of damaged files has changed")
        self._files_checked_at = time.monotonic()

    def _check_topic(self) -> None:
        """Spark does not notice a topic that was made again and filled past its offset."""
        if self._kafka.topic_id() != self.ledger.topic_id:
            self._restart("the topic was made again")

    def _restart(self, reason: str) -> None:
        log.debug("group %s needs a new stream: %s", self.ledger.group, reason)
        self._is_stale = True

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

    def _show_backlog(self, backlog: int, oldest_ms: int | None) -> None:
        group = self.ledger.group
        metrics.BACKLOG.labels(group).set(max(backlog, 0))
        if oldest_ms is not None:
            metrics.COMPACT_SECONDS.labels(group).set_function(lambda: records.age_of(oldest_ms))
        elif backlog <= 0:
            metrics.COMPACT_SECONDS.labels(group).set_function(lambda: 0)

    def _show_faults(self) -> None:
        metrics.HALTED.labels(self.ledger.group).set(bool(self.ledger.fault))
        metrics.REJECTS.labels(self.ledger.group).set(self.ledger.rejected)
        fault = self.ledger.fault
        self._faults.report(Problem(str(fault), "run `mqtwin reseed`") if fault else None)
