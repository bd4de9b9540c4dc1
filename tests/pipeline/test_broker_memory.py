"""What a broker holds outside its message store, and what its tools show, after a switchover."""

import time

import pytest

from mqtwin.monitor.check import check
from mqtwin.sandbox.layout import GROUP
from tests.rig.clients import JmsError
from tests.rig.furnished import furnished
from tests.rig.mqtt import mqtt_session
from tests.rig.stock import with_elements, with_plugins, with_policies
from tests.rig.story import Stories
from tests.rig.waiting import eventually

story = Stories()
HOUR_MS = 3_600_000
ON_BOTH = """<policyEntry queue="slow.>">
  <slowConsumerStrategy><abortSlowAckConsumerStrategy/></slowConsumerStrategy>
</policyEntry>"""
ONLY_ON_THE_PRIMARY = f"""<policyEntry queue="fleeting.>" sendFailIfNoSpace="false">
<messageInterceptorStrategy>
  <chainMessageInterceptorStrategy><messageStrategies>
    <headerMessageInterceptorStrategy forceExpiration="true" zeroExpirationOverride="{HOUR_MS}"/>
  </messageStrategies></chainMessageInterceptorStrategy>
</messageInterceptorStrategy></policyEntry>
<policyEntry topic="recalled.>">
  <subscriptionRecoveryPolicy><lastImageSubscriptionRecoveryPolicy/></subscriptionRecoveryPolicy>
</policyEntry>"""
SELECTOR_AWARE = """<destinationInterceptors><virtualDestinationInterceptor><virtualDestinations>
  <virtualTopic name="VirtualTopic.>" selectorAware="true"/>
</virtualDestinations></virtualDestinationInterceptor></destinationInterceptors>"""
LATER_PLUGINS = """<virtualSelectorCacheBrokerPlugin persistFile="data/selectors"/>
<destinationsPlugin location="data/destinations"/>"""


def furnish(xml, is_primary):
    xml = with_policies(xml, ON_BOTH + (ONLY_ON_THE_PRIMARY if is_primary else ""))
    return with_plugins(with_elements(xml, SELECTOR_AWARE), after=LATER_PLUGINS)


@pytest.fixture(scope="module")
def after_failover(shared_pair, jms, request):
    pair = shared_pair
    with furnished(pair, furnish):
        story.begin(pair, jms, {item.name for item in request.session.items})
        pair.switch_over()
        yield
    pair.heal()


def bean(site, keys):
    return f"org.apache.activemq:type=Broker,brokerName={site},{keys}"


@story
def test_a_prepared_transaction_keeps_its_delayed_message(pair, jms, name):
    url, delay = f"{pair.url()}?jms.prefetchPolicy.all=0", {"AMQ_SCHEDULED_DELAY": 1000}
    jms.send(url, f"{name}.orders", 1)
    sent = {}
    for outcome in ("commit", "rollback"):
        with jms.connect(url, xa=True) as client:
            client.call("xa", step="start", name=f"{name}.{outcome}")
            if outcome == "commit":
                client.call("receive", destination=f"{name}.orders", count=1)
            for queue, properties in ((f"{name}.receipts", {}), (f"{name}.payments", delay)):
                sending = client.begin("send", destination=queue, count=1, properties=properties)
                sent[outcome, queue] = sending.result(60)["unconfirmed"]
            client.call("xa", step="prepare", name=f"{name}.{outcome}")
    yield
    for site in (pair.primary, pair.standby):
        store = bean(site, "service=PersistenceAdapter,*")
        shown = jms.administer(pair.process(site), store, "Transactions")
        assert f"queue://{name}.orders+0,-1;queue://{name}.receipts+1,-0;" in shown
    assert jms.drain(pair.url(), f"{name}.payments") == []
    with jms.connect(pair.url(), xa=True) as manager:
        manager.call("xa", step="rollback", name=f"{name}.rollback")
        before = time.time()
        manager.call("xa", step="commit", name=f"{name}.commit")
    payments = jms.receive(pair.url(), f"{name}.payments", 1)
    assert time.time() - before >= 1, "the delay counts from the commit"
    assert (
        payments + jms.drain(pair.url(), f"{name}.payments") == sent["commit", f"{name}.payments"]
    )
    assert jms.drain(pair.url(), f"{name}.receipts") == sent["commit", f"{name}.receipts"]
    assert jms.drain(pair.url(), f"{name}.orders") == []


@story
def test_a_wildcard_subscription_that_matches_no_topic_yet_collects(pair, jms, name):
    for each in (name, f"{name}-gone"):
        jms.subscribe(pair.url(), f"topic://{name}.>", each, "n = 1")
    with jms.connect(pair.url(), client_id=f"{name}-gone") as client:
        client.call("unsubscribe", subscription=f"{name}-gone")
    yield
    topic, wildcard = f"topic://{name}.gold", f"topic://{name}.>"
    jms.send(pair.url(), topic, 2, properties={"n": 2})
    sent = jms.send(pair.url(), topic, 5, properties={"n": 1})
    assert pair.depths(pair.primary)[topic] == 5
    jms.expect_rest(sent, pair.url(), wildcard, name, selector="n = 1")
    eventually(lambda: pair.depths(pair.primary)[topic] == 0, 10)


@story
def test_a_paused_queue_stays_paused_and_a_resumed_one_delivers(pair, jms, name):
    sent = {each: jms.send(pair.url(), each, 3) for each in (name, f"{name}.resumed")}
    for each in sent:
        jms.administer(pair.process(), each, "pause")
    pair.state(pair.primary)
    jms.administer(pair.process(), f"{name}.resumed", "resume")
    yield
    assert jms.drain(pair.url(), f"{name}.resumed") == sent[f"{name}.resumed"]
    assert jms.rest(pair.url(), name, quiet_ms=100) == []
    jms.administer(pair.process(), name, "resume")
    assert jms.drain(pair.url(), name) == sent[name]


@story
def test_a_selector_aware_virtual_topic_collects_for_a_consumer_that_is_away(pair, jms, name):
    queue = f"Consumer.A.VirtualTopic.{name}"
    assert jms.rest(pair.url(), queue, selector="n = 1", quiet_ms=1) == []
    yield
    topic = f"topic://VirtualTopic.{name}"
    jms.send(pair.url(), topic, 2, properties={"n": 2})
    sent = jms.send(pair.url(), topic, 3, properties={"n": 1})
    assert jms.drain(pair.url(), queue) == sent


@story
def test_each_topic_keeps_its_last_retained_message(pair, jms, name):
    published = [("a", b"old", 1), ("a", b"new", 1), ("b", b"", 1), ("c", b"unconfirmed", 0)]
    with mqtt_session(pair, f"{name}-publisher") as (client, _):
        for topic, payload, qos in [("b", b"cleared", 1), *published, ("d", b"last", 1)]:
            client.publish(f"{name}/{topic}", payload, qos, retain=True).wait_for_publish(30)
    jms.subscribe(pair.url(), f"topic://{name}-other", name)
    with jms.connect(pair.url(), client_id=name) as other:
        other.call("unsubscribe", subscription=name)  # KahaDB forgets the other topics at this
    yield
    assert pair.cli("verify").returncode == 0  # only the old primary has that topic again
    with mqtt_session(pair, name) as (client, inbox):
        client.subscribe(f"{name}/+", qos=0)
        found = {inbox.get(timeout=30) for _ in range(4)}
        assert found == {"subscribed", b"new", b"unconfirmed", b"last"}
        client.publish(f"{name}/e", b"end", qos=1)
        assert inbox.get(timeout=30) == b"end"


@story
def test_settings_that_have_no_getter_are_inherited(pair, jms, name):
    yield
    jms.send(pair.url(), f"fleeting.{name}", 1)
    (found,) = jms.receive(pair.url(), f"fleeting.{name}", 1, detail="full")
    assert found["expiration"] == pytest.approx(time.time() * 1000 + HOUR_MS, abs=120_000)
    with pair.site(pair.primary) as site:
        in_force = site.facts(pair.settings.groups[GROUP].scope).group_policies
    assert in_force["policy[queue://fleeting.>].sendFailIfNoSpace"] == "false"


@story
def test_sends_that_asked_for_no_answer_are_there_in_order(pair, jms, name):
    url, topic = f"{pair.url()}?jms.useAsyncSend=true", f"topic://{name}"
    jms.subscribe(url, topic, name)
    sent = {each: jms.send(url, each, 2000, batch=0, size=10) for each in (name, topic)}
    yield
    assert jms.drain(pair.url(), name) == sent[name]
    jms.expect_rest(sent[topic], pair.url(), topic, name)


@story
def test_check_names_what_cannot_travel_and_takes_equal_xml_for_equal(pair, jms, name):
    with jms.connect(pair.url()) as client:
        client.call("send_blob", destination=name)
    yield
    told = "\n".join(each.text for each in check(pair.settings, GROUP))
    assert f"queue://{name} has had blob messages" in told
    assert "policy[topic://recalled.>].subscriptionRecoveryPolicy keeps messages in memory" in told
    assert "its XML differs in policy[queue://fleeting.>]" in told
    assert f"the same as those of {pair.primary}" in told, "the old primary, with the same XML"
    assert "JavaBean" not in told


@story
def test_jmx_tells_a_standby_from_a_primary_and_refuses_changes_there(pair, jms, name):
    jms.send(pair.url(), name, 3)
    yield
    pair.wait()

    def ask(site, keys, *call):
        return jms.administer(pair.process(site), keys and bean(site, keys), *call)

    assert [ask(site, "", "Slave") for site in (pair.primary, pair.standby)] == [False, True]
    assert "closed" not in ask(pair.primary, "service=Health", "CurrentStatus")
    assert "(standby) is closed to clients" in ask(pair.standby, "service=Health", "CurrentStatus")
    depths = pair.depths(pair.standby)
    queued = [
        n for each, n in depths.items() if each.startswith("queue") and "internal" not in each
    ]
    assert ask(pair.standby, "", "TotalMessageCount") == sum(queued) >= 3
    for call in (
        ("", "removeQueue", name),
        ("", "addQueue", f"{name}.new"),
        ("", "createDurableSubscriber", name, name, name, "n = 1"),
        ("", "addConnector", "tcp://127.0.0.1:0"),
        ("service=JobScheduler,name=JMS", "removeAllJobs"),
    ):
        with pytest.raises(JmsError, match="closed to clients; use the primary"):
            ask(pair.standby, *call)
    assert pair.depths(pair.standby) == depths
