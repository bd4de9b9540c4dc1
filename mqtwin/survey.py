"""One look at every part of a group. What cannot be seen is recorded as unknown, with the reason.

The parts are read from the end of the pipeline to its start, so none seems ahead of its source.
"""

import contextlib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from mqtwin.connectors.broker import Site
from mqtwin.connectors.delta import EventTable
from mqtwin.connectors.kafka import Log
from mqtwin.schemas.control import Role, SiteState
from mqtwin.schemas.errors import UnavailableError
from mqtwin.schemas.ledger import Ledger, Verdict
from mqtwin.schemas.positions import Position
from mqtwin.schemas.records import Header
from mqtwin.schemas.settings import Settings

LOOK_SECONDS = 5.0


@dataclass
class Survey:
    group: str
    table: EventTable
    sites: dict[str, SiteState] = field(default_factory=dict)
    """The sites that answered."""
    silent: dict[str, str] = field(default_factory=dict)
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

    @property
    def primary(self) -> str | None:
        """The site that the log names, unless one leads an epoch that the log does not know."""
        claims = [(s.position.epoch, n) for n, s in self.sites.items() if s.role == Role.PRIMARY]
        epoch, name = max(claims, default=(0, None))
        if self.logged is not None and self.logged.epoch.number >= epoch:
            return self.logged.epoch.site or None
        return name

    @property
    def fault(self) -> str:
        """Why the group is halted, or nothing."""
        ledger = self.logged or self.stored
        if ledger is not None and ledger.fault:
            return ledger.fault
        state = self.sites.get(self.primary or "")
        if state is None or not state.has_outbox:
            return ""
        if state.broken:
            return f"break: {state.broken}"
        confirmed = self.confirmed.get(str(self.primary), Position(0, 0))
        if self.logged is not None and confirmed > self.logged.head:
            return f"hole: Kafka confirmed up to {confirmed}, and has only up to {self.logged.head}"
        return ledger.contradiction(str(self.primary), state.position, state.hash) if ledger else ""


def survey(settings: Settings, group: str) -> Survey:
    seen = Survey(group, EventTable(settings, group))
    look_at_sites(settings, seen, list(settings.groups[group].sites))
    seen.confirmed = {n: Position(s.position.epoch, s.confirmed) for n, s in seen.sites.items()}
    try:
        seen.stored = seen.table.refresh().ledger
    except UnavailableError as error:
        seen.storage_error = str(error)
    try:
        _read_tail(settings, seen)
    except UnavailableError as error:
        seen.log_error = str(error)
    look_at_sites(settings, seen, [name for name, state in seen.sites.items() if state.has_outbox])
    return seen


def look_at_sites(settings: Settings, seen: Survey, names: list[str]) -> None:
    def look(name: str) -> SiteState | str:
        with Site(settings, seen.group, name, LOOK_SECONDS) as site:
            try:
                return site.state()
            except UnavailableError as error:
                return str(error)

    with ThreadPoolExecutor(8) as pool:
        for name, answer in zip(names, pool.map(look, names), strict=True):
            if isinstance(answer, str):
                seen.sites.pop(name, None)
                seen.silent[name] = answer
            else:
                seen.silent.pop(name, None)
                seen.sites[name] = answer


def _read_tail(settings: Settings, seen: Survey) -> None:
    ledger = Ledger(seen.group) if seen.stored is None else seen.stored.copy()
    wanted = {ledger.head, *(state.position for state in seen.sites.values())}
    with (
        Log(settings, seen.group, LOOK_SECONDS) as kafka,
        contextlib.closing(kafka.follow(ledger)) as tail,
    ):
        for verdict, entry in tail:
            frame = entry.header
            if verdict == Verdict.ACCEPTED and isinstance(frame, Header):
                for position in (*wanted, Position(frame.epoch, 0)):
                    if position.epoch == frame.epoch and position.sequence < frame.last:
                        seen.tail_times.setdefault(position, frame.time)
    seen.logged = ledger
