"""An event's place in its group."""

from typing import NamedTuple, Self


class Position(NamedTuple):
    """Ordered by epoch, then sequence. Sequence 0 is the start of an epoch, before any event."""

    epoch: int
    sequence: int

    @classmethod
    def parse(cls, text: str) -> Self:
        epoch, sequence = text.split(":")
        return cls(int(epoch), int(sequence))

    def __str__(self) -> str:
        return f"{self.epoch}:{self.sequence}"
