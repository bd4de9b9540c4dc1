"""What encrypted bodies cost: the sustained rate, and the bytes that cross to Kafka."""

import statistics

from benchmarks.figures import Samples
from benchmarks.versus import rows
from benchmarks.versus.contenders import Twin
from tests.rig.clients import Jms
from tests.rig.distant import distant_kafka
from tests.rig.pair import Pair

ROUNDS = 3
MESSAGES = 64_000
COUNTED = {"transactions": (8000, 100), "single": (2000, 0)}
"""Messages, and messages in a transaction."""


def measure(pair: Pair, jms: Jms) -> dict[str, object]:
    twin, samples, key = Twin(jms, pair), Samples(), pair.layout.hand_out_key()

    def take_round(name: str) -> None:
        rows.sustained(twin, MESSAGES, json=True)  # the standby has restarted
        for bodies, is_json in (("random", False), ("JSON", True)):
            rates = [rows.sustained(twin, MESSAGES, json=is_json) for _ in range(2)]
            samples.add(name, {bodies: statistics.mean(rates)}, "per second: ")

    def count_bytes(name: str) -> None:
        with distant_kafka(pair) as link:
            for kind, (count, batch) in COUNTED.items():
                before = link.bytes_passed
                rows.sustained(twin, count, batch=batch, json=True)
                samples.add(name, {kind: (link.bytes_passed - before) / count}, "bytes: ")

    rows.sustained(twin, MESSAGES * 2)
    for turn in range(ROUNDS):
        take_round("plain")
        if turn == ROUNDS - 1:
            count_bytes("plain")
        with pair.configured(key=key):
            take_round("encrypted")
            if turn == ROUNDS - 1:
                count_bytes("encrypted")
        pair.end_encryption()
    return dict(samples.report())
