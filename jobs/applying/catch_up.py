"""Brings a standby to the end of the log with no job running.

What Delta holds goes compacted, as replay would send it. The rest goes as raw frames, straight
from Kafka. A replay that does run meanwhile does no harm: whoever is overtaken plans again.
"""

import contextlib
from collections.abc import Iterator

from mqtwin.connectors.activemq.site_client import SiteClient
from mqtwin.connectors.delta.event_table import EventTable
from mqtwin.connectors.kafka.kafka_log import KafkaLog
from mqtwin.jobs.applying.segments import PART_BYTES, Part, Planner
from mqtwin.jobs.applying.sending import send
from mqtwin.protocol.ledger import Ledger, Verdict
from mqtwin.protocol.route import next_range
from mqtwin.runtime.logs import log
from mqtwin.schemas.control import Role
from mqtwin.schemas.errors import IntegrityError
from mqtwin.schemas.positions import EpochRange, Position
from mqtwin.schemas.records import Header


def catch_up(site: SiteClient, kafka: KafkaLog, table: EventTable | None, goal: Ledger) -> Position:
    """Apply at least all that `goal` has accepted, up to its cuts. Returns the site's position."""
    while True:
        state = site.state()
        leg = next_range(goal, site.name, state.position) if state.role == Role.STANDBY else None
        if leg is None:
            return state.position
        try:
            stored = Ledger(site.group) if table is None else table.refresh().ledger
            if table is not None and _apply_from_delta(site, state.position, leg, table, stored):
                continue
        except Exception as error:  # whatever is wrong with Delta or DuckDB, Kafka has it all
            site.state()  # raises in turn if it is the site that failed
            log.warning("%s; going on with Kafka alone", error)
            table = None
            continue
        start = stored.copy() if stored.topic_id else kafka.origin() or stored
        if (begun := start.find(leg.epoch)) and min(begun.head, leg.until) > leg.after:
            raise _beyond_the_log(leg)
        log.info("applying %d events from Kafka", leg.until - leg.after)
        send(site, state.position, leg, raw_parts(kafka, start, leg))


def _apply_from_delta(
    site: SiteClient, applied: Position, leg: EpochRange, table: EventTable, stored: Ledger
) -> bool:
    """False if Delta has none of the leg."""
    epoch = stored.find(leg.epoch)
    if epoch is None or min(leg.until, epoch.head) <= leg.after:
        return False
    # Spark may have dropped a message that is pending at the leg's end and removed after it. So if
    # Delta has come further, the standby is whole again only at Delta's cut.
    whole = EpochRange(leg.epoch, leg.after, max(leg.until, epoch.cut))
    held = EpochRange(leg.epoch, leg.after, min(whole.until, epoch.head))
    log.info("applying %d events from Delta, compacted", held.until - held.after)
    with contextlib.closing(Planner()) as planner:
        send(site, applied, whole, planner.parts(table, held))
    return True


class BeyondTheLogError(IntegrityError):
    """Kafka has been trimmed past events that a standby needs, so only Delta has them."""


def raw_parts(kafka: KafkaLog, ledger: Ledger, leg: EpochRange) -> Iterator[Part]:
    """The frames of a leg, from a ledger that has not yet passed its start."""
    if leg.after == leg.until:
        yield Part(leg.until, [])
        return
    frames: list[bytes] = []
    size = 0
    with contextlib.closing(kafka.follow(ledger)) as tail:
        for verdict, entry in tail:
            frame = entry.header
            if verdict != Verdict.ACCEPTED or not isinstance(frame, Header):
                continue
            if frame.epoch != leg.epoch or frame.last <= leg.after:
                continue
            frames.append(entry.record)
            size += len(entry.record)
            if frame.last >= leg.until:
                yield Part(leg.until, frames)
                return
            if size >= PART_BYTES:
                yield Part(frame.last, frames)
                frames, size = [], 0
    raise _beyond_the_log(leg)


def _beyond_the_log(leg: EpochRange) -> BeyondTheLogError:
    return BeyondTheLogError(
        f"the log no longer has the events up to {leg.end}, and Delta cannot give them; "
        "restore `storage`, and try again"
    )
