"""Which events take a standby from where it is to the end of the log."""

from dataclasses import dataclass

from mqtwin.schemas.errors import IntegrityError
from mqtwin.schemas.ledger import Ledger
from mqtwin.schemas.positions import Position


@dataclass(frozen=True)
class Leg:
    """The events of one epoch in (after, until]. It is empty if it only enters the epoch."""

    epoch: int
    after: int
    until: int

    @property
    def end(self) -> Position:
        return Position(self.epoch, self.until)


def next_leg(ledger: Ledger, site: str, applied: Position) -> Leg | None:
    """The next range to apply, which always ends at a cut; None if there is none yet.

    A whole seed replaces all before it. An unfinished one is never entered, as it clears the
    standby. A site does not enter the epoch that it is about to lead: promotion does that.
    """
    epochs = ledger.epochs[:-1] if ledger.epoch.site == site else ledger.epochs
    later = [epoch for epoch in epochs if epoch.number > applied.epoch]
    for epoch in reversed(later):
        if epoch.seeded and not epoch.is_seeding:
            return Leg(epoch.number, 0, epoch.cut)
    current = ledger.find(applied.epoch)
    if current is not None and applied.sequence < current.cut:
        return Leg(current.number, applied.sequence, current.cut)
    if not later or any(epoch.is_seeding for epoch in later):
        return None
    if current is None or applied.sequence > current.cut:
        raise IntegrityError(
            f"site {site} is at {applied}, from where the log has no way on; run `mqtwin reseed`"
        )
    return Leg(later[0].number, 0, later[0].cut)


def refuse_below(floor: Position, leg: Leg) -> None:
    if Position(leg.epoch, leg.after) < floor:
        raise IntegrityError(
            f"the history is trimmed up to {floor}, and a standby needs it from "
            f"{Position(leg.epoch, leg.after)}; run `mqtwin reseed`"
        )


def route(ledger: Ledger, site: str, applied: Position) -> list[Leg]:
    legs = []
    while leg := next_leg(ledger, site, applied):
        legs.append(leg)
        applied = leg.end
    return legs
