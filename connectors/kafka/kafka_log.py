"""A group's Kafka log: partition 0 of one topic.

- An append that fails may still have been written. That is harmless, because every reader drops
  a repeated record.
- A Kafka leader that is cut off can answer a read with an old end offset. So only an append proves
  that the log has no newer seal, and an end before a confirmed append is an error.
"""

import logging
import math
import time
from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from confluent_kafka import KafkaError, KafkaException, Message, TopicCollection, TopicPartition
from confluent_kafka.admin import ClusterMetadata, ConfigResource, OffsetSpec  # type: ignore[attr-defined]
from confluent_kafka.cimpl import NewTopic

from mqtwin.connectors.kafka.clients import KafkaClients
from mqtwin.connectors.waiting import poll
from mqtwin.protocol.ledger import Ledger, Verdict
from mqtwin.schemas import records
from mqtwin.schemas.errors import RefusedError, UnavailableError
from mqtwin.schemas.records import Header, Unreadable, read_header
from mqtwin.schemas.settings import Settings
from mqtwin.schemas.terms import Terms
from mqtwin.schemas.topic import MANAGED, SAFE_TOPIC, SHORT_SEGMENTS

_BETWEEN_LEADERS = {
    KafkaError.LEADER_NOT_AVAILABLE,
    KafkaError.NOT_LEADER_FOR_PARTITION,
    KafkaError.FENCED_LEADER_EPOCH,
    KafkaError.UNKNOWN_LEADER_EPOCH,
    KafkaError.OFFSET_NOT_AVAILABLE,
    KafkaError.UNKNOWN_TOPIC_OR_PART,
}
_HARMLESS_IN_TAIL = {KafkaError._PARTITION_EOF, KafkaError.GROUP_AUTHORIZATION_FAILED}
_CONFIG_REFUSED = {KafkaError.POLICY_VIOLATION, KafkaError.INVALID_CONFIG}

log = logging.getLogger("mqtwin")


@dataclass(frozen=True)
class Extent:
    """The log has the offsets from `low` up to, but not including, `high`."""

    topic_id: str
    low: int
    high: int


@dataclass(frozen=True)
class Entry:
    """One record as it was read."""

    offset: int
    record: bytes
    header: Header | Unreadable


@dataclass
class Delivery:
    """The progress of one append: what Kafka has confirmed so far, or the first error."""

    count: int
    offsets: list[int] = field(default_factory=list)
    """After a retry, Kafka may confirm a record without its offset, which then shows as -1."""
    error: KafkaError | None = None

    @property
    def is_done(self) -> bool:
        return len(self.offsets) == self.count

    def on_delivery(self, error: KafkaError | None, message: Message) -> None:
        if error is None:
            offset = message.offset()
            self.offsets.append(-1 if offset is None else offset)
        else:
            self.error = self.error or error


class KafkaLog:
    """Not for use by two threads at once."""

    def __init__(
        self,
        settings: Settings,
        group: str,
        timeout_seconds: float = 10,
        *,
        waits_at_end: bool = False,
    ) -> None:
        """With `waits_at_end`, an idle `tail` asks Kafka less often, and a `read` starts slower."""
        self.group = group
        self.topic = settings.groups[group].topic
        self.partitions = 1
        """The number that `topic_id` last saw. Partition 0 is the log; any other is ignored."""
        self._timeout_seconds = timeout_seconds
        self._newest_append = -1
        """The highest offset that Kafka has confirmed since the last call of `extent`."""
        self._verified_mark = ""
        """`Ledger.last_read` of the newest record that was read over the present connections."""
        self._clients = KafkaClients(
            settings.kafka,
            self.topic,
            timeout_seconds,
            on_close=self._forget_verified_mark,
            waits_at_end=waits_at_end,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._clients.close()

    def _forget_verified_mark(self) -> None:
        self._verified_mark = ""

    def prepare_to_append(self) -> None:
        """Start the producer early: it needs half a second, in the background, to get its id."""
        with self._clients.trying("write to"):
            self._clients.producer.poll(0)

    def exists(self) -> bool:
        with self._clients.trying("look for"):
            return self.topic in self._cluster().topics

    def create(self, *, only_try: bool = False) -> bool:
        """Create the topic with the safest settings that the cluster allows. False if it exists.

        With `only_try`, Kafka validates the request and creates nothing.
        """
        with self._clients.trying("create"):
            cluster = self._cluster()
            if self.topic in cluster.topics:
                return False
            if len(cluster.brokers) == 2:  # Kafka lists only the nodes that are up
                raise RefusedError(
                    f"only two of Kafka's nodes are up, and topic {self.topic} needs three "
                    "replicas",
                    next_step="start a third, or make the topic by hand",
                )
            replicas = min(len(cluster.brokers), 3)
            config = {**SAFE_TOPIC, "min.insync.replicas": str(min(replicas, 2))}
            unmanaged = {key: value for key, value in config.items() if key not in MANAGED}
            for tried in (config | SHORT_SEGMENTS, config, unmanaged):
                try:
                    self._create_topic(replicas, tried, only_try)
                    break
                except KafkaException as failure:
                    if failure.args[0].code() not in _CONFIG_REFUSED or tried is unmanaged:
                        raise
                    log.debug(
                        "Kafka refused %s for %s: %s", tried, self.topic, failure.args[0].str()
                    )
            if not (only_try or poll(self._has_leader, self._timeout_seconds)):
                raise TimeoutError
        return True

    def _create_topic(self, replicas: int, config: dict[str, str], only_try: bool) -> None:
        topic = NewTopic(self.topic, 1, replicas, config=config)
        self._clients.admin.create_topics(
            [topic], request_timeout=self._timeout_seconds, validate_only=only_try
        )[self.topic].result()

    def configuration(self) -> tuple[dict[str, str], int]:
        """The topic's settings in force, and its number of replicas."""
        with self._clients.trying("read the settings of"):
            resource = ConfigResource("topic", self.topic)
            asked = self._clients.admin.describe_configs(
                [resource], request_timeout=self._timeout_seconds
            )
            config = {name: str(e.value) for name, e in asked[resource].result().items() if e.value}
            topic = self._cluster().topics[self.topic]
            return config, len(topic.partitions[0].replicas)

    def _cluster(self) -> ClusterMetadata:
        return self._clients.admin.list_topics(timeout=self._timeout_seconds)

    def _has_leader(self) -> bool:
        topic = self._cluster().topics.get(self.topic)
        return bool(topic and topic.partitions and topic.partitions[0].leader >= 0)

    def topic_id(self, timeout_seconds: float | None = None) -> str:
        """Kafka's id of the topic. It shows a re-created topic, which offsets alone do not."""
        with self._clients.trying("describe"):
            topic = self._clients.admin.describe_topics(
                TopicCollection([self.topic]),
                request_timeout=timeout_seconds or self._timeout_seconds,
            )[self.topic].result()
        self.partitions = len(topic.partitions)
        return str(topic.topic_id)

    def extent(self) -> Extent:
        topic_id = self.topic_id()
        with self._clients.trying("measure"):
            low, high = self._end_offsets()
        appended, self._newest_append = self._newest_append, -1
        if high <= appended:
            self.close()
            raise UnavailableError(
                f"topic {self.topic} ends before offset {appended}, which Kafka has confirmed, so "
                "a former leader has answered or the topic was made again",
                next_step="try again",
            )
        return Extent(topic_id, min(low, high), high)

    def _end_offsets(self) -> tuple[int, int]:
        """Retries while a new leader takes over, which librdkafka does only for other calls."""
        spec: Any = OffsetSpec
        partition = TopicPartition(self.topic, 0)
        started = time.monotonic()

        def ask() -> tuple[int, int] | None:
            left_seconds = max(self._timeout_seconds - (time.monotonic() - started), 0.1)
            requests = [
                self._clients.admin.list_offsets({partition: end}, request_timeout=left_seconds)
                for end in (spec.earliest(), spec.latest())
            ]
            try:
                low, high = (int(each[partition].result().offset) for each in requests)
            except KafkaException as failure:
                if failure.args[0].code() not in _BETWEEN_LEADERS:
                    raise
                self._clients.last_error = failure.args[0]
                log.debug("topic %s has no leader yet: %s", self.topic, failure.args[0].str())
                return None
            if min(low, high) < 0:  # a request that failed gives -1001, and no error
                log.debug("Kafka gave no end offsets for topic %s", self.topic)
                return None
            return low, high

        offsets = poll(ask, self._timeout_seconds)
        if offsets is None:
            raise TimeoutError
        return offsets

    def append(self, records: Sequence[bytes]) -> list[int]:
        """Returns the records' offsets, once all in-sync replicas have them."""
        delivery = self.begin_append(records)
        self.await_appends([delivery])
        return delivery.offsets

    def begin_append(self, records: Sequence[bytes]) -> Delivery:
        delivery = Delivery(len(records))
        with self._clients.trying("write to"):
            for record in records:
                self._clients.producer.produce(
                    self.topic, record, partition=0, on_delivery=delivery.on_delivery
                )
        return delivery

    def await_appends(self, deliveries: Iterable[Delivery], seconds: float | None = None) -> None:
        """Wait until Kafka has confirmed all appends; or, if `seconds` is given, at most so long.

        After a failure, no delivery that was still open will ever be done.
        """
        with self._clients.trying("write to"):
            waiting = self._clients.producer.flush(
                self._timeout_seconds + 1 if seconds is None else seconds
            )
            for delivery in deliveries:
                if delivery.error is not None:
                    raise KafkaException(delivery.error)
                self._newest_append = max([self._newest_append, *delivery.offsets])
            if waiting and seconds is None:
                raise TimeoutError

    def read(self, start: int, end: int) -> Iterator[Entry]:
        """The records with offsets in [start, end)."""
        if start >= end:
            return
        with self._clients.trying("read"):
            self._clients.consumer.assign([TopicPartition(self.topic, 0, start)])
            while start < end:
                message = self._next_message()
                if error := message.error():
                    if error.code() == KafkaError._PARTITION_EOF and (message.offset() or 0) >= end:
                        break  # the last offsets were transaction markers
                    raise KafkaException(error)
                offset, record = message.offset() or 0, message.value() or b""
                if offset < end:
                    yield Entry(offset, record, read_header(record))
                start = offset + 1
            self._clients.consumer.unassign()

    def tail_from(self, offset: int) -> None:
        with self._clients.trying("read"):
            self._clients.consumer.assign([TopicPartition(self.topic, 0, offset)])

    def tail(self, seconds: float, max_bytes: int) -> list[Entry]:
        """The next records since `tail_from`: all that have arrived, after a wait for the first."""
        entries: list[Entry] = []
        consumer, size_bytes = self._clients.consumer, 0
        with self._clients.trying("read"):
            while size_bytes < max_bytes:
                if (message := consumer.poll(0 if entries else seconds)) is None:
                    break
                if (error := message.error()) is None:
                    record = message.value() or b""
                    entries.append(Entry(message.offset() or 0, record, read_header(record)))
                    size_bytes += len(record)
                elif error.code() not in _HARMLESS_IN_TAIL:
                    raise KafkaException(error)
        return entries

    def stop_tailing(self) -> None:
        self._clients.stop_reading()

    def try_read(self) -> None:
        """Check the permission to read."""
        end = self.extent().high
        with self._clients.trying("read"):
            self._clients.consumer.assign([TopicPartition(self.topic, 0, end)])
            error = self._next_message().error()
            if error is not None and error.code() != KafkaError._PARTITION_EOF:
                raise KafkaException(error)
            self._clients.consumer.unassign()

    def _next_message(self) -> Message:
        """Skips a denial of the consumer group, which librdkafka looks up but never joins.

        This runs for every record, so it uses the consumer's own timeout and never sleeps.
        """
        consumer, deadline = self._clients.consumer, time.monotonic() + self._timeout_seconds
        while (message := consumer.poll(max(deadline - time.monotonic(), 0))) is not None:
            error = message.error()
            if error is None or error.code() != KafkaError.GROUP_AUTHORIZATION_FAILED:
                return message
        raise TimeoutError

    def align(self, ledger: Ledger) -> Extent:
        """Move a ledger to an offset that the topic still has.

        The ledger's last record is read again, once for each connection. Another record in its
        place shows a log that was truncated and has since grown past the ledger.
        """
        extent = self.extent()
        offset, is_same = ledger.last_offset, True
        if ledger.last_read != self._verified_mark and extent.low <= offset < extent.high - 1:
            found = [entry.header for entry in self.read(offset, offset + 1)]
            is_same = [Ledger.mark_of(offset, each) for each in found] == [ledger.last_read]
        ledger.align(extent.topic_id, extent.low, extent.high, is_rewritten=not is_same)
        return extent

    def follow(self, ledger: Ledger) -> Generator[tuple[Verdict, Entry]]:
        """Bring a ledger up to the log's present end, giving each record's verdict."""
        extent = self.align(ledger)
        while ledger.offset < extent.high:
            for entry in self.read(ledger.offset, extent.high):
                verdict = ledger.admit(entry.offset, entry.header)
                log_verdict(ledger, entry.offset, entry.header, verdict)
                self._verified_mark = ledger.last_read
                yield verdict, entry
                if ledger.offset <= entry.offset:
                    break  # a hole was filled, so the deferred records are read again
            else:
                return

    def advance(self, ledger: Ledger) -> Ledger:
        """A copy of a ledger that has reached the log's present end."""
        advanced = ledger.copy()
        for _ in self.follow(advanced):
            pass
        return advanced

    def seal(
        self,
        ledger: Ledger,
        ended: int,
        to: str,
        terms: Terms,
        *,
        seeded: bool,
        scope: str,
        cut: int = 0,
        drained: bool = False,
        cause: str = "",
    ) -> Ledger:
        """Append a seal that ends an epoch, and read past it. The result shows which seal won."""
        seal = records.seal(
            self.group,
            ended,
            to,
            seeded=seeded,
            scope=scope,
            cut=cut,
            terms=terms,
            drained=drained,
            cause=cause,
        )
        self.append([seal])
        return self.advance(ledger)

    def confirm_epoch(self, ledger: Ledger) -> bool:
        """True if a ledger's epoch was unsealed at the call, which may then renew its lease.

        A read alone cannot show this, so the check appends a heartbeat and reads up to it.
        """
        epoch = ledger.epoch
        (offset,) = self.append([records.primary_heartbeat(self.group, epoch.site, epoch.number)])
        if offset == ledger.offset:
            return True
        later = self.advance(ledger)
        is_whole = 0 <= offset < later.offset and later.lost == ledger.lost
        return is_whole and later.epoch.number == epoch.number

    def trim(self, ledger: Ledger) -> None:
        """Delete the records that a ledger has read.

        The ledger and its newest seal are appended first, so the log can be read without Delta.
        """
        epoch = ledger.epoch
        self.try_trim()  # first, so that a refused trim does not append a seal each time
        self.append(
            [records.restated_seal(self.group, epoch.number - 1, epoch.site, ledger.to_json())]
        )
        self._delete_before(ledger.offset)

    def try_trim(self) -> None:
        """Check the permission to trim, by asking Kafka to delete nothing."""
        self._delete_before(0)

    def _delete_before(self, offset: int) -> None:
        before = TopicPartition(self.topic, 0, offset)
        with self._clients.trying("trim"):
            asked = self._clients.admin.delete_records(
                [before], request_timeout=self._timeout_seconds
            )
            asked[before].result()

    def origin(self, deadline: float = math.inf) -> Ledger | None:
        """A ledger from which to read the log without Delta: the one that `trim` left, if any.

        None if the search passes `deadline`, which is a value of `time.monotonic()`.
        """
        extent = self.extent()
        for entry in self.read(extent.low, extent.high if extent.low else 0):
            seal = entry.header
            if isinstance(seal, Header) and "ledger" in seal.attributes:
                restated = Ledger.from_json(seal.attributes["ledger"])
                is_ours = (restated.group, restated.topic_id) == (self.group, extent.topic_id)
                if is_ours and restated.offset >= extent.low:
                    return restated
            if time.monotonic() > deadline:
                return None
        return Ledger(self.group)


def log_verdict(ledger: Ledger, offset: int, record: Header | Unreadable, verdict: Verdict) -> None:
    """At the debug level, say what a ledger has just made of a record that it did not accept."""
    if verdict == Verdict.ACCEPTED or not log.isEnabledFor(logging.DEBUG):
        return
    what = "unreadable record"
    if isinstance(record, Header):
        what = f"{record.kind} from site {record.site} at {record.epoch}:{record.last}"
    why = ledger.objection(record) or ledger.fault or f"the ledger is at {ledger.head}"
    log.debug("group %s, offset %d: %s: %s (%s)", ledger.group, offset, what, verdict, why)
