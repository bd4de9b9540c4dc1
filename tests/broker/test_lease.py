"""A lone broker's lease, which the test renews in capture's place; and what opens at its start."""

import contextlib
import socket
import threading
import time
from concurrent.futures import wait

import pytest
import stomp

from mqtwin.connectors.activemq.site_client import SiteClient
from mqtwin.connectors.activemq.stomp_link import Link
from mqtwin.protocol.ledger import Epoch
from mqtwin.protocol.rivals import with_margin
from mqtwin.schemas.control import Control
from mqtwin.schemas.positions import Position
from mqtwin.schemas.settings import split_address
from tests.rig.clients import JmsError, confirmed
from tests.rig.stock import Broker, settings_of, with_elements, without_plugin
from tests.rig.waiting import eventually

LEASE_MS = 5000
LONG_LEASE_MS = 600_000
"""For a test whose site must not close."""
POLICIES = """<destinationPolicy><policyMap><policyEntries>
    <policyEntry queue="no-store" storeUsageHighWaterMark="0"/>
    <policyEntry queue="small" memoryLimit="1kb" cursorMemoryHighWaterMark="1000"/>
  </policyEntries></policyMap></destinationPolicy>"""


@pytest.fixture
def opened(tmp_path):
    broker = Broker(tmp_path / "broker", lambda xml: with_elements(xml, POLICIES))
    with broker.running(), SiteClient(settings_of(broker), "g", "east") as site:
        site.release(force=False)
        yield broker, site


def begin_leased_epoch(site, lease_ms, *, renewed):
    epoch = Epoch(1, "east", True, "00" * 32, 0, lease_ms=lease_ms, members=["west"])
    site.promote(epoch, "topic", Position(0, 0), site.state().clock if renewed else "")


def renew(site):
    site.fetch(Position(1, 0), max_bytes=0, since=site.state().clock)


def is_listening(address):
    with contextlib.suppress(OSError), socket.create_connection(split_address(address), 1):
        return True
    return False


def test_while_the_lease_has_lapsed_nothing_is_sent_delivered_or_acknowledged(opened, jms):
    """New terms give the first renewal one lease to arrive, so the connections stay meanwhile."""
    broker, site = opened
    sent = {name: jms.send(broker.url, name, 1) for name in ("pulled", "prefetched")}
    with (
        jms.connect(broker.url) as producer,
        jms.connect(f"{broker.url}?jms.prefetchPolicy.all=0", transacted=True) as puller,
        jms.connect(f"{broker.url}?jms.sendAcksAsync=false") as acker,
    ):
        acker.call("subscribe", destination="prefetched")
        puller.call("subscribe", destination="pulled")
        eventually(lambda: jms.administer(broker.process, "prefetched", "DispatchCount"))
        begin_leased_epoch(site, LONG_LEASE_MS, renewed=False)
        held = [
            producer.begin("send", destination="sent", count=1),
            puller.begin("receive", destination="pulled", count=1),
            acker.begin("receive", destination="prefetched", count=1),
        ]

        assert not wait(held, timeout=1.5).done
        assert site.depths()["queue://prefetched"] == 1
        renew(site)
        assert len(confirmed(held[0])) == 1
        assert held[1].result(60)["unconfirmed"] == sent["pulled"]
        assert confirmed(held[2]) == sent["prefetched"]


def test_the_ports_close_in_time_while_a_job_waits_for_the_store(opened, jms):
    broker, site = opened
    begin_leased_epoch(site, LEASE_MS, renewed=True)
    jms.send(broker.url, "no-store", 1, batch=0, properties={"AMQ_SCHEDULED_DELAY": 1})
    eventually(lambda: renew(site) or "Persistent store is Full" in broker.process.output(), 30)
    renew(site)
    deadline = time.monotonic() + with_margin(LEASE_MS)

    with jms.connect(broker.url) as client:
        waiting = client.begin("receive", destination="empty", count=1)
        assert is_listening(broker.stomp)
        assert "error" in waiting.result(30)
        assert not is_listening(broker.stomp)
        assert time.monotonic() < deadline
    assert not eventually(lambda: (state := site.state()).loaded is False and state, 60).serving


def test_under_a_lease_a_send_that_meets_flow_control_does_not_block_its_connection(opened):
    broker, site = opened
    begin_leased_epoch(site, LONG_LEASE_MS, renewed=True)
    receipts, other_is_confirmed = [], threading.Event()

    class Listener(stomp.ConnectionListener):
        def on_receipt(self, frame):
            receipts.append(frame.headers["receipt-id"])
            if receipts[-1] == "other":
                other_is_confirmed.set()

    client = stomp.Connection12([split_address(broker.stomp)])
    client.set_listener("", Listener())
    client.connect(wait=True)
    for name in ("small", "small", "other"):
        client.send(f"/queue/{name}", "x" * 4000, persistent="true", receipt=name)

    assert other_is_confirmed.wait(60)
    assert receipts == ["small", "other"]
    client.transport.disconnect_socket()


def test_a_peers_token_allows_only_a_request_for_a_promise(opened):
    broker, site = opened
    token = site._login_at("west").token  # both sites of these settings have one password
    with contextlib.closing(Link(broker.replication, 10)) as link:
        link.log_in("mqtwin-peer", token, None)

        def ask(verb, **fields):
            request = Control(verb, {"site": "east", **fields})
            return Control.decode(link.exchange(request.encode(), 10)).verb

        assert ask("promise", trial="true") == "done"
        assert [ask(verb) for verb in ("state", "purge", "release")] == ["refused"] * 3


def test_a_blank_store_stays_closed_and_one_that_was_in_use_opens_even_when_empty(tmp_path, jms):
    broker = Broker(tmp_path / "broker", str)
    for _ in range(2):
        with broker.running(), pytest.raises(JmsError, match="Could not connect"):
            jms.connect(broker.url)

    xml = broker.home / "activemq.xml"
    with_plugin = xml.read_text()
    xml.write_text(without_plugin(with_plugin))
    with broker.running(), jms.connect(broker.url) as client:
        jms.send(broker.url, "passing", 1)
        client.call("delete", destination="passing")
    xml.write_text(with_plugin)

    with broker.running():
        assert jms.send(broker.url, "orders", 1) == jms.drain(broker.url, "orders")
