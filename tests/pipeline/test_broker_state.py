"""Every durable thing that a broker holds, as a stock client sees it after a failover.

The first ten are the acceptance tests of replication for ActiveMQ.
"""

import time

import pytest

from mqtwin.sandbox.client import StompClient
from mqtwin.schemas import tables
from mqtwin.schemas.control import INTERNAL
from mqtwin.schemas.versions import ActiveMq
from tests.rig.clients import JmsError, id_of
from tests.rig.furnished import furnished
from tests.rig.mqtt import mqtt_session
from tests.rig.stock import SHAPE
from tests.rig.story import Stories
from tests.rig.waiting import eventually

story = Stories()
DAY_MS = 86_400_000
FULL = {"detail": "full"}


@pytest.fixture(scope="module")
def after_failover(shared_pair, jms, request):
    pair = shared_pair
    with furnished(pair):
        story.begin(pair, jms, {item.name for item in request.session.items})
        pair.wait()
        rehearsal = pair.cli("rehearse", pair.standby)
        pair.disaster()
        yield rehearsal
    pair.heal()


def test_a_standby_with_all_of_this_passes_its_rehearsal(after_failover):
    assert after_failover.returncode == 0, after_failover.stdout + after_failover.stderr


def ids(messages):
    return [each["id"] if isinstance(each, dict) else id_of(each) for each in messages]


def on_standby(pair, name):
    pair.wait()
    return pair.depths(pair.standby).get(name if "://" in name else f"queue://{name}")


@story
def test_acceptance_01_a_created_queue_is_there_empty_with_its_policy(pair, jms, name):
    jms.administer(pair.process(), "", "addQueue", f"tuned.{name}")
    yield
    assert jms.administer(pair.process(), f"tuned.{name}", "QueueSize") == 0
    assert jms.administer(pair.process(), f"tuned.{name}", "MaxPageSize") == 333


@story
def test_acceptance_02_a_policy_changed_at_run_time_is_in_force(pair, jms, name):
    for each in (f"changed.{name}", name):
        jms.send(pair.url(), each, 1)
    jms.administer(pair.process(), f"changed.{name}", "policy", 444)
    jms.administer(pair.process(), name, "MemoryLimit", {"long": 7_000_000})
    yield
    pair.kill(pair.primary)  # they outlast a restart too
    pair.start(pair.primary)
    jms.send(pair.url(), f"changed.{name}.new", 1)
    assert jms.administer(pair.process(), f"changed.{name}", "MaxPageSize") == 444
    assert jms.administer(pair.process(), f"changed.{name}.new", "MaxPageSize") == 444
    assert jms.administer(pair.process(), name, "MemoryLimit") == 7_000_000


@story
def test_acceptance_03_a_send_is_present_and_after_its_ack_gone(pair, jms, name):
    jms.send(pair.url(), name, 1, batch=0)
    assert on_standby(pair, name) == 1
    jms.receive(pair.url(), name, 1, batch=0)
    assert on_standby(pair, name) == 0
    yield
    assert jms.drain(pair.url(), name) == []


@story
def test_acceptance_04_a_durable_subscription_has_what_was_published(pair, jms, name):
    jms.subscribe(pair.url(), f"topic://{name}", name)
    sent = jms.send(pair.url(), f"topic://{name}", 3, batch=0, **FULL)
    yield
    jms.expect_rest(sent, pair.url(), f"topic://{name}", name, **FULL)


@story
def test_acceptance_05_each_subscription_keeps_its_own_place(pair, jms, name):
    topic, taken = f"topic://{name}", {f"{name}.all": 100, f"{name}.some": 40, f"{name}.none": 0}
    for subscription in taken:
        jms.subscribe(pair.url(), topic, subscription)
    sent = jms.send(pair.url(), topic, 100)
    for subscription, count in taken.items():
        assert jms.rest(pair.url(), topic, subscription, least=count, count=count) == sent[:count]
    yield
    for subscription, count in taken.items():
        jms.expect_rest(sent[count:], pair.url(), topic, subscription)


@story
def test_acceptance_06_virtual_and_composite_copies_are_there_once_each(pair, jms, name):
    consumers = [f"Consumer.{each}.VirtualTopic.{name}" for each in "AB"]
    for each in consumers:
        jms.administer(pair.process(), "", "addQueue", each)
    targets = {
        f"topic://VirtualTopic.{name}": consumers,
        "split.both": ["split.both.a", "split.both.b"],
        "split.one": ["split.one.a", "split.one.b"],
    }

    def send():
        return {each: jms.send(pair.url(), each, 5, properties={"n": 1}) for each in targets}

    before = send()
    yield
    after = send()
    for source, queues in targets.items():
        for each in queues:
            assert jms.drain(pair.url(), each) == before[source] + after[source]


@story
def test_acceptance_07_expiry_gives_one_dead_letter_and_keeps_its_time(pair, jms, name):
    short, long = f"dying.{name}", f"dying.{name}.long"
    pair.kill("replay")
    dead = jms.send(pair.url(), short, 1, ttl=2000)
    living = jms.send(pair.url(), long, 1, ttl=DAY_MS, **FULL)
    resume_at = time.monotonic() + 10
    eventually(lambda: pair.depths(pair.primary).get(f"queue://DLQ.{short}"))
    eventually(lambda: time.monotonic() > resume_at)
    pair.start("replay")
    yield
    assert jms.drain(pair.url(), short) == []
    assert jms.drain(pair.url(), f"DLQ.{short}") == dead
    assert jms.drain(pair.url(), long, **FULL) == living


@story
def test_acceptance_08_a_purge_removes_the_same_messages(pair, jms, name):
    jms.send(pair.url(), f"{name}.all", 500)
    sent = jms.send(pair.url(), name, 30)
    jms.administer(pair.process(), f"{name}.all", "purge")
    if SHAPE.activemq == ActiveMq.V6_3:
        jms.administer(pair.process(), name, "purge", {"long": 10})
    else:  # which purges only a whole queue
        jms.administer(pair.process(), name, "removeMatchingMessages", "JMSPriority >= 0", 10)
    yield
    assert jms.drain(pair.url(), f"{name}.all") == []
    assert jms.drain(pair.url(), name) == sent[10:]


@story
def test_acceptance_09_open_work_is_invisible_and_prepared_work_can_be_ended(pair, jms, name):
    url, work = f"{pair.url()}?jms.prefetchPolicy.all=0", {}
    unfinished = jms.connect(url, transacted=True)
    unfinished.call("send", destination=name, count=5)
    for outcome in ("commit", "rollback"):
        own = f"{name}.{outcome}"
        jms.subscribe(url, f"topic://{own}", own)
        taken = jms.send(url, f"{own}.in", 3)
        with jms.connect(url, xa=True) as client:
            client.call("xa", step="start", name=own)
            client.call("receive", destination=f"{own}.in", count=2)
            made = [
                client.begin("send", destination=each, count=2).result(60)["unconfirmed"]
                for each in (own, f"topic://{own}")
            ]
            client.call("xa", step="prepare", name=own)
        work[outcome] = taken, made
    yield
    assert jms.drain(pair.url(), name) == []
    with jms.connect(pair.url(), xa=True) as manager:
        assert sorted(manager.call("xa", step="recover")) == [f"{name}.{each}" for each in work]
        for outcome, (taken, made) in work.items():
            own, kept = f"{name}.{outcome}", outcome == "commit"
            assert jms.drain(pair.url(), own) == []
            assert jms.drain(pair.url(), f"{own}.in") == taken[2:]
            manager.call("xa", step=outcome, name=own)
            # No drain: a stock queue too lets a new send overtake a recovered transaction's.
            jms.expect_rest(made[0] * kept, pair.url(), own)
            jms.expect_rest(made[1] * kept, pair.url(), f"topic://{own}", own)
            jms.expect_rest(taken[:2] * (not kept), pair.url(), f"{own}.in")
        assert manager.call("xa", step="recover") == []


@story
def test_acceptance_10_nothing_echoes_from_a_standby(pair, jms, name):
    with pair.log() as log:
        start = log.extent().high
        jms.send(pair.url(), name, 100)
        pair.wait()
        end, quiet_until = log.extent().high, time.monotonic() + 3
        eventually(lambda: time.monotonic() > quiet_until)
        assert {entry.header.kind for entry in log.read(end, log.extent().high)} <= {"heartbeat"}
        recent = [entry.header for entry in log.read(start, end)]
        assert {each.site for each in recent if each.kind == "frame"} == {pair.primary}
    yield


@story
def test_a_policy_that_is_also_a_service_is_carried(pair, jms, name):
    yield
    sent = jms.send(pair.url(), f"topic://recalled.{name}", 2, batch=0, persistent=False)
    jms.expect_rest(sent[1:], pair.url(), f"topic://recalled.{name}?consumer.retroactive=true")


@story
def test_what_jmx_removes_from_an_absent_subscriber_stays_removed(pair, jms, name):
    topic = f"topic://{name}"
    jms.subscribe(pair.url(), topic, name)
    first, second, third = jms.send(pair.url(), topic, 3)
    subscription = (
        f"org.apache.activemq:type=Broker,brokerName={pair.primary},destinationType=Topic,"
        f"destinationName={name},endpoint=Consumer,clientId={name},"
        f"consumerId=Durable({name}_{name})"
    )
    jms.administer(pair.process(), subscription, "removeMessage", *ids([second]))
    yield
    jms.expect_rest([first, third], pair.url(), topic, name)


@story
def test_jmx_remove_move_copy_and_retry(pair, jms, name):
    source, process = f"dying.{name}", pair.process()
    sent = jms.send(pair.url(), source, 4)
    removed, moved, copied, _ = ids(sent)
    assert jms.administer(process, source, "removeMessage", removed)
    assert jms.administer(process, source, "moveMessageTo", moved, f"{name}.moved")
    assert jms.administer(process, source, "copyMessageTo", copied, f"{name}.copied")
    poison = jms.send(pair.url(), f"{source}.retry", 1)
    reject(pair, jms, f"{source}.retry", 1)
    eventually(lambda: pair.depths(pair.primary).get(f"queue://DLQ.{source}.retry"))
    assert jms.administer(process, f"DLQ.{source}.retry", "retryMessages") == 1
    yield
    assert jms.drain(pair.url(), source) == sent[2:]
    assert jms.drain(pair.url(), f"{name}.moved") == sent[1:2]
    assert jms.drain(pair.url(), f"{name}.copied") == sent[2:3]
    assert jms.drain(pair.url(), f"{source}.retry") == poison
    assert jms.drain(pair.url(), f"DLQ.{source}.retry") == []


def reject(pair, jms, destination, times, redeliveries=0):
    policy = "jms.redeliveryPolicy"
    options = f"{policy}.maximumRedeliveries={redeliveries}&{policy}.initialRedeliveryDelay=0"
    with jms.connect(f"{pair.url()}?{options}&{policy}.redeliveryDelay=0", True) as client:
        for _ in range(times):
            client.call("receive", destination=destination, count=1)
            client.call("rollback")


@story
def test_a_poison_message_is_one_dead_letter(pair, jms, name):
    by_client, by_broker = f"dying.{name}", f"dying.retried.{name}"
    sent = {each: jms.send(pair.url(), each, 1) for each in (by_client, by_broker)}
    reject(pair, jms, by_client, 3, redeliveries=2)
    reject(pair, jms, by_broker, 3)
    eventually(lambda: pair.depths(pair.primary).get(f"queue://DLQ.{by_broker}"))
    yield
    for each, poison in sent.items():
        assert jms.drain(pair.url(), each) == []
        assert jms.drain(pair.url(), f"DLQ.{each}") == poison


@story
def test_priorities_keep_their_order(pair, jms, name):
    sent = jms.send(pair.url(), f"ranked.{name}", 10_000, priority="each", size=10, **FULL)
    taken = ids(jms.receive(pair.url(), f"ranked.{name}", 5000))
    yield
    left = set(ids(sent)) - set(taken)
    found = jms.receive(pair.url(), f"ranked.{name}", 5000, **FULL)
    # KahaDB has three orders: high, default and low. Within one, it sorts a page at a time.
    assert set(ids(found)) == left
    tiers = [(each["priority"] > 4) - (each["priority"] < 4) for each in found]
    assert tiers == sorted(tiers, reverse=True)
    for priority in range(10):
        expected = [each for each in sent if each["priority"] == priority and each["id"] in left]
        assert [each for each in found if each["priority"] == priority] == expected


@story
def test_subscriptions_that_leave_return_change_select_and_match_wildcards(pair, jms, name):
    url, topic = pair.url(), f"topic://{name}.a"
    jms.subscribe(url, topic, f"{name}.back")
    jms.send(url, topic, 3)
    with jms.connect(url, client_id=f"{name}.back") as client:
        client.call("unsubscribe", subscription=f"{name}.back")
    jms.subscribe(url, topic, f"{name}.back")
    jms.subscribe(url, topic, f"{name}.picky", "n = 1")
    jms.subscribe(url, topic, f"{name}.changed", "n = 1")
    jms.subscribe(url, f"topic://{name}.>", f"{name}.wild")
    ones = jms.send(url, topic, 2, properties={"n": 1})
    jms.subscribe(url, topic, f"{name}.changed", "n = 2")
    twos = jms.send(url, topic, 2, properties={"n": 2})
    others = jms.send(url, f"topic://{name}.b", 2)
    yield
    url = pair.url()
    later = jms.send(url, topic, 1, properties={"n": 2})
    jms.expect_rest(ones + twos + later, url, topic, f"{name}.back")
    jms.expect_rest(ones, url, topic, f"{name}.picky", selector="n = 1")
    jms.expect_rest(twos + later, url, topic, f"{name}.changed", selector="n = 2")
    every = ones + twos + others + later
    wild = jms.rest(url, f"topic://{name}.>", f"{name}.wild", least=len(every))
    assert sorted(wild) == sorted(every)


@story
def test_a_subscriber_that_returns_after_its_publisher_gets_each_message_once(pair, jms, name):
    sources = {name: f"topic://{name}.known", f"{name}-all": f"topic://{name}.new.>"}
    jms.send(pair.url(), f"topic://{name}.new.old", 1)  # so that the store holds the wildcard
    for subscription, source in sources.items():
        jms.subscribe(pair.url(), source, subscription)
    yield
    for subscription, source in sources.items():
        topic = source.replace(">", "one")
        sent = jms.send(pair.url(), topic, 150)  # more than a prefetch
        with jms.connect(pair.url(), client_id=subscription, transacted=True) as client:
            asked = {"destination": source, "subscription": subscription}
            first = client.begin("receive", count=4, **asked).result()["unconfirmed"]
            sent += jms.send(pair.url(), topic, 1)
            later = client.begin("receive_rest", least=len(sent) - 4, **asked).result()
            assert first + later["unconfirmed"] == sent
            client.call("commit")


@story
def test_an_unattended_consumer_queue_still_collects_and_a_deleted_one_is_gone(pair, jms, name):
    kept, deleted = (f"Consumer.{each}.VirtualTopic.{name}" for each in "AB")
    assert jms.rest(pair.url(), kept, quiet_ms=1) == []
    jms.send(pair.url(), deleted, 3)
    assert on_standby(pair, deleted) == 3
    jms.administer(pair.process(), "", "removeQueue", deleted)
    yield
    sent = jms.send(pair.url(), f"topic://VirtualTopic.{name}", 3)
    assert jms.drain(pair.url(), kept) == sent
    assert f"queue://{deleted}" not in pair.depths(pair.primary)


@story
def test_what_is_not_durable_leaves_no_trace(pair, jms, name):
    sent = jms.send(pair.url(), name, 3)
    before = pair.wait()
    with jms.connect(pair.url()) as client:
        client.call("send", destination="temporary", count=3)
        client.call("send", destination=name, count=3, persistent=False)
        assert client.call("browse", destination=name)[:3] == sent
    pair.wait()
    since = f"{tables.VIEWS['history']} and {tables.after(before)}"
    # The broker gives even a temporary queue a mirror topic in its store, for as long as it lives.
    rows = [
        row for rows in pair.table().scan("kind, destination", since) for row in rows.to_pylist()
    ]
    assert sorted(row["kind"] for row in rows) == ["create", "delete"]
    assert all(row["destination"].startswith("topic://Mirror.ID:") for row in rows)
    assert not [each for each in pair.depths(pair.standby) if "Advisory" in each or "ID:" in each]
    yield
    assert jms.drain(pair.url(), name) == sent


@story
def test_asynchronous_sends_lazy_acks_groups_and_mirrored_queues(pair, jms, name):
    jms.subscribe(pair.url(), f"topic://Mirror.{name}", name)
    grouped = {"properties": {"JMSXGroupID": "g"}, "batch": 0, **FULL}
    sent = jms.send(f"{pair.url()}?jms.useAsyncSend=true", name, 300, **grouped)
    for options, mode in (("", {"dups_ok": True}), ("?jms.optimizeAcknowledge=true", {})):
        with jms.connect(pair.url() + options, **mode) as client:
            client.call("receive", destination=name, count=100)
    left = pair.depths(pair.primary)[f"queue://{name}"]
    assert 100 <= left < 300
    yield
    assert len(jms.rest(pair.url(), f"topic://Mirror.{name}", name, least=300)) == 300
    assert ids(jms.drain(pair.url(), name, **FULL)) == ids(sent[-left:])


@story
def test_amqp_mqtt_and_stomp_clients_read_back_their_own(pair, jms, name):
    def amqp():
        return f"amqp://127.0.0.1:{pair.ports[pair.primary]['amqp']}"

    by_amqp = jms.send(amqp(), f"{name}.amqp", 10, batch=0, properties={"n": 5}, **FULL)
    assert ids(jms.receive(amqp(), f"{name}.amqp", 4, batch=0)) == ids(by_amqp[:4])
    with StompClient(pair.stomp()) as client:
        client.send(f"/queue/{name}", [b"one", b"\0two"])
    with mqtt_session(pair, name) as (client, inbox):
        client.subscribe(f"{name}/+", qos=1)
        assert inbox.get(timeout=30) == "subscribed"
    with mqtt_session(pair, f"{name}-publisher") as (client, _):
        for payload in (b"a", b"b"):
            client.publish(f"{name}/x", payload, qos=1).wait_for_publish(30)
    yield
    found = jms.rest(amqp(), f"{name}.amqp", least=len(by_amqp[4:]), **FULL)
    assert [(m["id"], m["body"], m["properties"]["n"]) for m in found] == [
        (m["id"], m["body"], "Integer:5") for m in by_amqp[4:]
    ]
    with StompClient(pair.stomp()) as client:
        assert [each.body for each in client.drain(f"/queue/{name}")] == [b"one", b"\0two"]
    with mqtt_session(pair, name) as (client, inbox):
        eventually(client.is_connected)
        client.publish(f"{name}/x", b"end", qos=1).wait_for_publish(30)
        assert [inbox.get(timeout=30) for _ in range(3)] == [b"a", b"b", b"end"]


@story
def test_no_client_can_reach_the_plugins_queues(pair, jms, name):
    before = pair.wait()
    for own in ("local.state", f"local.outbox.{before.epoch}", "policies"):
        target = INTERNAL.removeprefix("queue://") + own
        for op in ("send", "subscribe"):
            with jms.connect(pair.url()) as client, pytest.raises(JmsError, match="reserved"):
                client.call(op, destination=target, count=1)
        with jms.connect(pair.url()) as client:
            client.call("delete", destination=target)
    assert jms.rest(pair.url(), "mqtwin.>") == []
    assert jms.rest(pair.url(), "*.internal.>") == []
    assert pair.depths(pair.primary)[f"{INTERNAL}policies"] == 1
    assert pair.cli("verify").returncode == 0
    yield
    assert pair.depths(pair.primary)[f"{INTERNAL}policies"] == 1
