"""Scheduled messages that a stock broker would confuse, lose or hang on."""

import contextlib
import time

import pytest

from mqtwin.connectors.activemq.site_client import SiteClient
from mqtwin.sandbox.shape import Shape
from mqtwin.schemas.control import INTERNAL
from tests.rig.stock import (
    Broker,
    lone_primary,
    promote,
    reopen,
    settings_of,
    with_elements,
    without_plugin,
)
from tests.rig.waiting import eventually

NOTES = f"{INTERNAL}scheduled"
POLICIES = """<destinationPolicy><policyMap><policyEntries>
    <policyEntry queue="no-store" storeUsageHighWaterMark="0"/>
    <policyEntry queue="no-memory" memoryLimit="1kb">
      <pendingQueuePolicy><vmQueueCursor/></pendingQueuePolicy>
    </policyEntry>
  </policyEntries></policyMap></destinationPolicy>"""


def schedule(client, queue, delay):
    properties = {"AMQ_SCHEDULED_DELAY": delay}
    return client.call("send", destination=queue, count=1, batch=0, properties=properties)


def limited(xml):
    return with_elements(xml, POLICIES)


def stop_while_full_and_make_room(broker):
    eventually(lambda: "Persistent store is Full" in broker.process.output(), 30)
    broker.process.leader().terminate()
    eventually(lambda: broker.process.leader() is None, 30)
    xml = broker.home / "activemq.xml"
    xml.write_text(xml.read_text().replace('storeUsageHighWaterMark="0"', ""))


def test_each_job_of_a_producer_that_outlives_restarts_has_a_note(tmp_path, jms):
    """A stock broker counts its jobs from 1 again at each start."""
    broker = Broker(tmp_path / "broker", str, shape=Shape())
    xml = broker.home / "activemq.xml"
    with_plugin = xml.read_text()
    xml.write_text(without_plugin(with_plugin))
    with contextlib.ExitStack() as stack:
        with broker.running():
            client = stack.enter_context(
                jms.connect(f"failover:({broker.url})?maxReconnectDelay=50")
            )
            schedule(client, "later", 3_600_000)
        with broker.running():
            schedule(client, "later", 3_600_000)
        xml.write_text(with_plugin)

        with broker.running(), SiteClient(settings_of(broker), "g", "east") as site:
            promote(broker, site)
            assert site.depths()[NOTES] == 2
            schedule(client, "later", 3_600_000)
            assert site.depths()[NOTES] == 3
            assert len(jms.administer(broker.process, "", "scheduled")) == 3
            stack.close()


def test_a_job_that_fires_into_a_full_destination_is_not_lost_and_holds_up_no_stop(tmp_path, jms):
    with lone_primary(tmp_path, limited) as (broker, site), jms.connect(broker.url) as client:
        jms.send(broker.url, "no-memory", 1, batch=0, size=4000)
        schedule(client, "no-memory", 1)
        eventually(lambda: site.depths()["queue://no-memory"] == 2, 30)

        sent = schedule(client, "no-store", 1)
        stop_while_full_and_make_room(broker)

    with broker.running(), site:
        reopen(site)
        assert jms.receive(broker.url, "no-store", 1) == sent


@pytest.mark.campaign
def test_a_cron_job_that_is_due_beside_a_held_one_begins_its_series_once(tmp_path, jms):
    series = {"AMQ_SCHEDULED_CRON": "* * * * *", "AMQ_SCHEDULED_REPEAT": 1}
    with lone_primary(tmp_path, limited) as (broker, site), jms.connect(broker.url) as client:
        eventually(lambda: time.time() % 60 < 50)
        due = time.time() // 60 * 60 + 62
        jms.send(broker.url, "series", 1, batch=0, properties=series | {"AMQ_SCHEDULED_PERIOD": 1})
        schedule(client, "no-store", round((due - time.time()) * 1000))
    eventually(lambda: time.time() > due + 1)
    with broker.running(), site:
        reopen(site)
        stop_while_full_and_make_room(broker)

    with broker.running(), site:
        reopen(site)
        jms.receive(broker.url, "no-store", 1)
        eventually(lambda: len(jms.administer(broker.process, "", "scheduled")) == 1, 20)
        assert len(jms.drain(broker.url, "series")) == 2
