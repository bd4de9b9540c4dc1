"""A micro-batch, `status` and an incremental audit, on some history and on ten times as much.

The history is consumed traffic, after maintenance that trims nothing. What is pending is the same.
"""

import statistics
import time
from collections.abc import Callable

from benchmarks.load import batch_totals, traffic
from mqtwin.sandbox.layout import GROUP
from tests.rig.clients import Jms
from tests.rig.pair import Pair
from tests.rig.written import maintain_group

EVENTS = (100_000, 1_000_000)
ROUND = 25_000
WARM_UP_BATCHES = 150
BATCHES = 40


def measure(pair: Pair, jms: Jms) -> dict[str, object]:
    traffic(jms, pair.url(), "send", "pending", 4000)
    _batch_seconds(pair, jms, WARM_UP_BATCHES)
    short, long = (_times(pair, jms, events) for events in EVENTS)
    return {
        "events": EVENTS,
        "seconds": {name: (round(short[name], 2), round(long[name], 2)) for name in short},
        "ratio": {name: round(long[name] / short[name], 2) for name in short},
    }


def _times(pair: Pair, jms: Jms, events: int) -> dict[str, float]:
    while pair.wait(900).sequence < events:
        traffic(jms, pair.url(), "send", "passing", ROUND)
        traffic(jms, pair.url(), "receive", "passing", ROUND, clients=1)
    maintain_group(pair.settings, GROUP)
    config = pair.settings_plus(objective="1h")

    def command(verb: str) -> None:
        if (done := pair.cli(verb, config=config)).returncode:
            raise AssertionError(done.stdout + done.stderr)

    def new_work() -> None:
        traffic(jms, pair.url(), "send", "passing", 1000)
        traffic(jms, pair.url(), "receive", "passing", 1000, clients=1)
        pair.wait()

    batch = _batch_seconds(pair, jms, BATCHES)
    command("audit")
    return {
        "micro_batch": batch,
        "status": _median(lambda: command("status"), 9),
        "audit": _median(lambda: command("audit"), 3, new_work),
    }


def _batch_seconds(pair: Pair, jms: Jms, batches: int) -> float:
    """The mean, at 200 messages a second that are consumed as well."""

    count, seconds = batch_totals(pair)
    with jms.connect(pair.url(), transacted=True) as client:
        while batch_totals(pair)[0] < count + batches:
            for op in ("send", "receive"):
                client.call(op, destination="ticking", count=20, batch=20, rate=400, detail="none")
    pair.wait()
    after = batch_totals(pair)
    return (after[1] - seconds) / (after[0] - count)


def _median(
    work: Callable[[], None], runs: int, before: Callable[[], None] = lambda: None
) -> float:
    times = []
    for _ in range(runs):
        before()
        started = time.monotonic()
        work()
        times.append(time.monotonic() - started)
    return statistics.median(times)
