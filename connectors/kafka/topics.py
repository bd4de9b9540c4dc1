"""Asks Kafka about many groups' topics at once, so that the cost does not grow with the groups."""

import contextlib
import time
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from confluent_kafka import KafkaException, TopicCollection, TopicPartition
from confluent_kafka.admin import OffsetSpec  # type: ignore[attr-defined]

from mqtwin.connectors.kafka.clients import KafkaClients
from mqtwin.schemas.settings import KafkaSettings

_DESCRIBE_SECONDS = 5.0
_ANSWER_SECONDS = 2.0


class Described(NamedTuple):
    topic_id: str
    has_leader: bool


class Topics:
    """A topic for which Kafka gives no answer is left out of a result. `KafkaLog` can say why.

    Two threads may ask at once, except for `record_sizes`.
    """

    def __init__(self, kafka: KafkaSettings) -> None:
        self._clients = KafkaClients(kafka, "", _DESCRIBE_SECONDS, on_close=lambda: None)
        with self._clients.trying("describe"):
            self._admin = self._clients.admin

    def close(self) -> None:
        self._clients.close()

    def describe(self, topics: Collection[str]) -> dict[str, Described]:
        if not topics:
            return {}
        self._admin.poll(0)  # or the client's errors would pile up
        found = {}
        asked = self._admin.describe_topics(
            TopicCollection(list(topics)), request_timeout=_DESCRIBE_SECONDS
        )
        for name, answer in asked.items():
            with contextlib.suppress(KafkaException):
                topic = answer.result()
                leaders = [each.leader for each in topic.partitions if each.id == 0]
                found[name] = Described(str(topic.topic_id), any(leaders))
        return found

    def ends(self, topics: Collection[str]) -> dict[str, int]:
        """The offset that each topic's next record will get."""
        if not topics:
            return {}
        spec: Any = OffsetSpec
        asked = self._admin.list_offsets(
            {TopicPartition(topic, 0): spec.latest() for topic in topics},
            request_timeout=_ANSWER_SECONDS,
        )
        found = {}
        for partition, answer in asked.items():
            with contextlib.suppress(KafkaException):
                if (offset := answer.result().offset) >= 0:
                    found[partition.topic] = offset
        return found

    def record_sizes(self, topic: str, offsets: range) -> Iterator[int]:
        """The size of each of these records, as far as they come in the time for one answer."""
        consumer, deadline = self._clients.consumer, time.monotonic() + _ANSWER_SECONDS
        try:
            with contextlib.suppress(KafkaException):
                consumer.assign([TopicPartition(topic, 0, offsets.start)])
                for _ in offsets:
                    left_seconds = deadline - time.monotonic()
                    message = consumer.poll(left_seconds) if left_seconds > 0 else None
                    if message is None or message.error():
                        return
                    yield len(message)
        finally:
            self._clients.stop_reading()
