"""A STOMP client that acts as an application: persistent sends and acks, in transactions."""

import contextlib
import queue
import socket
import uuid
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Self

import stomp
import stomp.exception

from mqtwin.schemas.errors import UnavailableError
from mqtwin.schemas.settings import split_address

_TIMEOUT_SECONDS = 60


@dataclass(frozen=True)
class Delivery:
    headers: dict[str, str]
    body: bytes


class StompClient:
    def __init__(self, address: str) -> None:
        self._address = address
        self._receipts: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._messages: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._connection = stomp.Connection12(
            [split_address(address)], reconnect_attempts_max=1, auto_decode=False
        )
        self._connection.set_listener("client", self)
        try:
            self._connection.connect()
        except stomp.exception.ConnectFailedException as failure:
            raise UnavailableError(
                f"no broker takes clients at {address}", next_step="see `mqtwin status`"
            ) from failure
        self._take(self._receipts)
        self._connection.transport.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with contextlib.suppress(OSError, stomp.exception.StompException, UnavailableError):
            self._connection.disconnect(receipt="bye")
        self._connection.transport.disconnect_socket()

    def on_receipt(self, frame: Any) -> None:
        self._receipts.put(frame)

    on_connected = on_receipt

    def on_message(self, frame: Any) -> None:
        self._messages.put(frame)

    def on_error(self, frame: Any) -> None:
        self._fail(frame.headers.get("message", "it sent an error"))

    def on_disconnected(self) -> None:
        self._fail("it closed the connection")

    def send(self, destination: str, bodies: Iterable[bytes], **headers: str) -> None:
        """Send all the bodies in one transaction."""
        with self._transaction() as name:
            for body in bodies:
                self._connection.send(
                    destination, body, persistent="true", transaction=name, **headers
                )

    def subscribe(self, destination: str) -> None:
        self._connection.subscribe(destination, id=destination, ack="client-individual")

    def receive(self, count: int) -> list[Delivery]:
        """Take some messages, and acknowledge them in one transaction."""
        deliveries = []
        with self._transaction() as name:
            for _ in range(count):
                frame = self._take(self._messages)
                self._connection.ack(frame.headers["ack"], transaction=name)
                deliveries.append(Delivery(dict(frame.headers), bytes(frame.body)))
        return deliveries

    def drain(self, queue_name: str) -> list[Delivery]:
        """Consume every message in a queue, up to an end marker that this method sends first."""
        end = uuid.uuid4().bytes
        self.send(queue_name, [end])
        self.subscribe(queue_name)
        deliveries: list[Delivery] = []
        while True:
            frame = self._take(self._messages)
            self._connection.ack(frame.headers["ack"])
            if frame.body == end:
                return deliveries
            deliveries.append(Delivery(dict(frame.headers), bytes(frame.body)))

    @contextlib.contextmanager
    def _transaction(self) -> Iterator[str]:
        name = self._connection.begin()
        yield name
        self._connection.commit(name, receipt=name)
        self._take(self._receipts)

    def _fail(self, reason: str) -> None:
        for inbox in (self._receipts, self._messages):
            inbox.put(UnavailableError(f"the broker at {self._address}: {reason}"))

    def _take(self, inbox: queue.SimpleQueue[Any]) -> Any:
        try:
            frame = inbox.get(timeout=_TIMEOUT_SECONDS)
        except queue.Empty as silence:
            raise UnavailableError(
                f"the broker at {self._address} has gone quiet", next_step="see its log file"
            ) from silence
        if isinstance(frame, Exception):
            raise frame
        return frame
