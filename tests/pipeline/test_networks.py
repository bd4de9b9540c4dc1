"""A replicated pair in a network of brokers."""

import contextlib

import pytest

from mqtwin.monitor.check import check
from mqtwin.monitor.verify import verify
from mqtwin.sandbox.layout import GROUP, SITES
from tests.rig.groups import more_groups
from tests.rig.stock import SHAPE, Broker, without_plugin
from tests.rig.waiting import eventually

BRIDGE = """<networkConnectors>
  <networkConnector uri="static:({url})" duplex="true">
    <dynamicallyIncludedDestinations>
      <queue physicalName="{queue}.>"/><queue physicalName="mqtwin.internal.>"/>
    </dynamicallyIncludedDestinations>
  </networkConnector>
</networkConnectors>
<persistenceAdapter>"""


@contextlib.contextmanager
def bridged(pair, url, queue):
    def with_bridge(xml):
        return xml.replace("<persistenceAdapter>", BRIDGE.format(url=url, queue=queue), 1)

    with contextlib.ExitStack() as stack:
        for site in SITES:
            stack.enter_context(pair.editing(site, "activemq.xml", with_bridge))
        stack.callback(pair.kill, *SITES)
        pair.kill(*SITES)
        pair.start(*SITES)
        yield


def test_a_bridge_loses_nothing_and_a_standby_bridges_only_once_promoted(
    pair, jms, queue, tmp_path
):
    def third_xml(xml):
        return without_plugin(xml).replace('brokerName="east"', 'brokerName="third"')

    with (
        Broker(tmp_path / "third", third_xml).running() as third,
        bridged(pair, third.url, queue),
        jms.connect(third.url) as wildcard,
    ):
        wildcard.call("subscribe", destination="mqtwin.internal.>")

        outward = jms.send(pair.url(), f"{queue}.out", 50)
        assert jms.receive(third.url, f"{queue}.out", 50) == outward
        with jms.connect(pair.url()) as demand:
            demand.call("subscribe", destination=f"{queue}.in")
            jms.send(third.url, f"{queue}.in", 3)
            eventually(lambda: pair.depths(pair.primary).get(f"queue://{queue}.in") == 3)
        paths = paths_in(jms, pair.url(), f"{queue}.in")
        eventually(lambda: pair.depths(pair.primary)[f"queue://{queue}.out"] == 0)
        pair.wait()
        assert pair.depths(pair.standby)[f"queue://{queue}.out"] == 0
        assert f"({pair.standby})" not in third.process.output()
        failed = [each.text for each in check(pair.settings, GROUP) if each.level == "failed"]
        assert [text.split()[0] for text in failed] == ["brokerName"]

        with jms.connect(pair.url()) as demand:
            demand.call("subscribe", destination=f"{queue}.crossing")
            pair.await_capture()
            pair.kill("capture")
            crossing = jms.send(third.url, f"{queue}.crossing", 20)
            eventually(lambda: pair.depths(pair.primary)[f"queue://{queue}.crossing"] == 20)
            pair.kill(pair.primary)
        pair.fail_over()
        pair.start("capture")
        assert jms.receive(pair.url(), f"{queue}.crossing", 20) == crossing
        assert paths_in(jms, pair.url(), f"{queue}.in") == paths
        assert len(paths) == 3
        assert "null" not in paths
        later = jms.send(pair.url(), f"{queue}.later", 5)
        assert jms.receive(third.url, f"{queue}.later", 5) == later
        assert f"({pair.primary})" in third.process.output()
        assert wildcard.call("receive_rest", destination="mqtwin.internal.>") == []


@pytest.mark.campaign
def test_two_bridged_pairs_each_replicate_their_own_end(pair, jms, queue):
    with more_groups(pair, {queue: SHAPE}, primary=pair.standby) as brokers:
        other = brokers[queue][pair.standby]
        with bridged(pair, other.url, queue), jms.connect(other.url) as demand:
            demand.call("subscribe", destination=f"{queue}.out")
            sent = jms.send(pair.url(), f"{queue}.out", 50)
            eventually(lambda: pair.depths(pair.primary)[f"queue://{queue}.out"] == 0)
        pair.start(*SITES)
        eventually(lambda: pair.state(pair.primary).serving)

        for group in (GROUP, queue):
            assert [each.is_equal for each in verify(pair.settings, group)] == [True]
        assert pair.depths(pair.standby)[f"queue://{queue}.out"] == 0
        assert jms.drain(other.url, f"{queue}.out") == sent


def paths_in(jms, url, queue):
    with jms.connect(url) as client:
        return client.call("browse", destination=queue, detail="path")
