"""Single sends from 8 producers to a synchronous queue, against the same with none configured."""

import statistics
import time

from benchmarks.load import traffic
from tests.rig.clients import Jms
from tests.rig.pair import Pair

MESSAGES = 16_000
ROUNDS = 4


def measure(pair: Pair, jms: Jms) -> dict[str, object]:
    def rate(**settings: object) -> float:
        with pair.configured(**settings):
            started = time.monotonic()
            traffic(jms, pair.url(), "send", "payments", MESSAGES, batch=0)
            seconds = time.monotonic() - started
            pair.wait()
        return MESSAGES / seconds

    rounds = [(rate(), rate(synchronous={"destinations": "payments"})) for _ in range(ROUNDS)]
    free, waiting = zip(*rounds[1:], strict=True)  # the first is the warm-up
    return {
        "asynchronous_per_second": [round(each) for each in free],
        "synchronous_per_second": [round(each) for each in waiting],
        "ratio": round(statistics.median(waiting) / statistics.median(free), 2),
    }
