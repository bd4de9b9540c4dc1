"""Records of the replication log: an envelope with a checksum around one Avro value.

The checksum is tested before anything is decoded, as a few wrong bytes can claim gigabytes.
"""

import hashlib
import io
import json
import time
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from importlib.resources import files
from typing import Any

import fastavro

MAGIC = b"MQTW\x01"
HASH_BYTES = 32
PAYLOAD_AT = len(MAGIC) + HASH_BYTES

RECORD_SCHEMA: dict[str, Any] = json.loads(files(__package__).joinpath("record.avsc").read_bytes())
# The events come last, so a header decodes without touching a message body.
HEADER_SCHEMA: dict[str, Any] = {**RECORD_SCHEMA, "fields": RECORD_SCHEMA["fields"][:-1]}
EVENT_FIELDS: list[dict[str, Any]] = RECORD_SCHEMA["fields"][-1]["type"]["items"]["fields"]

FOREIGN = "it is not an mqtwin record of format version 1"
DAMAGED = "it does not match its checksum"
MALFORMED = "its header cannot be decoded"

_RECORD = fastavro.parse_schema(RECORD_SCHEMA)
_HEADER = fastavro.parse_schema(HEADER_SCHEMA)


@dataclass(frozen=True)
class Header:
    """All of a record but its events. record.avsc says what the fields mean."""

    kind: str
    group: str
    site: str
    epoch: int
    first: int = 0
    last: int = 0
    whole: bool = False
    time: int = 0
    previous: bytes = b""
    attributes: Mapping[str, str] = field(default_factory=dict)
    hash: bytes = b""

    @property
    def seeded(self) -> bool:
        """In a seal: the next epoch starts with a seed, and needs nothing before it."""
        return self.attributes.get("seeded") == "true"


@dataclass(frozen=True)
class Unreadable:
    reason: str


def encode(header: Header, events: Sequence[Mapping[str, Any]] = ()) -> bytes:
    out = io.BytesIO()
    fastavro.schemaless_writer(out, _RECORD, {**vars(header), "events": events})
    payload = out.getbuffer()
    return b"".join((MAGIC, hashlib.sha256(payload).digest(), payload))


def read_header(record: bytes) -> Header | Unreadable:
    if len(record) < PAYLOAD_AT or not record.startswith(MAGIC):
        return Unreadable(FOREIGN)
    checksum = record[len(MAGIC) : PAYLOAD_AT]
    if hashlib.sha256(memoryview(record)[PAYLOAD_AT:]).digest() != checksum:
        return Unreadable(DAMAGED)
    try:
        return Header(**_decode(record, _HEADER), hash=checksum)
    except (EOFError, IndexError, MemoryError, OverflowError, ValueError):
        return Unreadable(MALFORMED)


def read_events(record: bytes) -> list[dict[str, Any]]:
    """The events of a record whose header has been read."""
    events: list[dict[str, Any]] = _decode(record, _RECORD)["events"]
    return events


def seal(group: str, epoch: int, successor: str, *, seeded: bool, scope: str = "") -> bytes:
    """The record that ends an epoch. No two are alike, so each begins a chain of its own."""
    attributes = {"seeded": str(seeded).lower(), "scope": scope, "token": uuid.uuid4().hex}
    return encode(Header("seal", group, successor, epoch, time=now_ms(), attributes=attributes))


def notice_of_break(group: str, epoch: int, site: str, reason: str) -> bytes:
    """The record that says that an epoch's events no longer describe its primary."""
    return encode(Header("break", group, site, epoch, time=now_ms(), attributes={"reason": reason}))


def now_ms() -> int:
    return time.time_ns() // 1_000_000


def _decode(record: bytes, schema: Any) -> Any:
    stream = io.BytesIO(record)
    stream.seek(PAYLOAD_AT)
    return fastavro.schemaless_reader(stream, schema)
