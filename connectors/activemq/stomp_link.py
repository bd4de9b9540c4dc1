"""One STOMP connection to a plugin, on which each message that is sent gets one in reply."""

import contextlib
import logging
import queue
import socket
import ssl
import threading
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

import stomp
import stomp.exception
from stomp.connect import BaseConnection
from stomp.protocol import Protocol12
from stomp.transport import Transport

from mqtwin.connectors.tls import SharedSocket
from mqtwin.schemas.control import CHANNEL
from mqtwin.schemas.durations import describe_seconds
from mqtwin.schemas.settings import split_address

LINK_FAILURES = (OSError, stomp.exception.StompException)
"""What a Link raises when its connection fails."""
_BUFFERED_BYTES = 8 << 10  # a send up to this size fits the socket's buffer, and never blocks
_READ_BYTES = 2 << 20

logging.getLogger("stomp.py").setLevel(logging.CRITICAL)  # Link raises each failure instead


class LinkClosedError(ConnectionError):
    """The other end has closed the connection without a STOMP error."""

    def __init__(self) -> None:
        super().__init__("it closed the connection")


class LoginRefusedError(ConnectionError):
    """The user or the password is wrong."""


def _write(command: Callable[..., object], *arguments: object) -> None:
    try:
        command(*arguments)
    except (AttributeError, stomp.exception.NotConnectedException) as cause:
        # stomp.py's reader has cleared the socket. If that happened after the writer had tested
        # the socket, the writer fails with AttributeError.
        raise LinkClosedError from cause


class _Connection(stomp.Connection12):  # type: ignore[misc]
    """A connection with big reads: stomp.py copies its whole buffer after each read."""

    def __init__(self, endpoint: str, timeout_seconds: float) -> None:
        transport = Transport(
            [split_address(endpoint)],
            prefer_localhost=False,
            try_loopback_connect=False,
            reconnect_attempts_max=1,
            reconnect_sleep_initial=0,
            timeout=timeout_seconds,
            auto_decode=False,
            recv_bytes=_READ_BYTES,
        )
        BaseConnection.__init__(self, transport)
        Protocol12.__init__(self, transport)


def _escaped(text: str) -> str:
    """stomp.py leaves a login's headers as they are, and ActiveMQ unescapes them."""
    return text.replace("\\", "\\\\").replace("\n", "\\n")


class Link:
    """Adds the deadlines that stomp.py lacks: for a login, a send and a reply.

    stomp.py calls the `on_` methods from its reader thread.
    """

    def __init__(self, endpoint: str, timeout_seconds: float) -> None:
        self.endpoint = endpoint
        self._timeout_seconds = timeout_seconds
        self._inbox: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._connection = _Connection(endpoint, timeout_seconds)
        self.certificate_expiry: datetime | None = None
        self._connection.set_listener("mqtwin", self)

    def on_connected(self, frame: Any) -> None:
        self._inbox.put(frame)

    on_message = on_connected

    def on_error(self, frame: Any) -> None:
        # A STOMP error has only text, so this is the one place that reads it.
        message = frame.headers.get("message", "it sent an error")
        self._inbox.put((LoginRefusedError if "password" in message else ConnectionError)(message))

    def on_disconnected(self) -> None:
        self._inbox.put(LinkClosedError())

    @property
    def is_open(self) -> bool:
        return bool(self._connection.is_connected()) and self._inbox.empty()

    def log_in(self, user: str, password: str, tls: ssl.SSLContext | None) -> None:
        transport = self._connection.transport
        transport.socket = opened = self._open(tls)  # stomp.py then opens no socket itself
        transport.current_host_and_port = split_address(self.endpoint)
        try:
            _write(self._connection.connect, _escaped(user), _escaped(password))
            self._receive(self._timeout_seconds)
        except LINK_FAILURES as failure:
            if isinstance(opened, SharedSocket) and not isinstance(failure, LoginRefusedError):
                raise ConnectionError(
                    f"{opened.failure or failure}; it may have refused the client certificate"
                ) from failure
            raise
        _write(self._connection.subscribe, CHANNEL, "replies")

    def _open(self, tls: ssl.SSLContext | None) -> socket.socket | SharedSocket:
        host, port = split_address(self.endpoint)
        try:
            plain = socket.create_connection((host, port), self._timeout_seconds)
            plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if tls is not None:
                secured = tls.wrap_socket(plain, server_hostname=host)
                end = ssl.cert_time_to_seconds(str((secured.getpeercert() or {})["notAfter"]))
                self.certificate_expiry = datetime.fromtimestamp(end, UTC)
                return SharedSocket(secured)
        except ConnectionRefusedError as failure:
            raise ConnectionError("nothing accepts a connection there") from failure
        except TimeoutError as failure:
            raise self._silence(self._timeout_seconds) from failure
        except ssl.SSLCertVerificationError as failure:
            raise ConnectionError(
                f"its certificate is refused: {failure.verify_message}"
            ) from failure
        except ssl.SSLError as failure:
            raise ConnectionError(
                f"TLS failed with {failure.reason}; is it stomp+ssl?"
            ) from failure
        plain.settimeout(None)
        return plain

    def exchange(self, body: bytes, timeout_seconds: float) -> bytes:
        # Only closing the socket ends a send to a peer that has stopped reading.
        watchdog = threading.Timer(timeout_seconds + 1, self.close)
        watchdog.daemon = True
        if len(body) > _BUFFERED_BYTES:
            watchdog.start()
        try:
            _write(self._connection.send, CHANNEL, body)
            return bytes(self._receive(timeout_seconds).body)
        finally:
            watchdog.cancel()

    def close(self) -> None:
        with contextlib.suppress(AttributeError):  # the reader may be clearing the socket too
            self._connection.transport.disconnect_socket()

    def _receive(self, timeout_seconds: float) -> Any:
        try:
            frame = self._inbox.get(timeout=timeout_seconds)
        except queue.Empty as empty:
            raise self._silence(timeout_seconds) from empty
        if isinstance(frame, Exception):
            raise frame
        return frame

    @staticmethod
    def _silence(seconds: float) -> TimeoutError:
        return TimeoutError(f"no answer within {describe_seconds(seconds)}")
