"""Chooses the ranges of events that take a standby from its position to the end of the log."""

from collections.abc import Callable

from mqtwin.protocol.ledger import Ledger
from mqtwin.schemas.errors import IntegrityError
from mqtwin.schemas.positions import EpochRange, Position


def next_range(ledger: Ledger, site: str, applied: Position) -> EpochRange | None:
    """The next range to apply, which always ends at a cut; None if there is none yet.

    A complete seed replaces all earlier epochs. An incomplete seed is not entered, because
    applying it clears the standby. A site enters an epoch that it is to lead by promotion only.
    """
    epochs = ledger.epochs[:-1] if ledger.epoch.site == site else ledger.epochs
    later = [epoch for epoch in epochs if epoch.number > applied.epoch]
    for epoch in reversed(later):
        if epoch.seeded and not epoch.is_seeding:
            return EpochRange(epoch.number, 0, epoch.cut)
    current = ledger.find(applied.epoch)
    if current is not None and applied.sequence < current.cut:
        return EpochRange(current.number, applied.sequence, current.cut)
    if not later or later[0].is_seeding:
        return None
    if current is None or applied.sequence > current.cut:
        if any(epoch.is_seeding for epoch in later):
            return None
        raise IntegrityError(
            f"site {site} is at {applied}, from where the log has no way on",
            next_step="run `mqtwin reseed`",
        )
    return EpochRange(later[0].number, 0, later[0].cut)


def seed_so_far(
    ledger: Ledger, applied: Position, has_no_copy: Callable[[], bool]
) -> EpochRange | None:
    """The new part of an incomplete seed, for a standby that has nothing to lose by being cleared.

    That is a standby with part of a seed that is not whole, or one with no seed and no message.
    `has_no_copy` asks the standby itself, which may be ahead of the ledger. The range does not end
    at a cut.
    """
    epoch, own = ledger.epoch, ledger.find(applied.epoch)
    after = applied.sequence if applied.epoch == epoch.number else 0
    if not epoch.is_seeding or ledger.fault or after >= epoch.head:
        return None
    has_nothing = (not applied.epoch or (own is not None and own.is_seeding)) and has_no_copy()
    return EpochRange(epoch.number, after, epoch.head) if has_nothing else None


def refuse_below(floor: Position, needed: EpochRange) -> None:
    """Raise if trimming has removed the start of a range from the history."""
    if Position(needed.epoch, needed.after) < floor:
        raise IntegrityError(
            f"the history is trimmed up to {floor}, and a standby needs it from "
            f"{Position(needed.epoch, needed.after)}",
            next_step="run `mqtwin reseed`",
        )


def route(ledger: Ledger, site: str, applied: Position) -> list[EpochRange]:
    """Every range that a site must apply, in order."""
    ranges = []
    while needed := next_range(ledger, site, applied):
        ranges.append(needed)
        applied = needed.end
    return ranges
