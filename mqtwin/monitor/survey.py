"""One look at every part of a group. What cannot be seen is recorded as unknown, with the reason.

The parts are read from the end of the pipeline to its start, so none seems ahead of its source.
"""

import contextlib
import math
import time
from concurrent import futures
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING

from mqtwin.connectors.activemq.site_client import SiteClient
from mqtwin.connectors.delta.last_maintenance import LastMaintenance, read_last_maintenance
from mqtwin.connectors.delta.storage import Folder
from mqtwin.connectors.delta.last_alive import LastAlive, read_last_alive
from mqtwin.connectors.kafka.kafka_log import KafkaLog
from mqtwin.protocol.failover_steps import rivalry, was_replaced
from mqtwin.protocol.faults import Fault, FaultKind
from mqtwin.protocol.ledger import Ledger, Verdict
from mqtwin.protocol.rivals import View
from mqtwin.runtime.background import in_background, within
from mqtwin.schemas import records
from mqtwin.schemas.control import Role, SiteState
from mqtwin.schemas.errors import MqtwinError, UnavailableError
from mqtwin.schemas.positions import Position
from mqtwin.schemas.records import Header
from mqtwin.schemas.settings import Settings

if TYPE_CHECKING:
    from mqtwin.connectors.delta.event_table import EventTable

LOOK_SECONDS = 5.0
STORAGE_SECONDS = 10.0
"""How long a command that can do without `storage` waits for each answer from it."""
_TAIL_SECONDS = 0.3
_LAST_RECORDS = 16


@dataclass
class Survey:
    group: str
    table: "EventTable"
    sites: dict[str, SiteState] = field(default_factory=dict)
    """The sites that answered."""
    errors: dict[str, MqtwinError] = field(default_factory=dict)
    """Why each other site did not."""
    stored: Ledger | None = None
    """As far as compact has come."""
    logged: Ledger | None = None
    """At the end of the log."""
    storage_error: str = ""
    log_error: str = ""
    confirmed: dict[str, Position] = field(default_factory=dict)
    """What each site had been told that Kafka has, before the log was read."""
    tail_times: dict[Position, int] = field(default_factory=dict)
    """When the event after a position was committed, for some that Delta does not have."""
    tail: dict[str, tuple[int, int]] | None = None
    """In a glance: the count and oldest time of each destination's events that Delta lacks."""
    unread: int = 0
    """Records that a glance had no time for, and took on trust."""
    beat: LastAlive | None = None
    upkeep: LastMaintenance = field(default_factory=LastMaintenance)
    partitions: int = 1
    ended_at: float = 0
    """By the monotonic clock."""

    @property
    def silent(self) -> dict[str, str]:
        """The errors, as text."""
        return {name: str(error) for name, error in self.errors.items()}

    @property
    def primary(self) -> str | None:
        """The site that the log names, unless one leads an epoch that the log does not know."""
        claims = [(s.position.epoch, n) for n, s in self.sites.items() if s.role == Role.PRIMARY]
        epoch, name = max(claims, default=(0, None))
        if self.logged is not None and self.logged.epoch.number >= epoch:
            return self.logged.epoch.site or None
        return name

    @property
    def rivalry(self) -> str:
        """The fault of a site whose store's lock has failed, or nothing."""
        return next(filter(None, (rivalry(*each) for each in self.sites.items())), "")

    @property
    def fault(self) -> Fault | None:
        """Why the group is halted, or nothing."""
        ledger = self.logged or self.stored
        if ledger is not None and ledger.fault:
            return ledger.fault
        state = self.sites.get(self.primary or "")
        if state is None or not state.has_outbox:
            return None
        if state.broken:
            return Fault(FaultKind.BREAK, state.broken)
        confirmed = self.confirmed.get(str(self.primary), Position(0, 0))
        if self.logged is not None and confirmed > self.logged.head:
            detail = f"Kafka confirmed up to {confirmed}, and has only up to {self.logged.head}"
            return Fault(FaultKind.HOLE, detail)
        if ledger is None:
            return None
        return ledger.contradiction(str(self.primary), state.position, state.hash)

    def shows_replaced(self, name: str, state: SiteState) -> bool:
        """By any part that could be seen."""
        ledgers = [each for each in (self.logged, self.stored) if each is not None]
        epochs = (max(each.position.epoch, each.newest_epoch) for each in self.sites.values())
        is_passed = max(epochs, default=0) > state.position.epoch
        return is_passed or any(was_replaced(name, state, each) for each in ledgers)

    def count_as_silent(self, name: str, error: MqtwinError) -> None:
        self.sites.pop(name, None)
        self.errors[name] = error

    def view(self, logged: Ledger) -> View:
        try:
            floor = self.table.floor.position
        except UnavailableError:
            floor = Position(0, 0)
        return View(logged, dict(self.sites), self.fault, floor, tuple(self.silent))


def survey(
    settings: Settings,
    group: str,
    glance_seconds: float | None = None,
    *,
    storage_seconds: float | None = None,
) -> Survey:
    """A glance gives each part that long to answer, and reads only some of a long log.

    With `storage_seconds`, storage that takes longer over any answer, now or later, has failed.
    """
    patience = glance_seconds or LOOK_SECONDS
    with (
        KafkaLog(settings, group, max(patience, LOOK_SECONDS)) as kafka,
        contextlib.ExitStack() as stack,
    ):
        greeting = in_background(lambda: kafka.topic_id(patience))
        stack.callback(greeting.exception)  # the log must not be closed under it
        names = list(settings.groups[group].sites)
        asking = in_background(lambda: ask_sites(settings, group, names, patience))
        # These are slow to load, so they load during the waits.
        from mqtwin.connectors.delta.event_table import EventTable
        from mqtwin.monitor.timed_table import ImpatientTable

        table = EventTable(settings, group)
        seen, folder = Survey(group, EventTable(settings, group)), Folder(settings, group)
        if storage_seconds is not None:
            table = ImpatientTable(settings, group, storage_seconds)
        is_brief = glance_seconds is not None and folder.local is None
        opening = in_background(
            lambda: _open(seen, table, folder, patience if is_brief else storage_seconds)
        )
        _record(seen, asking.result())
        seen.confirmed = {n: Position(s.position.epoch, s.confirmed) for n, s in seen.sites.items()}
        try:
            seen.beat = opening.result()
            seen.table, seen.stored = table, table.refresh().ledger
        except UnavailableError as error:
            seen.storage_error = str(error)
        try:
            greeting.result()
            _read_tail(kafka, seen, is_glance=glance_seconds is not None)
            seen.partitions = kafka.partitions
        except UnavailableError as error:
            seen.log_error = str(error)
    sources = [name for name, state in seen.sites.items() if state.has_outbox]
    _record(seen, ask_sites(settings, group, sources, max(patience, LOOK_SECONDS)))
    seen.ended_at = time.monotonic()
    return seen


def _open(seen: Survey, table: "EventTable", folder: Folder, seconds: float | None) -> LastAlive | None:
    def read() -> LastAlive | None:
        beat, seen.upkeep = read_last_alive(folder), read_last_maintenance(folder)
        table.refresh()
        return beat

    try:
        return read() if seconds is None else within(seconds, read)
    except TimeoutError as silence:
        raise UnavailableError(
            f"cannot read {folder.location} ({silence}); check `storage`"
        ) from None


def ask_sites(
    settings: Settings, group: str, names: list[str], seconds: float = LOOK_SECONDS
) -> dict[str, SiteState | MqtwinError]:
    """Whatever is wrong with a site, its files or its address is that site's answer."""

    def look(name: str, endpoint: str) -> SiteState | MqtwinError:
        try:
            with SiteClient(settings, group, name, seconds, endpoint=endpoint) as site:
                return site.state()
        except MqtwinError as error:
            return error
        except Exception as failure:
            return UnavailableError(f"cannot ask site {name} at {endpoint} ({failure!r})")

    sites = settings.groups[group].sites
    asked = {
        name: {at: in_background(partial(look, name, at)) for at in sites[name].endpoints}
        for name in names
    }
    # A connection, a login and an answer each have their timeout. A name server or a file has none.
    futures.wait([each for own in asked.values() for each in own.values()], 3 * seconds)
    hung = "cannot reach site {} (its address or one of its files gives no answer); check those"
    return {
        name: _as_one(
            {
                at: each.result() if each.done() else UnavailableError(hung.format(name))
                for at, each in own.items()
            }
        )
        for name, own in asked.items()
    }


def _as_one(answers: dict[str, SiteState | MqtwinError]) -> SiteState | MqtwinError:
    """A site's answer, from those of its endpoints. Two of them may lead to one broker."""
    states = {at: each for at, each in answers.items() if isinstance(each, SiteState)}
    if not states:
        errors = [each for each in answers.values() if isinstance(each, MqtwinError)]
        telling = (each for each in errors if not isinstance(each, UnavailableError))
        return next(telling, None) or UnavailableError("; ".join(map(str, errors)))
    masters = tuple({state.run: at for at, state in states.items()}.values())
    return replace(next(iter(states.values())), masters=masters if len(answers) > 1 else ())


def _record(seen: Survey, answers: dict[str, SiteState | MqtwinError]) -> None:
    for name, answer in answers.items():
        if isinstance(answer, MqtwinError):
            seen.count_as_silent(name, answer)
        else:
            seen.sites[name] = answer


def _read_tail(kafka: KafkaLog, seen: Survey, *, is_glance: bool) -> None:
    budget = _TAIL_SECONDS if is_glance else math.inf
    has_start = seen.stored is not None and seen.stored.topic_id
    ledger = (
        seen.stored.copy() if seen.stored and has_start else kafka.origin(time.monotonic() + budget)
    )
    if ledger is None:
        seen.logged = _leap(kafka, seen, Ledger(seen.group))
        return
    wanted = {ledger.head, *(state.position for state in seen.sites.values())}
    seen.tail = {} if is_glance else None
    started, epoch_read = None, 0
    with contextlib.closing(kafka.follow(ledger)) as tail:
        for verdict, entry in tail:
            frame, started = entry.header, started or time.monotonic()
            epoch_read = max(epoch_read, frame.epoch if isinstance(frame, Header) else 0)
            if verdict == Verdict.ACCEPTED and isinstance(frame, Header):
                for position in (*wanted, Position(frame.epoch, 0)):
                    if position.epoch == frame.epoch and position.sequence < frame.last:
                        seen.tail_times.setdefault(position, frame.time)
                _tally(seen, entry.record, is_late=time.monotonic() - started > budget / 2)
            if time.monotonic() - started > budget:
                break
        else:
            seen.logged = ledger
            return
    seen.logged = _leap(kafka, seen, Ledger(seen.group) if ledger.fault else ledger)
    # A fault that was read lasts, unless a later epoch has begun in what was not.
    if ledger.fault and seen.logged.epoch.number <= max(epoch_read, ledger.epoch.number):
        seen.logged, seen.unread = ledger, 0


def _tally(seen: Survey, frame: bytes, *, is_late: bool) -> None:
    if is_late or seen.tail is None:
        seen.tail = None
        return
    for event in records.read_events(frame):
        count, oldest = seen.tail.get(event["destination"], (0, event["time"]))
        seen.tail[event["destination"]] = count + 1, oldest


def _leap(kafka: KafkaLog, seen: Survey, ledger: Ledger) -> Ledger:
    """Go to the log's end by its last records alone."""
    extent = kafka.extent()
    first = max(ledger.offset, extent.low)
    seen.tail, seen.unread = None, extent.high - first
    start, step, headers = extent.high, _LAST_RECORDS, list[tuple[int, Header]]()
    while start > first and all(header.kind != "frame" for _, header in headers):
        start, end, step = max(first, start - step), start, step * 4  # heartbeats may hide it
        headers[:0] = [
            (entry.offset, entry.header)
            for entry in kafka.read(start, end)
            if isinstance(entry.header, Header) and not ledger.objection(entry.header)
        ]
    if start == first:  # it has all been read after all
        seen.unread = 0
        return kafka.advance(ledger if ledger.topic_id else kafka.origin() or ledger)
    for offset, header in headers:
        if header.kind == "frame":
            ledger.leap(header)
        elif header.epoch == ledger.epoch.number:
            ledger.admit(offset, header)
    return ledger
