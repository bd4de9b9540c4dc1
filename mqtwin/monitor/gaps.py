"""How much waits before each stage, from a survey. What cannot be measured is None, never zero."""

import contextlib
from dataclasses import dataclass

from mqtwin.connectors.activemq.site_client import SiteClient
from mqtwin.connectors.delta.last_seen import read_last_seen
from mqtwin.connectors.delta.storage import Folder
from mqtwin.monitor.survey import LOOK_SECONDS, Survey
from mqtwin.protocol.ledger import Epoch, Ledger
from mqtwin.protocol.route import refuse_below, route
from mqtwin.runtime.background import within
from mqtwin.schemas import records, tables
from mqtwin.schemas.control import INTERNAL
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


@dataclass(frozen=True)
class LastExposure:
    """What a silent primary had beyond the log when replay last saw it, and how long ago."""

    events: int
    age_seconds: float


def last_exposure(settings: Settings, group: str, epoch: Epoch) -> LastExposure | None:
    try:
        seen = within(LOOK_SECONDS, lambda: read_last_seen(Folder(settings, group), epoch.site))
    except TimeoutError:
        return None
    if seen is None or seen.position.epoch != epoch.number:
        return None
    return LastExposure(max(seen.position.sequence - epoch.cut, 0), age_of(seen.time))


def exposure(settings: Settings, seen: Survey, logged: Ledger) -> Gap:
    state = seen.sites.get(seen.primary or "")
    if state is None or not state.has_led(logged.epoch.number) or seen.fault:
        return Gap()
    if logged.epoch.is_seeding:
        return Gap()  # until the seed is whole, nothing of this epoch is safe
    events = state.position.sequence - logged.head.sequence
    if events == 0:
        return Gap(0, 0.0)
    with (
        contextlib.suppress(MqtwinError),
        SiteClient(settings, seen.group, str(seen.primary), LOOK_SECONDS) as site,
    ):
        _, frames = site.fetch(logged.head, max_bytes=1)
        oldest = records.read_header(frames[0]) if frames else None
        return Gap(events, age_of(oldest.time) if isinstance(oldest, records.Header) else 0.0)
    return Gap(events)


def uncompacted(seen: Survey, stored: Ledger, logged: Ledger) -> Gap:
    events = sum(epoch.head for epoch in logged.epochs if epoch.number >= stored.head.epoch)
    events -= stored.head.sequence
    times = [time for position, time in seen.tail_times.items() if position >= stored.head]
    return Gap(events, age_of(min(times)) if times else None if events else 0.0)


def unapplied(seen: Survey, ledger: Ledger, name: str, applied: Position) -> Gap:
    legs = _legs(ledger, name, applied)
    if not legs:
        return Gap(0, 0.0)
    refuse_below(seen.table.floor.position, legs[0])
    oldest = seen.table.time_of(Position(legs[0].epoch, legs[0].after + 1))
    oldest = oldest or seen.tail_times.get(Position(legs[0].epoch, legs[0].after))
    return Gap(sum(leg.until - leg.after for leg in legs), age_of(oldest) if oldest else None)


def by_destination(seen: Survey, name: str, applied: Position) -> dict[str, Gap] | None:
    """A standby's lag in each destination that has some, oldest first. None if it is too long."""
    if seen.stored is None or seen.tail is None:
        return None
    legs = _legs(seen.stored, name, applied)
    if sum(leg.until - leg.after for leg in legs) > _MAX_COUNTED_EVENTS:
        return None
    found = dict(seen.tail)
    for leg in legs:
        counted = seen.table.query(
            "select destination, count(*) as total, min(time) as oldest from events "
            f"where {tables.events_of(leg)} group by destination"
        )
        rows = [row for batch in counted for row in batch.to_pylist()]
        if sum(row["total"] for row in rows) != leg.until - leg.after:
            raise seen.table.tampered(leg)
        for row in rows:
            count, oldest = found.get(row["destination"], (0, row["oldest"]))
            found[row["destination"]] = count + row["total"], min(oldest, row["oldest"])
    return {
        destination: Gap(count, age_of(oldest))
        for destination, (count, oldest) in sorted(found.items(), key=lambda each: each[1][1])
        if destination and not destination.startswith(INTERNAL)
    }


def _legs(ledger: Ledger, name: str, applied: Position) -> list[EpochRange]:
    return [leg for leg in route(ledger, name, applied) if leg.until > leg.after]
