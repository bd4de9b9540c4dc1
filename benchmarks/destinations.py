"""The rate at which messages reach the standby through 1,000 queues, against one."""

import time

from benchmarks.load import traffic
from tests.rig.clients import Jms
from tests.rig.pair import Pair

QUEUES = 1000
WARM_UP = 32_000
MESSAGES = 64_000


def measure(pair: Pair, jms: Jms) -> dict[str, object]:
    def rate(count: int, spread: int) -> float:
        started = time.monotonic()
        traffic(jms, pair.url(), "send", "orders", count, spread=spread)
        pair.wait()
        return count / (time.monotonic() - started)

    rate(WARM_UP, QUEUES)
    rate(WARM_UP, 1)
    many, one = rate(MESSAGES, QUEUES), rate(MESSAGES, 1)
    return {
        "one_per_second": round(one),
        "many_per_second": round(many),
        "ratio": round(many / one, 2),
    }
