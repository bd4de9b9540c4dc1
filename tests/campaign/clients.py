"""Stock JMS clients of every kind, which note all that they do and go to any site that is open."""

import contextlib
import itertools
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from mqtwin.sandbox.layout import SLAVE
from tests.campaign.checker import DONE, IN_DOUBT, Work
from tests.rig.clients import DEADLINE_SECONDS, JmsError

SYNCHRONOUS = "safe"
DEAD_LETTERS = "ActiveMQ.DLQ"
_OPTIONS = "?jms.prefetchPolicy.all=0&jms.redeliveryPolicy.maximumRedeliveries=-1"
_TTL_MS = 200
_MOST_DELAY_MS = 3000


class Client:
    """One thread's connection. After any failure it opens another."""

    pause_seconds = 0.4

    def __init__(self, crowd, **options):
        self.crowd, self._options = crowd, options
        self.dice = random.Random(crowd.dice.random())
        self._connection = self.site = self.url = None
        self.answered = 0

    def run(self):
        while not self.crowd.stopping.wait(self.dice.uniform(0.5, 1.5) * self.pause_seconds):
            if self.dice.random() < 0.05:
                self.close()  # two sites may be open, and both should have clients
            try:
                self.connect()
                self.turn()
                self.answered += 1
            except JmsError:
                self.close()
        self.close()

    def connect(self):
        urls = self.crowd.urls
        for broker in () if self._connection else random.sample(list(urls), len(urls)):
            with contextlib.suppress(JmsError):
                self._connection = self.crowd.jms.connect(urls[broker] + _OPTIONS, **self._options)
                (self.site,), self.url = self.call("broker"), urls[broker]
                self.crowd.relayed += self.site != broker.removesuffix(SLAVE)
                return self.recover()
            self.close()
        if not self._connection:
            raise JmsError("no site is open")
        return None

    def recover(self):
        """What a new connection does first."""

    def close(self):
        if self._connection:
            self._connection.begin("close").result(DEADLINE_SECONDS)
        self._connection = None

    def call(self, op, **arguments):
        return self._connection.call(op, **arguments)

    @contextlib.contextmanager
    def work(self, **kind):
        work = Work(self.site, time.time(), **kind)
        try:
            yield work
        finally:
            work.ended = time.time()
            if work.adds or work.removes:
                self.crowd.record.works.append(work)

    def send(self, work, destination, count=1, arrives=None, **options):
        places = arrives or [destination]
        self._note(work.adds, places, "send", destination=destination, count=count, **options)

    def take(self, work, place, count):
        destination, _, subscription = place.partition("#")
        source = {"destination": destination, "subscription": subscription or None}
        self._note(work.removes, [place], "receive_rest", count=count, quiet_ms=100, **source)

    def commit(self, work):
        if self.dice.random() < 0.1:
            return self.call("rollback")
        work.outcome = IN_DOUBT
        self.call("commit")
        work.outcome = DONE
        return None

    def _note(self, copies, places, op, **arguments):
        reply = self._connection.begin(op, **arguments).result(DEADLINE_SECONDS)
        messages = reply["confirmed"] + reply["unconfirmed"]
        copies += [(place, message) for message in messages for place in places]
        if "error" in reply:
            raise JmsError(reply["error"])


class Sender(Client):
    """Outside transactions. `options` draws those of each message."""

    def __init__(self, crowd, queue, options, pause_seconds=0.2, **kind):
        super().__init__(crowd)
        self._queue, self._draw, self._kind = queue, options, kind
        self.pause_seconds = pause_seconds

    def turn(self):
        with self.work(outcome=IN_DOUBT, **self._kind) as work:
            self.send(work, self._queue, **self._draw(self.dice))
            work.outcome = DONE


class Publisher(Client):
    """Each transaction spans several destinations."""

    def __init__(self, crowd, destinations):
        super().__init__(crowd, transacted=True)
        self._destinations = destinations

    def turn(self):
        with self.work() as work:
            for destination, places in self._destinations.items():
                self.send(work, destination, self.dice.randint(1, 12), places, size=300)
            self.commit(work)


class Consumer(Client):
    """It rests now and then, so that a standby has both backlogs and whole lifetimes to apply."""

    def __init__(self, crowd, place, most, onward=None):
        named = {"client_id": place} if "#" in place else {}
        super().__init__(crowd, transacted=True, **named)
        self.place, self.most, self._onward = place, most, onward

    def turn(self):
        if self.dice.random() < 0.05:
            self.crowd.stopping.wait(self.dice.uniform(1, 10))
        self.consume(self.dice.randint(1, self.most))

    def consume(self, count):
        with self.work(synchronous=self.place.startswith(SYNCHRONOUS)) as work:
            self.take(work, self.place, count)
            if self._onward and work.removes:
                self.send(work, self._onward, len(work.removes), size=300)
            self.commit(work)
        return len(work.removes)


class Expirer(Consumer):
    """It asks for its messages only when they have expired, which makes them dead letters."""

    def __init__(self, crowd, queue):
        super().__init__(crowd, queue, most=5)

    def turn(self):
        self.consume(1)
        with self.work(ordered=False) as work:
            self.send(work, self.place, 2, [DEAD_LETTERS], size=100, ttl=_TTL_MS)
            self.commit(work)
        time.sleep(_TTL_MS / 1000)


class Coordinator(Client):
    """A transaction manager: it decides after a prepare, and sees each decision through."""

    def __init__(self, crowd, queues):
        super().__init__(crowd, xa=True)
        self._queues, self._numbers = queues, itertools.count()
        self._to_commit, self._open = set(), None

    def turn(self):
        name = f"{self.crowd.name}.{next(self._numbers)}"
        with self.work(is_one_connections=False) as work:
            self.call("xa", step="start", name=name)
            for queue in self._queues:
                self.send(work, queue, 2, size=200)
            self.call("xa", step="prepare", name=name)
            self.crowd.stopping.wait(self.dice.uniform(0, 1))
            if self.dice.random() < 0.2:
                return self.call("xa", step="rollback", name=name)
            self._to_commit.add(name)
            work.outcome, self._open = DONE, work
            self.call("xa", step="commit", name=name)
            work.synchronous, self._open = True, None
        return None

    def recover(self):
        for name in self.call("xa", step="recover"):
            self.call("xa", step="commit" if name in self._to_commit else "rollback", name=name)
        if self._open:
            self._open.site, self._open.ended, self._open = self.site, time.time(), None


class Crowd:
    """All the clients of one seed, on destinations of their own."""

    def __init__(self, jms, urls, record, name, dice):
        self.jms, self.urls, self.record, self.name, self.dice = jms, urls, record, name, dice
        self.stopping = threading.Event()
        self.relayed = 0
        """About how many connections have led to another site than their address's."""
        single, large, later, brief, left, right, moved = (
            f"{name}.{each}"
            for each in ("single", "large", "later", "brief", "left", "right", "moved")
        )
        paid, *branches = (f"{SYNCHRONOUS}.{name}.{each}" for each in ("paid", "xa1", "xa2"))
        topic = f"topic://{name}.news"
        self._subscriptions = [f"{topic}#{each}" for each in "ab"]
        self._coordinator = Coordinator(self, branches)
        self._consumers = [
            Expirer(self, brief),
            Consumer(self, left, 20, onward=moved),
            *(Consumer(self, each, 20) for each in (right, moved, *self._subscriptions)),
            *(Consumer(self, each, 6) for each in (single, later, paid, *branches)),
            Consumer(self, large, 1),
        ]

        def delayed(dice):
            return {"properties": {"AMQ_SCHEDULED_DELAY": dice.randint(1, _MOST_DELAY_MS)}}

        self._clients = [
            *self._consumers,
            self._coordinator,
            Sender(self, single, lambda dice: {"size": dice.randint(0, 4000)}),
            Sender(self, large, lambda dice: {"size": dice.randint(400_000, 2_500_000)}, 4),
            Sender(self, later, delayed, 0.5, ordered=False),
            Sender(self, paid, lambda _: {}, synchronous=True),
            Publisher(self, {left: None, right: None, topic: self._subscriptions}),
        ]

    def keep_up(self):
        """No backlog grows, as it would keep a broker's files however well they are freed."""
        for consumer in self._consumers:
            consumer.most *= 3
        self._clients.append(Consumer(self, DEAD_LETTERS, 20))

    def subscribe(self):
        for consumer in self._consumers:
            if consumer.place in self._subscriptions:
                consumer.connect()
                topic, _, name = consumer.place.partition("#")
                consumer.call("subscribe", destination=topic, subscription=name)

    @contextlib.contextmanager
    def working(self):
        with ThreadPoolExecutor(len(self._clients)) as pool:
            running = [pool.submit(client.run) for client in self._clients]
            try:
                yield
            finally:
                self.stopping.set()
            for each in running:
                each.result()

    def progress(self):
        """Gives a condition: that each client has finished a turn since this call."""
        before = [(client, client.answered) for client in self._clients]
        return lambda: all(client.answered > count for client, count in before)

    def empty(self):
        """With no fault left: end what is prepared, and take all that any place holds."""
        self._coordinator.connect()
        self._coordinator.close()
        time.sleep(_MOST_DELAY_MS / 1000)  # until the last job is due
        for consumer in (*self._consumers, Consumer(self, DEAD_LETTERS, 1)):
            consumer.connect()
            while consumer.consume(100) or consumer.consume(100):
                pass
            consumer.close()
        parked = self.jms.rest(self._coordinator.url, "mqtwin.parked", detail="full", quiet_ms=200)
        for properties in (each["properties"] for each in parked):
            self.record.parked.append(properties.get("mqtwinMessageId", "").removeprefix("String:"))
