"""Network bridges to and from a lone primary, for which the test stands in for capture."""

import pytest

from mqtwin.schemas.control import BRIDGED, Bookmark
from mqtwin.schemas.terms import Terms
from tests.rig.stock import Broker, confirm_all, lone_primary, reopen, with_policies, without_plugin
from tests.rig.waiting import eventually

BRIDGE = """<networkConnectors><networkConnector uri="static:({url})">
  <staticallyIncludedDestinations><queue physicalName="payments"/></staticallyIncludedDestinations>
</networkConnector></networkConnectors>
<persistenceAdapter>"""
SOON_FULL = """<policyEntry queue="payments" memoryLimit="10kb">
  <pendingQueuePolicy><vmQueueCursor/></pendingQueuePolicy>
</policyEntry>"""


def open_alone(site):
    site.open_alone(1)


@pytest.mark.parametrize(
    "release", [confirm_all, pytest.param(open_alone, marks=pytest.mark.campaign)]
)
def test_no_answer_comes_early_even_from_flow_control(tmp_path, jms, release):
    def sender_xml(xml):
        return bridging(without_plugin(xml), broker.url)

    def kept():
        return jms.administer(sender.process, "payments", "QueueSize")

    with (
        lone_primary(tmp_path, lambda xml: with_policies(xml, SOON_FULL)) as (broker, site),
        Broker(tmp_path / "sender", sender_xml).running() as sender,
    ):
        confirm_all(site)
        sent = jms.send(sender.url, "payments", 50)
        eventually(lambda: "Memory Limit" in broker.process.output())
        assert sorted(jms.receive(broker.url, "payments", 50, batch=0)) == sorted(sent)
        assert site.state().vitals.bridge_wait_seconds > 0
        assert kept() == 50

        release(site)

        eventually(lambda: kept() == 0, 30)


def make_exact(site):
    site.change_terms(site.state(), Terms(rules={"rule.bridges": "exact"}))
    return confirm_all(site)


def bridging(xml, url):
    named = xml.replace('brokerName="east"', 'brokerName="sender"')
    return named.replace("<persistenceAdapter>", BRIDGE.format(url=url), 1)


def test_an_exact_bridge_forwards_only_what_kafka_has_and_keeps_its_repeats_few(tmp_path, jms):
    def arrived():
        return jms.administer(receiver.process, "payments", "QueueSize")

    def stays_at(count):
        eventually(lambda: arrived() >= count)
        assert jms.rest(receiver.url, "quiet", quiet_ms=250) == []  # a second passes
        assert arrived() == count

    with (
        Broker(tmp_path / "receiver").running() as receiver,
        lone_primary(tmp_path, lambda xml: bridging(xml, receiver.url)) as (broker, site),
    ):
        jms.administer(receiver.process, "", "addQueue", "payments")
        make_exact(site)
        jms.send(broker.url, "payments", 5)
        first = site.barrier().position
        jms.send(broker.url, "payments", 7000, size=10, batch=1000)
        added = site.barrier().position
        assert arrived() == 0

        site.fetch(first, confirm=Bookmark("topic", 1))
        stays_at(5)
        site.fetch(added, confirm=Bookmark("topic", 1))
        stays_at(4000)

        eventually(lambda: confirm_all(site) and arrived() == 7005)


@pytest.mark.parametrize("count", [30, pytest.param(10_030, marks=pytest.mark.campaign)])
def test_a_message_that_crosses_an_exact_bridge_again_is_dropped_also_after_a_restart(
    tmp_path, jms, count
):
    """A copy of the sender's store stands for a standby that lacks the last removes."""

    def forward(name, store):
        def sender_xml(xml):
            return bridging(without_plugin(xml), broker.url)

        with Broker(tmp_path / name, sender_xml, store).running() as sender:
            size = (sender.process, "payments", "QueueSize")
            eventually(lambda: confirm_all(site) and jms.administer(*size) == 0, 200)

    with Broker(tmp_path / "filled").running() as filled:
        sent = jms.send(filled.url, "payments", count, size=10)
    with Broker(tmp_path / "behind", store=filled.home / "data").running() as behind:
        jms.receive(behind.url, "payments", count - 30)
        later = jms.send(behind.url, "payments", 2)
    with lone_primary(tmp_path) as (broker, site):
        make_exact(site)
        forward("first", filled.home / "data")
        assert jms.drain(broker.url, "payments") == sent
        broker.process.end()
        with broker.running():
            reopen(site)
            forward("second", behind.home / "data")
            assert jms.drain(broker.url, "payments") == later
            assert site.depths()[BRIDGED] == min(count + 2, 10_000)
