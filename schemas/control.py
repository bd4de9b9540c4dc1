"""Requests to the plugin, and the state of a site as each reply reports it."""

import base64
import io
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from importlib.resources import files
from typing import Any, Self

import fastavro

from mqtwin.schemas.positions import Position
from mqtwin.schemas.terms import Terms, names_in

_CONTROL = fastavro.parse_schema(
    json.loads(files(__package__).joinpath("control.avsc").read_bytes())
)
_MAP = fastavro.parse_schema({"type": "map", "values": "string"})
_HELD = [("key", "string"), ("place", "long"), ("digest", "long")]
_SCAN = fastavro.parse_schema(
    {
        "type": "array",
        "items": {
            "type": "record",
            "name": "Held",
            "fields": [{"name": name, "type": kind} for name, kind in _HELD],
        },
    }
)

INTERNAL = "queue://mqtwin.internal."
CANARY = f"{INTERNAL}canary"
POLICIES = f"{INTERNAL}policies"
MERGED = f"{INTERNAL}merged"
MEMORY = f"{INTERNAL}memory."
"""Begins the queues with what a broker has only in memory, such as which queues are paused."""
PARKED = "queue://mqtwin.parked"
LOST_SOURCE_SECONDS = 10.0
"""A source of the lease counts as lost after this much silence."""


class Role(StrEnum):
    PRIMARY = "primary"
    STANDBY = "standby"
    FENCED = "fenced"
    UNASSIGNED = "unassigned"


@dataclass(frozen=True)
class Control:
    verb: str
    fields: Mapping[str, str]
    records: Sequence[bytes] = ()

    def encode(self) -> bytes:
        out = io.BytesIO()
        fastavro.schemaless_writer(out, _CONTROL, vars(self))
        return out.getvalue()

    @classmethod
    def decode(cls, body: bytes) -> Self:
        value: Any = fastavro.schemaless_reader(io.BytesIO(body), _CONTROL)
        return cls(**value)


@dataclass(frozen=True)
class Bookmark:
    """An offset of one topic. As a site's bookmark: no seal for its epoch lies before it."""

    topic_id: str
    offset: int

    @classmethod
    def parse(cls, text: str) -> Self:
        topic_id, _, offset = text.rpartition("@")
        return cls(topic_id, int(offset or 0))

    def __str__(self) -> str:
        return f"{self.topic_id}@{self.offset}"


@dataclass(frozen=True)
class Vitals:
    """Figures by the site's own clock. Each is None unless the reply has it."""

    capture_silent_seconds: float | None = None
    replay_silent_seconds: float | None = None
    outbox_seconds: float | None = None
    outbox_bytes: int | None = None
    paced: bool = False
    blocking: bool = False
    stalled: bool = False
    """A synchronous request has timed out, and Kafka still lacks it."""
    shortage: str = ""
    obstacle: str = ""
    """Why the site could not open to clients, such as a port that is taken."""
    policy_trouble: str = ""
    """Why the site cannot put the group's policies in force, such as a class that it lacks."""
    bridge_wait_seconds: float = 0
    """How long a network bridge has waited for an answer, which it gets once Kafka has its send."""
    outbox_fill: float | None = None
    """The outbox's size, as a share of its cap, or of what its disk can hold if that is less."""
    log_silent_seconds: float | None = None
    """Since capture last said that it reads the log."""
    log_mark: Bookmark | None = None
    """The newest record that may have renewed a lease, as far as replay has told this site."""
    log_mark_seconds: float = 0
    """Since replay first told it of that record."""

    @classmethod
    def of(cls, fields: Mapping[str, str]) -> Self:
        size = int(fields["outbox_bytes"]) if "outbox_bytes" in fields else None
        room = int(fields["free_bytes"]) + (size or 0) if "free_bytes" in fields else 0
        cap = min(int(fields.get("outbox_max_bytes", 0)) or room, room)
        return cls(
            capture_silent_seconds=_seconds(fields, "capture_silent_ms"),
            replay_silent_seconds=_seconds(fields, "replay_silent_ms"),
            outbox_seconds=_seconds(fields, "outbox_ms"),
            outbox_bytes=size,
            paced=fields.get("paced") == "true",
            blocking=fields.get("blocking") == "true",
            stalled=fields.get("stalled") == "true",
            shortage=fields.get("shortage", ""),
            obstacle=fields.get("obstacle", ""),
            policy_trouble=fields.get("policy_trouble", ""),
            bridge_wait_seconds=_seconds(fields, "bridge_wait_ms") or 0,
            outbox_fill=size / cap if size is not None and cap else None,
            log_silent_seconds=_seconds(fields, "log_silent_ms"),
            log_mark=Bookmark.parse(fields["log_mark"]) if fields.get("log_mark") else None,
            log_mark_seconds=_seconds(fields, "log_mark_ms") or 0,
        )


@dataclass(frozen=True)
class Peer:
    """Another site, as a primary that asks it for promises sees it."""

    role: Role | None
    """None unless it gave the last promise that it was asked for."""
    silent_seconds: float
    trouble: str

    @classmethod
    def all_in(cls, fields: Mapping[str, str]) -> dict[str, Self]:
        names = [key.partition(".")[2] for key in fields if key.startswith("peer_role.")]
        return {
            name: cls(
                Role(role) if (role := fields[f"peer_role.{name}"]) else None,
                int(fields[f"peer_silent_ms.{name}"]) / 1000,
                fields[f"peer_trouble.{name}"],
            )
            for name in names
        }


@dataclass(frozen=True)
class SiteState:
    role: Role
    group: str
    position: Position
    """What a primary has committed, or a standby has applied."""
    hash: bytes
    """Of a primary's newest frame."""
    dirty_until: Position
    confirmed: int
    """The sequence up to which the primary knows that Kafka has its events."""
    bookmark: Bookmark
    broken: str
    sealed: bool
    seeding: bool
    """A primary is still copying its store, or a standby still applying the copy."""
    scope: str
    serving: bool
    mixed_commits: int
    """Commits of this epoch that touched both replicated and excluded destinations."""
    applied_events: int
    unknown_removes: int
    vitals: Vitals = field(default=Vitals(), compare=False)
    loaded: bool = False
    """Its broker has opened since it started. As a standby, it is about to restart."""
    clock: str = field(default="", compare=False)
    """Handed back after an append to the log with no seal before it, it renews the lease."""
    terms: Terms = field(default_factory=Terms)
    terms_version: int = 0
    terms_logged: int = 0
    """The newest version that the primary knows to be in the log."""
    needed_promises: tuple[str, ...] | None = None
    """The members by its own terms, and by those in the log. None while the log names none."""
    promised: bool = field(default=False, compare=False)
    """All of those promise now, so the lease needs no record in the log."""
    alone: bool = False
    """An operator has suspended its lease, with `open --alone`."""
    peers: Mapping[str, Peer] = field(default_factory=dict, compare=False)
    newest_epoch: int = 0
    """It has withdrawn its promises from the primaries of all earlier epochs."""
    promised_epoch: int = field(default=0, compare=False)
    """The epoch whose primary it has last promised to, since its broker's start."""
    last_promise_seconds: float | None = field(default=None, compare=False)
    """Since its last promise, or its broker's start. None from a plugin that makes none."""
    owed_seal: bytes = b""
    """The seal that began its epoch, if that was done without the log."""
    blob_destination: str = field(default="", compare=False)
    """The last replicated destination that got a blob message."""
    masters: tuple[str, ...] = field(default=(), compare=False)
    """In a survey of a site with several endpoints: one for each broker that answered."""

    @classmethod
    def of(cls, fields: Mapping[str, str]) -> Self:
        return cls(
            role=Role(fields["role"]),
            group=fields.get("group", ""),
            position=Position.parse(fields.get("position", "0:0")),
            hash=base64.b64decode(fields.get("hash", "")),
            dirty_until=Position.parse(fields.get("dirty_until", "0:0")),
            confirmed=int(fields.get("confirmed", 0)),
            bookmark=Bookmark.parse(fields.get("bookmark", "")),
            broken=fields.get("broken", ""),
            sealed=fields.get("sealed") == "true",
            seeding="seed_at" in fields or "loading_seed" in fields,
            scope=fields.get("scope", ""),
            mixed_commits=int(fields.get("mixed_commits", 0)),
            serving=fields.get("serving") == "true",
            applied_events=int(fields.get("applied_events", 0)),
            unknown_removes=int(fields.get("unknown_removes", 0)),
            vitals=Vitals.of(fields),
            loaded=fields.get("loaded") == "true",
            clock=fields.get("clock", ""),
            terms=Terms.of(fields),
            terms_version=int(fields.get("terms_version", 0)),
            terms_logged=int(fields.get("terms_logged", 0)),
            needed_promises=names_in(fields, "needed_promises"),
            promised=fields.get("promised") == "true",
            alone=fields.get("alone") == "true",
            peers=Peer.all_in(fields),
            newest_epoch=int(fields.get("newest_epoch", 0)),
            promised_epoch=int(fields.get("promised_epoch", 0)),
            last_promise_seconds=_seconds(fields, "last_promise_ms"),
            owed_seal=base64.b64decode(fields.get("owed_seal", "")),
            blob_destination=fields.get("blobs", ""),
        )

    @property
    def run(self) -> str:
        """It differs between brokers, and between starts of one."""
        return self.clock.partition("@")[0]

    @property
    def lease_ms(self) -> int:
        return self.terms.lease_ms

    @property
    def rules(self) -> Mapping[str, str]:
        return self.terms.rules

    @property
    def knows_promises(self) -> bool:
        """False for a plugin that is too old to ask for promises, or to give them."""
        return self.last_promise_seconds is not None

    @property
    def lease_applies(self) -> bool:
        """False with no lease, and where no other site could be promoted."""
        return bool(self.lease_ms) and self.needed_promises != ()

    @property
    def lost_promises(self) -> dict[str, str]:
        """Each member whose promises a primary has lacked for a while, and why."""
        lost = {}
        for name in self.needed_promises or ():
            if (peer := self.peers.get(name)) is None:
                lost[name] = "the primary has not been given its address"
            elif peer.silent_seconds > LOST_SOURCE_SECONDS:
                lost[name] = peer.trouble or "it does not answer"
        return lost

    @property
    def lease_sources(self) -> dict[str, bool]:
        """Whether `log` and `promises` can each renew a primary's lease. Empty if none applies."""
        if not (self.lease_applies and self.knows_promises):
            return {}
        return {
            "log": (self.vitals.log_silent_seconds or 0) <= LOST_SOURCE_SECONDS,
            "promises": self.needed_promises is not None and not self.lost_promises,
        }

    @property
    def has_outbox(self) -> bool:
        return self.role in (Role.PRIMARY, Role.FENCED)

    def has_led(self, epoch: int) -> bool:
        return self.has_outbox and self.position.epoch == epoch


@dataclass(frozen=True)
class Facts:
    set_up: dict[str, str]
    policies: dict[str, str]
    """What the site's own XML sets."""
    leaks: dict[str, str]
    """Each excluded destination that is fed from a replicated one, and what it gets."""
    group_policies: dict[str, str] = field(default_factory=dict)
    """What the primary has in force, as far as this site knows. Empty before `enable`."""
    traits: dict[str, str] = field(default_factory=dict)
    """What need not be the same on every site."""

    def has(self, trait: str) -> bool:
        return self.traits.get(trait) == "true"


def _seconds(fields: Mapping[str, str], key: str) -> float | None:
    return int(fields[key]) / 1000 if key in fields else None


def read_map(record: bytes) -> dict[str, str]:
    decoded: Any = fastavro.schemaless_reader(io.BytesIO(record), _MAP)
    return dict(decoded)


def read_scan(record: bytes) -> list[dict[str, Any]]:
    decoded: Any = fastavro.schemaless_reader(io.BytesIO(record), _SCAN)
    return list(decoded)
