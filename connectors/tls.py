"""The client's side of TLS on every link, and a TLS socket that two threads can share."""

import select
import socket
import ssl
import threading
from pathlib import Path
from typing import Any

from mqtwin.schemas.errors import SettingsError
from mqtwin.schemas.settings import TlsSettings

_WRITE_BYTES = 1 << 18


def client_context(tls: TlsSettings, key: str) -> ssl.SSLContext:
    """A context that checks the peer's chain and host name. Errors name the setting `key`."""
    try:
        context = ssl.create_default_context(cafile=tls.ca_file)
    except OSError as failure:
        raise SettingsError(
            f"{key}.ca_file: {tls.ca_file} is no PEM file ({failure})",
            next_step="name the PEM file of the certificate authority",
        ) from failure
    if tls.cert_file is not None:
        password = tls.key_password.get_secret_value() if tls.key_password else ""
        try:
            context.load_cert_chain(tls.cert_file, tls.key_file, password)
        except OSError as failure:
            raise SettingsError(
                f"{key}: cannot load {tls.cert_file} with {tls.key_file} ({failure})",
                next_step="check cert_file, key_file and key_password",
            ) from failure
    return context


def java_properties(tls: TlsSettings, key: str) -> dict[str, str]:
    """Properties for Kafka's Java client. The PEM text is inline, so executors need no files."""
    from cryptography.hazmat.primitives import serialization as pem

    client_context(tls, key)
    properties = {}
    if tls.ca_file is not None:
        properties["ssl.truststore.type"] = "PEM"
        properties["ssl.truststore.certificates"] = Path(tls.ca_file).read_text(encoding="utf-8")
    if tls.cert_file is not None and tls.key_file is not None:
        password = tls.key_password.get_secret_value().encode() if tls.key_password else None
        content = Path(tls.key_file).read_bytes()
        private = pem.load_pem_private_key(content, password if b"ENCRYPTED" in content else None)
        pkcs8 = private.private_bytes(pem.Encoding.PEM, pem.PrivateFormat.PKCS8, pem.NoEncryption())
        properties["ssl.keystore.type"] = "PEM"
        properties["ssl.keystore.key"] = pkcs8.decode()
        properties["ssl.keystore.certificate.chain"] = Path(tls.cert_file).read_text(
            encoding="utf-8"
        )
    return properties


class SharedSocket:
    """What stomp.py needs of a blocking socket, with one thread reading while another writes.

    stomp.py's own TLS hides why a handshake failed, and spins when the peer closes.
    """

    def __init__(self, connected: ssl.SSLSocket) -> None:
        connected.setblocking(False)
        self._socket = connected
        self._lock = threading.Lock()  # OpenSSL allows one call at a time
        self.failure: OSError | None = None
        """In TLS 1.3, a refused client certificate shows only at the first read."""

    def recv(self, limit: int) -> bytes:
        data = bytearray()
        while len(data) < limit:
            try:
                with self._lock:
                    chunk = self._socket.recv(min(limit - len(data), 1 << 14))
            except (ssl.SSLWantReadError, ssl.SSLWantWriteError):
                if data:
                    break
                self._await(select.POLLIN)
            except ssl.SSLError as failure:
                self.failure = failure
                raise
            else:
                if not chunk:
                    break
                data += chunk
        return bytes(data)

    def sendall(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            try:
                with self._lock:
                    rest = rest[self._socket.send(rest[:_WRITE_BYTES]) :]
            except (ssl.SSLWantReadError, ssl.SSLWantWriteError):
                self._await(select.POLLOUT)

    def getsockname(self) -> Any:
        return self._socket.getsockname()

    def shutdown(self, how: int) -> None:
        socket.socket.shutdown(self._socket, how)  # SSLSocket's own would go on in plain text

    def close(self) -> None:
        with self._lock:
            self._socket.close()

    def _await(self, event: int) -> None:
        number = self._socket.fileno()
        if number < 0:
            raise ConnectionError("it is closed")
        poll = select.poll()
        poll.register(number, event)
        poll.poll(1000)
