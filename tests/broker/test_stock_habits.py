"""What a primary does as a stock broker would, with no pipeline behind it."""

import signal

import pytest

from mqtwin.connectors.activemq.site_client import SiteClient
from mqtwin.sandbox.shape import Shape
from mqtwin.schemas.positions import Position
from tests.rig.stock import (
    Broker,
    confirm_all,
    lone_primary,
    promote,
    reopen,
    settings_of,
    with_greeter,
    with_policies,
)
from tests.rig.waiting import eventually


def test_a_bean_that_connects_in_process_waits_until_the_site_opens(tmp_path, jms):
    broker = Broker(tmp_path / "b", with_greeter, shape=Shape())
    with broker.running(jms.agent), SiteClient(settings_of(broker), "g", "east") as site:
        eventually(lambda: "a vm:// client waits" in broker.process.output())

        promote(broker, site)

        eventually(lambda: site.depths().get("queue://greetings") == 1)
        assert "Exception" not in broker.process.output()


@pytest.mark.parametrize("strategy", ["COMMIT", "ROLLBACK"])
def test_recovered_transactions_are_purged_as_the_store_is_told(tmp_path, jms, strategy):
    def edit(xml):
        return xml.replace("<kahaDB ", f'<kahaDB purgeRecoveredXATransactionStrategy="{strategy}" ')

    with lone_primary(tmp_path, edit) as (broker, site):
        order = jms.send(broker.url, "orders", 1)
        with jms.connect(broker.url, xa=True) as client:
            client.call("xa", step="start", name="x")
            client.call("receive", destination="orders", count=1)
            receipt = client.begin("send", destination="receipts", count=1).result(60)
            client.call("xa", step="prepare", name="x")

    with broker.running(), site:
        reopen(site)
        with jms.connect(broker.url, xa=True) as manager:
            assert manager.call("xa", step="recover") == []
        found = [jms.drain(broker.url, each) for each in ("orders", "receipts")]
        assert found == ([[], receipt["unconfirmed"]] if strategy == "COMMIT" else [order, []])


def test_recovered_transactions_reach_cursors_that_do_not_read_the_store(tmp_path, jms):
    policies = """
      <policyEntry queue=">"><pendingQueuePolicy><fileQueueCursor/></pendingQueuePolicy>
      </policyEntry>
      <policyEntry topic="news"><pendingDurableSubscriberPolicy><vmDurableCursor/>
      </pendingDurableSubscriberPolicy></policyEntry>"""
    with lone_primary(tmp_path, lambda xml: with_policies(xml, policies)) as (broker, site):
        jms.subscribe(broker.url, "topic://news", "reader")
        expected = {name: jms.send(broker.url, name, 2) for name in ("orders", "topic://news")}
        with jms.connect(f"{broker.url}?jms.prefetchPolicy.all=0", xa=True) as client:
            client.call("xa", step="start", name="takes")
            client.call("receive", destination="orders", count=1)
            client.call("xa", step="prepare", name="takes")
            client.call("xa", step="start", name="sends")
            for name, ids in expected.items():
                sending = client.begin("send", destination=name, count=1)
                ids += sending.result(60)["unconfirmed"][-1:]
            client.call("xa", step="prepare", name="sends")

    with broker.running(), site:
        reopen(site)
        with jms.connect(broker.url, xa=True) as manager:
            manager.call("xa", step="rollback", name="takes")
            manager.call("xa", step="commit", name="sends")
        assert sorted(jms.drain(broker.url, "orders")) == sorted(expected["orders"])
        jms.expect_rest(expected["topic://news"], broker.url, "topic://news", "reader")


def test_sends_that_ask_for_no_answer_share_syncs_and_keep_their_place(tmp_path, jms):
    def edit(xml):
        xml = xml.replace("<systemUsage>\n        <m", '<systemUsage sendFailIfNoSpace="true"><m')
        return with_policies(xml, '<policyEntry queue="small" memoryLimit="100kb"/>')

    with (
        lone_primary(tmp_path, edit) as (broker, site),
        jms.connect(f"{broker.url}?jms.useAsyncSend=true") as client,
    ):
        sent = client.call("send_answered", destination="q", size=10)
        start = confirm_all(site)
        broker.process.leader().send_signal(signal.SIGSTOP)  # so that they arrive together
        sent += client.call("send", destination="q", count=300, size=10)
        broker.process.leader().send_signal(signal.SIGCONT)
        sent += client.call("send_answered", destination="q", size=10)
        assert site.barrier().position == Position(1, start.sequence + 301)
        assert len(site.fetch(start)[1]) < 100, "each frame stands for one sync"

        sent += client.call("send", destination="q", count=5, size=10)
        sent += client.call("send", destination="q", count=1, size=10, persistent=False)
        assert client.call("receive", destination="q", count=len(sent)) == sent
        last = client.call("send", destination="q", count=1)  # which no later request pushes on
        assert client.call("receive", destination="q", count=1) == last

        many = client.call("send", destination="small", count=1000)
        many += client.call("send_answered", destination="small")
        assert jms.receive(broker.url, "small", len(many), batch=10) == many
