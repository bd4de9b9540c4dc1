"""The ledger: what a group's Kafka log means, decided from the headers of its records alone.

Every reader passes the same records through this one rule, so compact, `status` and `failover`
agree on each repeat, hole, fork and cut, however they batch their reads. A ledger has a bounded
size. In doubt it defers: a frame is accepted only if it continues the hash chain exactly.

Delta stores a ledger with each batch, as JSON whose keys are the field names of `Ledger` and
`Epoch`. Renaming a field therefore changes a stored format.
"""

import json
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Any, Self

from mqtwin.protocol.faults import Fault, FaultKind
from mqtwin.schemas.errors import IntegrityError
from mqtwin.schemas.positions import Position
from mqtwin.schemas.records import Header, Unreadable
from mqtwin.schemas.terms import Terms, number_in

FORMAT = 3
MAX_EPOCHS = 64
MAX_RECENT_FRAMES = 32
# An epoch's JSON omits these values, which most epochs have, because each batch stores a ledger.
_LEFT_OUT: list[tuple[str, object]] = [
    ("members", None),
    ("rules", {}),
    ("terms_version", 0),
    ("drained", False),
    ("cause", ""),
]


class Verdict(StrEnum):
    """What the ledger makes of one record."""

    ACCEPTED = "accepted"
    """A frame that continues the hash chain."""
    SEALED = "sealed"
    """The first seal of an epoch, which ends it."""
    REPEATED = "repeated"
    """A record that the ledger has already dealt with."""
    DEFERRED = "deferred"
    """A record beyond a fault. It stays in Kafka, and is read again if the hole is filled."""
    STRANDED = "stranded"
    """A frame that arrived after its epoch was sealed."""
    REJECTED = "rejected"
    """A record that is unreadable, or does not belong in this group's Kafka log."""
    NO_EVENTS = "no events"
    """A heartbeat, a notice of a break, or a restated seal."""


@dataclass
class Epoch:
    """One site's term as the primary, from one seal to the next."""

    number: int
    site: str
    seeded: bool
    """The epoch begins with a seed, so a standby needs no earlier epoch."""
    seal_hash: str
    """The hash of the seal that began the epoch. The epoch's first frame chains to it."""
    seal_offset: int
    head: int = 0
    """The last sequence that follows without a hole."""
    cut: int = 0
    """End of the last complete commit, where a standby may be promoted; 0 during a seed."""
    fault: Fault | None = None
    """Why events after the cut were given up, once the epoch has ended."""
    scope: str = ""
    """The destinations that the epoch replicates; empty for all."""
    began: int = 0
    """The time of its seal, in milliseconds."""
    base: int = 0
    """If seeded: the last sequence of the previous epoch that the seed includes; 0 if unknown."""
    lease_ms: int = 0
    members: list[str] | None = None
    rules: dict[str, str] = field(default_factory=dict)
    terms_version: int = 0
    """0 for the terms of its seal. Only a primary that has begun the epoch states later ones."""
    renewed_offset: int = -1
    """The offset of the newest record whose append may have renewed the primary's lease."""
    drained: bool = False
    """The previous primary was seen to be closed, with no commit beyond its cut."""
    cause: str = ""
    """What has sealed the previous epoch: `watcher` or `jmx`, or empty for an operator."""

    @classmethod
    def begun_by(cls, seal: Header, offset: int) -> Self:
        epoch = cls(
            number=seal.epoch + 1,
            site=seal.site,
            seeded=seal.seeded,
            seal_hash=seal.hash.hex(),
            seal_offset=offset,
            scope=seal.attributes.get("scope", ""),
            began=seal.time,
            base=seal.last,
            renewed_offset=offset,
            drained="drained" in seal.attributes,
            cause=seal.attributes.get("cause", ""),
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
    """What one reader knows of a group's Kafka log, up to `offset`."""

    group: str
    topic_id: str = ""
    offset: int = 0
    """The offset of the next record to read, which moves back when a hole is filled."""
    seen: int = 0
    """Records before this offset have been counted."""
    epochs: list[Epoch] = field(default_factory=lambda: [Epoch(0, "", False, "", -1)])
    recent: list[tuple[int, str]] = field(default_factory=list)
    """The last sequence and the hash of the newest accepted frames."""
    time: int = 0
    """The time of the newest accepted frame, in milliseconds."""
    held_offset: int | None = None
    """The offset of the first frame that is deferred beyond a hole."""
    held_first: int = 0
    """The lowest sequence among the deferred frames, which is where the hole ends."""
    lost: str | None = None
    """How records vanished unread. Cleared when the hash chain shows that none mattered."""
    halt: Fault | None = None
    """A fault that only the next epoch ends: a fork, a break, or a hole at a seal."""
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
    def newest_seed(self) -> int:
        """The number of the newest epoch that began with a seed, or 0."""
        return max((epoch.number for epoch in self.epochs if epoch.seeded), default=0)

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
        """The fork that a primary's state shows, if any. Read that state after this ledger."""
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
        """Move to where the topic can be read, if it was trimmed, cut short or made again."""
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
        """Judge the next record. The reader must continue at `self.offset`, which can move back."""
        is_new = offset >= self.seen
        self.last_read = self.mark_of(offset, record) if is_new else self.last_read
        self.offset = offset + 1
        self.seen = max(self.seen, offset + 1)
        # A record of an ended epoch lies after that epoch's seal, and so has renewed nothing.
        if isinstance(record, Unreadable) or (
            record.kind != "seal" and record.epoch >= max(self.epoch.number, 1)
        ):
            self.epoch.renewed_offset = max(self.epoch.renewed_offset, offset)
        if self.objection(record) or isinstance(record, Unreadable):
            self.rejected += is_new
            return Verdict.REJECTED if is_new else Verdict.REPEATED
        if record.kind == "seal" and "ledger" not in record.attributes:
            return self._admit_seal(offset, record)
        if record.kind != "frame":
            if record.epoch == self.epoch.number:
                self._admit_notice(record)
            return Verdict.NO_EVENTS
        if record.epoch < self.epoch.number:
            ended = self.find(record.epoch)
            if not is_new or (ended is not None and record.last <= ended.head):
                return Verdict.REPEATED
            self.stranded += 1
            return Verdict.STRANDED
        return self._admit_frame(offset, record)

    def leap(self, frame: Header) -> None:
        """Accept a frame unchecked, past records that were not read. For estimates only."""
        if Position(frame.epoch, frame.last) <= self.head:
            return
        if frame.epoch > self.epoch.number:
            self.epochs.append(Epoch(frame.epoch, frame.site, True, "", -1))
        self.epoch.head = frame.last
        self.epoch.cut = frame.last if frame.whole else self.epoch.cut
        self.recent = [(frame.last, frame.hash.hex())]

    def objection(self, record: Header | Unreadable) -> str | None:
        """Why a record is rejected, if it is."""
        if isinstance(record, Unreadable):
            return record.reason
        if record.group != self.group:
            return f"it belongs to group {record.group!r}"
        if record.kind not in ("frame", "seal", "break", "heartbeat"):
            return f"its kind {record.kind!r} does not belong in the log"
        if record.kind == "frame" and not (record.epoch > 0 and 0 < record.first <= record.last):
            return "it covers no position"
        return None

    def _admit_notice(self, record: Header) -> None:
        epoch, version = self.epoch, number_in(record.attributes, "terms_version")
        if record.kind == "break":
            self.halt = self.halt or Fault(FaultKind.BREAK, str(record.attributes.get("reason")))
            epoch.lease_ms = 0 if "ends_lease" in record.attributes else epoch.lease_ms
        elif record.site == epoch.site and version > epoch.terms_version:
            epoch.adopt(Terms.of(record.attributes))
            epoch.terms_version = version

    def _admit_frame(self, offset: int, frame: Header) -> Verdict:
        epoch = self.epoch
        if frame.epoch > epoch.number:
            self.halt = self.halt or _missing_seal(frame.epoch)
        if self.halt:
            return Verdict.DEFERRED
        if frame.first > epoch.head + 1:
            if self.held_offset is None:
                self.held_offset, self.held_first = offset, frame.first
            self.held_first = min(self.held_first, frame.first)
            return Verdict.DEFERRED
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
            return Verdict.DEFERRED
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
        # The frame is too old for its hash to be known, but time never falls along one chain.
        # A fork that passes this test still fails the chain when it reaches the recent frames.
        return frame.time <= self.time

    def _admit_seal(self, offset: int, seal: Header) -> Verdict:
        if seal.epoch < self.epoch.number:
            return Verdict.REPEATED
        if seal.epoch > self.epoch.number and not seal.seeded:
            self.halt = self.halt or _missing_seal(seal.epoch)
            return Verdict.DEFERRED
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
        """Compact copies each group's ledger in each batch, so this shares what never changes."""
        epochs = [replace(epoch) for epoch in self.epochs]
        return replace(self, epochs=epochs, recent=list(self.recent))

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
            raise IntegrityError(
                "a newer mqtwin wrote this group's Delta table", next_step="upgrade this one"
            )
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
