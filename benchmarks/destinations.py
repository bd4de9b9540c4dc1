"""The rate at which messages reach the standby through 1,000 queues, against one.

Beside it stands the same ratio for a stock broker that only takes the messages, and for the
pipeline alone, which works off what the primary took while capture was stopped.
"""

import statistics
import time
from collections.abc import Callable

from benchmarks.load import traffic
from tests.rig.clients import Jms
from tests.rig.pair import Pair
from tests.rig.stock import Broker

QUEUES = 1000
MESSAGES = 24_000
ROUNDS = 4


def measure(pair: Pair, jms: Jms) -> dict[str, object]:
    def send(url: str, spread: int) -> float:
        started = time.monotonic()
        traffic(jms, url, "send", "orders", MESSAGES, spread=spread)
        return started

    def whole_way(spread: int) -> float:
        started = send(pair.url(), spread)
        pair.wait()
        return started

    def backlog(spread: int) -> float:
        pair.kill("capture")
        send(pair.url(), spread)
        pair.start("capture")
        started = time.monotonic()
        pair.wait()
        return started

    with Broker(pair.layout.folder / "stock").running() as stock:
        alone = _compare(lambda spread: send(stock.url, spread))
    replicated = _compare(whole_way)
    pair.kill(pair.primary)  # which frees the memory that its queues have filled
    pair.start(pair.primary)
    return {"stock": alone, "whole_way": replicated, "backlog": _compare(backlog)}


def _compare(work: Callable[[int], float]) -> dict[str, float]:
    """`work` returns when its timed part began. The first round is the warm-up."""

    def rate(spread: int) -> float:
        started = work(spread)
        return MESSAGES / (time.monotonic() - started)

    rounds = [(rate(QUEUES), rate(1)) for _ in range(ROUNDS)]
    many, one = (statistics.median(each) for each in zip(*rounds[1:], strict=True))
    return {
        "one_per_second": round(one),
        "many_per_second": round(many),
        "ratio": round(many / one, 2),
    }
