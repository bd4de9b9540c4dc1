"""Encodes events from Arrow columns, so that no row and no body becomes a Python object.

Each field becomes a column of its Avro bytes. Joined row by row, they are the events' encoding.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mqtwin.schemas import records
from mqtwin.schemas.records import Header

_NOTHING = b""


def encode(header: Header, events: pa.Table) -> bytes:
    """The same bytes as `records.encode` gives. The events must be under 2 GiB, with no null."""
    if not len(events):
        return records.encode(header)
    fields = [
        piece
        for field in records.EVENT_FIELDS
        for piece in _pieces(events[field["name"]].combine_chunks())
    ]
    rows = pc.binary_join_element_wise(*fields, _NOTHING)
    (count,) = _numbers(np.array([len(events)])).to_pylist()
    size = pc.sum(pc.binary_length(rows)).as_py()
    return records.encode_around(header, count, memoryview(rows.buffers()[2])[:size])


def _pieces(column: pa.Array) -> Iterator[pa.Array | pa.Scalar]:
    if column.null_count:
        raise ValueError("an event lacks one of its fields")
    if pa.types.is_boolean(column.type):
        yield _binary(column.to_numpy(zero_copy_only=False).view(np.uint8), np.ones(len(column)))
    elif pa.types.is_integer(column.type):
        yield _numbers(column.to_numpy())
    elif pa.types.is_list(column.type):
        counts = column.value_lengths().to_numpy()
        items = pc.binary_join_element_wise(*_pieces(column.flatten()), _NOTHING)
        yield pc.if_else(counts > 0, _numbers(counts), _NOTHING)
        yield pc.binary_join(pa.ListArray.from_arrays(_offsets(counts), items), _NOTHING)
        yield pa.scalar(b"\0", pa.binary())
    else:
        yield _numbers(pc.binary_length(column).to_numpy())
        yield column.cast(pa.binary())


def _numbers(values: Any) -> pa.Array:
    """Encode Avro longs: zigzag, then seven bits to a byte, the lowest first."""
    signed = values.astype(np.int64)
    zigzag = ((signed << 1) ^ (signed >> 63)).view(np.uint64)
    widest = max(int(zigzag.max(initial=0)).bit_length(), 1)
    rest = zigzag[:, None] >> np.arange(0, widest, 7, dtype=np.uint64)
    used = rest > 0
    used[:, 0] = True
    digits = (rest & 0x7F).astype(np.uint8) | ((rest > 0x7F).view(np.uint8) << 7)
    return _binary(digits[used], used.sum(axis=1))


def _binary(data: Any, lengths: Any) -> pa.Array:
    buffers = [None, pa.py_buffer(_offsets(lengths)), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.binary(), len(lengths), buffers)


def _offsets(lengths: Any) -> Any:
    return np.concatenate([[0], lengths.cumsum()]).astype(np.int32)
