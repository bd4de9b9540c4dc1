"""A primary whose disk fails for a while."""

import time

import pytest

from tests.rig.clients import JmsError
from tests.rig.disk import failing_disk
from tests.rig.stock import Broker, lone_primary, reopen, with_elements
from tests.rig.waiting import eventually

TTL_MS = 300
HANDLER = """<ioExceptionHandler>
    <defaultIOExceptionHandler stopStartConnectors="true"/>
  </ioExceptionHandler>"""
BRIDGE = """<jmsBridgeConnectors><jmsQueueConnector>
    <outboundQueueConnectionFactory><connectionFactory brokerURL="{url}"/>
    </outboundQueueConnectionFactory>
    <inboundQueueBridges><inboundQueueBridge inboundQueueName="orders"/></inboundQueueBridges>
  </jmsQueueConnector></jmsBridgeConnectors>"""


def test_it_comes_back_by_itself_with_all_that_it_confirmed(tmp_path, jms):
    def with_handler(xml):
        return with_elements(xml, HANDLER)

    with lone_primary(tmp_path, with_handler) as (broker, site):
        sent = jms.send(broker.url, "orders", 5)

        with failing_disk(broker.process, site), pytest.raises(JmsError) as failure:
            jms.send(broker.url, "orders", 1)

        assert "rolled back" not in str(failure.value)  # only recovery can tell
        reopen(site)
        assert jms.drain(broker.url, "orders") == sent

        jms.send(broker.url, "unwanted", 5000, size=10)
        with jms.connect(broker.url) as client, failing_disk(broker.process, site):
            client.begin("delete", destination="unwanted")  # its purge must not try for ever
        reopen(site)

        expired = jms.send(broker.url, "brief", 1, batch=0, ttl=TTL_MS)
        time.sleep(TTL_MS / 1000)
        with jms.connect(broker.url) as client, failing_disk(broker.process, site):
            client.begin("receive", destination="brief", count=1)  # its dead letter fails
        reopen(site)
        assert jms.rest(broker.url, "brief") == []
        assert jms.drain(broker.url, "ActiveMQ.DLQ") == expired


@pytest.mark.campaign
def test_a_jms_bridge_whose_send_fails_holds_up_no_restart(tmp_path, jms):
    def with_bridge(xml):
        return with_elements(xml, BRIDGE.format(url=foreign.url))

    with (
        Broker(tmp_path / "foreign", site="foreign").running() as foreign,
        lone_primary(tmp_path, with_bridge) as (broker, site),
    ):
        jms.send(foreign.url, "orders", 1)
        eventually(lambda: site.depths().get("queue://orders") == 1, 30)

        with failing_disk(broker.process, site):
            jms.send(foreign.url, "orders", 1)

        reopen(site, 60)
        eventually(lambda: site.depths()["queue://orders"] == 2, 30)
