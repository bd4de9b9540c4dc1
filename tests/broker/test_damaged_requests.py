"""What the plugin parses, damaged at random."""

import contextlib
import random

import pytest

from mqtwin.connectors.activemq.site_client import SiteClient
from mqtwin.connectors.activemq.stomp_link import Link
from mqtwin.schemas.control import Bookmark, Control
from mqtwin.schemas.errors import RefusedError
from mqtwin.schemas.positions import Position
from mqtwin.schemas.records import MAGIC, read_header
from tests.rig.damage import damaged, damaged_within
from tests.rig.stock import Broker, lone_primary, settings_of
from tests.rig.waiting import eventually

START = Position(0, 0)


@pytest.fixture(scope="module")
def frames(tmp_path_factory, jms):
    with lone_primary(tmp_path_factory.mktemp("primary")) as (broker, site):
        jms.subscribe(broker.url, "topic://news", "reader")
        jms.send(broker.url, "topic://news", 1, size=10)
        jms.send(broker.url, "orders", 3, size=10)
        jms.receive(broker.url, "orders", 1)
        found = []

        def has_all():
            state, more = site.fetch(end_of(found), confirm=Bookmark("topic", 1))
            found.extend(more)
            return not state.seeding and end_of(found) == site.barrier().position

        eventually(has_all, 20)
        return found


@pytest.fixture(scope="module")
def standby(tmp_path_factory):
    broker = Broker(tmp_path_factory.mktemp("standby") / "broker", str)
    with broker.running(), SiteClient(settings_of(broker), "g", "east") as site:
        site.stand_by()
        site.await_state(lambda state: not state.loaded, "as a standby")
        yield site


def end_of(frames):
    return Position(1, read_header(frames[-1]).last if frames else 0)


def test_a_damaged_or_newer_frame_is_refused_and_changes_nothing(standby, frames):
    chance, end, before = random.Random(1), end_of(frames), standby.census()
    for _ in range(500):
        sent, which = list(frames), chance.randrange(len(frames))
        sent[which] = damaged(chance, sent[which])
        with pytest.raises(RefusedError, match=r"checksum|format version"):
            standby.apply(START, end, end, sent)
    with pytest.raises(RefusedError, match="upgrade the plugin"):
        standby.apply(START, end, end, [frames[0].replace(MAGIC, b"MQTW\x02", 1), *frames[1:]])
    assert standby.census() == before


def test_a_damaged_request_is_refused_with_a_reason(standby, frames):
    """Each skips ahead, which is tested last, so that no damage leaves it valid."""
    chance, end, before = random.Random(2), str(end_of(frames)), standby.census()
    fields = {"site": "east", "group": "g", "from": "0:777777", "to": end, "until": end}
    with contextlib.closing(Link(standby.master(), 10)) as link:
        link.log_in("mqtwin", "secret", None)
        for _ in range(2000):
            sent, which = list(frames), chance.randrange(len(frames))
            if chance.random() < 0.5:
                sent[which] = damaged_within(chance, sent[which])
                request = Control("apply", fields, sent).encode()
            else:
                request = damaged(chance, Control("apply", fields, sent[:1]).encode())
            reply = Control.decode(link.exchange(request, 10))
            assert (reply.verb, bool(reply.fields.get("reason"))) == ("refused", True), reply
    assert standby.census() == before


def test_the_whole_frames_apply_after_all_that(standby, frames):
    assert standby.apply(START, end_of(frames), end_of(frames), frames)
    assert standby.depths()["queue://orders"] == 2


def test_a_request_can_carry_the_largest_message(standby):
    """STOMP alone would drop the connection at 100 MiB."""
    with pytest.raises(RefusedError):
        standby.merge(START, [bytes(128 << 20)])
