"""Seeded random operations go to a stock broker and to a pair. After a failover, they agree."""

import random

import pytest

from tests.rig.furnished import furnish, furnished
from tests.rig.stock import Broker, without_plugin

SEED = 11
STEPS = 160
QUEUES = ["d.a", "d.b", "ranked.d", "split.one.a", "split.one.b", "Consumer.A.VirtualTopic.d"]
TARGETS = [*QUEUES[:3], "split.one", "topic://VirtualTopic.d", "topic://d", "topic://d"]
SUBSCRIBERS = ["d.x", "d.y", "d.z"]


class Subject:
    """One broker, and the operations on it. Each returns what its client saw."""

    def __init__(self, jms, url, process):
        self.jms, self.process = jms, process
        self.url = f"{url}?jms.prefetchPolicy.all=0"
        self.selectors = {}

    def send(self, chance, step):
        with self.jms.connect(self.url, transacted=True) as client:
            for index in range(chance.randint(1, 6)):
                properties = {"label": f"{step}.{index}", "n": chance.randrange(2)}
                message = {
                    "size": 0,
                    "properties": properties,
                    "priority": chance.choice((0, 4, 9)),
                }
                client.call("send", destination=chance.choice(TARGETS), count=1, **message)
            client.call(chance.choice(("commit", "commit", "commit", "rollback")))

    def take(self, chance, _):
        queue = chance.choice(QUEUES[:2] + QUEUES[3:])
        return self.read(
            queue, count=min(chance.randint(1, 3), self.administer(queue, "QueueSize"))
        )

    def take_published(self, chance, _):
        name = chance.choice(SUBSCRIBERS)
        return name in self.selectors and self.read("topic://d", name, count=chance.randint(1, 3))

    def subscribe(self, chance, _):
        name, selector = chance.choice(SUBSCRIBERS), chance.choice((None, None, "n = 1"))
        self.jms.subscribe(self.url, "topic://d", name, selector)
        self.selectors[name] = selector

    def unsubscribe(self, chance, _):
        name = chance.choice(SUBSCRIBERS)
        if self.selectors.pop(name, False) is not False:
            with self.jms.connect(self.url, client_id=name) as client:
                client.call("unsubscribe", subscription=name)

    def move(self, chance, _):
        verb = chance.choice(("moveMatchingMessagesTo", "copyMatchingMessagesTo"))
        return self.administer("d.a", verb, "n = 1", "d.b")

    def remove(self, chance, _):
        return self.administer(chance.choice(QUEUES), "removeMatchingMessages", "n = 0")

    def delete(self, chance, _):
        queue = chance.choice(QUEUES)
        self.administer("", "removeQueue", queue)
        self.administer("", "addQueue", queue)

    def prepare(self, chance, step):
        with self.jms.connect(self.url, xa=True) as client:
            client.call("xa", step="start", name=f"d{step}")
            properties = {"label": f"{step}.xa"}
            client.call("send", destination="d.xa", count=2, size=0, properties=properties)
            client.call("xa", step="prepare", name=f"d{step}")
            if outcome := chance.choice((None, "commit", "rollback")):
                client.call("xa", step=outcome, name=f"d{step}")

    def schedule(self, chance, step):
        properties = {"label": f"{step}.later", "AMQ_SCHEDULED_DELAY": 3_600_000}
        self.jms.send(self.url, "d.later", 1, size=0, properties=properties)

    def administer(self, *call):
        return self.jms.administer(self.process, *call)

    def read(self, destination, name=None, **options):
        selector = self.selectors.get(name)
        found = self.jms.rest(
            self.url, destination, name, selector=selector, detail="full", **options
        )
        return [(each["properties"]["label"], each["priority"]) for each in found]

    def commit_prepared(self):
        with self.jms.connect(self.url, xa=True) as manager:
            prepared = sorted(manager.call("xa", step="recover"))
            for name in prepared:
                manager.call("xa", step="commit", name=name)
        return prepared

    def everything(self):
        return {
            "scheduled": [job["delay"] for job in self.administer("", "scheduled")],
            **{queue: self.read(queue) for queue in [*QUEUES, "d.xa"]},
            **{name: self.read("topic://d", name) for name in self.selectors},
        }


WEIGHTS = {"send": 50, "take": 14, "take_published": 6, "subscribe": 7, "unsubscribe": 2}
WEIGHTS |= {"move": 4, "remove": 3, "delete": 2, "prepare": 5, "schedule": 2}


@pytest.mark.parametrize("seed", [SEED])
def test_a_promoted_standby_equals_a_stock_broker_given_the_same_work(pair, jms, tmp_path, seed):
    broker = Broker(tmp_path / "stock", lambda xml: furnish(without_plugin(xml)))
    with furnished(pair), broker.running():
        stock = Subject(jms, broker.url, broker.process)
        twin = Subject(jms, pair.url(), pair.process())
        for subject in (stock, twin):
            for queue in QUEUES:
                subject.administer("", "addQueue", queue)
        names = random.Random(seed).choices(list(WEIGHTS), list(WEIGHTS.values()), k=STEPS)
        for step, name in enumerate(names):
            seen = [getattr(s, name)(random.Random(f"{seed}.{step}"), step) for s in (stock, twin)]
            assert seen[0] == seen[1], f"seed {seed}, step {step}: {name}"
        pair.disaster()
        promoted = Subject(jms, pair.url(), pair.process())
        promoted.selectors = twin.selectors
        assert promoted.commit_prepared() == stock.commit_prepared() != []
        # Both are read from their stores. The oracle must have no journal to replay: from a
        # prepared transaction on, KahaDB repeats subscription changes, which drops messages.
        broker.process.end(grace_seconds=60)
        with broker.running():
            expected = stock.everything()

        assert promoted.everything() == expected
        assert sum(map(bool, expected.values())) >= 7
        cancel_all = {"AMQ_SCHEDULER_ACTION": "REMOVEALL"}
        jms.send(pair.url(), "topic://ActiveMQ.Scheduler.Management", 1, 0, properties=cancel_all)
        assert promoted.administer("", "scheduled") == []
