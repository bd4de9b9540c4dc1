"""Seeded damage to bytes."""

import hashlib

from mqtwin.schemas.records import MAGIC, PAYLOAD_AT

HUGE_NUMBERS = (b"\xfe\xff\xff\xff\x0f", b"\xfe" + b"\xff" * 8 + b"\x01", b"\xff" * 11, b"\x01")
"""As Avro reads them: two lengths that nothing has, one past 64 bits, and a negative one."""


def damaged(chance, whole, inserts=HUGE_NUMBERS):
    """Cut short, or with a stretch replaced. It always differs."""
    at = chance.randrange(len(whole))
    new = chance.choice([b"", chance.randbytes(chance.randint(1, 3)), chance.choice(inserts)])
    rest = whole[at + chance.choice([0, 1, 1, len(new), 20, len(whole)]) :]
    result = whole[:at] + new + rest
    return damaged(chance, whole, inserts) if result == whole else result


def damaged_within(chance, record):
    """With a checksum that is right for the damage."""
    payload = damaged(chance, record[PAYLOAD_AT:])
    return MAGIC + hashlib.sha256(payload).digest() + payload
