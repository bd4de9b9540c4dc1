"""From a command's start to a client's first send on the new primary, against a crash recovery.

100,000 messages are pending and 1,000 a second flow. The baseline is a stock broker that starts on
a copy of the killed primary's store, timed from its launch to the same client's first send.
"""

import contextlib
import statistics
import subprocess
import time
from collections.abc import Iterator

from benchmarks.load import traffic
from tests.rig.clients import Jms, JmsError
from tests.rig.pair import MQTWIN, STOPPED, Pair
from tests.rig.stock import Broker

PENDING = 100_000
RATE = 1000
FLOW_SECONDS = 10
RUNS = 3


def measure(pair: Pair, jms: Jms) -> dict[str, object]:
    traffic(jms, pair.url(), "send", "pending", PENDING)
    names = "switchover", "failover", "failover_from_stopped", "stock_recovery"
    times: dict[str, list[float]] = {name: [] for name in names}
    for run in range(RUNS):
        with _flowing(pair, jms):
            times["switchover"].append(_promotion(pair, jms, "switchover"))
        times["failover"].append(_disaster(pair, jms))
        _rejoin(pair)
        times["failover_from_stopped"].append(_disaster(pair, jms, STOPPED))
        old = pair.standby
        stock = Broker(pair.layout.folder / f"stock{run}", store=pair.store_of(old))
        pair.await_delta()
        started = time.monotonic()
        stock.launch()
        try:
            times["stock_recovery"].append(_first_send(jms, stock.url) - started)
        finally:
            stock.process.end()
        _rejoin(pair)
    medians = {name: statistics.median(each) for name, each in times.items()}
    return {
        "seconds": {name: [round(one, 2) for one in each] for name, each in times.items()},
        "ratio": {name: round(one / medians["stock_recovery"], 2) for name, one in medians.items()},
    }


def _disaster(pair: Pair, jms: Jms, *flags: str) -> float:
    with _flowing(pair, jms):
        pair.kill(pair.primary)
        return _promotion(pair, jms, "failover", *flags)


def _rejoin(pair: Pair) -> None:
    pair.start(pair.standby)
    if (done := pair.cli("rejoin", pair.standby, "--yes")).returncode:
        raise AssertionError(done.stderr)


@contextlib.contextmanager
def _flowing(pair: Pair, jms: Jms) -> Iterator[None]:
    goal = pair.wait(600).sequence + 2 * RATE * FLOW_SECONDS
    work = {"destination": "flowing", "count": 10**6, "batch": 10, "detail": "none"}
    futures = [
        jms.connect(pair.url(), transacted=True).begin(op, **work, rate=RATE)
        for op in ("send", "receive")
    ]
    while pair.state(pair.primary).position.sequence < goal and not futures[0].done():
        time.sleep(0.2)
    yield
    for future in futures:
        future.result(90)  # each ends with its connection


def _promotion(pair: Pair, jms: Jms, *verb: str) -> float:
    command = [*MQTWIN, *verb, "--to", pair.standby, "--yes", "--config", pair.layout.settings_file]
    started = time.monotonic()
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        seconds = _first_send(jms, pair.url(pair.standby)) - started
    if process.returncode:
        raise AssertionError(f"{verb[0]} exited with {process.returncode}")
    pair.swap()
    return seconds


def _first_send(jms: Jms, url: str) -> float:
    deadline = time.monotonic() + 120
    while time.monotonic() < deadline:
        with contextlib.suppress(JmsError):
            jms.send(url, "first", 1, batch=0)
            return time.monotonic()
        time.sleep(0.05)
    raise TimeoutError(f"{url} takes no message")
