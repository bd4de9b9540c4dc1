"""A scheduled message shares its transaction's commit, and each firing is one commit."""

import itertools

import pytest

from mqtwin.schemas.control import INTERNAL
from mqtwin.schemas.positions import Position
from mqtwin.schemas.records import read_events, read_header
from tests.rig.clients import JmsError
from tests.rig.stock import confirm_all, lone_primary, reopen
from tests.rig.waiting import eventually

NOTES = f"{INTERNAL}scheduled"
LATER = {"AMQ_SCHEDULED_DELAY": 3_600_000}
TOO_OFTEN = {"AMQ_SCHEDULED_REPEAT": 5000, **LATER}


def commits_in_outbox(site, after):
    """Each as the kinds and destinations of its events. A standby is promoted between two."""
    goal, commits = site.barrier().position, [[]]
    while after < goal:
        frames = site.fetch(after)[1]
        after = Position(1, read_header(frames[-1]).last)
        for event in itertools.chain.from_iterable(map(read_events, frames)):
            commits[-1].append((event["kind"], event["destination"]))
            if event["commit_end"]:
                commits.append([])
    return commits


def test_a_kill_during_a_commit_leaves_its_delayed_messages_all_or_none(tmp_path, jms):
    with lone_primary(tmp_path) as (broker, site), jms.connect(broker.url, True) as client:
        start = confirm_all(site)
        client.call("send", destination="plain", count=1)
        client.call("send", destination="later", count=1, properties=TOO_OFTEN)
        with pytest.raises(JmsError, match="rolled back: it cannot schedule"):
            client.call("commit")

        client.call("send", destination="plain", count=1)
        client.call("send", destination="later", count=3000, size=10, properties=LATER)
        client.begin("commit")
        eventually(lambda: site.depths().get("queue://plain"))
        broker.process.end()  # while the jobs go into the scheduler's own store

    with broker.running(), site:
        reopen(site, 90)
        assert site.depths()["queue://plain"] == 1
        assert len(jms.administer(broker.process, "", "scheduled")) == 3000
        (commit,) = (each for each in commits_in_outbox(site, start) if ("add", NOTES) in each)
        assert commit == [("add", "queue://plain"), *[("add", NOTES)] * 3000]


def test_jobs_that_fire_as_the_primary_is_killed_fire_once(tmp_path, jms):
    once = {"AMQ_SCHEDULED_DELAY": 2000}
    thrice = {"AMQ_SCHEDULED_REPEAT": 2, "AMQ_SCHEDULED_PERIOD": 100, **once}
    with lone_primary(tmp_path) as (broker, site), jms.connect(broker.url, True) as client:
        start = confirm_all(site)
        client.call("send", destination="due", count=200, size=10, properties=once)
        client.call("send", destination="due", count=100, size=10, properties=thrice)
        client.call("commit")
        with jms.connect(broker.url, True) as consumer:
            taken = consumer.call("receive", destination="due", count=20, batch=20)
            broker.process.end()

    with broker.running(), site:
        reopen(site)
        eventually(lambda: jms.administer(broker.process, "", "scheduled") == [])
        firings = [
            each for each in commits_in_outbox(site, start) if ("add", "queue://due") in each
        ]
        assert {tuple(each[:2]) for each in firings} == {
            (("add", "queue://due"), ("remove", NOTES))
        }
        found = taken + jms.drain(broker.url, "due")
        assert len(found) == len(set(found)) == 200 + 3 * 100
