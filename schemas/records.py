"""The records of a group's Kafka log: an envelope with a checksum around one Avro value.

The checksum is tested before anything is decoded, as a few wrong bytes can claim gigabytes.
"""

import hashlib
import io
import json
import re
import time
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from importlib.resources import files
from typing import Any

import fastavro

from mqtwin.schemas.positions import Position
from mqtwin.schemas.terms import Terms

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

_NO_TERMS = Terms()
_RECORD = fastavro.parse_schema(RECORD_SCHEMA)
_HEADER = fastavro.parse_schema(HEADER_SCHEMA)


@dataclass(frozen=True)
class Header:
    """Every field of a record except its events. record.avsc says what the fields mean."""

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
    """Takes the place of the header of a record that cannot be read."""

    reason: str


def event(kind: str, destination: str, **fields: Any) -> dict[str, Any]:
    """An event that no primary has recorded. The fields that are not given are empty."""
    empty = {"boolean": False, "bytes": b"", "int": 0, "long": 0, "string": ""}
    blank = {each["name"]: empty.get(str(each["type"]), []) for each in EVENT_FIELDS}
    return blank | {"kind": kind, "destination": destination, "pieces": 1} | fields


def encode(header: Header, events: Sequence[Mapping[str, Any]] = ()) -> bytes:
    out = io.BytesIO()
    fastavro.schemaless_writer(out, _RECORD, {**vars(header), "events": events})
    return _enveloped(out.getbuffer())


def encode_around(header: Header, *events: bytes | memoryview) -> bytes:
    """A record from the bytes of one Avro block of events: their count, and then each."""
    out = io.BytesIO()
    fastavro.schemaless_writer(out, _HEADER, vars(header))
    return _enveloped(out.getbuffer(), *events, b"\0")


def _enveloped(*payload: bytes | memoryview) -> bytes:
    checksum = hashlib.sha256()
    for piece in payload:
        checksum.update(piece)
    return b"".join((MAGIC, checksum.digest(), *payload))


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


def seal(
    group: str,
    epoch: int,
    successor: str,
    *,
    seeded: bool,
    scope: str = "",
    cut: int = 0,
    terms: Terms = _NO_TERMS,
    drained: bool = False,
    cause: str = "",
) -> bytes:
    """The record that ends an epoch. Each has a random token, so it begins its own hash chain.

    The successor has the epoch at least up to `cut`. A reader that stops short has lost records.
    """
    attributes = {"seeded": str(seeded).lower(), "scope": scope, "token": uuid.uuid4().hex}
    attributes |= terms.fields() | ({"drained": "true"} if drained else {})
    attributes |= {"cause": cause} if cause else {}
    header = Header("seal", group, successor, epoch, last=cut, time=now_ms(), attributes=attributes)
    return encode(header)


def restated_seal(group: str, epoch: int, successor: str, ledger: str) -> bytes:
    """Repeats a seal before trimming deletes it, with the ledger of the deleted records."""
    attributes = {"seeded": "false", "ledger": ledger}
    return encode(Header("seal", group, successor, epoch, time=now_ms(), attributes=attributes))


def heartbeat(group: str, site: str, applied: Sequence[tuple[Position, int]]) -> bytes:
    """The record that says when a standby reached some positions."""
    attributes = {"applied": " ".join(f"{position}@{time}" for position, time in applied)}
    return encode(Header("heartbeat", group, site, 0, time=now_ms(), attributes=attributes))


def primary_heartbeat(
    group: str, site: str, epoch: int, terms: Terms | None = None, version: int = 0
) -> bytes:
    """The record that renews an idle primary's lease, and can state a new version of its terms."""
    attributes = {} if terms is None else {**terms.fields(), "terms_version": str(version)}
    return encode(Header("heartbeat", group, site, epoch, time=now_ms(), attributes=attributes))


def applied_in(header: Header) -> list[tuple[Position, int]]:
    """The positions in a standby's heartbeat, each with the time at which it was reached."""
    number = "([0-9]{1,18})"
    found = re.findall(f"{number}:{number}@{number}", header.attributes.get("applied", ""))
    return [(Position(int(epoch), int(at)), int(time)) for epoch, at, time in found]


def notice_of_break(
    group: str, epoch: int, site: str, reason: str, *, ends_lease: bool = False
) -> bytes:
    """The record that says that an epoch's events no longer describe its primary."""
    attributes = {"reason": reason} | ({"ends_lease": "true"} if ends_lease else {})
    return encode(Header("break", group, site, epoch, time=now_ms(), attributes=attributes))


def now_ms() -> int:
    return time.time_ns() // 1_000_000


def age_of(time_ms: int) -> float:
    """The seconds that have passed since a time; 0 for a time in the future."""
    return max(now_ms() - time_ms, 0) / 1000


def _decode(record: bytes, schema: Any) -> Any:
    stream = io.BytesIO(record)
    stream.seek(PAYLOAD_AT)
    return fastavro.schemaless_reader(stream, schema)
