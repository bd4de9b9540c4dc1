"""What Python parses, damaged at random."""

import random
import tracemalloc
from pathlib import Path

import pytest

from mqtwin.connectors.settings_file import load_settings
from mqtwin.protocol.ledger import Ledger
from mqtwin.schemas import records
from mqtwin.schemas.errors import SettingsError
from mqtwin.schemas.positions import Position
from mqtwin.schemas.records import Header, Unreadable, read_header
from mqtwin.schemas.terms import Terms
from tests.rig.damage import damaged, damaged_within

RECORDS = {
    "frame": records.encode(Header("frame", "g", "east", 1, 1, 3, True, 5, bytes(32))),
    "seal": records.seal(
        "g", 1, "west", seeded=False, scope="+queue://>", terms=Terms(5000, ("east",))
    ),
    "restated seal": records.restated_seal("g", 1, "west", Ledger("g").to_json()),
    "heartbeat": records.heartbeat("g", "west", [(Position(1, 2), 3)]),
    "break": records.notice_of_break("g", 1, "east", "why"),
}
YAML = (b"\n", b"\t", b": ", b"- ", b"[", b"{", b"&a ", b"*a", b"!!x ", b"? ", b"${", b"'", b"~")


@pytest.mark.parametrize("kind", RECORDS)
def test_a_damaged_record_is_unreadable(kind):
    chance = random.Random(kind)
    for _ in range(2000):
        assert isinstance(read_header(damaged(chance, RECORDS[kind])), Unreadable)


@pytest.mark.parametrize("kind", RECORDS)
def test_damage_under_a_right_checksum_claims_no_memory(kind):
    chance = random.Random(kind)
    tracemalloc.start()
    try:
        found = [type(read_header(damaged_within(chance, RECORDS[kind]))) for _ in range(1000)]
        assert tracemalloc.get_traced_memory()[1] < 1 << 20
    finally:
        tracemalloc.stop()
    assert set(found) == {Header, Unreadable}


def test_damaged_settings_are_read_or_refused_in_one_line(tmp_path):
    text = (Path(__file__).parents[2] / "conf" / "active-active.yaml").read_bytes()
    chance, path, refused = random.Random(1), tmp_path / "mqtwin.yaml", 0
    for _ in range(500):
        path.write_bytes(damaged(chance, text, YAML))
        try:
            load_settings(path)
        except SettingsError as refusal:
            assert str(refusal).startswith(f"{path}: ")
            assert "\n" not in str(refusal)
            refused += 1
    assert 100 < refused < 500
