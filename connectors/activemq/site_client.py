"""A site's plugin, reached over STOMP: one request at a time, each with a deadline.

A request that fails with UnavailableError may or may not have taken effect. Each can be repeated.
"""

import base64
import contextlib
import hmac
import itertools
import time
import uuid
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from typing import Any, Self

import stomp.exception

from mqtwin.connectors.activemq.stomp_link import Link
from mqtwin.connectors.settings_file import password_of
from mqtwin.connectors.tls import client_context
from mqtwin.protocol.ledger import Epoch
from mqtwin.schemas.control import Bookmark, Control, Facts, SiteState, read_map, read_scan
from mqtwin.schemas.errors import RefusedError, SettingsError, UnavailableError
from mqtwin.schemas.positions import Position
from mqtwin.schemas.settings import Settings, refuse_plain_text
from mqtwin.schemas.terms import Terms

MAX_FETCH_BYTES = 2 << 20
_PIECE_BYTES = 4 << 20
_RESTART_SECONDS = 120
_PEER_USER = b"mqtwin-peer"


class SiteClient:
    """Not for use by two threads at once. Each request of a `job` counts as its heartbeat."""

    def __init__(
        self,
        settings: Settings,
        group: str,
        name: str,
        timeout_seconds: float | None = None,
        job: str = "",
        *,
        endpoint: str | None = None,
    ) -> None:
        self.group = group
        self.name = name
        self._settings = settings.groups[group].sites[name]
        self._password = password_of(name, self._settings)
        self._timeout_seconds = min(self._settings.timeout, timeout_seconds or float("inf"))
        self._job = job
        self._endpoints = [endpoint] if endpoint else self._settings.endpoints
        self._group_settings = settings.groups[group]
        self._key = f"groups.{group}.sites.{name}"
        refuse_plain_text(self._key, self._settings, self._endpoints)
        tls = self._settings.tls
        self._tls = client_context(tls, f"{self._key}.tls") if tls else None
        self._link: Link | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self._link is not None:
            self._link.close()
            self._link = None

    def master(self) -> str:
        """The endpoint that answers."""
        return self._connect().endpoint

    def state(self, log_mark: Bookmark | None = None) -> SiteState:
        """`log_mark` is the newest record known to be in the log that may have renewed a lease."""
        return self._ask("state", **({"log_mark": log_mark} if log_mark else {}))

    def barrier(self) -> SiteState:
        """The state once every change that the broker has begun to store is durable."""
        return self._ask("barrier")

    def depths(self, scope: str = "") -> dict[str, int]:
        """The number of messages in the store, for each destination of a scope."""
        return self.census(scope)[1]

    def census(self, scope: str = "") -> tuple[SiteState, dict[str, int]]:
        """The depths, and the state that the site had when they were counted."""
        reply = self._request("depths", scope=scope)
        counts = {name: int(count) for name, count in read_map(reply.records[0]).items()}
        return SiteState.of(reply.fields), counts

    def restore(self, queue_name: str, messages: Sequence[bytes]) -> None:
        """Send stored messages to a queue, in order. It skips those that it holds."""
        for is_big, run in itertools.groupby(messages, lambda each: len(each) > _PIECE_BYTES):
            if not is_big:
                self._request("restore", list(run), queue=queue_name)
                continue
            for message in run:  # whole, the broker would hold it many times over
                whole = {"queue": queue_name, "token": uuid.uuid4().hex, "size": len(message)}
                for offset in range(0, len(message), _PIECE_BYTES):
                    piece = message[offset : offset + _PIECE_BYTES]
                    self._request("restore-piece", [piece], 0, offset=offset, **whole)

    @property
    def certificate_expiry(self) -> datetime | None:
        """Of the certificate that it has shown, if any."""
        return None if self._link is None else self._link.certificate_expiry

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
        since: str = "",
        confirmed: Position | None = None,
        gather_seconds: float = 0,
        terms_logged: int = 0,
    ) -> tuple[SiteState, Sequence[bytes]]:
        """The frames that follow a position.

        With `confirm`, the site may forget those before it, or only those up to `confirmed`. For
        `gather_seconds` it lets more frames come, unless a client waits for one. `terms_logged` is
        a version of its terms that the log has, with no seal before it.
        """
        logged: dict[str, Any] = {"terms_logged": terms_logged} if terms_logged else {}
        reply = self._request(
            "fetch",
            extra_seconds=wait_seconds,
            epoch=after.epoch,
            after=after.sequence,
            confirmed=(confirmed or after).sequence if confirm else 0,
            bookmark=confirm or "",
            max_bytes=max_bytes,
            wait_ms=int(wait_seconds * 1000),
            gather_ms=int(gather_seconds * 1000),
            unsealed_since=since,
            reads_log=str(confirm is not None and self._job == "capture").lower(),
            **logged,
        )
        return SiteState.of(reply.fields), reply.records

    def apply(
        self, start: Position, end: Position, until: Position, records: Sequence[bytes]
    ) -> bool:
        """Commit the events in (start, end]. False if the standby had already moved on."""
        fields: dict[str, Any] = {"group": self.group, "from": start, "to": end, "until": until}
        return self._request("apply", records, **fields).verb == "done"

    def promote(
        self,
        epoch: Epoch,
        topic_id: str,
        at: Position,
        since: str = "",
        *,
        owed_seal: bytes = b"",
        outwait_seconds: float = 0,
        peers: Iterable[str] = (),
    ) -> SiteState:
        """Make the site the primary of an epoch. It returns when the site takes clients.

        `since`, here and elsewhere, is its clock from before an append to the log that no seal
        precedes. A standby refuses if its last promise is younger than `outwait_seconds`.
        """
        extras: dict[str, Any] = {**epoch.terms.fields(), **self._logins_at(peers)}
        if owed_seal:
            extras["owed_seal"] = base64.b64encode(owed_seal).decode()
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
            unsealed_since=since,
            outwait_ms=int(outwait_seconds * 1000),
            **extras,
        )

    def change_terms(self, state: SiteState, terms: Terms) -> SiteState:
        """A primary refuses if its epoch or its terms are no longer those of `state`."""
        epoch, version = state.position.epoch, state.terms_version
        return self._ask("rules", epoch=epoch, terms_version=version, **terms.fields())

    def introduce(self, epoch: int, peers: Iterable[str]) -> None:
        """Tell a primary how to ask other sites for their promises."""
        self._ask("peers", epoch=epoch, **self._logins_at(peers))

    def try_link_to(self, peer: str) -> str:
        """Why this site could not ask that one for promises, or nothing."""
        addresses, token = self._login_at(peer)
        reply = self._request(
            "reach", extra_seconds=20, peer=peer, addresses=addresses, token=token
        )
        return reply.fields["trouble"]

    def withdraw(self, epoch: int) -> SiteState:
        """End a standby's promises to the primaries of all epochs before this one, for good."""
        return self._ask("withdraw", epoch=epoch)

    def pace(self, per_second: int, seconds: float) -> None:
        """Slow the site's producers for a time."""
        self._ask("pace", per_second=per_second, millis=round(seconds * 1000))

    def purge_outbox(self) -> SiteState:
        return self._ask("purge")

    def merged_through(self, epoch: int) -> int:
        """The last sequence of an ended epoch that the site has merged or parked."""
        return int(self._request("merged", epoch=epoch).fields["through"])

    def merge(self, end: Position, parts: Iterable[bytes], park: str = "") -> tuple[str, str]:
        """One stranded commit. Returns `merged`, `parked` or `earlier`; and why it was parked."""
        token = uuid.uuid4().hex
        numbered = list(enumerate(parts))
        for number, part in numbered:
            more = str(number < len(numbered) - 1).lower()
            fields: dict[str, Any] = {"end": end, "token": token, "part": number, "more": more}
            reply = self._request("merge", [part], park=park, **fields)
        return reply.fields["outcome"], reply.fields.get("reason", "")

    def stand_down(self, at: Position) -> SiteState:
        """Make a fenced site a standby where it is. A broker that has served restarts."""
        return self._ask("stand-down", group=self.group, at=at)

    def await_state(self, condition: Callable[[SiteState], bool], wanted: str) -> SiteState:
        """Across a restart of the broker."""
        deadline = time.monotonic() + _RESTART_SECONDS
        while time.monotonic() < deadline:
            with contextlib.suppress(UnavailableError):
                if condition(state := self.state()):
                    return state
            time.sleep(0.05)
        raise UnavailableError(f"site {self.name} has not restarted {wanted}; start its broker")

    def stand_by(self, epoch: int = 0) -> SiteState:
        """Make the site a standby that awaits an epoch's seed. One that has served restarts."""
        return self._ask("stand-by", group=self.group, newest_epoch=epoch)

    def release(self, *, force: bool) -> SiteState:
        """Make the site an ordinary broker. One that has been closed restarts."""
        extra = self._settings.timeout * 4
        return self._ask("release", extra_seconds=extra, force=str(force).lower())

    def fence(self, epoch: int, *, sealed: bool) -> SiteState:
        return self._ask("fence", extra_seconds=5, epoch=epoch, sealed=str(sealed).lower())

    def vouch(self, epoch: int, since: str = "") -> SiteState:
        extra = self._settings.timeout * 4
        return self._ask("vouch", extra_seconds=extra, epoch=epoch, unsealed_since=since)

    def open_alone(self, epoch: int) -> SiteState:
        """Open a primary, and suspend its lease until the next renewal."""
        return self._ask("open-alone", extra_seconds=self._settings.timeout * 4, epoch=epoch)

    def _logins_at(self, peers: Iterable[str]) -> dict[str, str]:
        """A site whose password cannot be read here is left out; capture may have it."""
        fields = {}
        for name in set(peers) & self._group_settings.sites.keys() - {self.name}:
            with contextlib.suppress(SettingsError):
                fields[f"peer.{name}"], fields[f"token.{name}"] = self._login_at(name)
        return fields

    def _login_at(self, peer: str) -> tuple[str, str]:
        """A site's addresses, and a token that lets its holder ask for promises and no more."""
        own = self._group_settings.sites[peer]
        token = hmac.digest(password_of(peer, own).encode(), _PEER_USER, "sha256")
        scheme = "stomp+ssl" if own.tls else "stomp"
        addresses = ",".join(f"{scheme}://{endpoint}" for endpoint in own.endpoints)
        return addresses, base64.urlsafe_b64encode(token).decode()

    def _ask(self, verb: str, **fields: Any) -> SiteState:
        state = SiteState.of(self._request(verb, **fields).fields)
        if state.group not in ("", self.group):
            raise RefusedError(
                f"site {self.name} belongs to group {state.group!r}; correct {self._key}.endpoints"
            )
        return state

    def _request(
        self, verb: str, records: Sequence[bytes] = (), extra_seconds: float = 0, **fields: object
    ) -> Control:
        texts = {key: str(value) for key, value in fields.items()}
        request = Control(verb, {"site": self.name, "job": self._job, **texts}, records)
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

    def _connect(self) -> Link:
        """Of a master and its slave, only the master listens."""
        if self._link is not None and self._link.is_open:
            return self._link
        self.close()
        failures = []
        for endpoint in self._endpoints:
            link = Link(endpoint, self._timeout_seconds)
            try:
                link.log_in(self._settings.user, self._password, self._tls)
            except (OSError, stomp.exception.StompException) as failure:
                link.close()
                if "password" in str(failure):
                    raise SettingsError(
                        f"site {self.name} refused the login; correct the user and password in "
                        f"{self._key}"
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
            + (f", and {self._key}.tls" if self._tls or "closed" in str(failures) else "")
        )
