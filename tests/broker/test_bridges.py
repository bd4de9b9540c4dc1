"""A broker that forwards to a primary keeps each message until Kafka has it."""

import pytest

from tests.rig.stock import Broker, confirm_all, lone_primary, with_policies, without_plugin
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
        xml = without_plugin(xml).replace('brokerName="east"', 'brokerName="sender"')
        return xml.replace("<persistenceAdapter>", BRIDGE.format(url=broker.url), 1)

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
