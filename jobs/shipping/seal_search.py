"""Reads the Kafka log from a site's bookmark, to learn whether a seal has ended its epoch."""

from typing import NamedTuple

from mqtwin.connectors.kafka.kafka_log import Extent, KafkaLog
from mqtwin.protocol.ledger import Epoch, Ledger
from mqtwin.schemas import records
from mqtwin.schemas.control import Bookmark
from mqtwin.schemas.records import Header


class SealSearch(NamedTuple):
    end: Bookmark
    """Where the search has ended."""
    successor: Epoch | None
    """The newest epoch that ends the site's, if any does."""
    successor_has_frames: bool
    has_gap: bool
    """Records that the site's bookmark had not passed are gone, and one may have been a seal."""


def look_for_seal(
    kafka: KafkaLog, epoch: int, bookmark: Bookmark, owed_seal: bytes, before: int | None = None
) -> SealSearch:
    """Search up to the offset `before`, or else to the log's end.

    `owed_seal` is the seal of a promotion that was made without Kafka, if the site has one.
    """
    extent = kafka.extent()
    start, end = bookmark.offset, extent.high
    has_gap = bookmark.topic_id != extent.topic_id or not extent.low <= start <= end
    if has_gap:
        start = extent.low
    elif before is not None:
        end = min(before, end)
    newest, successor, has_frames = epoch, None, False
    owed = records.read_header(owed_seal) if owed_seal else None
    for entry in kafka.read(start, end):
        header = entry.header
        if not isinstance(header, Header) or header.group != kafka.group:
            continue
        begun = header.epoch + (header.kind == "seal")
        if header.kind == "seal" and begun == epoch:
            has_gap = has_gap and not _closes_gap(header, bookmark, extent)
            if isinstance(owed, Header) and newest == epoch and header.site != owed.site:
                successor = Epoch.begun_by(header, entry.offset)  # two sites got the same epoch
            owed = None  # only the first seal counts
        if begun > newest:
            newest, has_frames = begun, False
            successor = Epoch.begun_by(header, entry.offset)
        has_frames |= header.kind == "frame" and begun == newest
    if successor is not None and end < extent.high:
        return look_for_seal(kafka, epoch, bookmark, owed_seal)  # what follows a seal decides
    return SealSearch(Bookmark(extent.topic_id, end), successor, has_frames, has_gap)


def _closes_gap(seal: Header, bookmark: Bookmark, extent: Extent) -> bool:
    """True if the seal that began the site's epoch shows that no later one has vanished."""
    if not bookmark.topic_id:
        return True  # the site was promoted without the log, and all after its seal is read
    if "ledger" not in seal.attributes or bookmark.offset > extent.high:
        return False
    trimmed = Ledger.from_json(seal.attributes["ledger"])
    is_same_log = bookmark.topic_id == trimmed.topic_id == extent.topic_id
    return is_same_log and trimmed.offset >= extent.low
