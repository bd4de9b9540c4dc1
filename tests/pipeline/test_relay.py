"""With the relay, both sites' addresses lead to the primary."""

import contextlib
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

from mqtwin.sandbox.client import StompClient
from mqtwin.schemas.settings import split_address
from tests.rig.furnished import furnished
from tests.rig.mqtt import mqtt_session
from tests.rig.waiting import eventually


def relayed(pair):
    return sorted(pair.full_state(pair.standby).vitals.relayed or ())


def is_open(address):
    with socket.socket() as probe:
        return probe.connect_ex(split_address(address)) == 0


def test_every_protocol_is_relayed_and_a_client_with_one_address_outlives_each_change(
    pair, jms, queue
):
    def produce(client):
        sent, is_last = [], False
        while not is_last:
            is_last = changed.is_set()  # so each client also sends after the last change
            sent += client.call("send", destination=queue, count=5, rate=20)
        return sent

    protocols, changed = ["amqp", "mqtt", "stomp", "tcp"], threading.Event()
    with furnished(pair, lambda xml, _: xml):
        assert not is_open(pair.stomp(pair.standby))
        with pair.configured(relay=True, synchronous={"destinations": queue, "timeout": "60s"}):
            eventually(lambda: relayed(pair) == protocols, 30)
            pair.wait()
            code, report = pair.status()
            own = report["sites"][pair.standby]
            assert (code, own["serving"], own["failover_safe"]) == (0, False, True), report

            with StompClient(pair.stomp(pair.standby)) as client:
                client.send(f"/queue/{queue}.stomp", [b"\0 over STOMP"])
                assert [d.body for d in client.drain(f"/queue/{queue}.stomp")] == [b"\0 over STOMP"]
            amqp = f"amqp://127.0.0.1:{pair.ports[pair.standby]['amqp']}"
            sent = jms.send(amqp, f"{queue}.amqp", 3, size=2_000_000)
            assert jms.receive(amqp, f"{queue}.amqp", 3) == sent
            with mqtt_session(pair, queue, pair.standby) as (client, inbox):
                client.subscribe(queue, 1)
                assert inbox.get(timeout=30) == "subscribed"
                client.publish(queue, b"over MQTT", 1)
                assert inbox.get(timeout=30) == b"over MQTT"

            urls = [pair.url(site) for site in (pair.primary, pair.standby)]
            clients = [jms.connect(f"failover:({url})?maxReconnectDelay=100") for url in urls]
            with ThreadPoolExecutor(2) as pool, contextlib.ExitStack() as stack:
                stack.callback(changed.set)
                sending = [pool.submit(produce, client) for client in clients]
                pair.await_events(20)
                pair.switch_over()
                eventually(lambda: relayed(pair) == protocols, 30)
                pair.await_events(20)
                pair.kill(pair.primary)
                pair.fail_over()
                pair.await_events(20)
                pair.start(pair.standby)  # an old primary relays too, before it has rejoined
            each_sent = [each.result() for each in sending]
            for client in clients:
                client.call("close")

            found = jms.drain(pair.url(pair.standby), queue)
            assert len(found) == sum(map(len, each_sent))
            assert [[m for m in found if m in own] for own in map(set, each_sent)] == each_sent

        pair.reconfigure()
        eventually(lambda: not is_open(pair.stomp(pair.standby)), 30)


def test_a_port_that_cannot_be_relayed_stays_closed_and_is_reported(pair, jms):
    with pair.configured(relay=True):
        eventually(lambda: relayed(pair) == ["stomp", "tcp"], 30)
        jms.administer(pair.process(), "", "removeConnector", "stomp")

        eventually(lambda: pair.full_state(pair.standby).vitals.relay_trouble, 30)

        assert (relayed(pair), is_open(pair.stomp(pair.standby))) == (["tcp"], False)
        code, report = pair.status()
        assert (code, "no connector of that name" in report["problems"][0]) == (3, True)
        pair.kill(pair.primary)
        eventually(lambda: not is_open(pair.url(pair.standby).removeprefix("tcp://")), 10)
