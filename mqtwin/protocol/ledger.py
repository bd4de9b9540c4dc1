"""What a group's log means, decided from its records' headers alone.

Every reader folds the same records through this one rule, so Spark, `status` and `failover` agree
on each repeat, hole, fork and cut however they batch their reads. A ledger has a bounded size. It
errs towards holding back: a frame is accepted only if it continues the hash chain exactly.
"""

import copy
import json
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, Self

from mqtwin.protocol.faults import Fault, FaultKind
from mqtwin.schemas.errors import IntegrityError
from mqtwin.schemas.positions import Position
from mqtwin.schemas.records import Header, Unreadable
from mqtwin.schemas.terms import Terms, number_in

FORMAT = 2
MAX_EPOCHS = 64
MAX_RECENT_FRAMES = 32
# Each batch stores a ledger, and most of its epochs have these values.
_LEFT_OUT: list[tuple[str, object]] = [
    *(("members", None), ("rules", {}), ("terms_version", 0), ("drained", False))
]


class Verdict(StrEnum):
    ACCEPTED = "accepted"
    SEALED = "sealed"
    REPEATED = "repeated"
    HELD = "held"
    STRANDED = "stranded"
    REJECTED = "rejected"
    NOTED = "noted"


@dataclass
class Epoch:
    number: int
    site: str
    seeded: bool
    seal_hash: str
    """Of the seal that began the epoch; its first frame follows it in the chain."""
    seal_offset: int
    head: int = 0
    """The last sequence that follows without a hole."""
    cut: int = 0
    """The last sequence at which the primary really had the state; 0 during a seed."""
    fault: Fault | None = None
    """Why events after the cut were given up, once the epoch has ended."""
    scope: str = ""
    """The destinations that it replicates; empty for all."""
    began: int = 0
    """The time of its seal, in milliseconds."""
    base: int = 0
    """If it is seeded: how much of the epoch before it the seed stands on; 0 if that is unknown."""
    lease_ms: int = 0
    members: list[str] | None = None
    rules: dict[str, str] = field(default_factory=dict)
    terms_version: int = 0
    """0 for the terms of its seal. Only a primary that has begun the epoch states later ones."""
    renewed_offset: int = -1
    """The newest record whose append may have renewed its primary's lease."""
    drained: bool = False
    """The primary before it was seen closed, with no commit beyond its cut."""

    @classmethod
    def begun_by(cls, seal: Header, offset: int) -> Self:
        epoch = cls(
            *(seal.epoch + 1, seal.site, seal.seeded, seal.hash.hex(), offset),
            scope=seal.attributes.get("scope", ""),
            began=seal.time,
            base=seal.last,
            renewed_offset=offset,
            drained="drained" in seal.attributes,
        )
        epoch.adopt(Terms.of(seal.attributes))
        return epoch

    @property
    def terms(self) -> Terms:
        members = None if self.members is None else tuple(self.members)
        return Terms(self.lease_ms, members, self.rules)

    def adopt(self, terms: Terms) -> None:
        self.lease_ms, self.rules = terms.lease_ms, dict(terms.rules)
        self.members = None if terms.members is None else list(terms.members)

    @property
    def is_seeding(self) -> bool:
        return self.seeded and self.cut == 0


@dataclass
class Ledger:
    group: str
    topic_id: str = ""
    offset: int = 0
    """The next record to read. It goes back when a hole is filled."""
    seen: int = 0
    """Records before this offset have been counted."""
    epochs: list[Epoch] = field(default_factory=lambda: [Epoch(0, "", False, "", -1)])
    recent: list[tuple[int, str]] = field(default_factory=list)
    """The last sequence and the hash of the newest accepted frames."""
    time: int = 0
    held_offset: int | None = None
    held_first: int = 0
    lost: str | None = None
    """Set while records have vanished unread, until the chain shows that none mattered."""
    halt: Fault | None = None
    """A fork or a break. Only the next epoch ends it."""
    rejected: int = 0
    stranded: int = 0
    last_read: str = ""
    """The offset and the start of the hash of the furthest record, as `mark_of` gives them."""

    @staticmethod
    def mark_of(offset: int, record: Header | Unreadable) -> str:
        return f"{offset}:{record.hash.hex()[:16] if isinstance(record, Header) else ''}"

    @property
    def last_offset(self) -> int:
        return int(self.last_read.partition(":")[0] or -1)

    @property
    def epoch(self) -> Epoch:
        return self.epochs[-1]

    @property
    def head(self) -> Position:
        return Position(self.epoch.number, self.epoch.head)

    @property
    def cut(self) -> Position:
        return Position(self.epoch.number, self.epoch.cut)

    @property
    def fault(self) -> Fault | None:
        """Why the group is halted, if it is."""
        if self.halt:
            return self.halt
        if self.held_offset is not None:
            last = Position(self.epoch.number, self.held_first - 1)
            return _missing_events(self.head, last, cause=self.lost)
        return Fault(FaultKind.HOLE, self.lost, after=self.head) if self.lost else None

    def find(self, number: int) -> Epoch | None:
        return next((epoch for epoch in self.epochs if epoch.number == number), None)

    def contradiction(self, site: str, position: Position, newest_hash: bytes) -> Fault | None:
        """The fork that shows in a primary's state, read after this ledger; or nothing."""
        if site != self.epoch.site or position.epoch > self.epoch.number or not self.epoch.head:
            return None
        logged = dict(self.recent).get(position.sequence, newest_hash.hex())
        if position >= self.head and logged == newest_hash.hex():
            return None
        return Fault(
            FaultKind.FORK,
            f"site {site} at {position} lacks events that the log has from it, up to "
            f"{self.head}, as a restored store does",
        )

    def align(self, topic_id: str, low: int, high: int, *, is_rewritten: bool = False) -> None:
        """Move to where the topic can be read from, if it is no longer as it was left."""
        if self.topic_id not in ("", topic_id) or self.seen > high or is_rewritten:
            self.lost = "the topic was made again or cut short"
            self.offset, self.seen, self.last_read = low, low, ""
        elif self.offset < low:
            self.lost = f"records {self.offset} to {low - 1} were deleted before they were read"
            self.offset = low
            self.seen = max(self.seen, low)
        if self.held_offset is not None and not low <= self.held_offset <= self.offset:
            self.held_offset = low
        self.topic_id = topic_id

    def admit(self, offset: int, record: Header | Unreadable) -> Verdict:
        """Take the next record. The reader goes on from `self.offset`, wherever that is."""
        is_new = offset >= self.seen
        self.last_read = self.mark_of(offset, record) if is_new else self.last_read
        self.offset = offset + 1
        self.seen = max(self.seen, offset + 1)
        if isinstance(record, Unreadable) or (record.kind != "seal" and record.epoch):
            self.epoch.renewed_offset = max(self.epoch.renewed_offset, offset)
        if self.objection(record) or isinstance(record, Unreadable):
            self.rejected += is_new
            return Verdict.REJECTED if is_new else Verdict.REPEATED
        if record.kind == "seal" and "ledger" not in record.attributes:
            return self._seal(offset, record)
        if record.kind != "frame":
            if record.epoch == self.epoch.number:
                self._note(record)
            return Verdict.NOTED
        if record.epoch < self.epoch.number:
            ended = self.find(record.epoch)
            if not is_new or (ended is not None and record.last <= ended.head):
                return Verdict.REPEATED
            self.stranded += 1
            return Verdict.STRANDED
        return self._frame(offset, record)

    def leap(self, frame: Header) -> None:
        """Take a frame on trust, past records that were not read. It serves estimates only."""
        if Position(frame.epoch, frame.last) <= self.head:
            return
        if frame.epoch > self.epoch.number:
            self.epochs.append(Epoch(frame.epoch, frame.site, True, "", -1))
        self.epoch.head = frame.last
        self.epoch.cut = frame.last if frame.whole else self.epoch.cut
        self.recent = [(frame.last, frame.hash.hex())]

    def objection(self, record: Header | Unreadable) -> str:
        """Why a record is rejected, or nothing."""
        if isinstance(record, Unreadable):
            return record.reason
        if record.group != self.group:
            return f"it belongs to group {record.group!r}"
        if record.kind not in ("frame", "seal", "break", "heartbeat"):
            return f"its kind {record.kind!r} does not belong in the log"
        if record.kind == "frame" and not (record.epoch > 0 and 0 < record.first <= record.last):
            return "it covers no position"
        return ""

    def _note(self, record: Header) -> None:
        epoch, version = self.epoch, number_in(record.attributes, "terms_version")
        if record.kind == "break":
            self.halt = self.halt or Fault(FaultKind.BREAK, str(record.attributes.get("reason")))
            epoch.lease_ms = 0 if "ends_lease" in record.attributes else epoch.lease_ms
        elif record.site == epoch.site and version > epoch.terms_version:
            epoch.adopt(Terms.of(record.attributes))
            epoch.terms_version = version

    def _frame(self, offset: int, frame: Header) -> Verdict:
        epoch = self.epoch
        if frame.epoch > epoch.number:
            self.halt = self.halt or _missing_seal(frame.epoch)
        if self.halt:
            return Verdict.HELD
        if frame.first > epoch.head + 1:
            if self.held_offset is None:
                self.held_offset, self.held_first = offset, frame.first
            self.held_first = min(self.held_first, frame.first)
            return Verdict.HELD
        if frame.last <= epoch.head and self._is_repeat(frame):
            return Verdict.REPEATED
        newest = self.recent[-1][1] if self.recent else epoch.seal_hash
        if frame.first != epoch.head + 1 or frame.previous.hex() != newest:
            self.halt = Fault(
                FaultKind.FORK,
                f"site {frame.site} wrote a second history at "
                f"{Position(frame.epoch, frame.first)}, as a restored store or a second master "
                "does",
            )
            return Verdict.HELD
        epoch.head = frame.last
        epoch.cut = frame.last if frame.whole else epoch.cut
        self.recent = [*self.recent[1 - MAX_RECENT_FRAMES :], (frame.last, frame.hash.hex())]
        self.time = frame.time
        self.lost = None
        if self.held_offset is not None and self.held_first <= epoch.head + 1:
            self.offset, self.held_offset = self.held_offset, None
        return Verdict.ACCEPTED

    def _is_repeat(self, frame: Header) -> bool:
        if frame.last >= self.recent[0][0]:
            return (frame.last, frame.hash.hex()) in self.recent
        # Too old for its hash to be known, but time never falls along one chain. A fork that gets
        # past this test still fails the chain when it reaches the recent frames.
        return frame.time <= self.time

    def _seal(self, offset: int, seal: Header) -> Verdict:
        if seal.epoch < self.epoch.number:
            return Verdict.REPEATED
        if seal.epoch > self.epoch.number and not seal.seeded:
            self.halt = self.halt or _missing_seal(seal.epoch)
            return Verdict.HELD
        reached, goal = self.cut, Position(seal.epoch, seal.last)
        self.epoch.fault = self.fault
        self.epoch.scope, self.epoch.rules = "", {}  # they can be long, and are not needed again
        self.epochs = [*self.epochs[1 - MAX_EPOCHS :], Epoch.begun_by(seal, offset)]
        self.recent, self.time = [], 0
        self.held_offset = self.lost = self.halt = None
        if reached < goal and not seal.seeded:
            self.epoch.seeded = True  # with a seed that never comes, so that no standby enters it
            self.halt = _missing_events(reached, goal)
        return Verdict.SEALED

    def copy(self) -> Self:
        return copy.deepcopy(self)

    def to_json(self) -> str:
        """The form that Delta stores. Its keys are the field names; "" stands for no fault."""
        stored = {
            "format": FORMAT,
            **vars(self),
            "epochs": [_epoch_to_json(epoch) for epoch in self.epochs],
            "lost": self.lost or "",
            "halt": str(self.halt or ""),
        }
        return json.dumps(stored, separators=(",", ":"))

    @classmethod
    def from_json(cls, text: str) -> Self:
        stored = json.loads(text)
        if stored.pop("format") not in range(1, FORMAT + 1):
            raise IntegrityError("a newer mqtwin wrote this group's Delta table; upgrade this one")
        stored["epochs"] = [_epoch_from_json(epoch) for epoch in stored["epochs"]]
        stored["recent"] = [tuple(frame) for frame in stored["recent"]]
        stored["lost"] = stored.get("lost") or None
        stored["halt"] = _fault_from_json(stored.get("halt"))
        return cls(**stored)


def _missing_seal(epoch: int) -> Fault:
    return Fault(FaultKind.HOLE, f"the log lacks the seal that began epoch {epoch}")


def _missing_events(after: Position, last: Position, cause: str | None = None) -> Fault:
    detail = f"the log lacks the events after {after} up to {last}"
    return Fault(FaultKind.HOLE, f"{detail} ({cause})" if cause else detail)


def _epoch_to_json(epoch: Epoch) -> dict[str, Any]:
    fields = {**vars(epoch), "fault": str(epoch.fault or "")}
    return {name: value for name, value in fields.items() if (name, value) not in _LEFT_OUT}


def _epoch_from_json(stored: dict[str, Any]) -> Epoch:
    return Epoch(**{**stored, "fault": _fault_from_json(stored.get("fault"))})


def _fault_from_json(text: str | None) -> Fault | None:
    return Fault.parse(text) if text else None
