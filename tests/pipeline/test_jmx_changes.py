"""Changes of primary through the plugin's MBean, with Jolokia's own agent in the standby."""

import json
import urllib.request

import pytest

from mqtwin.connectors.jvm.jars import find_jars
from mqtwin.sandbox.layout import free_ports
from mqtwin.schemas.control import Role
from tests.rig.clients import JmsError, id_of
from tests.rig.jobs import running
from tests.rig.pair import fetch
from tests.rig.waiting import eventually

BEAN = "io.mqtwin:type=Site,*"
POLICY = """<restrict>
  <http><method>post</method></http>
  <commands><command>read</command><command>version</command></commands>
  <allow>
    <mbean>
      <name>io.mqtwin:*</name>
      <operation>*</operation>
    </mbean>
  </allow>
</restrict>"""
"""As strict as ActiveMQ's own, with the entry that the manual adds."""


def allowing(xml):
    return xml.replace("</bean>", '<property name="jmxFailover" value="true"/></bean>')


def test_a_standby_is_promoted_through_jolokia_where_its_xml_allows_that(
    pair, jms, queue, tmp_path
):
    old, new, (port,) = pair.primary, pair.standby, free_ports(1)
    (tmp_path / "policy.xml").write_text(POLICY)
    options = f"host=127.0.0.1,port={port},discoveryEnabled=false"
    agent = (
        f"-javaagent:{find_jars('jolokia')[0]}={options},policyLocation=file:{tmp_path}/policy.xml"
    )

    def jolokia(**request):
        body = json.dumps({"mbean": f'io.mqtwin:type=Site,name="{new}"', **request}).encode()
        headers = {"Content-Type": "application/json"}
        reply = json.loads(
            fetch(urllib.request.Request(f"http://127.0.0.1:{port}/jolokia/", body, headers))
        )
        return reply["value"] if reply["status"] == 200 else reply["error"]

    def outcome():
        seen = jolokia(type="read", attribute="LastChange")
        steps.add(seen.split(":")[0])
        return not seen.startswith(("waiting", "running")) and seen

    with pytest.raises(JmsError, match="jmxFailover"):
        jms.administer(pair.process(new), BEAN, "failover")
    with (
        pair.editing(new, "activemq.xml", allowing),
        pair.editing(new, "jvm.options", lambda text: f"{text}{agent}\n"),
    ):
        pair.kill(new)
        pair.start(new)
    sent, steps = jms.send(pair.url(), queue, 5, properties={"n": 1}), set()
    pair.wait()
    assert jolokia(type="read", attribute="Depths")[f"queue://{queue}"] == 5
    page = jolokia(type="exec", operation="browse", arguments=[queue, "n = 1", -1, 3])
    assert [row["id"] for row in page] == [id_of(each) for each in sent[:3]]
    assert "start `mqtwin run watch`" in jolokia(type="exec", operation="switchover")

    config = pair.settings_with(hooks={"before": {"command": "sleep 1"}})
    with running(config, "watch"), running(config, "watch"):
        eventually(lambda: pair.full_state(new).watching.silent_seconds is not None, 30)
        with pair.suspended(old):
            jolokia(type="exec", operation="switchover")
            assert "under way" in jolokia(type="exec", operation="failover")
            assert eventually(outcome).startswith(f"refused: site {old} does not answer")
        eventually(lambda: pair.state(old).promised)
        epoch = pair.state(old).position.epoch

        assert jolokia(type="exec", operation="switchover").startswith("waiting")

        assert "Nothing was lost" in eventually(outcome)
        assert {"running", "done"} <= steps
        assert "call the standby" in jolokia(type="exec", operation="failover")
    pair.swap()
    assert (pair.state(new).position.epoch, pair.state(old).role) == (epoch + 1, Role.STANDBY)
    assert pair.status()[1]["role_changes"][-1]["cause"] == "jmx"
    assert jms.drain(pair.url(), queue) == sent
    pair.kill(new)


@pytest.mark.campaign
def test_a_lost_primary_is_replaced_through_jmx_and_a_request_that_nobody_takes_lapses(
    pair, jms, queue
):
    def last_change():
        return jms.administer(pair.process(new), BEAN, "LastChange")

    new = pair.standby
    with pair.editing(new, "activemq.xml", allowing):
        pair.kill(new)
        pair.start(new)
    sent = jms.send(pair.url(), queue, 5)
    pair.await_capture()
    with running(pair.layout.settings_file, "watch") as watcher:
        eventually(lambda: pair.full_state(new).watching.silent_seconds is not None)
        watcher.leader().suspend()
        jms.administer(pair.process(new), BEAN, "failover")
        eventually(lambda: last_change().startswith("lapsed"), 40)
        watcher.leader().resume()
        eventually(lambda: pair.full_state(new).watching.silent_seconds < 1)
        assert pair.state(pair.primary).serving

        pair.kill(pair.primary)
        jms.administer(pair.process(new), BEAN, "failover")
        eventually(lambda: "for the old primary's lease" in last_change(), 20)
        eventually(lambda: last_change().startswith(f"done: Site {new} is the primary"))
    pair.swap()
    assert jms.drain(pair.url(), queue) == sent
    pair.kill(new)
