"""What encrypted bodies cost: the sustained rate, and the bytes that cross to Kafka."""

from benchmarks.figures import Samples
from benchmarks.versus import rows
from benchmarks.versus.contenders import Twin
from tests.rig.clients import Jms
from tests.rig.distant import distant_kafka
from tests.rig.pair import Pair

ROUNDS = 3
MESSAGES = 128_000
COUNTED = {"transactions": (8000, 100), "single": (2000, 0)}
"""Messages, and messages in a transaction."""


def measure(pair: Pair, jms: Jms) -> dict[str, object]:
    twin, samples, key = Twin(jms, pair), Samples(), pair.layout.hand_out_key()

    def take_round(name: str) -> dict[str, float]:
        rows.sustained(twin, MESSAGES, json=True)  # the standby may have restarted
        kinds = {"random": False, "JSON": True}
        rates = {kind: rows.sustained(twin, MESSAGES, json=each) for kind, each in kinds.items()}
        samples.add(name, rates, "per second: ")
        return rates

    def count_bytes(name: str) -> None:
        with distant_kafka(pair) as link:
            for kind, (count, batch) in COUNTED.items():
                before = link.bytes_passed
                rows.sustained(twin, count, batch=batch, json=True)
                samples.add(name, {kind: (link.bytes_passed - before) / count}, "bytes: ")

    rows.sustained(twin, MESSAGES * 3)
    for turn in range(ROUNDS):
        plain = take_round("plain")
        if turn == ROUNDS - 1:
            count_bytes("plain")
        with pair.configured(key=key):
            ratios = {kind: rate / plain[kind] for kind, rate in take_round("encrypted").items()}
            samples.add("ratio", ratios, "per second: ")
            if turn == ROUNDS - 1:
                count_bytes("encrypted")
        pair.end_encryption()
    return dict(samples.report())
