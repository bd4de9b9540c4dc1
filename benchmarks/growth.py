"""How the cost grows with the size of bodies, and with distance."""

from benchmarks.figures import Samples
from benchmarks.versus import rows
from benchmarks.versus.contenders import Twin
from tests.rig.clients import Jms
from tests.rig.distant import distant_kafka, distant_standby
from tests.rig.pair import Pair

ROUNDS = 3
MESSAGES = 64_000
ROUND_TRIP_SECONDS = 0.07
BODIES = {
    "100 bytes": (100, MESSAGES, 8, 100),
    "1 KiB": (1 << 10, MESSAGES, 8, 100),
    "100 KiB": (100 << 10, 1600, 8, 10),
    "10 MB": (10**7, 16, 2, 1),
}
"""Bytes, messages, producers, and messages in a transaction."""


def measure_bodies(pair: Pair, jms: Jms) -> dict[str, object]:
    twin, samples = Twin(jms, pair), Samples()
    rows.sustained(twin, MESSAGES * 2)
    for _ in range(ROUNDS):
        for name, (size, count, clients, batch) in BODIES.items():
            rate = rows.sustained(twin, count, size=size, clients=clients, batch=batch)
            samples.add(name, {"per second": rate, "MB per second": rate * size / 1e6})
    return dict(samples.report())


def measure_distance(pair: Pair, jms: Jms) -> dict[str, object]:
    """Both links between regions, to Kafka and to the standby, go through a proxy either way."""
    twin, samples = Twin(jms, pair), Samples()
    with (
        distant_kafka(pair, ROUND_TRIP_SECONDS) as to_kafka,
        distant_standby(pair, ROUND_TRIP_SECONDS) as to_standby,
    ):
        rows.sustained(twin, MESSAGES * 2)
        for _ in range(ROUNDS):
            rates = {}
            for name, seconds in (("near", 0), ("far", ROUND_TRIP_SECONDS)):
                to_kafka.round_trip_seconds = to_standby.round_trip_seconds = seconds
                rates[name] = rows.sustained(twin, MESSAGES * 2)
            samples.add("mqtwin", {**rates, "ratio": rates["far"] / rates["near"]})
    return dict(samples.report())
