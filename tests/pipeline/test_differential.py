"""Seeded operations go to a stock broker and to a pair, both with one seeded configuration.

The stock broker is killed and started again, the pair fails over, and then they must agree.
"""

import random
import re

import pytest

from tests.rig.configurations import Configuration
from tests.rig.furnished import furnished
from tests.rig.stock import Broker

SEEDS = [11, *(pytest.param(seed, marks=pytest.mark.campaign) for seed in range(1, 9))]
STEPS = 120
QUEUES = ["d.a", "d.b", "ranked.d"]
DEAD_LETTERS = ["ActiveMQ.DLQ", "DLQ.d.b"]
TARGETS = [*QUEUES, "d.split", "topic://VirtualTopic.d", "topic://d.fan", "topic://d"]
SUBSCRIBERS = ["d.x", "d.y", "d.z"]


class Subject:
    """One broker, and the operations on it. Each returns what its client saw."""

    def __init__(self, jms, url, process, configuration):
        self.jms, self.process = jms, process
        self.has_memory_cursor = "QueueCursor" in configuration.policies
        self.moved_to = []
        # The pair's selector cache remembers the consumers of earlier seeds.
        self.consumers = [f"Consumer.{each}{configuration.seed}.VirtualTopic.d" for each in "AB"]
        self.queues = QUEUES + self.consumers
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

    def send_singly(self, chance, step):
        """The last of each waits for an answer, so all are stored when it returns."""
        target, is_async = chance.choice(TARGETS), chance.choice(("true", "false"))
        with self.jms.connect(f"{self.url}&jms.useAsyncSend={is_async}") as client:
            for index, op in enumerate(["send"] * chance.randint(0, 4) + ["send_answered"]):
                properties = {"label": f"{step}.{index}", "n": chance.randrange(2)}
                client.call(op, destination=target, count=1, size=0, properties=properties)

    def send_volatile(self, _, step):
        """Some configurations make it persistent."""
        properties = {"label": f"{step}.volatile"}
        self.jms.send(self.url, "d.volatile", 1, size=0, persistent=False, properties=properties)

    def reject(self, _, __):
        if self.administer("d.b", "QueueSize"):
            url = f"{self.url}&jms.redeliveryPolicy.maximumRedeliveries=0"
            with self.jms.connect(url, transacted=True) as client:
                client.call("receive", destination="d.b", count=1)
                client.call("rollback")

    def listen(self, chance, _):
        """A selector cache remembers this consumer."""
        with self.jms.connect(self.url) as client:
            selector = f"n = {chance.randrange(2)}"
            client.call("subscribe", destination=self.consumers[1], selector=selector)

    def take(self, chance, _):
        queue = chance.choice(QUEUES[:2] + self.consumers[:1])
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

    def move(self, chance, step):
        """d.b may have the id. Stock's store refuses it then, but a cursor in memory takes it."""
        verb = chance.choice(("moveMatchingMessagesTo", "copyMatchingMessagesTo"))
        if not self.has_memory_cursor:
            return self.administer("d.a", verb, "n = 1", "d.b")
        self.moved_to.append(f"d.moved.{step}")
        return self.administer("d.a", verb, "n = 1", self.moved_to[-1])

    def remove(self, chance, _):
        return self.administer(chance.choice(self.queues), "removeMatchingMessages", "n = 0")

    def purge(self, chance, _):
        self.administer(chance.choice(self.queues), "purge")

    def subscribe_by_jmx(self, chance, _):
        name = chance.choice(SUBSCRIBERS)
        if name not in self.selectors:
            self.administer("", "createDurableSubscriber", name, name, "d", "n = 1")
            self.selectors[name] = "n = 1"

    def delete(self, chance, _):
        queue = chance.choice(self.queues)
        self.administer("", "removeQueue", queue)
        self.administer("", "addQueue", queue)

    def prepare(self, chance, step, outcomes=(None, "commit", "rollback")):
        with self.jms.connect(self.url, xa=True) as client:
            client.call("xa", step="start", name=f"d{step}")
            properties = {"label": f"{step}.xa"}
            client.call("send", destination="d.xa", count=2, size=0, properties=properties)
            client.call("xa", step="prepare", name=f"d{step}")
            if outcome := chance.choice(outcomes):
                client.call("xa", step=outcome, name=f"d{step}")

    def schedule(self, chance, step):
        properties = {"label": f"{step}.later", "AMQ_SCHEDULED_DELAY": 3_600_000}
        self.jms.send(self.url, "d.later", 1, chance.randrange(2), size=0, properties=properties)

    def probe(self):
        """Shows whether the same routing and policies are in force."""
        for target in TARGETS:
            for n in range(2):
                properties = {"label": f"{target}.{n}", "n": n}
                self.jms.send(self.url, target, 1, size=0, properties=properties)

    def administer(self, *call):
        return self.jms.administer(self.process, *call)

    def read(self, destination, name=None, **options):
        selector = self.selectors.get(name)
        options |= {"selector": selector, "detail": "full", "quiet_ms": 300}
        return seen_of(self.jms.rest(self.url, destination, name, **options))

    def commit_prepared(self):
        with self.jms.connect(self.url, xa=True) as manager:
            prepared = sorted(manager.call("xa", step="recover"))
            for name in prepared:
                manager.call("xa", step="commit", name=name)
        return prepared

    def everything(self):
        return {
            "scheduled": [job["delay"] for job in self.administer("", "scheduled")],
            **{name: self.read("topic://d", name) for name in self.selectors},
            **{
                queue: seen_of(self.jms.drain(self.url, queue, detail="full"))
                for queue in [*self.queues, *DEAD_LETTERS, *self.moved_to, "d.xa", "d.volatile"]
            },
        }


def seen_of(messages):
    return [
        (each["properties"]["label"], each["priority"], each["destination"], each["expiration"] > 0)
        for each in messages
    ]


WEIGHTS = {"send": 30, "send_singly": 15, "send_volatile": 2, "take": 10, "take_published": 4}
WEIGHTS |= {"subscribe": 6, "unsubscribe": 2, "listen": 2, "reject": 4, "prepare": 5, "schedule": 3}
WEIGHTS |= {"move": 4, "remove": 3, "purge": 1, "delete": 2, "subscribe_by_jmx": 2}


@pytest.mark.parametrize("seed", SEEDS)
def test_a_promoted_standby_equals_a_restarted_stock_broker(pair, jms, tmp_path, seed):
    configuration = Configuration(seed)
    print(configuration)

    def stock_xml(xml):
        return re.sub(r"(?s)<bean .*</bean>", "", configuration.furnish(xml, is_primary=True))

    broker = Broker(tmp_path / "stock", stock_xml)
    with furnished(pair, configuration.furnish), broker.running():
        stock = Subject(jms, broker.url, broker.process, configuration)
        twin = Subject(jms, pair.url(), pair.process(), configuration)
        for subject in (stock, twin):
            for queue in subject.queues:
                subject.administer("", "addQueue", queue)
        names = random.Random(seed).choices(list(WEIGHTS), list(WEIGHTS.values()), k=STEPS)
        for step, name in enumerate(names):
            seen = [getattr(s, name)(random.Random(f"{seed}.{step}"), step) for s in (stock, twin)]
            assert seen[0] == seen[1], f"seed {seed}, step {step}: {name}"
        for subject in (stock, twin):
            subject.prepare(random.Random(seed), STEPS, outcomes=[None])
        pair.disaster()
        promoted = Subject(jms, pair.url(), pair.process(), configuration)
        promoted.selectors, promoted.moved_to = twin.selectors, twin.moved_to
        assert promoted.commit_prepared() == stock.commit_prepared() != []
        # From a prepared transaction on, KahaDB's recovery repeats subscription changes, which
        # drops messages. A checkpoint keeps that fault out of the oracle.
        stock.administer("", "gc")
        # Stock's selector cache may first write its file after 10 minutes, or else as it stops.
        broker.process.end(30 if "SelectorCache" in str(configuration) else 0)
        with broker.running():
            stock.probe()
            expected = stock.everything()

        promoted.probe()
        assert promoted.everything() == expected
        assert sum(map(bool, expected.values())) >= 7
        for name in promoted.selectors:  # or they would collect the next seed's messages
            promoted.administer("", "destroyDurableSubscriber", name, name)
        cancel_all = {"AMQ_SCHEDULER_ACTION": "REMOVEALL"}
        jms.send(pair.url(), "topic://ActiveMQ.Scheduler.Management", 1, 0, properties=cancel_all)
        assert promoted.administer("", "scheduled") == []
