import random

import pyarrow as pa
import pytest

from mqtwin.connectors.delta.table import arrow_schema
from mqtwin.schemas import columns, records, tables
from mqtwin.schemas.records import Header

HEADER = Header("segment", "g", "", 3, 1, 9)
SCHEMA = arrow_schema(tables.EVENT_COLUMNS)


def value_of(kind, chance):
    bits = {"bigint": 63, "int": 31}.get(kind)
    if bits:
        edge = 1 << chance.randint(0, bits)
        return chance.choice((0, edge - 1, -edge, chance.randrange(-edge, edge)))
    if kind == "boolean":
        return chance.random() < 0.5
    if kind == "binary":
        return chance.randbytes(chance.choice((0, 1, 63, 64, 9000)))
    if kind == "string":
        return "".join(chance.choices("a:\0ü中😀", k=chance.choice((0, 3, 70))))
    return [value_of("string", chance) for _ in range(chance.choice((0, 0, 1, 65)))]


@pytest.mark.parametrize("count", [0, 1, 2, 64, 200])
def test_columns_encode_to_the_bytes_that_their_rows_do(count):
    for seed in range(10):
        chance = random.Random(seed)
        rows = [
            {name: value_of(kind, chance) for name, kind in tables.EVENT_COLUMNS.items()}
            for _ in range(count + 1)
        ]
        whole, at = pa.Table.from_pylist(rows, SCHEMA), chance.randint(0, count)
        sliced = pa.concat_tables([whole.slice(1, at), whole.slice(1 + at)])

        assert columns.encode(HEADER, sliced) == records.encode(HEADER, rows[1:]), f"seed {seed}"


def test_a_null_is_refused_and_not_encoded_as_nothing():
    with pytest.raises(ValueError, match="lacks one of its fields"):
        columns.encode(HEADER, pa.Table.from_pylist([{"sequence": 1}], SCHEMA))
