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
PARKED = "queue://mqtwin.parked"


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
    """An offset of one topic before which no seal for the site's epoch lies."""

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

    @classmethod
    def of(cls, fields: Mapping[str, str]) -> Self:
        capture, replay, outbox = (
            int(fields[key]) / 1000 if key in fields else None
            for key in ("capture_silent_ms", "replay_silent_ms", "outbox_ms")
        )
        size = int(fields["outbox_bytes"]) if "outbox_bytes" in fields else None
        paced, blocking, stalled = (
            fields.get(k) == "true" for k in ("paced", "blocking", "stalled")
        )
        return cls(
            capture, replay, outbox, size, paced, blocking, stalled, fields.get("shortage", "")
        )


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
    """Handed back after a read of the log that found no seal, it renews the site's lease."""
    lease_ms: int = 0
    rules: Mapping[str, str] = field(default_factory=dict, hash=False)
    owed_seal: bytes = b""
    """The seal that began its epoch, if that was done without the log."""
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
            lease_ms=int(fields.get("lease_ms", 0)),
            rules={key: value for key, value in fields.items() if key.startswith("rule.")},
            owed_seal=base64.b64decode(fields.get("owed_seal", "")),
        )

    @property
    def run(self) -> str:
        """It differs between brokers, and between starts of one."""
        return self.clock.partition("@")[0]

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


def read_map(record: bytes) -> dict[str, str]:
    decoded: Any = fastavro.schemaless_reader(io.BytesIO(record), _MAP)
    return dict(decoded)


def read_scan(record: bytes) -> list[dict[str, Any]]:
    decoded: Any = fastavro.schemaless_reader(io.BytesIO(record), _SCAN)
    return list(decoded)
