"""One STOMP connection to a plugin, on which each message that is sent gets one in reply.

The calling thread does all the work, on a blocking socket. A synchronous send waits for one
exchange, and the reader thread of a STOMP library would add two wake-ups to each.
"""

import socket
import ssl
import time
from datetime import UTC, datetime

from mqtwin.schemas.control import CHANNEL
from mqtwin.schemas.durations import describe_seconds
from mqtwin.schemas.settings import split_address

_READ_BYTES = 256 << 10
_MAX_HEADER_BYTES = 64 << 10
_SEND = f"SEND\ndestination:{CHANNEL}\ncontent-length:%d\n\n".encode()
_SUBSCRIBE = f"SUBSCRIBE\ndestination:{CHANNEL}\nid:replies\nack:auto\n\n\0".encode()


class LinkClosedError(ConnectionError):
    """The other end has closed the connection without a STOMP error."""

    def __init__(self) -> None:
        super().__init__("it closed the connection")


class LoginRefusedError(ConnectionError):
    """The user or the password is wrong."""


def _escaped(text: str) -> str:
    return text.replace("\\", "\\\\").replace("\n", "\\n")


class Link:
    """Each call has one deadline, however slowly the bytes flow. Each failure is an OSError."""

    _socket: socket.socket

    def __init__(self, endpoint: str, timeout_seconds: float) -> None:
        self.endpoint = endpoint
        self.certificate_expiry: datetime | None = None
        self._timeout_seconds = timeout_seconds
        self._is_connected = False
        self._received = bytearray()
        self._chunk = memoryview(bytearray(_READ_BYTES))

    @property
    def is_open(self) -> bool:
        """False if the other end has closed the connection, or has sent something unasked."""
        if not self._is_connected:
            return False
        self._socket.settimeout(0)
        try:
            while not self._received.strip(b"\r\n"):
                self._read()
        except OSError as failure:
            return isinstance(failure, BlockingIOError | ssl.SSLWantReadError)
        return False

    def log_in(self, user: str, password: str, tls: ssl.SSLContext | None) -> None:
        self._socket, self._is_connected = self._open(tls), True
        login = f"STOMP\naccept-version:1.2\nlogin:{_escaped(user)}\npasscode:{_escaped(password)}"
        try:
            self._ask(f"{login}\n\n\0".encode(), self._timeout_seconds)
        except OSError as failure:
            if tls is not None and not isinstance(failure, LoginRefusedError):
                # In TLS 1.3, a refused client certificate shows only after the handshake.
                raise ConnectionError(
                    f"{failure}; it may have refused the client certificate"
                ) from failure
            raise
        self._write(_SUBSCRIBE, time.monotonic() + self._timeout_seconds)

    def exchange(self, body: bytes, timeout_seconds: float) -> bytes:
        return self._ask(b"".join((_SEND % len(body), body, b"\0")), timeout_seconds)

    def close(self) -> None:
        if self._is_connected:
            self._is_connected = False
            self._socket.close()

    def _open(self, tls: ssl.SSLContext | None) -> socket.socket:
        host, port = split_address(self.endpoint)
        try:
            plain = socket.create_connection((host, port), self._timeout_seconds)
            plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if tls is None:
                return plain
            secured = tls.wrap_socket(plain, server_hostname=host)
        except ConnectionRefusedError as failure:
            raise ConnectionError("nothing accepts a connection there") from failure
        except TimeoutError as failure:
            raise _silence(self._timeout_seconds) from failure
        except ssl.SSLCertVerificationError as failure:
            raise ConnectionError(
                f"its certificate is refused: {failure.verify_message}"
            ) from failure
        except ssl.SSLError as failure:
            raise ConnectionError(
                f"TLS failed with {failure.reason}; is it stomp+ssl?"
            ) from failure
        end = ssl.cert_time_to_seconds(str((secured.getpeercert() or {})["notAfter"]))
        self.certificate_expiry = datetime.fromtimestamp(end, UTC)
        return secured

    def _ask(self, frame: bytes, timeout_seconds: float) -> bytes:
        """Send a frame, and return the body of the next one that arrives."""
        deadline = time.monotonic() + timeout_seconds
        try:
            self._write(frame, deadline)
            command, headers = self._read_head(deadline)
            if command == b"ERROR":
                # A STOMP error has only text, so this is the one place that reads it.
                message = headers.get(b"message", b"it sent an error").decode(errors="replace")
                raise (LoginRefusedError if "password" in message else ConnectionError)(message)
            size = headers.get(b"content-length", b"0")
            if command not in (b"CONNECTED", b"MESSAGE") or not size.isdigit() or len(size) > 10:
                raise _not_stomp()
            return self._read_body(int(size), deadline)
        except TimeoutError as failure:
            raise _silence(timeout_seconds) from failure
        except (BrokenPipeError, ConnectionResetError) as failure:
            raise LinkClosedError from failure

    def _write(self, frame: bytes, deadline: float) -> None:
        rest = memoryview(frame)
        while rest:
            self._wait_until(deadline)
            rest = rest[self._socket.send(rest[:_READ_BYTES]) :]

    def _read_head(self, deadline: float) -> tuple[bytes, dict[bytes, bytes]]:
        while True:
            while self._received.startswith((b"\r", b"\n")):  # allowed between frames
                del self._received[0]
            if (end := self._received.find(b"\n\n")) >= 0:
                break
            if len(self._received) > _MAX_HEADER_BYTES:
                raise _not_stomp()
            self._wait_until(deadline)
            self._read()
        command, *lines = bytes(self._received[:end]).split(b"\n")
        del self._received[: end + 2]
        pairs = (line.partition(b":") for line in lines)
        return command, {name: value for name, _, value in pairs}

    def _read_body(self, size: int, deadline: float) -> bytes:
        while len(self._received) <= size:
            self._wait_until(deadline)
            self._read()
        if self._received[size] != 0:
            raise _not_stomp()
        body = bytes(memoryview(self._received)[:size])
        self._received = self._received[size + 1 :]
        return body

    def _wait_until(self, deadline: float) -> None:
        """Let the socket's next call block until the deadline at most."""
        if (left_seconds := deadline - time.monotonic()) <= 0:
            raise TimeoutError
        self._socket.settimeout(left_seconds)

    def _read(self) -> None:
        if not (size := self._socket.recv_into(self._chunk)):
            raise LinkClosedError
        self._received += self._chunk[:size]


def _silence(seconds: float) -> TimeoutError:
    return TimeoutError(f"no answer within {describe_seconds(seconds)}")


def _not_stomp() -> ConnectionError:
    return ConnectionError("its answer is not STOMP")
