"""Sends the parts of a range to a standby, in order."""

from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor

from mqtwin.connectors.activemq.site_client import SiteClient
from mqtwin.jobs.applying.segments import Part
from mqtwin.runtime.logs import log
from mqtwin.schemas.positions import EpochRange, Position


def send(
    site: SiteClient,
    applied: Position,
    epoch_range: EpochRange,
    parts: Iterable[Part],
    on_applied: Callable[[Part], None] = lambda _: None,
) -> Position | None:
    """Returns the standby's new position, or None if it was not where a part starts.

    Each part is made while the standby applies the one before.
    """

    def apply(start: Position, part: Part) -> bool:
        if is_applied := site.apply(
            start, Position(epoch_range.epoch, part.last), epoch_range.end, part.records
        ):
            on_applied(part)
        else:
            log.debug("site %s is no longer at %s, so it ignored a part", site.name, start)
        return is_applied

    if isinstance(parts, list) and len(parts) == 1:  # which needs no second thread
        return Position(epoch_range.epoch, parts[0].last) if apply(applied, parts[0]) else None
    with ThreadPoolExecutor(1) as pool:
        sending: Future[bool] | None = None
        for part in parts:
            if sending is not None and not sending.result():
                return None
            sending, applied = (
                pool.submit(apply, applied, part),
                Position(epoch_range.epoch, part.last),
            )
        return applied if sending is None or sending.result() else None
