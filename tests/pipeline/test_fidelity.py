"""What a stock client finds on the promoted standby."""

import pytest

from mqtwin.sandbox.client import StompClient
from tests.rig.clients import confirmed
from tests.rig.pair import STOPPED


def test_of_1000_sent_and_400_consumed_the_last_600_are_there(pair, jms, queue):
    sent = jms.send(pair.url(), queue, 1000, batch=0)
    assert jms.receive(pair.url(), queue, 400, batch=0) == sent[:400]
    bodies = [b"\x00%d\xff" % number for number in range(1000)]
    with StompClient(pair.stomp()) as client:
        client.send(f"/queue/{queue}.stomp", bodies, colour="red")
        client.subscribe(f"/queue/{queue}.stomp")
        first = client.receive(400)[0].headers["message-id"]

    assert pair.cli("wait", "--timeout", "2m").returncode == 0
    pair.kill(pair.primary)
    done = pair.cli("failover", "--to", pair.standby, "--yes", STOPPED)
    assert done.returncode == 0, done.stderr
    assert "NOT known to be fenced" in done.stdout
    pair.swap()

    assert jms.drain(pair.url(), queue) == sent[400:]
    with StompClient(pair.stomp()) as client:
        found = client.drain(f"/queue/{queue}.stomp")
    producer = first.rpartition(":")[0]
    assert [(each.headers["message-id"], each.headers["colour"], each.body) for each in found] == [
        (f"{producer}:{number + 1}", "red", bodies[number]) for number in range(400, 1000)
    ]


def test_every_kind_of_message_arrives_unchanged_by_delta_and_by_raw_frames(pair, jms, queue):
    odd = f'{queue}.it\'s "<script>" =ü中'
    with jms.connect(pair.url()) as client:
        by_delta = client.call("send_every_kind", destination=odd, detail="full")
        pair.wait()
        pair.kill("replay")
        by_frames = client.call("send_every_kind", destination=odd, detail="full")
    pair.disaster()

    assert len({each["class"] for each in by_delta}) == 6
    assert jms.drain(pair.url(), odd, detail="full") == by_delta + by_frames


@pytest.mark.parametrize("count", [40_000, pytest.param(200_000, marks=pytest.mark.campaign)])
def test_messages_from_10_producers_with_consumers_running_are_equal(pair, jms, queue, count):
    producers = [jms.connect(pair.url(), transacted=True) for _ in range(10)]
    consumers = [jms.connect(pair.url(), transacted=True) for _ in range(2)]
    work = {"destination": queue, "batch": 100}
    sending = [each.begin("send", count=count // 10, **work) for each in producers]
    taking = [each.begin("receive", count=count * 3 // 8, **work) for each in consumers]
    sent = [confirmed(future) for future in sending]
    consumed = {message for future in taking for message in confirmed(future)}
    for client in (*producers, *consumers):
        client.call("close")
    pair.wait()
    assert pair.ledger().fault is None
    assert pair.state(pair.standby).unknown_removes == 0
    pair.disaster()

    found = jms.drain(pair.url(), queue)
    assert len(consumed) == count * 3 // 4
    assert len(found) == count // 4
    for own in sent:
        mine = set(own)
        assert [each for each in found if each in mine] == [m for m in own if m not in consumed]


@pytest.mark.campaign
def test_a_standby_with_little_memory_drops_exactly_those_consumed(pair, jms, queue):
    with pair.editing(pair.standby, "jvm.options", lambda text: f"{text}-Xms96m\n-Xmx96m\n"):
        pair.kill(pair.standby)
        pair.start(pair.standby)
    sent = jms.send(pair.url(), queue, 50_000, batch=500, size=2048)
    pair.wait()
    with jms.connect(f"{pair.url()}?jms.prefetchPolicy.all=0", transacted=True) as holder:
        holder.call("receive", destination=queue, count=50)  # never committed
        consumed = set(jms.receive(pair.url(), queue, 7000))
    pair.wait()
    pair.disaster()

    assert consumed.isdisjoint(sent[:50])
    assert jms.drain(pair.url(), queue) == [each for each in sent if each not in consumed]
    pair.kill(pair.primary)  # its next start has the usual memory


@pytest.mark.campaign
def test_a_50_mb_message_and_a_200_mb_transaction_arrive_whole_and_in_order(pair, jms, queue):
    sent = jms.send(pair.url(), queue, 3)
    sent += jms.send(pair.url(), queue, 1, batch=0, size=50_000_000)
    sent += jms.send(pair.url(), queue, 3)
    sent += jms.send(pair.url(), queue, 200, batch=200, size=1_000_000)
    sent += jms.send(pair.url(), queue, 3)
    pair.wait()
    pair.disaster()

    assert jms.drain(pair.url(), queue, batch=10) == sent


def test_a_resend_of_a_message_that_was_compacted_away_is_suppressed(pair, jms, queue):
    both = f"failover:({pair.url()},{pair.url(pair.standby)})?randomize=false"
    pair.kill("capture")  # so that the send and its ack reach Spark together
    with jms.connect(both) as producer:
        (first,) = producer.call("send", destination=queue, count=1)
        assert jms.receive(pair.url(), queue, 1) == [first]
        with pair.suspended("compact"), pair.log() as log:
            log.append(pair.uncaptured_frames())
        pair.wait()
        assert pair.table().count(f"destination = 'queue://{queue}' and died is not null") == 2
        pair.kill(pair.primary)
        pair.fail_over()

        producer.call("resend")
        second = producer.call("send", destination=queue, count=1)

    assert jms.drain(pair.url(), queue) == second
