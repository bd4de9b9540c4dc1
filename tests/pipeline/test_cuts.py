"""A promoted standby holds a state that the primary really had."""

import contextlib
import shutil

import pytest

from mqtwin.connectors.settings_file import load_settings
from mqtwin.jobs.applying.segments import Planner
from mqtwin.jobs.applying.sending import send
from mqtwin.operations.reseed import reseed
from mqtwin.protocol.ledger import Epoch
from mqtwin.protocol.route import next_range
from mqtwin.sandbox.layout import GROUP
from mqtwin.schemas.errors import RefusedError
from mqtwin.schemas.positions import Position
from mqtwin.schemas.records import read_header
from tests.rig.waiting import eventually
from tests.rig.written import maintain_group


@contextlib.contextmanager
def three_transactions(pair, jms, queue):
    """One left open, one rolled back, and one of 2,000 over two queues, which is given."""
    queues = (f"{queue}.a", f"{queue}.b")
    with contextlib.ExitStack() as stack:
        left_open, rolled_back, committed = (
            stack.enter_context(jms.connect(pair.url(), transacted=True)) for _ in range(3)
        )
        for name in queues:
            left_open.call("send", destination=name, count=50)
            rolled_back.call("send", destination=name, count=50)
        rolled_back.call("rollback")
        sent = {
            name: committed.begin("send", destination=name, count=1000).result(60)["unconfirmed"]
            for name in queues
        }
        committed.call("commit")
        yield sent


def test_a_failover_in_the_middle_of_replay_gives_all_of_a_transaction(pair, jms, queue):
    pair.kill("replay")
    with three_transactions(pair, jms, queue) as sent:
        pair.await_delta()
        pair.kill(pair.primary)
    ledger = pair.ledger()
    with pair.site(pair.standby) as site, contextlib.closing(Planner(200_000)) as planner:
        start = site.state().position
        leg = next_range(ledger, site.name, start)
        middle = send(site, start, leg, list(planner.parts(pair.table(), leg))[:3])
        assert 0 < site.depths()[f"queue://{queue}.a"] < 1000
        with pytest.raises(RefusedError, match="in the middle of a range"):
            site.promote(Epoch(middle.epoch + 1, site.name, False, "00", 0), "", middle)
    pair.fail_over()

    assert {name: jms.drain(pair.url(), name) for name in sent} == sent


def test_an_empty_standby_loads_a_seed_as_it_comes_and_is_not_promoted_meanwhile(pair, jms, queue):
    sent = jms.send(pair.url(), queue, 2000)
    pair.wait()
    keep_no_history = {"keep_history": "0s"}
    maintain_group(load_settings(pair.settings_plus(maintain=keep_no_history)), GROUP)
    pair.kill("capture", pair.standby)
    shutil.rmtree(pair.store_of(pair.standby))
    pair.start(pair.standby)
    epoch = reseed(pair.settings, GROUP)
    for _ in range(3):  # a seed goes on only as its frames are confirmed
        frame = eventually(pair.uncaptured_frames)[0]
        part = Position(epoch, read_header(frame).last)
        with pair.log() as log, pair.site(pair.primary) as site:
            log.append([frame])
            site.fetch(part, confirm=site.state().bookmark, max_bytes=0)
        eventually(lambda part=part: pair.state(pair.standby).position == part)

    assert "inside a seed" in pair.cli("wait", "--timeout", "1s").stderr
    with pair.site(pair.standby) as site, pytest.raises(RefusedError, match="middle of a range"):
        site.promote(Epoch(epoch + 1, site.name, False, "00", 0), "", part)
    refused = pair.cli("failover", "--to", pair.standby, "--yes", "--accept-data-loss")
    assert (refused.returncode, "only part of a seed" in refused.stderr) == (4, True)

    pair.start("capture")
    assert pair.drain_both(jms, queue) == sent


def test_a_transaction_that_kafka_has_only_part_of_is_absent(pair, jms, queue):
    before = jms.send(pair.url(), f"{queue}.a", 5)
    pair.await_capture()
    pair.kill("capture")
    with three_transactions(pair, jms, queue), pair.log() as log:
        frames = pair.uncaptured_frames()
        pair.kill(pair.primary)
        log.append(frames[:-1])
    partial = read_header(frames[-2])
    assert not partial.whole
    eventually(lambda: pair.ledger().head == Position(partial.epoch, partial.last))
    pair.fail_over()

    assert jms.drain(pair.url(), f"{queue}.a") == before
    assert jms.drain(pair.url(), f"{queue}.b") == []


def test_a_repeated_part_does_nothing_and_one_that_skips_ahead_is_refused(pair, jms, queue):
    pair.kill("replay")
    sent = jms.send(pair.url(), queue, 300)
    pair.await_delta()
    with pair.site(pair.standby) as site, contextlib.closing(Planner(100_000)) as planner:
        start = site.state().position
        leg = next_range(pair.ledger(), site.name, start)
        first, second, third, *_ = planner.parts(pair.table(), leg)
        middle = send(site, start, leg, [first])
        depths = site.depths()
        assert send(site, start, leg, [first]) is None
        with pytest.raises(RefusedError, match="skips ahead"):
            send(site, Position(leg.epoch, second.last), leg, [third])
        with pytest.raises(RefusedError, match="lacks what follows"):
            send(site, middle, leg, [third])
        assert (site.state().position, site.depths()) == (middle, depths)
    pair.disaster()

    assert jms.drain(pair.url(), queue) == sent


def test_a_pair_that_spark_dropped_never_reaches_the_standby(pair, jms, queue):
    pair.kill("capture")
    marks = {"passing": f"passing-{queue}", "staying": f"staying-{queue}"}
    jms.send(pair.url(), queue, 100, properties={"mark": marks["passing"]})
    jms.send(pair.url(), queue, 10, properties={"mark": marks["staying"]})
    jms.receive(pair.url(), queue, 100)
    before = pair.state(pair.standby).applied_events
    with pair.suspended("compact"), pair.log() as log:
        log.append(pair.uncaptured_frames())
    pair.wait()

    mine = f"destination = 'queue://{queue}'"
    assert pair.table().count(f"{mine} and died is not null") == 200
    assert pair.table().count(f"{mine} and died is null and kind = 'add'") == 10
    assert pair.state(pair.standby).applied_events - before == 11  # with the queue's creation
    journal = b"".join(each.read_bytes() for each in pair.store_of(pair.standby).rglob("db-*.log"))
    assert journal.count(marks["staying"].encode()) == 10
    assert marks["passing"].encode() not in journal


def test_replay_compacts_across_the_batches_of_a_backlog(pair, jms, queue):
    pair.kill("replay")
    sent = jms.send(pair.url(), queue, 1000)
    pair.await_delta()
    jms.receive(pair.url(), queue, 950)
    pair.await_delta()
    assert pair.table().count(f"destination = 'queue://{queue}' and died is not null") == 0
    before = pair.state(pair.standby).applied_events

    assert pair.cli("run", "replay", "--once").returncode == 0

    assert pair.state(pair.standby).applied_events - before == 51
    assert pair.drain_both(jms, queue) == sent[950:]
