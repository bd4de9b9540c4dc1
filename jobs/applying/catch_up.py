"""Brings a standby to the end of the Kafka log for a failover, with no job running.

Events that Delta has are sent compacted, as replay would send them. The rest are sent as raw
frames, straight from Kafka. A replay job that runs meanwhile does no harm: the sender that is
overtaken reads the standby's position and plans again.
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


def catch_up(
    site: SiteClient,
    kafka: KafkaLog,
    table: EventTable | None,
    goal: Ledger,
    known: Ledger | None = None,
) -> Position:
    """Apply at least all that `goal` has accepted, up to its cuts. Returns the site's position.

    `known` is an earlier ledger, which spares reading Kafka from its start when Delta has failed.
    """
    while True:
        state = site.state()
        epoch_range = (
            next_range(goal, site.name, state.position) if state.role == Role.STANDBY else None
        )
        if epoch_range is None:
            return state.position
        try:
            stored = Ledger(site.group) if table is None else table.refresh().ledger
            if table is not None and _apply_from_delta(
                site, state.position, epoch_range, table, stored
            ):
                continue
        except Exception as error:  # whatever is wrong with Delta or DuckDB, Kafka has it all
            site.state()  # raises if the failure was the site's, and not Delta's
            log.warning("%s; going on with Kafka alone", error)
            table = None
            continue
        if not stored.topic_id and known is not None and known.head <= state.position:
            stored = known
        start = stored.copy() if stored.topic_id else kafka.origin() or stored
        if (begun := start.find(epoch_range.epoch)) and min(
            begun.head, epoch_range.until
        ) > epoch_range.after:
            raise _beyond_the_log(epoch_range)
        log.info("applying %d events from Kafka", epoch_range.until - epoch_range.after)
        send(site, state.position, epoch_range, raw_parts(kafka, start, epoch_range))


def _apply_from_delta(
    site: SiteClient, applied: Position, epoch_range: EpochRange, table: EventTable, stored: Ledger
) -> bool:
    """False if Delta has no event of the range."""
    epoch = stored.find(epoch_range.epoch)
    if epoch is None or min(epoch_range.until, epoch.head) <= epoch_range.after:
        return False
    # Spark may have dropped a message that is pending at the range's end and removed after it. So
    # if Delta has come further, the standby is consistent again only at Delta's cut.
    whole = EpochRange(epoch_range.epoch, epoch_range.after, max(epoch_range.until, epoch.cut))
    in_delta = EpochRange(epoch_range.epoch, epoch_range.after, min(whole.until, epoch.head))
    log.info("applying %d events from Delta, compacted", in_delta.until - in_delta.after)
    with contextlib.closing(Planner(PART_BYTES)) as planner:
        send(site, applied, whole, planner.parts(table, in_delta))
    return True


class BeyondTheLogError(IntegrityError):
    """Kafka has been trimmed past events that a standby needs, so only Delta has them."""


def raw_parts(kafka: KafkaLog, ledger: Ledger, epoch_range: EpochRange) -> Iterator[Part]:
    """The frames of a range, read from Kafka with a ledger that has not yet passed its start."""
    if epoch_range.after == epoch_range.until:
        yield Part(epoch_range.until, [])
        return
    frames: list[bytes] = []
    size_bytes = 0
    with contextlib.closing(kafka.follow(ledger)) as tail:
        for verdict, entry in tail:
            frame = entry.header
            if verdict != Verdict.ACCEPTED or not isinstance(frame, Header):
                continue
            if frame.epoch != epoch_range.epoch or frame.last <= epoch_range.after:
                continue
            frames.append(entry.record)
            size_bytes += len(entry.record)
            if frame.last >= epoch_range.until:
                yield Part(epoch_range.until, frames)
                return
            if size_bytes >= PART_BYTES:
                yield Part(frame.last, frames)
                frames, size_bytes = [], 0
    raise _beyond_the_log(epoch_range)


def _beyond_the_log(epoch_range: EpochRange) -> BeyondTheLogError:
    return BeyondTheLogError(
        f"the log no longer has the events up to {epoch_range.end}, and Delta cannot give them",
        next_step="restore `storage`, and try again",
    )
