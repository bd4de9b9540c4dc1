"""One streaming query from all groups' Kafka topics to the Delta table, and its supervision.

For each micro-batch:

1. the executors check each record's checksum, and decode it;
2. the driver folds the records' headers into each group's ledger, which gives each a verdict;
3. the executors compact the events of the accepted frames;
4. the events and the new ledgers of all groups go to Delta in one commit.

No group may hold up another. A halted group only gets its verdicts. A group whose topic fails, or
must be read from another offset, leaves the query until it is admitted again. Groups that are far
behind move to a query of their own, whose batches take turns with those of the first.

A query always starts from the ledgers, on a new Spark checkpoint. So a crash at any step, or the
loss of a checkpoint, repeats work and changes no result.
"""

import contextlib
import itertools
import threading
import time
from collections.abc import Collection, Mapping, Sequence
from functools import partial

from pyspark.sql import DataFrame, Row, SparkSession

from mqtwin.connectors import spark as engine
from mqtwin.connectors.delta.table_lock import TableLock
from mqtwin.connectors.kafka.kafka_log import KafkaLog
from mqtwin.connectors.kafka.topics import Described, Topics
from mqtwin.jobs.compaction import transforms
from mqtwin.jobs.compaction.admission import Admission
from mqtwin.jobs.compaction.backlog import FAR_BYTES, TIERS, is_misfit, record_limit
from mqtwin.jobs.compaction.batch_writer import BatchWriter, GoneBackError
from mqtwin.jobs.compaction.healing import Healer
from mqtwin.jobs.compaction.member import Member, Step
from mqtwin.jobs.compaction.stream import Stream
from mqtwin.protocol.ledger import Verdict
from mqtwin.runtime import metrics
from mqtwin.runtime.lifecycle import Run
from mqtwin.runtime.logs import log
from mqtwin.schemas.errors import IntegrityError, MqtwinError

_TASK_BYTES = 8 << 20  # for a smaller batch, a second task costs more than it saves
_CHECK_EVERY_SECONDS = 1.0
_SAME_FAILURE_SECONDS = 60.0
_LEADERLESS_SECONDS = 5.0  # Kafka usually has a new leader sooner


class Compactor:
    """Serves a job's groups under one claim. GoneBackError asks for a new Compactor."""

    def __init__(self, spark: SparkSession, run: Run, lock: TableLock, healer: Healer) -> None:
        self._spark = spark
        self._run = run
        self._cores = spark.sparkContext.defaultParallelism
        self._topics = Topics(run.settings.kafka)
        self._healer = healer
        self._writer = BatchWriter(run.settings, lock)
        self._wake = threading.Event()
        self._admission = Admission(spark, run, lock, self._wake)
        self._checkpoints = engine.checkpoints_of(run.settings, run.groups[0])
        self._claimed: list[str] = []
        self._busy = threading.Lock()
        """Held for a batch, and for any change of the fields below."""
        self._members: dict[str, Member] = {}
        """By topic."""
        self._streams: dict[int, Stream] = {}
        """By the tier of their groups' backlogs."""
        self._failed_at = 0.0
        self._drained: list[Member] = []
        self._failure: Exception | None = None
        self.reaches_kafka = False
        """While this is false, another job that does reach Kafka should take over."""

    def serve(self) -> list[MqtwinError]:
        """Run until stopped or drained. Returns what --once must report."""
        with contextlib.closing(self._topics), contextlib.closing(self._admission):
            try:
                self._begin()
                while not self._run.stopping.is_set():
                    self._wake.clear()
                    self._supervise()
                    if self._run.once and not self._members and self._admission.is_empty:
                        break
                    self._wake.wait(_CHECK_EVERY_SECONDS)
            finally:
                with self._busy:  # stopping in mid-batch is safe, but noisy
                    for stream in self._streams.values():
                        stream.is_stale = True
                for stream in self._streams.values():
                    stream.stop()
        return self._admission.failures + [
            IntegrityError(f"group {each.group}: {each.ledger.fault}", "run `mqtwin reseed`")
            for each in self._drained
            if each.ledger.fault
        ]

    def _begin(self) -> None:
        settings, groups = self._run.settings, self._run.groups
        engine.check_login(settings)
        if not self._topics.describe([settings.groups[group].topic for group in groups]):
            with KafkaLog(settings, groups[0]) as kafka:
                kafka.extent()  # a job that cannot reach Kafka must not take the table
        self.reaches_kafka = True
        self._healer.heal_log()
        self._claim_new_groups()
        self._healer.heal_files()
        engine.clear_folder(self._spark, self._checkpoints)

    def _claim_new_groups(self) -> None:
        groups = self._run.groups
        if groups != self._claimed:
            self._writer.claim(groups)
            self._admission.add([group for group in groups if group not in self._claimed])
            self._claimed = groups

    def _supervise(self) -> None:
        asked = list(self._members)
        described = self._topics.describe(asked)
        topics = [self._run.settings.groups[group].topic for group in self._claimed]
        self.reaches_kafka = bool(described if asked else self._topics.describe(topics))
        ends = self._topics.ends([name for name, each in described.items() if each.has_leader])
        with self._busy:
            if self._failure is not None:
                raise self._failure
            self._writer.check()
            self._claim_new_groups()
            self._dismiss_failed(asked, described)
            self._notice_ended_streams()
            joined = self._admission.take_ready()
            self._join(joined)
            self._measure(ends | self._topics.ends([member.topic for member in joined]))
            for member in self._members.values():
                member.show_backlog()
                member.show_faults()
            for tier, stream in self._streams.items():
                stream.is_stale |= not self._fits(tier, stream)
            stale = [tier for tier, stream in self._streams.items() if stream.is_stale]
        for tier in stale:
            self._streams[tier].stop()  # without the lock, for which its next batch may wait
        with self._busy:
            for tier in stale:
                del self._streams[tier]
            self._start_streams()
        if self._healer.has_new_damage():
            log.debug("starting again, as the set of damaged files has changed")
            raise GoneBackError

    def _join(self, members: Collection[Member]) -> None:
        for member in members:
            ledger = member.ledger
            log.info(
                "compacting group %s from %s, offset %d", member.group, ledger.head, ledger.offset
            )
            self._writer.rely_on(member.batch, member.group)
            self._members[member.topic] = member
        if unstored := {each: Step(each.ledger) for each in members if not each.is_stored}:
            self._commit(None, unstored, [])

    def _dismiss(self, member: Member, reason: str, trial_records: int = 0) -> None:
        log.debug("group %s leaves its stream: %s", member.group, reason)
        del self._members[member.topic]
        self._admission.add([member.group], trial_records)
        self._wake.set()

    def _dismiss_failed(self, topics: Collection[str], described: Mapping[str, Described]) -> None:
        """Spark does not notice a topic that was made again and filled past its offset."""
        now = time.monotonic()
        for member in filter(None, map(self._members.get, topics)):
            found = described.get(member.topic)
            if found is None or found.topic_id != member.ledger.topic_id:
                self._dismiss(member, "its topic does not answer, or was made again")
            elif found.has_leader:
                member.leaderless_since = None
            elif member.leaderless_since is None:
                member.leaderless_since = now
            elif now - member.leaderless_since > _LEADERLESS_SECONDS:
                self._dismiss(member, "its topic has no leader")

    def _notice_ended_streams(self) -> None:
        for stream in self._streams.values():
            if stream.is_stale or not (stream.has_ended or stream.failure):
                continue
            stream.is_stale, failure = True, stream.failure
            members = [each for each in stream.members if self._members.get(each.topic) is each]
            if failure is None:
                self._drained += [self._members.pop(each.topic) for each in members]
            elif len(members) == len(stream.members):  # or else the one that left was the cause
                if time.monotonic() - self._failed_at < _SAME_FAILURE_SECONDS:
                    raise failure  # each of its groups can be read, so the cause is none of them
                self._failed_at = time.monotonic()
                log.warning("a stream has failed, and starts again: %s", str(failure)[:1000])
                for member in members:
                    self._dismiss(member, "its stream has failed", stream.limit)

    def _measure(self, ends: Mapping[str, int]) -> None:
        wanted = self._run.settings.compact
        for topic in ends.keys() & self._members.keys():
            offset, backlog = self._members[topic].ledger.offset, self._members[topic].backlog
            backlog.records = max(ends[topic] - offset, 0)
            if backlog.needs_measuring:
                sizes_of = partial(self._topics.record_sizes, topic)
                backlog.measure(offset, sizes_of, wanted.max_frames, wanted.max_bytes)
            tier = backlog.tier
            backlog.judge(time.monotonic(), wanted.max_frames)
            backlog.tier = max(backlog.tier, tier if self._run.once else 0)

    def _wanted(self, tier: int) -> tuple[list[Member], int]:
        """The groups that a stream should have now, and the most bytes in its batch."""
        members = [each for each in self._members.values() if each.backlog.tier == tier]
        wanted = self._run.settings.compact
        takes_turns = tier > 0 and len(members) < len(self._members)
        return members, min(wanted.max_bytes, FAR_BYTES) if takes_turns else wanted.max_bytes

    def _fits(self, tier: int, stream: Stream) -> bool:
        members, max_bytes = self._wanted(tier)
        backlogs, max_records = [m.backlog for m in members], self._run.settings.compact.max_frames
        return set(members) == set(stream.members) and not is_misfit(
            stream.limit, backlogs, max_records, max_bytes
        )

    def _start_streams(self) -> None:
        for tier in TIERS:
            members, max_bytes = self._wanted(tier)
            others = {each for stream in self._streams.values() for each in stream.members}
            if tier not in self._streams and members and others.isdisjoint(members):
                backlogs = [each.backlog for each in members]
                limit = record_limit(backlogs, self._run.settings.compact.max_frames, max_bytes)
                self._cores = self._spark.sparkContext.defaultParallelism
                log.debug(
                    "a stream starts for %s, with up to %d records in a batch",
                    ", ".join(each.group for each in members),
                    limit,
                )
                stream = self._streams[tier] = Stream(members, limit, self._wake)
                stream.start(
                    self._spark,
                    self._run,
                    self._checkpoints,
                    self._cores if tier else 1,
                    partial(self._on_batch, tier, stream),
                )

    def _on_batch(self, tier: int, stream: Stream, batch: DataFrame) -> None:
        with self._busy:
            try:
                if not (stream.is_stale or stream.failure or self._failure):
                    self._compact_batch(tier, stream, batch)
            except Exception as failure:
                if isinstance(failure, engine.SPARK_FAILURES) and not self._writer.is_in_doubt:
                    stream.failure = failure
                else:
                    self._failure = failure
            if stream.is_stale or stream.failure or self._failure:
                self._wake.set()

    def _compact_batch(self, tier: int, stream: Stream, batch: DataFrame) -> None:
        started, topics = time.monotonic(), [each.topic for each in stream.members]
        self._measure(self._topics.ends(topics))
        if not self._fits(tier, stream):
            stream.is_stale = True
            return
        expected_bytes = sum(each.backlog.size_bytes for each in stream.members)
        with engine.cached(batch.coalesce(self._tasks_for(expected_bytes))) as events:
            rows = sorted(transforms.headers(events).collect(), key=lambda r: (r.topic, r.offset))
            self._dismiss_failed(topics, self._topics.describe(topics))
            read = {
                self._members[topic]: list(own)
                for topic, own in itertools.groupby(rows, lambda row: row.topic)
                if topic in self._members
            }
            for member, own in read.items():
                member.show_backlog(own[0].log_time)
            steps = {member: member.judge(own) for member, own in read.items()}
            if steps:
                self._commit(events, steps, rows)
        for member, own in read.items():
            metrics.BATCHES.labels(member.group).observe(time.monotonic() - started)
            member.backlog.compacted(len(own), sum(row.bytes for row in own))
            if member.ledger.offset != own[-1].offset + 1:
                self._dismiss(member, f"its ledger has gone back to offset {member.ledger.offset}")

    def _tasks_for(self, size_bytes: float) -> int:
        return min(1 + int(size_bytes // _TASK_BYTES), self._cores)

    def _commit(
        self, events: DataFrame | None, steps: Mapping[Member, Step], headers: Sequence[Row]
    ) -> None:
        aside = [row for step in steps.values() for row in step.rows_aside()]
        spans = {(each.topic, each.group): step.spans for each, step in steps.items() if step.spans}
        work = transforms.Work(
            tasks=self._tasks_for(sum(row.bytes for row in headers)),
            ends_lifetimes=any(row.ends_lifetimes for row in headers),
        )

        def rows_of(batch: int) -> DataFrame:
            stamp = transforms.Stamp(batch, self._writer.name)
            if events is None or not spans:
                return transforms.aside_rows(self._spark, aside, stamp)
            return transforms.table_rows(events, spans, aside, work, stamp)

        batch = self._writer.commit(next(iter(steps)).group, rows_of)
        log.debug("batch %d has %d records of %d groups; %s", batch, len(headers), len(steps), work)
        for member, step in steps.items():
            member.ledger, member.batch, member.is_stored = step.ledger, batch, True
            member.show_faults()
            if rejects := [row for row in step.aside if row["kind"] == Verdict.REJECTED]:
                log.error(
                    "group %s: %d records went to rejects, the first at offset %d: %s",
                    member.group,
                    len(rejects),
                    rejects[0]["log_offset"],
                    rejects[0]["note"],
                )
