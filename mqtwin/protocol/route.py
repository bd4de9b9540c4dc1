"""Which events take a standby from where it is to the end of the log."""

from mqtwin.protocol.ledger import Ledger
from mqtwin.schemas.errors import IntegrityError
from mqtwin.schemas.positions import EpochRange, Position


def next_range(ledger: Ledger, site: str, applied: Position) -> EpochRange | None:
    """The next range to apply, which always ends at a cut; None if there is none yet.

    A whole seed replaces all before it. An unfinished one is never entered, as it clears the
    standby. A site does not enter the epoch that it is about to lead: promotion does that.
    """
    epochs = ledger.epochs[:-1] if ledger.epoch.site == site else ledger.epochs
    later = [epoch for epoch in epochs if epoch.number > applied.epoch]
    for epoch in reversed(later):
        if epoch.seeded and not epoch.is_seeding:
            return EpochRange(epoch.number, 0, epoch.cut)
    current = ledger.find(applied.epoch)
    if current is not None and applied.sequence < current.cut:
        return EpochRange(current.number, applied.sequence, current.cut)
    if not later or any(epoch.is_seeding for epoch in later):
        return None
    if current is None or applied.sequence > current.cut:
        raise IntegrityError(
            f"site {site} is at {applied}, from where the log has no way on; run `mqtwin reseed`"
        )
    return EpochRange(later[0].number, 0, later[0].cut)


def refuse_below(floor: Position, leg: EpochRange) -> None:
    if Position(leg.epoch, leg.after) < floor:
        raise IntegrityError(
            f"the history is trimmed up to {floor}, and a standby needs it from "
            f"{Position(leg.epoch, leg.after)}; run `mqtwin reseed`"
        )


def route(ledger: Ledger, site: str, applied: Position) -> list[EpochRange]:
    legs = []
    while leg := next_range(ledger, site, applied):
        legs.append(leg)
        applied = leg.end
    return legs
