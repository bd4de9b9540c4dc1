"""Exposure and lag of each event, at a steady 1,000 messages a second with no transactions.

An event's exposure runs from its commit until a consumer of the log receives it. Its lag runs from
then until the standby, asked every 20 ms, has applied it.
"""

import bisect
import statistics
import time
from concurrent.futures import ThreadPoolExecutor

from confluent_kafka import OFFSET_END, Consumer, TopicPartition

from benchmarks.load import traffic
from mqtwin.schemas.records import Header, read_header
from tests.rig.clients import Jms
from tests.rig.pair import Pair

RATE = 1000
PRODUCERS = 4
WARM_UP_SECONDS = 120
SECONDS = 30


def measure(pair: Pair, jms: Jms) -> dict[str, object]:
    _traffic(pair, jms, "warm", ["send", "receive"], WARM_UP_SECONDS)
    return {
        "sent": _delays(pair, jms, "kept", ["send"]),
        "sent_and_consumed": _delays(pair, jms, "taken", ["send", "receive"]),
    }


def _traffic(pair: Pair, jms: Jms, queue: str, ops: list[str], seconds: int) -> float:
    """Returns the rate that the clients reached."""
    started, count = time.monotonic(), RATE * seconds

    def run(op: str) -> None:
        clients, pace = (PRODUCERS, {"rate": RATE / PRODUCERS}) if op == "send" else (1, {})
        traffic(jms, pair.url(), op, queue, count, clients, batch=0, **pace)

    with ThreadPoolExecutor(len(ops)) as pool:
        list(pool.map(run, ops))
    return count / (time.monotonic() - started)


def _delays(pair: Pair, jms: Jms, queue: str, ops: list[str]) -> dict[str, object]:
    goal = pair.wait().sequence + RATE * SECONDS * len(ops)
    with ThreadPoolExecutor(2) as pool:
        watching = pool.submit(_arrivals, pair, goal), pool.submit(_applications, pair, goal)
        rate = _traffic(pair, jms, queue, ops, SECONDS)
        arrivals, applications = watching[0].result(), watching[1].result()
    exposures, lags = [], []
    for frame, arrived in arrivals:
        _, applied = applications[bisect.bisect_left(applications, (frame.last, 0))]
        exposures += [arrived - frame.time / 1000] * (frame.last - frame.first + 1)
        lags += [applied - arrived] * (frame.last - frame.first + 1)
    return {"per_second": round(rate), "exposure_ms": _spread(exposures), "lag_ms": _spread(lags)}


def _arrivals(pair: Pair, goal: int) -> list[tuple[Header, float]]:
    address = pair.layout.endpoints()["kafka"]
    consumer = Consumer(
        {"bootstrap.servers": address, "group.id": "benchmark", "enable.auto.commit": False}
    )
    consumer.assign([TopicPartition(pair.log().topic, 0, OFFSET_END)])
    arrivals: list[tuple[Header, float]] = []
    while not arrivals or arrivals[-1][0].last < goal:
        message = consumer.poll(60)
        frame = read_header(message.value() or b"") if message else None
        if not isinstance(frame, Header):
            raise TimeoutError("the log has gone quiet")
        if frame.kind == "frame":
            arrivals.append((frame, time.time()))
    consumer.close()
    return arrivals


def _applications(pair: Pair, goal: int) -> list[tuple[int, float]]:
    applications = [(0, 0.0)]
    deadline = time.monotonic() + 10 * SECONDS
    with pair.site(pair.standby) as site:
        while applications[-1][0] < goal and time.monotonic() < deadline:
            applications.append((site.state().position.sequence, time.time()))
            time.sleep(0.02)
    return applications


def _spread(seconds: list[float]) -> dict[str, int]:
    percentiles = statistics.quantiles(seconds, n=100)
    return {"p50": round(percentiles[49] * 1000), "p99": round(percentiles[98] * 1000)}
