"""No job is a single point of failure: each runs twice, and then loses its first process."""

import contextlib

import pytest

from mqtwin.sandbox.layout import JOBS
from mqtwin.schemas import tables
from tests.rig.clients import confirmed
from tests.rig.jobs import running
from tests.rig.waiting import eventually

WAITING = "waiting for it to end"


def check_each_arrives_once(pair, jms, queue, sent):
    assert pair.status()[0] == 0
    own = f"{tables.VIEWS['history']} and destination = 'queue://{queue}' and kind = 'add'"
    pair.await_delta()
    assert pair.table().count(own) == len(sent)
    assert pair.drain_both(jms, queue) == sent


def test_two_captures_and_two_replays_work_together_and_a_second_compact_takes_over(
    pair, jms, queue
):
    with contextlib.ExitStack() as stack, jms.connect(pair.url(), transacted=True) as producer:
        config = pair.layout.settings_file
        seconds = {job: stack.enter_context(running(config, job)) for job in JOBS}
        eventually(lambda: WAITING in seconds["compact"].output(), 30)
        sent = producer.call("send", destination=queue, count=600, batch=3, rate=300)
        start = pair.wait().sequence
        assert "compacting group" not in seconds["compact"].output()

        sending = producer.begin("send", destination=queue, count=600, batch=3, rate=300)
        eventually(lambda: pair.state(pair.primary).position.sequence >= start + 100)
        pair.kill(*JOBS)
        sent += confirmed(sending)
        pair.wait()

        check_each_arrives_once(pair, jms, queue, sent)


@pytest.mark.campaign
def test_a_compact_that_stood_still_waits_when_it_wakes_and_returns_when_the_other_ends(
    pair, jms, queue
):
    config = pair.layout.settings_file
    with pair.following("log"), running(config, "replay"), running(config, "compact") as second:
        with pair.suspended("compact"):
            sent = jms.send(pair.url(), queue, 300, batch=0)
            pair.await_delta()
        eventually(lambda: WAITING in pair.log_of("compact"))
        sent += jms.send(pair.url(), queue, 10)
        once = pair.cli("run", "compact", "--once")
        assert (once.returncode, "compacting group" in once.stderr) == (0, False), once.stderr
        assert "now writes" not in second.output()

        second.end(grace_seconds=20)

        sent += jms.send(pair.url(), queue, 10)
        pair.await_delta()
        check_each_arrives_once(pair, jms, queue, sent)
