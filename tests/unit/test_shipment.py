"""Capture's rule, over orders of Kafka's answers that a real cluster gives too seldom."""

import contextlib
import random

import pytest

from mqtwin.connectors.kafka.kafka_log import Delivery, Entry, Extent
from mqtwin.jobs.shipping.shipment import Shipment
from mqtwin.jobs.shipping.window import MAX_BYTES, MIN_BYTES, Window
from mqtwin.schemas import records
from mqtwin.schemas.control import Bookmark, Role
from mqtwin.schemas.errors import IntegrityError, UnavailableError
from mqtwin.schemas.positions import Position
from mqtwin.schemas.records import Header
from tests.rig.states import site_state

FRAMES = 30
SEAL = records.seal("g", 1, "b", seeded=False)


class World:
    """A site and a log. Whatever the site is told is checked against the log."""

    group, name = "g", "a"

    def __init__(self, chance):
        self.chance, self.log, self.unwritten = chance, [], []
        self.head = self.confirmed = self.clock = 0
        self.sealed_at, self.is_fenced = None, False
        self.frames, self.terms = FRAMES, {}
        self.renewed = self.appended = 0

    def state(self):
        return site_state(
            Role.PRIMARY,
            position=Position(1, self.head),
            confirmed=self.confirmed,
            serving=True,
            bookmark=Bookmark("t", 0),
            clock=self.clock,
            **self.terms,
        )

    def fetch(self, after, confirmed, since, **_):
        self.clock += 1
        assert set(range(1, confirmed.sequence + 1)) <= self.safe()
        assert not since or self.sealed_at is None or since <= self.sealed_at
        assert not since or since <= self.appended, "only an append may renew the lease"
        self.renewed = since or 0
        self.confirmed = max(self.confirmed, confirmed.sequence)
        self.head = min(self.head + self.chance.randrange(3), self.frames)
        numbers = range(after.sequence + 1, self.head + 1)
        return self.state(), [records.encode(Header("frame", "g", "a", 1, n, n)) for n in numbers]

    def fence(self, *_, **__):
        self.is_fenced = True

    def safe(self):
        before = self.log[: self.log.index(SEAL)] if SEAL in self.log else self.log
        return {records.read_header(record).last for record in before}

    def begin_append(self, frames):
        delivery, self.appended = Delivery(len(frames)), self.clock
        self.unwritten += [(delivery, frame) for frame in frames]
        return delivery

    def await_appends(self, _, seconds):
        for _ in range(len(self.unwritten) if seconds is None else self.chance.randrange(3)):
            if self.chance.random() < 0.03:
                self.unwritten.clear()
                raise UnavailableError("timed out")
            if self.chance.random() < 0.15:
                self.log.append(records.heartbeat("g", "b", []))
            if self.chance.random() < 0.02 and self.sealed_at is None:
                self.log.append(SEAL)
                self.sealed_at = self.clock
            if self.unwritten:
                delivery, frame = self.unwritten.pop(0)
                delivery.offsets.append(-1 if self.chance.random() < 0.1 else len(self.log))
                self.log.append(frame)

    def extent(self):
        return Extent("t", 0, len(self.log))

    def read(self, start, end):
        return [Entry(n, self.log[n], records.read_header(self.log[n])) for n in range(start, end)]


def test_nothing_after_a_seal_is_confirmed_and_every_failure_is_outlived():
    fenced = 0
    for seed in range(100):
        world = World(random.Random(seed))
        shipment = Shipment(world, world, world.state())
        for _ in range(150):
            with contextlib.suppress(UnavailableError):
                shipment.flow()
            if shipment.is_over:
                break
        assert world.is_fenced == (SEAL in world.log), f"seed {seed}"
        assert world.is_fenced or world.confirmed == FRAMES, f"seed {seed}"
        fenced += world.is_fenced
    assert 20 < fenced < 80


@pytest.mark.parametrize(
    ("terms", "needs_heartbeat"),
    [
        ({"needed_promises": ("b",), "promised": False}, True),
        ({}, True),
        ({"needed_promises": ("b",), "promised": True}, False),
        ({"needed_promises": ()}, False),
    ],
)
def test_an_idle_primary_is_renewed_by_a_heartbeat_only_when_it_lacks_promises(
    terms, needs_heartbeat
):
    world = World(random.Random(4))
    world.frames, world.terms = 0, {"lease_ms": 20000, **terms}
    shipment = Shipment(world, world, world.state())
    for _ in range(20):
        shipment.flow()

    own = [each for each in map(records.read_header, world.log) if each.site == "a"]
    assert {(each.kind, each.epoch) for each in own} <= {("heartbeat", 1)}
    assert len(own) in ((1, 2) if needs_heartbeat else (0,))  # one whose place is unknown repeats
    assert bool(world.renewed) == needs_heartbeat


def test_a_log_that_has_lost_records_renews_nothing_until_the_standbys_have_promised():
    world = World(random.Random(4))
    world.extent = lambda: Extent("made again", 0, len(world.log))
    world.terms = {"lease_ms": 20000, "needed_promises": ("b",)}
    with pytest.raises(IntegrityError, match="open a --alone"):
        Shipment(world, world, world.state()).begin()
    assert world.log == world.unwritten == []

    world.terms["promised"] = True
    shipment = Shipment(world, world, world.state())
    shipment.begin()
    shipment.flow()
    assert world.log or world.unwritten


def test_a_link_that_has_delivered_little_is_given_little_at_a_time():
    class Narrow(World):
        def fetch(self, after, max_bytes, **options):
            asked.append(max_bytes)
            return super().fetch(after, **options)

    asked, world = [], Narrow(random.Random(1))
    shipment = Shipment(world, world, world.state())
    for _ in range(5):
        with contextlib.suppress(UnavailableError):
            shipment.flow()
    assert set(asked) == {MIN_BYTES}


def test_the_window_is_what_the_last_second_delivered():
    window = Window()
    assert (window.has_room(MIN_BYTES - 1, 0), window.has_room(MIN_BYTES, 0)) == (True, False)
    window.delivered(1_000_000, 0.1)
    window.delivered(500_000, 0.9)
    assert (window.has_room(1_400_000, 1), window.has_room(1_400_000, 1.2)) == (True, False)
    window.delivered(10 * MAX_BYTES, 2)
    assert (window.has_room(MAX_BYTES - 1, 2), window.has_room(MAX_BYTES, 2)) == (True, False)
