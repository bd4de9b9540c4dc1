"""librdkafka's three clients for one topic, and the errors that their failures become.

Each client connects when it is first used. Any failure closes all three, because an idempotent
producer may never recover, so the next call starts on new connections.
"""

import contextlib
import logging
import time
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, Producer
from confluent_kafka.admin import AdminClient

from mqtwin.connectors.kafka.security import for_librdkafka
from mqtwin.schemas.durations import describe_seconds
from mqtwin.schemas.errors import MqtwinError, SettingsError, UnavailableError
from mqtwin.schemas.settings import KafkaSettings

_CLIENT_LOG = logging.getLogger("librdkafka")
_CLIENT_LOG.setLevel(logging.CRITICAL + 1)  # its failures are raised as errors instead
# The ACL operation that each action needs. Any other action needs Describe.
_ACL_OPERATIONS = {
    "create": "Create",
    "read": "Read",
    "read the settings of": "DescribeConfigs",
    "trim": "Delete",
    "write to": "Write",
}


class KafkaClients:
    """Not for use by two threads at once."""

    def __init__(
        self,
        kafka: KafkaSettings,
        topic: str,
        timeout_seconds: float,
        on_close: Callable[[], None],
        *,
        waits_at_end: bool = False,
    ) -> None:
        self._waits_at_end = waits_at_end
        self._topic = topic
        self._bootstrap = ",".join(kafka.bootstrap)
        self._timeout_seconds = timeout_seconds
        self._on_close = on_close
        self.last_error: KafkaError | None = None
        """An error that failed no call by itself. It may explain the next call that fails."""
        self._is_login_refused = False
        self._properties: dict[str, Any] = {
            "reconnect.backoff.max.ms": 1000,
            "socket.nagle.disable": True,
            **for_librdkafka(kafka),
            **kafka.properties,
            "bootstrap.servers": self._bootstrap,
            "logger": _CLIENT_LOG,
            "error_cb": self._on_error,
        }

    @cached_property
    def admin(self) -> AdminClient:
        return AdminClient(self._properties)

    @cached_property
    def producer(self) -> Producer:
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
    def consumer(self) -> Consumer:
        return Consumer(
            {
                "group.id": "mqtwin",
                "fetch.wait.max.ms": 200 if self._waits_at_end else 20,
                "fetch.queue.backoff.ms": 5,
                "queued.max.messages.kbytes": 16 << 10,
                **self._properties,
                "auto.offset.reset": "error",
                "enable.auto.commit": False,
                "enable.partition.eof": True,
                "isolation.level": "read_uncommitted",
            }
        )

    def stop_reading(self) -> None:
        if "consumer" in vars(self):
            with contextlib.suppress(KafkaException):
                self.consumer.unassign()

    def close(self) -> None:
        """Records that Kafka has not confirmed yet are dropped."""
        self._on_close()
        if "consumer" in vars(self):
            self.consumer.close()
        if "producer" in vars(self):
            self.producer.purge()
        for client in ("admin", "consumer", "producer"):
            vars(self).pop(client, None)

    @contextlib.contextmanager
    def trying(self, action: str) -> Iterator[None]:
        """Turn a failure into an MqtwinError. `action` completes "cannot ... topic NAME"."""
        started = time.monotonic()
        try:
            yield
        except (KafkaException, TimeoutError, BufferError) as failure:
            error = failure.args[0] if isinstance(failure, KafkaException) else None
            if error is not None:
                _refuse_bad_client_settings(error, failure)
            raise self._close_after(action, error, time.monotonic() - started) from failure

    def _close_after(
        self, action: str, error: KafkaError | None, waited_seconds: float
    ) -> MqtwinError:
        """Close the clients after a failed action, and return the error that explains it."""
        if "admin" in vars(self):
            self.admin.poll(0)  # runs `_on_error`, which learns why there is no connection
        cause = error.str() if error else f"no answer within {describe_seconds(waited_seconds)}"
        if self.last_error is not None:
            cause = f"{cause}; {self.last_error.str()}"
        self.last_error = None
        self.close()
        if self._is_login_refused:
            self._is_login_refused = False
            return SettingsError(
                f"Kafka refused the login ({cause})", next_step="correct kafka.sasl"
            )
        next_step = "check that Kafka runs and has the topic"
        if error is not None and error.code() == KafkaError.TOPIC_AUTHORIZATION_FAILED:
            operation = _ACL_OPERATIONS.get(action, "Describe")
            next_step = f"grant mqtwin's user {operation} on the topic"
        return UnavailableError(
            f"cannot {action} topic {self._topic} in Kafka at {self._bootstrap} ({cause})",
            next_step=next_step,
        )

    def _on_error(self, error: KafkaError) -> None:
        if error.code() != KafkaError._ALL_BROKERS_DOWN:
            self.last_error = error
            self._is_login_refused = error.code() == KafkaError._AUTHENTICATION


def _refuse_bad_client_settings(error: KafkaError, failure: Exception) -> None:
    # librdkafka has no error code of its own for a missing mechanism, so only the text shows it.
    if "provider for SASL mechanism GSSAPI" in error.str():
        raise SettingsError(
            "this confluent-kafka was built without Kerberos",
            next_step="install conda-forge's python-confluent-kafka, or build it against a "
            "librdkafka that has Cyrus SASL",
        ) from failure
    if error.code() == KafkaError._INVALID_ARG:
        raise SettingsError(
            f"kafka.properties: {error.str()}", next_step="correct that property"
        ) from failure
