"""A group's log: partition 0 of one Kafka topic.

An append that fails may still have been written. That is harmless, as any record may repeat.
"""

import contextlib
import logging
import math
import time
from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

from confluent_kafka import (
    Consumer,
    KafkaError,
    KafkaException,
    Message,
    Producer,
    TopicCollection,
    TopicPartition,
)
from confluent_kafka.admin import (  # type: ignore[attr-defined]
    AdminClient,
    ConfigResource,
    OffsetSpec,
)
from confluent_kafka.cimpl import NewTopic

from mqtwin.connectors.kafka.security import for_librdkafka
from mqtwin.protocol.ledger import Ledger, Verdict
from mqtwin.schemas import records
from mqtwin.schemas.durations import describe_seconds
from mqtwin.schemas.errors import RefusedError, SettingsError, UnavailableError
from mqtwin.schemas.records import Header, Unreadable, read_header
from mqtwin.schemas.settings import Settings
from mqtwin.schemas.terms import Terms
from mqtwin.schemas.topic import MANAGED, SAFE_TOPIC

_CLIENT_LOG = logging.getLogger("librdkafka")
_CLIENT_LOG.setLevel(logging.CRITICAL + 1)  # its failures are raised from here
_BETWEEN_LEADERS = {
    KafkaError.LEADER_NOT_AVAILABLE,
    KafkaError.NOT_LEADER_FOR_PARTITION,
    KafkaError.FENCED_LEADER_EPOCH,
    KafkaError.UNKNOWN_LEADER_EPOCH,
    KafkaError.OFFSET_NOT_AVAILABLE,
    KafkaError.UNKNOWN_TOPIC_OR_PART,
}
_NOT_FOR_TOPICS = {KafkaError.POLICY_VIOLATION, KafkaError.INVALID_CONFIG}
_RIGHTS = {
    "create": "Create",
    "read": "Read",
    "read the settings of": "DescribeConfigs",
    "trim": "Delete",
    "write to": "Write",
}


@dataclass(frozen=True)
class Extent:
    topic_id: str
    low: int
    high: int


@dataclass(frozen=True)
class Entry:
    offset: int
    record: bytes
    header: Header | Unreadable


@dataclass
class Delivery:
    """Some records on their way into the log."""

    count: int
    offsets: list[int] = field(default_factory=list)
    """After a retry, Kafka may confirm a record and not say where it lies. That gives -1."""
    error: KafkaError | None = None

    @property
    def is_done(self) -> bool:
        return len(self.offsets) == self.count

    def note(self, error: KafkaError | None, message: Message) -> None:
        if error is None:
            offset = message.offset()
            self.offsets.append(-1 if offset is None else offset)
        else:
            self.error = self.error or error


class KafkaLog:
    """Not for use by two threads at once."""

    def __init__(self, settings: Settings, group: str, timeout_seconds: float = 10) -> None:
        self.group = group
        self.topic = settings.groups[group].topic
        self.partitions = 1
        """As `topic_id` last saw them. Partition 0 is the log, and any other is ignored."""
        self._bootstrap = ",".join(settings.kafka.bootstrap)
        self._timeout_seconds = timeout_seconds
        self._last_error = ""
        self._is_denied = False
        self._newest_append = -1
        self._known = ""
        """The mark of the record that was last read over these connections."""
        self._properties: dict[str, Any] = {
            "reconnect.backoff.max.ms": 1000,
            "socket.nagle.disable": True,
            **for_librdkafka(settings.kafka),
            **settings.kafka.properties,
            "bootstrap.servers": self._bootstrap,
            "logger": _CLIENT_LOG,
            "error_cb": self._note_error,
        }

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._known = ""
        if "_consumer" in vars(self):
            self._consumer.close()
        if "_producer" in vars(self):
            self._producer.purge()
        for client in ("_admin", "_consumer", "_producer"):
            vars(self).pop(client, None)

    def prepare_to_append(self) -> None:
        """A producer needs half a second to get its id, and does that in the background."""
        with self._trying("write to"):
            self._producer.poll(0)

    def exists(self) -> bool:
        with self._trying("look for"):
            return self.topic in self._admin.list_topics(timeout=self._timeout_seconds).topics

    def create(self, *, only_try: bool = False) -> bool:
        """Make the topic, as safe as the cluster allows. False if it exists."""
        with self._trying("create"):
            cluster = self._admin.list_topics(timeout=self._timeout_seconds)
            if self.topic in cluster.topics:
                return False
            if len(cluster.brokers) == 2:  # Kafka lists only the nodes that are up
                raise RefusedError(
                    f"only two of Kafka's nodes are up, and topic {self.topic} needs three "
                    "replicas; start a third, or make the topic by hand"
                )
            replicas = min(len(cluster.brokers), 3)
            config = {**SAFE_TOPIC, "min.insync.replicas": str(min(replicas, 2))}
            try:
                self._make(replicas, config, only_try)
            except KafkaException as failure:
                if failure.args[0].code() not in _NOT_FOR_TOPICS:
                    raise
                self._make(
                    replicas, {k: v for k, v in config.items() if k not in MANAGED}, only_try
                )
            if only_try:
                return True
            deadline = time.monotonic() + self._timeout_seconds
            while not self._has_leader():
                if time.monotonic() > deadline:
                    raise TimeoutError
                time.sleep(0.05)
        return True

    def _make(self, replicas: int, config: dict[str, str], only_try: bool) -> None:
        topic = NewTopic(self.topic, 1, replicas, config=config)
        self._admin.create_topics(
            [topic], request_timeout=self._timeout_seconds, validate_only=only_try
        )[self.topic].result()

    def configuration(self) -> tuple[dict[str, str], int]:
        """The topic's settings in force, and its number of replicas."""
        with self._trying("read the settings of"):
            resource = ConfigResource("topic", self.topic)
            asked = self._admin.describe_configs([resource], request_timeout=self._timeout_seconds)
            config = {name: str(e.value) for name, e in asked[resource].result().items() if e.value}
            topic = self._admin.list_topics(timeout=self._timeout_seconds).topics[self.topic]
            return config, len(topic.partitions[0].replicas)

    def _has_leader(self) -> bool:
        topic = self._admin.list_topics(timeout=self._timeout_seconds).topics.get(self.topic)
        return bool(topic and topic.partitions and topic.partitions[0].leader >= 0)

    def topic_id(self, timeout_seconds: float | None = None) -> str:
        """It changes when the topic is made again, which offsets alone do not show."""
        with self._trying("describe"):
            topic = self._admin.describe_topics(
                TopicCollection([self.topic]),
                request_timeout=timeout_seconds or self._timeout_seconds,
            )[self.topic].result()
        self.partitions = len(topic.partitions)
        return str(topic.topic_id)

    def extent(self) -> Extent:
        topic_id = self.topic_id()
        with self._trying("measure"):
            low, high = self._ends()
        appended, self._newest_append = self._newest_append, -1
        if high <= appended:
            self.close()
            raise UnavailableError(
                f"topic {self.topic} ends before offset {appended}, which Kafka has confirmed, so "
                "a former leader has answered or the topic was made again; try again"
            )
        return Extent(topic_id, min(low, high), high)

    def _ends(self) -> tuple[int, int]:
        """librdkafka does not ask again while a leader takes over, as it does for other calls."""
        spec: Any = OffsetSpec
        partition = TopicPartition(self.topic, 0)
        deadline = time.monotonic() + self._timeout_seconds
        while (left := deadline - time.monotonic()) > 0:
            asked = [
                self._admin.list_offsets({partition: end}, request_timeout=max(left, 0.1))
                for end in (spec.earliest(), spec.latest())
            ]
            try:
                low, high = (int(each[partition].result().offset) for each in asked)
                if min(low, high) >= 0:  # a request that failed gives -1001, and no error
                    return low, high
            except KafkaException as failure:
                if failure.args[0].code() not in _BETWEEN_LEADERS:
                    raise
                self._last_error = failure.args[0].str()
            time.sleep(0.05)
        raise TimeoutError

    def append(self, records: Sequence[bytes]) -> list[int]:
        """Returns the records' offsets, once all in-sync replicas have them."""
        delivery = self.begin_append(records)
        self.await_appends([delivery])
        return delivery.offsets

    def begin_append(self, records: Sequence[bytes]) -> Delivery:
        delivery = Delivery(len(records))
        with self._trying("write to"):
            for record in records:
                self._producer.produce(self.topic, record, partition=0, on_delivery=delivery.note)
        return delivery

    def await_appends(self, begun: Iterable[Delivery], seconds: float | None = None) -> None:
        """Until all are done, or for some time. After a failure, none that is open will be done."""
        with self._trying("write to"):
            waiting = self._producer.flush(
                self._timeout_seconds + 1 if seconds is None else seconds
            )
            for delivery in begun:
                if delivery.error is not None:
                    raise KafkaException(delivery.error)
                self._newest_append = max([self._newest_append, *delivery.offsets])
            if waiting and seconds is None:
                raise TimeoutError

    def read(self, start: int, end: int) -> Iterator[Entry]:
        """The records with offsets in [start, end)."""
        if start >= end:
            return
        with self._trying("read"):
            self._consumer.assign([TopicPartition(self.topic, 0, start)])
            while start < end:
                message = self._poll()
                if error := message.error():
                    if error.code() == KafkaError._PARTITION_EOF and (message.offset() or 0) >= end:
                        break  # the last offsets were transaction markers
                    raise KafkaException(error)
                offset, record = message.offset() or 0, message.value() or b""
                if offset < end:
                    yield Entry(offset, record, read_header(record))
                start = offset + 1
            self._consumer.unassign()

    def try_read(self) -> None:
        end = self.extent().high
        with self._trying("read"):
            self._consumer.assign([TopicPartition(self.topic, 0, end)])
            error = self._poll().error()
            if error is not None and error.code() != KafkaError._PARTITION_EOF:
                raise KafkaException(error)
            self._consumer.unassign()

    def _poll(self) -> Message:
        """librdkafka asks about a group that it never joins, and may be denied."""
        deadline = time.monotonic() + self._timeout_seconds
        while (message := self._consumer.poll(max(deadline - time.monotonic(), 0))) is not None:
            error = message.error()
            if error is None or error.code() != KafkaError.GROUP_AUTHORIZATION_FAILED:
                return message
        raise TimeoutError

    def align(self, ledger: Ledger) -> Extent:
        """Also notices a log that was cut short, and has grown past the ledger again."""
        extent = self.extent()
        offset, is_same = ledger.last_offset, True
        if ledger.last_read != self._known and extent.low <= offset < extent.high - 1:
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
                self._known = ledger.last_read
                yield verdict, entry
                if ledger.offset <= entry.offset:
                    break  # a hole was filled, and what it held back is read again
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
    ) -> Ledger:
        """Append a seal, and read up to it. The result's epoch says whether it won."""
        seal = records.seal(
            self.group, ended, to, seeded=seeded, scope=scope, cut=cut, terms=terms, drained=drained
        )
        self.append([seal])
        return self.advance(ledger)

    def confirm_epoch(self, ledger: Ledger) -> bool:
        """True if a ledger's epoch was unsealed at the call, which may then renew its lease.

        It appends a heartbeat, as a leader that is cut off can answer a read with an old end.
        """
        epoch = ledger.epoch
        (offset,) = self.append([records.primary_heartbeat(self.group, epoch.site, epoch.number)])
        if offset == ledger.offset:
            return True
        later = self.advance(ledger)
        is_whole = 0 <= offset < later.offset and later.lost == ledger.lost
        return is_whole and later.epoch.number == epoch.number

    def trim(self, ledger: Ledger) -> None:
        """Delete what a ledger has read. The ledger and its newest seal go to the log's end."""
        epoch = ledger.epoch
        self.try_trim()  # or each refusal would leave one more seal
        self.append(
            [records.restated_seal(self.group, epoch.number - 1, epoch.site, ledger.to_json())]
        )
        self._delete_before(ledger.offset)

    def try_trim(self) -> None:
        """Asks Kafka to delete nothing."""
        self._delete_before(0)

    def _delete_before(self, offset: int) -> None:
        before = TopicPartition(self.topic, 0, offset)
        with self._trying("trim"):
            asked = self._admin.delete_records([before], request_timeout=self._timeout_seconds)
            asked[before].result()

    def origin(self, deadline: float = math.inf) -> Ledger | None:
        """A ledger to read the log from, without Delta. None if the deadline comes first."""
        extent = self.extent()
        for entry in self.read(extent.low, extent.high if extent.low else 0):
            seal = entry.header
            if isinstance(seal, Header) and "ledger" in seal.attributes:
                left = Ledger.from_json(seal.attributes["ledger"])
                is_ours = (left.group, left.topic_id) == (self.group, extent.topic_id)
                if is_ours and left.offset >= extent.low:
                    return left
            if time.monotonic() > deadline:
                return None
        return Ledger(self.group)

    @cached_property
    def _admin(self) -> AdminClient:
        return AdminClient(self._properties)

    @cached_property
    def _producer(self) -> Producer:
        return Producer(
            {
                "compression.type": "zstd",
                "compression.level": 1,
                "batch.size": 512 << 10,  # a topic that takes the largest frame takes any batch
                **self._properties,
                "allow.auto.create.topics": False,  # the cluster's defaults may lose records
                "acks": "all",
                "enable.idempotence": True,
                "message.timeout.ms": int(self._timeout_seconds * 1000),
            }
        )

    @cached_property
    def _consumer(self) -> Consumer:
        return Consumer(
            {
                "group.id": "mqtwin",
                "fetch.wait.max.ms": 20,
                "fetch.queue.backoff.ms": 5,
                "queued.max.messages.kbytes": 16 << 10,
                **self._properties,
                "auto.offset.reset": "error",
                "enable.auto.commit": False,
                "enable.partition.eof": True,
                "isolation.level": "read_uncommitted",
            }
        )

    def _note_error(self, error: KafkaError) -> None:
        if error.code() != KafkaError._ALL_BROKERS_DOWN:
            self._last_error = error.str()
            self._is_denied = error.code() == KafkaError._AUTHENTICATION

    @contextlib.contextmanager
    def _trying(self, action: str) -> Iterator[None]:
        started = time.monotonic()
        try:
            yield
        except (KafkaException, TimeoutError, BufferError) as failure:
            error = failure.args[0] if isinstance(failure, KafkaException) else None
            if error is not None and "provider for SASL mechanism GSSAPI" in error.str():
                raise SettingsError(
                    "this confluent-kafka was built without Kerberos; install conda-forge's "
                    "python-confluent-kafka, or build it against a librdkafka that has Cyrus SASL"
                ) from None
            if error is not None and error.code() == KafkaError._INVALID_ARG:
                raise SettingsError(f"kafka.properties: {error.str()}") from None
            if "_admin" in vars(self):
                self._admin.poll(0)  # hear why it has no connection
            waited = f"no answer within {describe_seconds(time.monotonic() - started)}"
            cause = "; ".join(filter(None, [error.str() if error else waited, self._last_error]))
            self._last_error = ""
            self.close()  # an idempotent producer may never recover
            if self._is_denied:
                self._is_denied = False
                raise SettingsError(
                    f"Kafka refused the login ({cause}); correct kafka.sasl"
                ) from None
            advice = "check that Kafka runs and has the topic"
            if error is not None and error.code() == KafkaError.TOPIC_AUTHORIZATION_FAILED:
                advice = f"grant mqtwin's user {_RIGHTS.get(action, 'Describe')} on the topic"
            raise UnavailableError(
                f"cannot {action} topic {self.topic} in Kafka at {self._bootstrap} ({cause}); "
                f"{advice}"
            ) from None
