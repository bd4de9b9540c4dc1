"""A site's plugin, reached over STOMP: one request at a time, each with a deadline.

A request that fails with UnavailableError may or may not have taken effect. Each can be repeated.
"""

import base64
import contextlib
import logging
import queue
import socket
import threading
from collections.abc import Sequence
from typing import Any, Self

import stomp
import stomp.exception

from mqtwin.connectors.settings_file import password_of
from mqtwin.schemas.control import Bookmark, Control, Facts, SiteState, read_map, read_scan
from mqtwin.schemas.durations import describe_seconds
from mqtwin.schemas.errors import RefusedError, SettingsError, UnavailableError
from mqtwin.schemas.ledger import Epoch
from mqtwin.schemas.positions import Position
from mqtwin.schemas.settings import Settings, split_address

_CHANNEL = "/queue/mqtwin.control"
MAX_FETCH_BYTES = 2 << 20

logging.getLogger("stomp.py").setLevel(logging.CRITICAL)  # its failures are raised from here


class _Link:
    """One connection. stomp.py has no deadline for a login, a send or a reply; this adds them."""

    def __init__(self, endpoint: str, timeout_seconds: float) -> None:
        self.endpoint = endpoint
        self._timeout_seconds = timeout_seconds
        self._inbox: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._connection = stomp.Connection12(
            [split_address(endpoint)],
            prefer_localhost=False,
            try_loopback_connect=False,
            reconnect_attempts_max=1,
            reconnect_sleep_initial=0,
            timeout=timeout_seconds,
            auto_decode=False,
        )
        # Its reader copies all that it has after each read, so small reads make big replies slow.
        self._connection.transport._Transport__recv_bytes = MAX_FETCH_BYTES
        self._connection.set_listener("mqtwin", self)

    def on_connected(self, frame: Any) -> None:
        self._inbox.put(frame)

    on_message = on_connected

    def on_error(self, frame: Any) -> None:
        self._inbox.put(ConnectionError(frame.headers.get("message", "it sent an error")))

    def on_disconnected(self) -> None:
        self._inbox.put(ConnectionError("it closed the connection"))

    @property
    def is_open(self) -> bool:
        return bool(self._connection.is_connected()) and self._inbox.empty()

    def log_in(self, user: str, password: str) -> None:
        try:
            self._connection.connect(user, password)
        except stomp.exception.ConnectFailedException:
            raise ConnectionError("nothing accepts a connection there") from None
        self._receive(self._timeout_seconds)
        if link := self._connection.transport.socket:
            link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._connection.subscribe(_CHANNEL, id="replies")

    def exchange(self, body: bytes, timeout_seconds: float) -> bytes:
        # Only closing the socket ends a send to a peer that has stopped reading.
        watchdog = threading.Timer(timeout_seconds + 1, self.close)
        watchdog.daemon = True
        watchdog.start()
        try:
            self._connection.send(_CHANNEL, body)
            return bytes(self._receive(timeout_seconds).body)
        finally:
            watchdog.cancel()

    def close(self) -> None:
        with contextlib.suppress(AttributeError):  # its reader may be clearing the socket too
            self._connection.transport.disconnect_socket()

    def _receive(self, timeout_seconds: float) -> Any:
        try:
            frame = self._inbox.get(timeout=timeout_seconds)
        except queue.Empty:
            raise TimeoutError(f"no answer within {describe_seconds(timeout_seconds)}") from None
        if isinstance(frame, Exception):
            raise frame
        return frame


class Site:
    """Not for use by two threads at once."""

    def __init__(
        self, settings: Settings, group: str, name: str, timeout_seconds: float | None = None
    ) -> None:
        self.group = group
        self.name = name
        self._settings = settings.groups[group].sites[name]
        self._password = password_of(name, self._settings)
        self._timeout_seconds = min(self._settings.timeout, timeout_seconds or float("inf"))
        self._link: _Link | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self._link is not None:
            self._link.close()
            self._link = None

    def state(self) -> SiteState:
        return self._ask("state")

    def barrier(self) -> SiteState:
        """The state once every change that the broker has begun to store is durable."""
        return self._ask("barrier")

    def depths(self, scope: str = "") -> dict[str, int]:
        """The number of messages in the store, for each destination of a scope."""
        counts = read_map(self._request("depths", scope=scope).records[0])
        return {destination: int(count) for destination, count in counts.items()}

    def scan(self, destination: str, after: int = -1) -> list[dict[str, Any]]:
        """The key, place and digest of some messages after a place. Subscriptions have place -1."""
        return read_scan(self._request("scan", destination=destination, after=after).records[0])

    def facts(self, scope: str) -> Facts:
        return Facts(*map(read_map, self._request("facts", scope=scope).records))

    def send_canary(self, token: str) -> SiteState:
        return self._ask("canary", token=token)

    def fetch(
        self,
        after: Position,
        *,
        confirm: Bookmark | None = None,
        wait_seconds: float = 0,
        max_bytes: int = MAX_FETCH_BYTES,
    ) -> tuple[SiteState, Sequence[bytes]]:
        """The frames that follow a position. With `confirm`, the site may forget those before."""
        reply = self._request(
            "fetch",
            extra_seconds=wait_seconds,
            epoch=after.epoch,
            after=after.sequence,
            confirmed=after.sequence if confirm else 0,
            bookmark=confirm or "",
            max_bytes=max_bytes,
            wait_ms=int(wait_seconds * 1000),
        )
        return SiteState.of(reply.fields), reply.records

    def apply(
        self, start: Position, end: Position, until: Position, records: Sequence[bytes]
    ) -> bool:
        """Commit the events in (start, end]. False if the standby had already moved on."""
        fields: dict[str, Any] = {"group": self.group, "from": start, "to": end, "until": until}
        return self._request("apply", records, **fields).verb == "done"

    def promote(self, epoch: Epoch, topic_id: str, at: Position) -> SiteState:
        """Make the site the primary of an epoch. It returns when the site takes clients."""
        return self._ask(
            "promote",
            extra_seconds=self._settings.timeout * 4,  # it loads every destination
            group=self.group,
            epoch=epoch.number,
            at=at,
            scope=epoch.scope,
            seeded=str(epoch.seeded).lower(),
            hash=base64.b64encode(bytes.fromhex(epoch.seal_hash)).decode(),
            bookmark=Bookmark(topic_id, epoch.seal_offset + 1),
        )

    def stand_by(self) -> SiteState:
        """Make the site a standby that awaits a seed. A broker that has served restarts."""
        return self._ask("stand-by", group=self.group)

    def release(self, *, force: bool) -> SiteState:
        """Make the site an ordinary broker. One that has been closed restarts."""
        extra = self._settings.timeout * 4
        return self._ask("release", extra_seconds=extra, force=str(force).lower())

    def fence(self, epoch: int, *, sealed: bool) -> SiteState:
        return self._ask("fence", epoch=epoch, sealed=str(sealed).lower())

    def vouch(self, epoch: int) -> SiteState:
        return self._ask("vouch", extra_seconds=self._settings.timeout * 4, epoch=epoch)

    def _ask(self, verb: str, **fields: Any) -> SiteState:
        state = SiteState.of(self._request(verb, **fields).fields)
        if state.group not in ("", self.group):
            raise RefusedError(
                f"site {self.name} belongs to group {state.group!r}; "
                f"correct groups.{self.group}.sites.{self.name}.endpoints"
            )
        return state

    def _request(
        self, verb: str, records: Sequence[bytes] = (), extra_seconds: float = 0, **fields: object
    ) -> Control:
        texts = {key: str(value) for key, value in fields.items()}
        request = Control(verb, {"site": self.name, **texts}, records)
        link = self._connect()
        try:
            body = link.exchange(request.encode(), self._timeout_seconds + extra_seconds)
        except (OSError, stomp.exception.StompException) as failure:
            self.close()
            raise self._unavailable([f"{link.endpoint}: {failure}"]) from None
        reply = Control.decode(body)
        if reply.verb == "refused":
            raise RefusedError(f"site {self.name} refused to {verb}: {reply.fields['reason']}")
        if reply.verb == "failed":
            raise UnavailableError(
                f"site {self.name} failed to {verb}: {reply.fields['reason']}; see the broker's log"
            )
        return reply

    def _connect(self) -> _Link:
        """Of a master and its slave, only the master listens."""
        if self._link is not None and self._link.is_open:
            return self._link
        self.close()
        failures = []
        for endpoint in self._settings.endpoints:
            link = _Link(endpoint, self._timeout_seconds)
            try:
                link.log_in(self._settings.user, self._password)
            except (OSError, stomp.exception.StompException) as failure:
                link.close()
                if "password" in str(failure):
                    raise SettingsError(
                        f"site {self.name} refused the login; correct the user and password in "
                        f"groups.{self.group}.sites.{self.name}"
                    ) from None
                failures.append(f"{endpoint}: {failure}")
            else:
                self._link = link
                return link
        raise self._unavailable(failures)

    def _unavailable(self, failures: list[str]) -> UnavailableError:
        return UnavailableError(
            f"cannot reach site {self.name} ({'; '.join(failures)}); "
            "check that its broker runs with the mqtwin plugin"
        )
