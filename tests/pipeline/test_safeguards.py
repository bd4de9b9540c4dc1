"""Synchronous destinations, the outbox's cap, flow control, and a standby's full disk."""

import os
import shutil
from concurrent.futures import wait

import pytest

from mqtwin.operations.reseed import reseed
from mqtwin.sandbox.layout import GROUP
from tests.rig.clients import JmsError, confirmed
from tests.rig.proxy import Proxy
from tests.rig.waiting import eventually

MEGABYTE = 1_000_000


def problems(pair):
    return " ".join(pair.status()[1]["problems"])


def test_every_confirmed_synchronous_send_and_commit_outlives_the_primary(pair, jms, queue):
    with pair.configured(synchronous={"destinations": f"{queue}.>"}):
        batches = (0, 0, 0, 10)
        clients = [jms.connect(pair.url(), transacted=batch > 0) for batch in batches]
        sending = [
            client.begin("send", destination=f"{queue}.{number}", count=10**6, batch=batch)
            for number, (client, batch) in enumerate(zip(clients, batches, strict=True))
        ]
        start = pair.state(pair.primary).position.sequence
        eventually(lambda: pair.state(pair.primary).position.sequence > start + 2000)
        pair.sandbox.processes["capture"].leader().suspend()
        pair.state(pair.primary)
        pair.kill("capture", pair.primary)
        pair.fail_over()
        assert pair.state(pair.primary).rules == pair.settings.groups[GROUP].rules

    pair.start("capture")
    for number, future in enumerate(sending):
        sent = future.result(60)["confirmed"]
        assert jms.drain(pair.url(), f"{queue}.{number}")[: len(sent)] == sent != []


def test_on_a_timeout_the_client_fails_or_goes_on_with_an_alarm(pair, jms, queue):
    rule = {"destinations": [queue, f"Consumer.*.VirtualTopic.{queue}"], "timeout": "1s"}
    with pair.configured(synchronous=rule), jms.connect(pair.url(), xa=True) as manager:
        jms.administer(pair.process(), "", "addQueue", f"Consumer.A.VirtualTopic.{queue}")
        pair.kill("capture")
        jms.send(pair.url(), f"{queue}.other", 5, batch=0)
        for target, batch in ((queue, 0), (queue, 1), (f"topic://VirtualTopic.{queue}", 0)):
            with pytest.raises(JmsError, match="Kafka has not confirmed"):
                jms.send(pair.url(), target, 1, batch=batch)
        with pytest.raises(JmsError, match="Kafka has not confirmed"):
            jms.send(pair.url(), queue, 1, batch=1, properties={"AMQ_SCHEDULED_DELAY": 1})
        with pytest.raises(JmsError, match="was not stored"):
            jms.send(pair.url(), queue, 1, batch=0)
        manager.call("xa", step="start", name=queue)
        manager.call("send", destination=queue, count=1)
        with pytest.raises(JmsError, match="Kafka has not confirmed"):
            manager.call("xa", step="prepare", name=queue)
        pair.start("capture")
        pair.await_capture()
        manager.call("xa", step="rollback", name=queue)
        jms.send(pair.url(), f"{queue}.other", 12, size=MEGABYTE)  # more than a seed sends ahead
        pair.kill("capture")
        reseed(pair.settings, GROUP)
        with pytest.raises(JmsError, match="Kafka has not confirmed"):
            jms.send(pair.url(), f"topic://VirtualTopic.{queue}", 1, batch=0)
        pair.start("capture")
        pair.wait()
        assert pair.depths(pair.primary)[f"queue://{queue}"] == 3

    with pair.configured(synchronous={**rule, "on_timeout": "continue"}):
        pair.kill("capture")
        jms.send(f"{pair.url()}?jms.producerWindowSize=10000", queue, 500, batch=0)
        assert "are NOT confirmed" in problems(pair)
        pair.start("capture")
        pair.wait()
        assert "are NOT confirmed" not in problems(pair)


def test_frames_are_not_held_for_company_while_a_client_waits(pair, jms, queue):
    with (
        pair.configured(synchronous={"destinations": queue, "timeout": "4s"}),
        jms.connect(pair.url()) as client,
        pair.site(pair.primary) as site,
    ):
        client.call("send", destination=queue, count=1)
        after = pair.await_capture()
        pair.kill("capture")
        sending = client.begin("send", destination=queue, count=1)

        _, frames = site.fetch(after, gather_seconds=5, wait_seconds=5)

        assert (len(frames), sending.done()) == (1, False)
        pair.start("capture")


def test_a_send_that_met_the_brokers_own_flow_control_still_waits_for_kafka(pair, jms, queue):
    policy = f"""<destinationPolicy><policyMap><policyEntries>
        <policyEntry queue="{queue}" memoryLimit="50kb" cursorMemoryHighWaterMark="1000"/>
      </policyEntries></policyMap></destinationPolicy><plugins>"""
    with pair.editing(pair.primary, "activemq.xml", lambda xml: xml.replace("<plugins>", policy)):
        pair.kill(pair.primary)
        pair.start(pair.primary)
    with (
        pair.configured(synchronous={"destinations": queue, "timeout": "2s"}),
        jms.connect(pair.url()) as producer,
    ):
        jms.administer(pair.process(), "", "addQueue", queue)
        sending = producer.begin("send", destination=queue, count=1000)
        eventually(lambda: jms.administer(pair.process(), queue, "BlockedSends"), 30)
        held = pair.depths(pair.primary)[f"queue://{queue}"]
        pair.kill("capture")

        taken = jms.receive(pair.url(), queue, held + 1, batch=0)

        reply = sending.result(60)
    assert "Kafka has not confirmed" in reply["error"]
    assert reply["confirmed"] == taken[:held]


def test_past_the_outboxs_cap_producers_wait_or_the_stream_breaks_and_all_ends_equal(
    pair, jms, queue
):
    big = {"destination": queue, "count": 50, "batch": 1, "size": MEGABYTE, "rate": 25}
    with (
        pair.configured(outbox={"max_size": "32MB", "when_full": "block"}),
        jms.connect(pair.url(), transacted=True) as producer,
    ):
        pair.kill("kafka")
        sending = producer.begin("send", **big)
        eventually(lambda: pair.state(pair.primary).position and "producers wait" in problems(pair))
        taken = jms.receive(pair.url(), queue, 5, batch=1)
        assert not sending.done()
        assert pair.depths(pair.primary)[f"queue://{queue}"] < 40
        pair.start("kafka")
        sent = confirmed(sending)
        assert taken + pair.drain_both(jms, queue, batch=5) == sent

    with pair.configured(outbox={"max_size": "32MB"}):
        pair.kill("kafka")
        sent = jms.send(pair.url(), **big)
        assert "gave up its outbox" in problems(pair)
        pair.kill(pair.primary)
        pair.start("kafka", pair.primary)
        eventually(lambda: "gave up its outbox" in str(pair.ledger().fault), 120)
        assert pair.status()[1]["outbox"]["bytes"] == 0
        assert pair.cli("failover", "--to", pair.standby, "--yes").returncode == 4
        assert pair.cli("reseed", "--yes").returncode == 0
        assert pair.drain_both(jms, queue, batch=5) == sent

        pair.await_capture()  # of the last ack, which would be given up too
        pair.kill("capture")
        sent = jms.send(pair.url(), queue, 10)
        assert pair.cli("purge-outbox", pair.primary, "--yes").returncode == 4
        purged = pair.cli("purge-outbox", pair.primary, "--yes", "--accept-data-loss")
        assert purged.stdout.startswith("10 events were given up")
        assert pair.status()[1]["verdict"] == "halted"
        pair.start("capture")
        assert pair.cli("reseed", "--yes").returncode == 0
        assert pair.drain_both(jms, queue) == sent


def test_producers_slow_down_for_a_slow_standby_and_run_free_without_it(pair, jms, queue):
    def is_paced():
        with pair.site(pair.primary) as site:
            return site.state().vitals.paced

    with (
        pair.configured(flow_control={"max_events": 100, "rate": 5}),
        jms.connect(pair.url()) as client,
    ):
        pair.kill("replay")
        jms.send(pair.url(), queue, 200)
        eventually(is_paced)
        assert client.begin("send", destination=queue, count=6).result(60)["seconds"] > 0.9
        assert "flow control slows" in problems(pair)
        sending = client.begin("send", destination=queue, count=2000)  # at that pace, minutes
        pair.await_capture()

        pair.kill(pair.standby)

        assert len(sending.result(60)["confirmed"]) == 2000
        assert not is_paced()


def test_a_standby_whose_disk_fills_resumes_unaided(pair, jms, queue):
    ballast = pair.layout.home_of(pair.standby) / "ballast"
    least = shutil.disk_usage(ballast.parent).free - (1 << 30)
    bean = f'<property name="minFreeBytes" value="{least}"/></bean>'
    with pair.editing(pair.standby, "activemq.xml", lambda xml: xml.replace("</bean>", bean)):
        pair.kill(pair.standby)
        pair.start(pair.standby)
    try:
        with ballast.open("wb") as file:
            os.posix_fallocate(file.fileno(), 0, 2 << 30)
        sent = jms.send(pair.url(), queue, 100)
        pair.await_delta()
        assert "free some space there" in problems(pair)
        assert pair.cli("wait", "--timeout", "1s").returncode == 3
    finally:
        ballast.unlink()
    assert pair.drain_both(jms, queue) == sent


def test_stale_settings_weaken_no_safeguard_and_reconfigure_does(pair, jms, queue):
    stale = pair.settings_with()
    with pair.configured(synchronous={"destinations": queue, "timeout": "1s"}):
        strict = pair.settings.groups[GROUP].rules
    captured = pair.cli("run", "capture", "--once", config=stale)
    assert "mqtwin reconfigure" in captured.stderr
    with pytest.raises(JmsError, match="Kafka has not confirmed"):
        jms.send(pair.url(), queue, 1, batch=0)

    pair.start("capture")
    pair.disaster()
    assert pair.state(pair.primary).rules == strict

    done = pair.cli("reconfigure", "--yes")
    assert (done.returncode, "on_timeout: from fail to none" in done.stdout) == (0, True)
    assert pair.state(pair.primary).rules == {}


def test_no_resend_of_concurrent_senders_is_answered_before_kafka_has_it(pair, jms, queue):
    with (
        pair.configured(synchronous={"destinations": queue, "timeout": "60s"}),
        Proxy(pair.url().removeprefix("tcp://")) as link,
    ):
        url = f"failover:(tcp://{link.address})?maxReconnectDelay=50"
        clients = [jms.connect(url) for _ in range(8)]
        pair.kill("capture")
        sending = [client.begin("send", destination=queue, count=1) for client in clients]
        eventually(lambda: pair.depths(pair.primary).get(f"queue://{queue}") == len(clients))
        with link.severed():
            pass
        eventually(lambda: link.connections >= 2 * len(clients))

        assert not wait(sending, timeout=2).done
        pair.start("capture")
        sent = [each for future in sending for each in confirmed(future)]
        assert sorted(jms.drain(pair.url(), queue)) == sorted(sent)
        for client in clients:
            client.call("close")
