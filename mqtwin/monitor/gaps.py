"""Measures the backlog before each stage. What cannot be measured is None, never zero."""

import contextlib
from dataclasses import dataclass

from mqtwin.connectors.activemq.site_client import SiteClient
from mqtwin.connectors.delta.last_seen import read_last_seen
from mqtwin.connectors.delta.storage import Folder
from mqtwin.monitor.survey import ANSWER_SECONDS, Survey
from mqtwin.protocol.ledger import Epoch, Ledger
from mqtwin.protocol.route import refuse_below, route
from mqtwin.runtime.background import within
from mqtwin.schemas import records, tables
from mqtwin.schemas.control import INTERNAL
from mqtwin.schemas.durations import describe_seconds
from mqtwin.schemas.errors import MqtwinError
from mqtwin.schemas.positions import EpochRange, Position
from mqtwin.schemas.records import age_of
from mqtwin.schemas.settings import Settings

_MAX_COUNTED_EVENTS = 2_000_000


@dataclass(frozen=True)
class Gap:
    """Events that wait, and the age of the oldest."""

    events: int | None = None
    seconds: float | None = None

    def describe(self) -> str:
        if self.events is None:
            return "unknown"
        if self.events == 0:
            return "nothing"
        age = "of unknown age" if self.seconds is None else describe_seconds(self.seconds)
        return f"{self.events:,} events, {age}"


@dataclass(frozen=True)
class LastExposure:
    """The events that Kafka lacks of a silent primary, as replay last saw it, and when."""

    events: int
    age_seconds: float


def last_exposure(settings: Settings, group: str, epoch: Epoch) -> LastExposure | None:
    try:
        last_seen = within(
            ANSWER_SECONDS, lambda: read_last_seen(Folder(settings, group), epoch.site)
        )
    except TimeoutError:
        return None
    if last_seen is None or last_seen.position.epoch != epoch.number:
        return None
    return LastExposure(max(last_seen.position.sequence - epoch.cut, 0), age_of(last_seen.time))


def exposure(settings: Settings, observed: Survey, logged: Ledger) -> Gap:
    """The events that the primary has committed and Kafka lacks: the RPO at this moment."""
    state = observed.sites.get(observed.primary or "")
    if state is None or not state.has_led(logged.epoch.number) or observed.fault:
        return Gap()
    if logged.epoch.is_seeding:
        return Gap()  # until the seed is whole, nothing of this epoch is safe
    events = state.position.sequence - logged.head.sequence
    if events == 0:
        return Gap(0, 0.0)
    with (
        contextlib.suppress(MqtwinError),
        SiteClient(settings, observed.group, str(observed.primary), ANSWER_SECONDS) as site,
    ):
        _, frames = site.fetch(logged.head, max_bytes=1)
        oldest = records.read_header(frames[0]) if frames else None
        return Gap(events, age_of(oldest.time) if isinstance(oldest, records.Header) else 0.0)
    return Gap(events)


def uncompacted(observed: Survey, stored: Ledger, logged: Ledger) -> Gap:
    """The events that Kafka has and Delta lacks."""
    events = sum(epoch.head for epoch in logged.epochs if epoch.number >= stored.head.epoch)
    events -= stored.head.sequence
    times = [time for position, time in observed.tail_times.items() if position >= stored.head]
    return Gap(events, age_of(min(times)) if times else None if events else 0.0)


def unapplied(observed: Survey, ledger: Ledger, name: str, applied: Position) -> Gap:
    """The events that a ledger has and a standby has not applied."""
    ranges = _ranges_with_events(ledger, name, applied)
    if not ranges:
        return Gap(0, 0.0)
    refuse_below(observed.table.floor.position, ranges[0])
    oldest = observed.table.time_of(Position(ranges[0].epoch, ranges[0].after + 1))
    oldest = oldest or observed.tail_times.get(Position(ranges[0].epoch, ranges[0].after))
    return Gap(sum(span.until - span.after for span in ranges), age_of(oldest) if oldest else None)


def by_destination(observed: Survey, name: str, applied: Position) -> dict[str, Gap] | None:
    """A standby's lag by destination, oldest first. None if the backlog is too long to count."""
    if observed.stored is None or observed.tail is None:
        return None
    ranges = _ranges_with_events(observed.stored, name, applied)
    if sum(span.until - span.after for span in ranges) > _MAX_COUNTED_EVENTS:
        return None
    found = dict(observed.tail.get(applied, {}))
    for span in ranges:
        counted = observed.table.query(
            "select destination, count(*) as total, min(time) as oldest from events "
            f"where {tables.events_of(span)} group by destination"
        )
        rows = [row for batch in counted for row in batch.to_pylist()]
        if sum(row["total"] for row in rows) != span.until - span.after:
            raise observed.table.tampered(span)
        for row in rows:
            count, oldest = found.get(row["destination"], (0, row["oldest"]))
            found[row["destination"]] = count + row["total"], min(oldest, row["oldest"])
    return {
        destination: Gap(count, age_of(oldest))
        for destination, (count, oldest) in sorted(found.items(), key=lambda each: each[1][1])
        if destination and not destination.startswith(INTERNAL)
    }


def _ranges_with_events(ledger: Ledger, name: str, applied: Position) -> list[EpochRange]:
    return [span for span in route(ledger, name, applied) if span.until > span.after]
