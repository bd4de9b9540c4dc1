"""A client of one site's plugin. It makes one request at a time over STOMP, each with a deadline.

A request that fails with UnavailableError may or may not have taken effect. Each can be repeated.
No request goes to a plugin before its greeting has shown that it speaks this protocol.
"""

import base64
import contextlib
import hmac
import itertools
import logging
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any, NamedTuple, Self, TypeVar

from mqtwin.connectors.activemq.stomp_link import (
    Link,
    LinkClosedError,
    LoginRefusedError,
)
from mqtwin.connectors.settings_file import password_of
from mqtwin.connectors.tls import client_context
from mqtwin.connectors.waiting import poll
from mqtwin.protocol.ledger import Epoch
from mqtwin.schemas import control_requests as requests
from mqtwin.schemas.control import (
    BRIDGED,
    CANARY,
    MERGED,
    PEER_USER,
    POLICIES,
    PROTOCOL_VERSION,
    Bookmark,
    BriefState,
    BrowsedMessage,
    ClaimAnswer,
    ClaimOutcome,
    Control,
    Facts,
    Failure,
    Greeting,
    LinkTrial,
    MergeOutcome,
    MergeProgress,
    MergeResult,
    Outcome,
    PageEnd,
    ProtocolError,
    RehearsalProgress,
    RehearsalStage,
    SiteState,
    read_map,
    read_scan,
)
from mqtwin.schemas.control_fields import FieldError, Message
from mqtwin.schemas.errors import RefusedError, SettingsError, UnavailableError
from mqtwin.schemas.positions import Position
from mqtwin.schemas.settings import Settings, refuse_plain_text
from mqtwin.schemas.terms import Terms, waits_for_standby

MAX_FETCH_BYTES = 2 << 20
_PIECE_BYTES = 4 << 20
_RESTART_SECONDS = 120
_UPGRADE_PLUGIN = (
    "upgrade the plugin on every site first, with the jar that `mqtwin plugin` writes, and use the "
    "earlier mqtwin until then"
)

_Reply = TypeVar("_Reply", bound=Message)
_State = TypeVar("_State", bound=BriefState)

log = logging.getLogger("mqtwin")


class Page(NamedTuple):
    state: BriefState
    messages: list[BrowsedMessage]
    stored: Sequence[bytes]
    """Each message as the store has it, if that was asked for."""
    next_after: int | None


class SiteClient:
    """Not for use by two threads at once. With `job`, each request counts as that job's contact.

    A parameter `since` renews the lease: read the site's clock, append to Kafka, confirm that no
    seal precedes the append, then pass that reading.
    """

    def __init__(
        self,
        settings: Settings,
        group: str,
        name: str,
        timeout_seconds: float | None = None,
        job: str | None = None,
        *,
        endpoint: str | None = None,
    ) -> None:
        self.group = group
        self.name = name
        self._settings = settings.groups[group].sites[name]
        self._password = password_of(name, self._settings)
        self._timeout_seconds = min(self._settings.timeout, timeout_seconds or float("inf"))
        self._opening_seconds = self._settings.timeout * 4  # the broker loads every destination
        self._job = requests.Job(job) if job else None
        self._endpoints = [endpoint] if endpoint else self._settings.endpoints
        self._group_settings = settings.groups[group]
        self._settings_key = f"groups.{group}.sites.{name}"
        refuse_plain_text(self._settings_key, self._settings, self._endpoints)
        tls = self._settings.tls
        self._tls = client_context(tls, f"{self._settings_key}.tls") if tls else None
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

    @property
    def certificate_expiry(self) -> datetime | None:
        """When the plugin's certificate expires. None without TLS, or with no connection."""
        return None if self._link is None else self._link.certificate_expiry

    def state(self, log_mark: Bookmark | None = None) -> SiteState:
        """`log_mark` is the newest record known to be in Kafka that may have renewed a lease."""
        return self._in_group(self._ask(requests.State(log_mark=log_mark), SiteState))

    def await_state(self, condition: Callable[[SiteState], bool], wanted: str) -> SiteState:
        """Wait, across a restart of the broker, for a state that `wanted` describes."""

        def reached() -> SiteState | None:
            with contextlib.suppress(UnavailableError):
                if condition(state := self.state()):
                    return state
            return None

        if (state := poll(reached, _RESTART_SECONDS)) is None:
            raise UnavailableError(
                f"site {self.name} has not restarted {wanted}", next_step="start its broker"
            )
        return state

    def barrier(self) -> BriefState:
        """The state once every change that the broker has begun to store is durable."""
        return self._command(requests.Barrier())

    def depths(self, scope: str = "") -> dict[str, int]:
        """The number of messages in the store, for each destination of a scope."""
        return self.census(scope)[1]

    def message_counts(self, scope: str) -> dict[str, int]:
        """Like `depths`, without the queues of mqtwin's own bookkeeping."""
        depths = self.depths(scope).items()
        own = (BRIDGED, CANARY, MERGED, POLICIES)
        return {name: count for name, count in depths if name not in own}

    def census(self, scope: str = "") -> tuple[BriefState, dict[str, int]]:
        """The state that the site had when it counted the depths, and those depths."""
        request = requests.Depths(scope=scope)
        reply = self._send(request)
        with self._reading(request):
            counts = {name: int(count) for name, count in read_map(reply.records[0]).items()}
            return BriefState.of(reply.fields), counts

    def scan(self, destination: str, after: int = -1) -> list[dict[str, Any]]:
        """The key, place and digest of some messages after a place. Subscriptions have place -1."""
        request = requests.Scan(destination=destination, after=after)
        reply = self._send(request)
        with self._reading(request):
            return read_scan(reply.records[0])

    def browse(self, request: requests.Browse) -> Page:
        reply = self._send(request)
        with self._reading(request):
            count = len(reply.records) // (2 if request.stored else 1)
            return Page(
                BriefState.of(reply.fields),
                [BrowsedMessage.of(read_map(each)) for each in reply.records[:count]],
                reply.records[count:],
                PageEnd.of(reply.fields).next_after,
            )

    def discard(self, destination: str, keys: Iterable[str]) -> None:
        """Remove messages from a queue that the site does not replicate. The site is closed."""
        self._send(requests.Discard(destination=destination), [key.encode() for key in keys])

    def facts(self, scope: str) -> Facts:
        request = requests.Describe(scope=scope)
        reply = self._send(request)
        with self._reading(request):
            return Facts.of(reply.records)

    def rehearse(self, request: requests.Rehearse) -> tuple[list[RehearsalStage], bool]:
        """The stages so far, and whether the rehearsal has ended."""
        reply = self._send(request)
        with self._reading(request):
            stages = [RehearsalStage.of(read_map(each)) for each in reply.records]
            return stages, RehearsalProgress.of(reply.fields).ended

    def try_login(self, login: requests.ClientLogin) -> None:
        self._command(requests.TryLogin(login=login), extra_seconds=30)

    def send_canary(self, token: str) -> BriefState:
        return self._command(requests.Canary(token=token))

    def fetch(
        self,
        after: Position,
        *,
        confirm: Bookmark | None = None,
        wait_seconds: float = 0,
        max_bytes: int = MAX_FETCH_BYTES,
        since: str | None = None,
        confirmed: Position | None = None,
        gather_seconds: float = 0,
        terms_logged: int = 0,
    ) -> tuple[BriefState, Sequence[bytes]]:
        """The site's state, and the frames that follow a position.

        With `confirm`, the site may drop the frames up to `confirmed`, or else up to `after`.
        The class `Fetch` describes the other parameters.
        """
        request = requests.Fetch(
            epoch=after.epoch,
            after=after.sequence,
            confirmed=(confirmed or after).sequence if confirm else 0,
            bookmark=confirm,
            max_bytes=max_bytes,
            wait_seconds=wait_seconds,
            gather_seconds=gather_seconds,
            unsealed_since=since,
            reads_log=confirm is not None and self._job == requests.Job.CAPTURE,
            terms_logged=terms_logged or None,
        )
        reply = self._send(request, extra_seconds=wait_seconds)
        with self._reading(request):
            return BriefState.of(reply.fields), reply.records

    def apply(
        self, start: Position, end: Position, until: Position, records: Sequence[bytes]
    ) -> bool:
        """Commit the events in (start, end]. False if the standby had already moved on."""
        request = requests.Apply(group=self.group, start=start, end=end, until=until)
        return self._send(request, records).verb == Outcome.DONE

    def promote(
        self,
        epoch: Epoch,
        topic_id: str,
        at: Position,
        since: str | None = None,
        *,
        owed_seal: bytes | None = None,
        outwait_seconds: float = 0,
        peers: Iterable[str] = (),
        unannounced: str | None = None,
        lacks_standby: bool = False,
    ) -> BriefState:
        """Make the site the primary of an epoch, and return when it takes clients.

        A standby refuses if its last promise is younger than `outwait_seconds`.
        """
        request = requests.Promote(
            group=self.group,
            epoch=epoch.number,
            at=at,
            scope=epoch.scope,
            seeded=epoch.seeded,
            hash=bytes.fromhex(epoch.seal_hash),
            bookmark=Bookmark(topic_id, epoch.seal_offset + 1),
            terms=_new_terms(epoch.terms),
            logins=self._logins_at(peers),
            unsealed_since=since,
            outwait_seconds=outwait_seconds,
            owed_seal=owed_seal or None,
            unannounced=unannounced,
            lacks_standby=lacks_standby and waits_for_standby(epoch.rules),
        )
        return self._command(request, self._opening_seconds)

    def stand_by(self, epoch: int = 0) -> BriefState:
        """Make the site a standby that awaits an epoch's seed. One that has served restarts."""
        return self._command(requests.StandBy(group=self.group, newest_epoch=epoch))

    def stand_down(self, at: Position) -> BriefState:
        """Make a fenced site a standby where it is. A broker that has served restarts."""
        return self._command(requests.StandDown(group=self.group, at=at))

    def rewind(
        self, at: Position, cut: Position, until: Position, parts: Iterable[bytes], *, resumes: bool
    ) -> None:
        """Undo a fenced site's stranded commits with these parts, and make it a standby."""
        first = requests.Rewind(
            group=self.group,
            at=at,
            cut=cut,
            until=until,
            token=uuid.uuid4().hex,
            part=0,
            more=True,
            resumes=resumes,
        )
        if self.state().loaded:
            self._send(first)
            self.await_state(lambda now: not now.loaded, "to be made a standby")
        numbers = itertools.count()
        for part in parts:
            self._send(replace(first, part=next(numbers)), [part])
        self._send(replace(first, part=next(numbers), more=False))

    def fence(self, epoch: int, *, sealed: bool) -> BriefState:
        return self._command(requests.Fence(epoch=epoch, sealed=sealed), extra_seconds=5)

    def release(self, *, force: bool) -> BriefState:
        """Make the site an ordinary broker. One that has been closed restarts."""
        return self._command(requests.Release(force=force), self._opening_seconds)

    def vouch(self, epoch: int, since: str | None = None) -> BriefState:
        """Open a primary that has started closed, if its lease has been renewed."""
        request = requests.Vouch(epoch=epoch, unsealed_since=since)
        return self._command(request, self._opening_seconds)

    def open_alone(self, epoch: int) -> BriefState:
        """Open a primary, and suspend its lease until the next renewal."""
        return self._command(requests.OpenAlone(epoch=epoch), self._opening_seconds)

    def change_terms(self, state: BriefState, terms: Terms) -> BriefState:
        """A primary refuses if its epoch or its terms are no longer those of `state`."""
        request = requests.ChangeTerms(
            epoch=state.position.epoch, terms_version=state.terms_version, terms=_new_terms(terms)
        )
        return self._command(request)

    def introduce(self, epoch: int, peers: Iterable[str]) -> None:
        """Give a primary the logins with which it asks other sites for their promises."""
        self._command(requests.Introduce(epoch=epoch, logins=self._logins_at(peers)))

    def try_link_to(self, peer: str) -> str | None:
        """Why this site could not ask the peer for promises; None if it could."""
        login = self._login_at(peer)
        request = requests.Reach(peer=peer, addresses=login.addresses, token=login.token)
        return self._ask(request, LinkTrial, extra_seconds=20).trouble

    def withdraw(self, epoch: int) -> BriefState:
        """End a standby's promises to the primaries of all epochs before this one, for good."""
        return self._command(requests.Withdraw(epoch=epoch))

    def pace(self, per_second: int, seconds: float) -> None:
        """Slow the site's producers for a time."""
        self._command(requests.Pace(per_second=per_second, seconds=seconds))

    def purge_outbox(self) -> BriefState:
        return self._command(requests.Purge())

    def watch(self, request: requests.Watch) -> SiteState:
        return self._in_group(self._ask(request, SiteState))

    def report_progress(self, request: requests.Progress) -> None:
        self._send(request)

    def pause(self, seconds: float) -> None:
        """Store a pause of automatic failover. 0 ends one."""
        self._command(requests.Pause(seconds=seconds))

    def claim(self, name: str, seconds: float) -> bool:
        """True if no other process has that claim. None then gets it for so long."""
        answer = self._ask(requests.Claim(name=name, seconds=seconds), ClaimAnswer)
        return answer.outcome == ClaimOutcome.GRANTED

    def mark_announced(self, change: str) -> None:
        self._command(requests.Announced(change=change))

    def restore(
        self, queue_name: str, messages: Sequence[bytes], *, unchanged: bool = False
    ) -> None:
        """Send stored messages to a queue, in order. The site skips those that the queue has."""
        for is_big, run in itertools.groupby(messages, lambda each: len(each) > _PIECE_BYTES):
            if not is_big:
                self._send(requests.Restore(queue=queue_name, unchanged=unchanged), list(run))
                continue
            for message in run:  # sent whole, it would be in the broker's heap many times over
                token = uuid.uuid4().hex
                for offset in range(0, len(message), _PIECE_BYTES):
                    request = requests.RestorePiece(
                        queue=queue_name,
                        token=token,
                        size=len(message),
                        offset=offset,
                        unchanged=unchanged,
                    )
                    self._send(request, [message[offset : offset + _PIECE_BYTES]])

    def merged_through(self, epoch: int) -> int:
        """The last sequence of an ended epoch that the site has merged or parked."""
        return self._ask(requests.Merged(epoch=epoch), MergeProgress).through

    def merge(
        self, end: Position, parts: Iterable[bytes], park: str | None = None
    ) -> tuple[MergeOutcome, str | None]:
        """Merge or park one stranded commit. Returns the outcome, and why it was parked."""
        token, records = uuid.uuid4().hex, list(parts)
        for number, record in enumerate(records):
            more = number < len(records) - 1
            request = requests.Merge(end=end, token=token, part=number, more=more, park=park)
            result = self._ask(request, MergeResult, [record])
        return result.outcome, result.reason

    def _logins_at(self, peers: Iterable[str]) -> dict[str, requests.Login]:
        """A site whose password cannot be read on this machine is left out; capture may have it."""
        logins = {}
        for name in set(peers) & self._group_settings.sites.keys() - {self.name}:
            try:
                logins[name] = self._login_at(name)
            except SettingsError as error:
                log.debug("site %s gets no login at site %s: %s", self.name, name, error.reason)
        return logins

    def _login_at(self, peer: str) -> requests.Login:
        """A site's addresses, and a token that lets its holder ask for promises and no more."""
        own = self._group_settings.sites[peer]
        token = hmac.digest(password_of(peer, own).encode(), PEER_USER.encode(), "sha256")
        scheme = "stomp+ssl" if own.tls else "stomp"
        addresses = ",".join(f"{scheme}://{endpoint}" for endpoint in own.endpoints)
        return requests.Login(addresses=addresses, token=base64.urlsafe_b64encode(token).decode())

    def _command(self, request: requests.Request, extra_seconds: float = 0) -> BriefState:
        return self._in_group(self._ask(request, BriefState, extra_seconds=extra_seconds))

    def _in_group(self, state: _State) -> _State:
        if state.group not in ("", self.group):
            raise RefusedError(
                f"site {self.name} belongs to group {state.group!r}",
                next_step=f"correct {self._settings_key}.endpoints",
            )
        return state

    def _ask(
        self,
        request: requests.Request,
        reply_type: type[_Reply],
        records: Sequence[bytes] = (),
        extra_seconds: float = 0,
    ) -> _Reply:
        reply = self._send(request, records, extra_seconds)
        with self._reading(request):
            return reply_type.of(reply.fields)

    def _send(
        self, request: requests.Request, records: Sequence[bytes] = (), extra_seconds: float = 0
    ) -> Control:
        address = requests.Address(site=self.name, job=self._job)
        body = Control(request.verb, address.texts() | request.texts(), records).encode()
        link = self._connect()
        try:
            answer = link.exchange(body, self._timeout_seconds + extra_seconds)
        except OSError as failure:
            self.close()
            raise self._unavailable({link.endpoint: failure}) from failure
        return self._accepted(request, answer)

    def _accepted(self, request: requests.Request, answer: bytes) -> Control:
        """The reply, unless it is a refusal or a failure."""
        with self._reading(request):
            reply = Control.decode(answer)
            if Outcome(reply.verb) not in (Outcome.REFUSED, Outcome.FAILED):
                return reply
            reason = Failure.of(reply.fields).reason
        if reply.verb == Outcome.REFUSED:
            raise RefusedError(f"site {self.name} refused to {request.verb}: {reason}")
        raise UnavailableError(
            f"site {self.name} failed to {request.verb}: {reason}",
            next_step="see the broker's log file",
        )

    @contextlib.contextmanager
    def _reading(self, request: requests.Request) -> Iterator[None]:
        """Turns a reply that breaks the protocol into a ProtocolError."""
        try:
            yield
        except (ValueError, IndexError, EOFError, OverflowError) as cause:
            flaw = cause if isinstance(cause, FieldError) else f"cannot be read ({cause!r})"
            raise ProtocolError(
                f"the reply of site {self.name} to {request.verb!r} {flaw}",
                next_step="give its broker the jar that `mqtwin plugin` writes",
            ) from cause

    def _connect(self) -> Link:
        """Tries each endpoint in turn, since of a master and its slave only the master listens."""
        if self._link is not None and self._link.is_open:
            return self._link
        self.close()
        failures: dict[str, Exception] = {}
        for endpoint in self._endpoints:
            link = Link(endpoint, self._timeout_seconds)
            with contextlib.ExitStack() as unless_greeted:
                unless_greeted.callback(link.close)
                try:
                    link.log_in(self._settings.user, self._password, self._tls)
                    self._greet(link)
                except LoginRefusedError as refusal:
                    raise SettingsError(
                        f"site {self.name} refused the login",
                        next_step=f"correct the user and password in {self._settings_key}",
                    ) from refusal
                except OSError as failure:
                    log.debug("site %s does not answer at %s: %s", self.name, endpoint, failure)
                    failures[endpoint] = failure
                    continue
                unless_greeted.pop_all()
            self._link = link
            return link
        raise self._unavailable(failures) from failures[endpoint]

    def _greet(self, link: Link) -> None:
        """Refuses a plugin of another protocol. The greeting is no contact, so it names no job."""
        hello = requests.Hello(protocol=PROTOCOL_VERSION)
        body = Control(hello.verb, requests.Address(site=self.name).texts() | hello.texts())
        try:
            reply = self._accepted(hello, link.exchange(body.encode(), self._timeout_seconds))
        except RefusedError as refusal:
            raise ProtocolError(
                f"the plugin of site {self.name} is older than this mqtwin, as it has no greeting",
                next_step=_UPGRADE_PLUGIN,
            ) from refusal
        with self._reading(hello):
            greeting = Greeting.of(reply.fields)
        plugin = f"plugin {greeting.plugin_version}" if greeting.plugin_version else "a plugin"
        speaks = f"site {self.name} runs {plugin} with control protocol {greeting.protocol}"
        log.debug("%s, at %s", speaks, link.endpoint)
        if greeting.protocol != PROTOCOL_VERSION:
            is_older = greeting.protocol < PROTOCOL_VERSION
            raise ProtocolError(
                f"{speaks}, and this mqtwin needs protocol {PROTOCOL_VERSION}",
                next_step=_UPGRADE_PLUGIN if is_older else "upgrade mqtwin on this machine",
            )

    def _unavailable(self, failures: Mapping[str, Exception]) -> UnavailableError:
        """A port that expects TLS closes a plain connection, so a close hints at that setting."""
        causes = "; ".join(f"{endpoint}: {failure}" for endpoint, failure in failures.items())
        next_step = "check that its broker runs with the mqtwin plugin"
        if self._tls or any(isinstance(each, LinkClosedError) for each in failures.values()):
            next_step += f", and {self._settings_key}.tls"
        return UnavailableError(f"cannot reach site {self.name} ({causes})", next_step=next_step)


def _new_terms(terms: Terms) -> requests.NewTerms:
    return requests.NewTerms(
        lease_ms=terms.lease_ms or None, members=terms.members, rules=terms.rules
    )
