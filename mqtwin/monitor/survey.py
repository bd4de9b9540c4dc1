"""Reads the state of every part of a group once: the sites, Delta and the Kafka log.

A part that cannot be read is recorded as unknown, with the reason. The parts are read from the end
of the pipeline to its start, so that none appears to be ahead of its source.
"""

import contextlib
import math
import time
from concurrent import futures
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from mqtwin.connectors.activemq.site_client import SiteClient
from mqtwin.connectors.delta.last_alive import LastAlive, read_last_alive
from mqtwin.connectors.delta.last_maintenance import LastMaintenance, read_last_maintenance
from mqtwin.connectors.delta.storage import Folder
from mqtwin.connectors.kafka.kafka_log import KafkaLog
from mqtwin.protocol.failover_steps import two_masters, was_replaced
from mqtwin.protocol.faults import Fault, FaultKind
from mqtwin.protocol.ledger import Ledger, Verdict
from mqtwin.protocol.rivals import View
from mqtwin.runtime.background import in_background, within
from mqtwin.runtime.logs import log
from mqtwin.schemas import records
from mqtwin.schemas.control import Bookmark, ProtocolError, Role, SiteState
from mqtwin.schemas.errors import MqtwinError, Problem, UnavailableError
from mqtwin.schemas.positions import Position
from mqtwin.schemas.records import Header
from mqtwin.schemas.settings import Settings

if TYPE_CHECKING:
    from mqtwin.connectors.delta.event_table import EventTable

ANSWER_SECONDS = 5.0
"""How long a site or Kafka may take to answer, unless the caller says otherwise."""
STORAGE_SECONDS = 10.0
"""How long a command that can do without `storage` waits for each answer from it."""
_TAIL_SECONDS = 0.3
"""How long a quick survey reads the Kafka records that Delta does not have yet."""
_LAST_RECORDS = 16


class LogEnd(NamedTuple):
    end: Bookmark
    seen_at: float
    """By the monotonic clock, when Kafka had every record before that end."""


@dataclass
class Survey:
    group: str
    table: "EventTable"
    sites: dict[str, SiteState] = field(default_factory=dict)
    """The sites that answered."""
    errors: dict[str, MqtwinError] = field(default_factory=dict)
    """Why each other site did not."""
    stored: Ledger | None = None
    """The ledger in Delta, which reaches as far as compact has come."""
    logged: Ledger | None = None
    """The ledger at the end of the Kafka log."""
    storage_error: Problem | None = None
    log_error: Problem | None = None
    confirmed: dict[str, Position] = field(default_factory=dict)
    """How far Kafka had confirmed each site's events, before the Kafka log was read."""
    tail_times: dict[Position, int] = field(default_factory=dict)
    """When the event after a position was committed, for some events not yet in Delta."""
    tail: dict[Position, dict[str, tuple[int, int]]] | None = None
    """In a quick survey, for each site's position: the count and oldest time of each destination's
    later events that are not in Delta. A standby that follows the log is ahead of Delta."""
    unread: int = 0
    """Kafka records that a quick survey skipped unchecked, to answer in time."""
    compact_last_alive: LastAlive | None = None
    last_maintenance: LastMaintenance = field(default_factory=LastMaintenance)
    partitions: int = 1
    ended_at: float = 0
    """When the survey ended, by the monotonic clock."""
    known_end: LogEnd | None = None
    """An earlier end of the log, if the caller has been watching it."""
    known_ledger: Ledger | None = None
    """An earlier ledger of the caller's, from which the log is read if Delta has none."""

    @property
    def silent(self) -> dict[str, str]:
        """Each site that did not answer, with its error as text."""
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
    def two_masters(self) -> Problem | None:
        """The problem of the first site at which two brokers are master, if there is one."""
        return next(filter(None, (two_masters(*each) for each in self.sites.items())), None)

    @property
    def unreadable_rival(self) -> Problem | None:
        """A site that answers in another protocol, and that may be serving as the primary.

        It is alive, cannot be fenced, and may keep no lease, so it must not pass for a lost site.
        """
        for name, error in self.errors.items():
            may_lead = self.logged is None or any(each.site == name for each in self.logged.epochs)
            if isinstance(error, ProtocolError) and may_lead:
                return Problem(
                    f"{error.reason}. That broker runs, and may be taking clients",
                    next_step=f"{error.next_step}, or stop that broker",
                )
        return None

    @property
    def fault(self) -> Fault | None:
        """Why the group is halted, if it is. The primary's state can show what no ledger does."""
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
        """True if any part that answered shows that another site has replaced this primary."""
        ledgers = [each for each in (self.logged, self.stored) if each is not None]
        epochs = (max(each.position.epoch, each.newest_epoch) for each in self.sites.values())
        is_passed = max(epochs, default=0) > state.position.epoch
        return is_passed or any(was_replaced(name, state, each) for each in ledgers)

    def count_as_silent(self, name: str, error: MqtwinError) -> None:
        log.debug("site %s counts as silent: %s", name, error)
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
    quick_seconds: float | None = None,
    *,
    storage_seconds: float | None = None,
    known_ledger: Ledger | None = None,
) -> Survey:
    """Read every part of a group.

    With `quick_seconds`, each part gets that long to answer, and the middle of a long Kafka log is
    skipped. With `storage_seconds`, storage counts as failed if any answer takes longer, also when
    the caller uses the survey's table later.
    """
    timeout_seconds = quick_seconds or ANSWER_SECONDS
    with (
        KafkaLog(settings, group, max(timeout_seconds, ANSWER_SECONDS)) as kafka,
        contextlib.ExitStack() as stack,
    ):
        kafka_contact = in_background(lambda: kafka.topic_id(timeout_seconds))
        stack.callback(
            kafka_contact.exception
        )  # Kafka's client must not be closed during that call
        names = list(settings.groups[group].sites)
        asking = in_background(lambda: ask_sites(settings, group, names, timeout_seconds))
        # These modules are slow to import, so they load while Kafka and the sites answer.
        from mqtwin.connectors.delta.event_table import EventTable
        from mqtwin.monitor.timed_table import TimedTable

        table = EventTable(settings, group)
        observed, folder = Survey(group, EventTable(settings, group)), Folder(settings, group)
        observed.known_ledger = known_ledger
        if storage_seconds is not None:
            table = TimedTable(settings, group, storage_seconds)
        is_brief = quick_seconds is not None and folder.local is None
        opening = in_background(
            lambda: _open(observed, table, folder, timeout_seconds if is_brief else storage_seconds)
        )
        _record(observed, asking.result())
        observed.confirmed = {
            n: Position(s.position.epoch, s.confirmed) for n, s in observed.sites.items()
        }
        try:
            observed.compact_last_alive = opening.result()
            observed.table, observed.stored = table, table.refresh().ledger
        except UnavailableError as error:
            observed.storage_error = error.problem
        try:
            kafka_contact.result()
            _read_tail(kafka, observed, is_quick=quick_seconds is not None)
            observed.partitions = kafka.partitions
        except UnavailableError as error:
            observed.log_error = error.problem
    sources = [name for name, state in observed.sites.items() if state.has_outbox]
    _record(observed, ask_sites(settings, group, sources, max(timeout_seconds, ANSWER_SECONDS)))
    observed.ended_at = time.monotonic()
    log.debug(
        "group %s: primary %s; Kafka: %s; Delta: %s; fault: %s; %d records unchecked",
        group,
        observed.primary,
        observed.logged.head if observed.logged else observed.log_error,
        observed.stored.head if observed.stored else observed.storage_error,
        observed.fault,
        observed.unread,
    )
    return observed


def _open(
    observed: Survey, table: "EventTable", folder: Folder, seconds: float | None
) -> LastAlive | None:
    def read() -> LastAlive | None:
        last_alive, observed.last_maintenance = (
            read_last_alive(folder),
            read_last_maintenance(folder),
        )
        table.refresh()
        return last_alive

    try:
        return read() if seconds is None else within(seconds, read)
    except TimeoutError as silence:
        raise UnavailableError(
            f"cannot read {folder.location} ({silence})", next_step="check `storage`"
        ) from silence


def ask_sites(
    settings: Settings, group: str, names: list[str], seconds: float = ANSWER_SECONDS
) -> dict[str, SiteState | MqtwinError]:
    """Ask the sites for their state, all at once. For a site that fails, return its error."""

    def ask(name: str, endpoint: str) -> SiteState | MqtwinError:
        try:
            with SiteClient(settings, group, name, seconds, endpoint=endpoint) as site:
                return site.state()
        except MqtwinError as error:
            return error
        except Exception as failure:
            return UnavailableError(
                f"cannot ask site {name} at {endpoint} ({failure!r})",
                next_step="check that site's settings",
            )

    sites = settings.groups[group].sites
    asked = {
        name: {at: in_background(partial(ask, name, at)) for at in sites[name].endpoints}
        for name in names
    }
    # Each step of a request has a timeout, but a name server or a file has none.
    futures.wait([each for own in asked.values() for each in own.values()], 3 * seconds)
    return {
        name: _merge_answers(
            {at: each.result() if each.done() else _unreachable(name) for at, each in own.items()}
        )
        for name, own in asked.items()
    }


def _unreachable(name: str) -> UnavailableError:
    return UnavailableError(
        f"cannot reach site {name} (its address or one of its files gives no answer)",
        next_step="check those",
    )


def _merge_answers(answers: dict[str, SiteState | MqtwinError]) -> SiteState | MqtwinError:
    """Merge the answers of a site's endpoints, two of which may lead to the same broker."""
    states = {at: each for at, each in answers.items() if isinstance(each, SiteState)}
    if not states:
        errors = [each for each in answers.values() if isinstance(each, MqtwinError)]
        specific = (each for each in errors if not isinstance(each, UnavailableError))
        silence = Problem.combined(each.problem for each in errors)
        return next(specific, None) or UnavailableError(silence.reason, silence.next_step)
    masters = tuple({state.run: at for at, state in states.items()}.values())
    return replace(next(iter(states.values())), masters=masters if len(answers) > 1 else ())


def _record(observed: Survey, answers: dict[str, SiteState | MqtwinError]) -> None:
    for name, answer in answers.items():
        if isinstance(answer, MqtwinError):
            observed.count_as_silent(name, answer)
        else:
            observed.sites[name] = answer


def _read_tail(kafka: KafkaLog, observed: Survey, *, is_quick: bool) -> None:
    """Advance Delta's ledger to the end of the Kafka log, and keep it as `logged`."""
    budget_seconds = _TAIL_SECONDS if is_quick else math.inf
    if (known := observed.known_ledger) is not None:
        extent = kafka.extent()
        if known.topic_id != extent.topic_id or not extent.low <= known.offset <= extent.high:
            observed.known_ledger = None
    starts = (each for each in (observed.stored, observed.known_ledger) if each and each.topic_id)
    start = next(starts, None)
    ledger = start.copy() if start else kafka.origin(time.monotonic() + budget_seconds)
    if ledger is None:
        observed.logged = _skip_to_end(kafka, observed, Ledger(observed.group))
        return
    wanted = {ledger.head, *(state.position for state in observed.sites.values())}
    observed.tail = {s.position: {} for s in observed.sites.values()} if is_quick else None
    started, epoch_read = None, 0
    with contextlib.closing(kafka.follow(ledger)) as tail:
        for verdict, entry in tail:
            frame, started = entry.header, started or time.monotonic()
            epoch_read = max(epoch_read, frame.epoch if isinstance(frame, Header) else 0)
            if verdict == Verdict.ACCEPTED and isinstance(frame, Header):
                for position in (*wanted, Position(frame.epoch, 0)):
                    if position.epoch == frame.epoch and position.sequence < frame.last:
                        observed.tail_times.setdefault(position, frame.time)
                _count_by_destination(
                    observed,
                    frame.epoch,
                    entry.record,
                    is_late=time.monotonic() - started > budget_seconds / 2,
                )
            if time.monotonic() - started > budget_seconds:
                break
        else:
            observed.logged = ledger
            return
    observed.logged = _skip_to_end(
        kafka, observed, Ledger(observed.group) if ledger.fault else ledger
    )
    # A fault that was read lasts, unless a later epoch began among the skipped records.
    if ledger.fault and observed.logged.epoch.number <= max(epoch_read, ledger.epoch.number):
        observed.logged, observed.unread = ledger, 0


def _count_by_destination(observed: Survey, epoch: int, frame: bytes, *, is_late: bool) -> None:
    if is_late or observed.tail is None:
        observed.tail = None
        return
    for event in records.read_events(frame):
        for position, found in observed.tail.items():
            if position < (epoch, event["sequence"]):
                count, oldest = found.get(event["destination"], (0, event["time"]))
                found[event["destination"]] = count + 1, oldest


def _skip_to_end(kafka: KafkaLog, observed: Survey, ledger: Ledger) -> Ledger:
    """Skip to the end of the Kafka log, reading only its last records."""
    extent = kafka.extent()
    first = max(ledger.offset, extent.low)
    observed.tail, observed.unread = None, extent.high - first
    start, step, headers = extent.high, _LAST_RECORDS, list[tuple[int, Header]]()
    while start > first and all(header.kind != "frame" for _, header in headers):
        start, end, step = max(first, start - step), start, step * 4  # past the heartbeats
        headers[:0] = [
            (entry.offset, entry.header)
            for entry in kafka.read(start, end)
            if isinstance(entry.header, Header) and not ledger.objection(entry.header)
        ]
    if start == first:  # the search for a frame has read every record
        observed.unread = 0
        return kafka.advance(ledger if ledger.topic_id else kafka.origin() or ledger)
    for offset, header in headers:
        if header.kind == "frame":
            ledger.leap(header)
        elif header.epoch == ledger.epoch.number:
            ledger.admit(offset, header)
    return ledger
