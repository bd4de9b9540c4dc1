"""Positions: where an event stands in the order of its group's events."""

from dataclasses import dataclass
from typing import NamedTuple, Self

_SEQUENCE_BITS = 44
PLACE = f"(epoch * {1 << _SEQUENCE_BITS} + sequence)"
"""A row's position as one number, in SQL."""


class Position(NamedTuple):
    """Ordered by epoch, then sequence. Sequence 0 is the start of an epoch, before any event."""

    epoch: int
    sequence: int

    @classmethod
    def parse(cls, text: str) -> Self:
        epoch, sequence = text.split(":")
        return cls(int(epoch), int(sequence))

    @classmethod
    def at(cls, place: int) -> Self:
        return cls(*divmod(place, 1 << _SEQUENCE_BITS))

    @property
    def place(self) -> int:
        """The position as one number that sorts the same way. `at` is the inverse."""
        return (self.epoch << _SEQUENCE_BITS) + self.sequence

    def __str__(self) -> str:
        return f"{self.epoch}:{self.sequence}"


@dataclass(frozen=True)
class EpochRange:
    """The events of one epoch in (after, until]. An empty range only enters the epoch."""

    epoch: int
    after: int
    until: int

    @property
    def end(self) -> Position:
        return Position(self.epoch, self.until)
