"""The faults that halt a group: ways in which its Kafka log stops following the primary."""

import re
from dataclasses import dataclass
from enum import StrEnum
from typing import Self

from mqtwin.schemas.errors import IntegrityError
from mqtwin.schemas.positions import Position


class FaultKind(StrEnum):
    HOLE = "hole"
    """Kafka lacks records between those that it has. The hole closes if they arrive."""
    FORK = "fork"
    """One epoch has two different sequences of events, as after a restore of the store."""
    BREAK = "break"
    """The primary has reported that its events no longer cover all changes to its store."""


_TEXT = re.compile(rf"({'|'.join(FaultKind)})(?: after (\d+):(\d+))?: (.*)", re.DOTALL)


@dataclass(frozen=True)
class Fault:
    """Why a group is halted. `str()` gives the text that operators see and that Delta stores."""

    kind: FaultKind
    detail: str
    after: Position | None = None
    """Where a hole begins, if its end is not known."""

    def __str__(self) -> str:
        where = "" if self.after is None else f" after {self.after}"
        return f"{self.kind}{where}: {self.detail}"

    @classmethod
    def parse(cls, text: str) -> Self:
        """The inverse of `str()`, for reading a stored ledger."""
        match = _TEXT.fullmatch(text)
        if match is None:
            raise IntegrityError(
                f"this group's Delta table records a fault of an unknown kind ({text})",
                next_step="upgrade mqtwin",
            )
        kind, epoch, sequence, detail = match.groups()
        after = None if epoch is None else Position(int(epoch), int(sequence))
        return cls(FaultKind(kind), detail, after)
