"""Sends the parts of a segment to a standby, in order."""

from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor

from mqtwin.connectors.activemq.site_client import SiteClient
from mqtwin.jobs.applying.segments import Part
from mqtwin.schemas.positions import EpochRange, Position


def send(
    site: SiteClient,
    applied: Position,
    leg: EpochRange,
    parts: Iterable[Part],
    on_applied: Callable[[Part], None] = lambda _: None,
) -> Position | None:
    """Returns where the parts end; or None if the standby moved without them.

    Each part is made while the standby applies the one before.
    """

    def apply(start: Position, part: Part) -> bool:
        if is_applied := site.apply(start, Position(leg.epoch, part.last), leg.end, part.records):
            on_applied(part)
        return is_applied

    with ThreadPoolExecutor(1) as pool:
        sending: Future[bool] | None = None
        for part in parts:
            if sending is not None and not sending.result():
                return None
            sending, applied = pool.submit(apply, applied, part), Position(leg.epoch, part.last)
        return applied if sending is None or sending.result() else None
