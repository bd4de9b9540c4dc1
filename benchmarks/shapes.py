"""What several journals, a second standby and many groups cost."""

import time
from contextlib import AbstractContextManager, nullcontext

from benchmarks import idle
from benchmarks.figures import Samples
from benchmarks.load import traffic
from benchmarks.peaks import cpu_seconds
from benchmarks.versus.contenders import Twin
from benchmarks.versus.rows import new_queue
from mqtwin.connectors.delta.event_table import EventTable
from mqtwin.monitor.wait import wait
from mqtwin.sandbox.layout import GROUP
from mqtwin.sandbox.shape import Shape, Store
from tests.rig.clients import Jms, confirmed
from tests.rig.groups import more_groups
from tests.rig.pair import Pair

ROUNDS = 3
MESSAGES = 48_000
SINGLES = 8000
GROUPS = 20
RATE = 1000
SECONDS = 20


def measure_journals(pair: Pair, jms: Jms) -> dict[str, object]:
    """Messages a second until the standby has all. The outbox has a journal of its own."""
    samples = Samples()
    with more_groups(pair, {"multi": Shape(stores=(Store.MKAHADB,))}) as brokers:

        def rate(group: str, url: str, count: int, batch: int) -> float:
            started = time.monotonic()
            traffic(jms, url, "send", new_queue(), count, batch=batch)
            wait(pair.settings, group, 900)
            return count / (time.monotonic() - started)

        for number in range(1 + ROUNDS):
            for kind, work in (("transactions", (MESSAGES, 100)), ("single", (SINGLES, 0))):
                one, many = (
                    rate(GROUP, pair.url(), *work),
                    rate("multi", brokers["multi"]["east"].url, *work),
                )
                if number:
                    samples.add(kind, {"kahadb": one, "mkahadb": many, "ratio": many / one})
    return dict(samples.report())


def measure_standbys(pair: Pair, jms: Jms) -> dict[str, object]:
    """The primary's processor time for each message, with the second standby paused and not."""
    pair.sandbox.up(standbys=2)
    twin, samples = Twin(jms, pair), Samples()

    def microseconds(meanwhile: AbstractContextManager[None]) -> float:
        queue, before = new_queue(), cpu_seconds(pair.process())
        with meanwhile:
            traffic(jms, pair.url(), "send", queue, MESSAGES)
            pair.await_delta()
            used = cpu_seconds(pair.process()) - before
        twin.drop(queue)
        return used / MESSAGES * 1e6

    for number in range(2 + ROUNDS):
        two, one = microseconds(nullcontext()), microseconds(pair.suspended("north"))
        if number >= 2:
            samples.add("microseconds", {"one": one, "two": two, "ratio": two / one})
    return dict(samples.report())


def measure_groups(pair: Pair, jms: Jms) -> dict[str, object]:
    """What compact and replay cost, with one total rate in one group and spread over all."""
    names, samples = [f"group-{number}" for number in range(1, GROUPS)], Samples()
    with more_groups(pair, dict.fromkeys(names, Shape())) as brokers:
        urls = {GROUP: pair.url(), **{name: brokers[name]["east"].url for name in names}}
        for _ in range(3):
            _batch_cost(pair, jms, urls)
        for _ in range(ROUNDS):
            many, one = (_batch_cost(pair, jms, each) for each in (urls, {GROUP: pair.url()}))
            samples.add("many", many)
            samples.add("one", one)
            samples.add("ratio", {name: many[name] / one[name] for name in one})
        idle_cost = idle.measure(pair, jms)["percent_of_a_core"]
    return {**samples.report(), "percent of a core, idle": idle_cost}


def _batch_cost(pair: Pair, jms: Jms, urls: dict[str, str]) -> dict[str, float]:
    def totals() -> list[float]:
        batch = EventTable(pair.settings, GROUP).refresh().batch
        return [batch, *(cpu_seconds(pair.process(job)) for job in ("compact", "replay"))]

    clients = [jms.connect(url, transacted=True) for url in urls.values()]
    rate, before = RATE // len(urls), totals()
    work = {"destination": "orders", "count": rate * SECONDS, "rate": rate, "batch": 10}
    for sending in [client.begin("send", detail="none", **work) for client in clients]:
        confirmed(sending)
    for client in clients:
        client.call("close")
    for group in urls:
        wait(pair.settings, group, 240)
    count, compact, replay = (now - then for now, then in zip(totals(), before, strict=True))
    return {
        "batches": count,
        "compact's processor seconds a batch": compact / count,
        "compact's processor seconds for 1,000 events": compact * 1000 / (RATE * SECONDS),
        "replay's processor seconds for 1,000 events": replay * 1000 / (RATE * SECONDS),
    }
