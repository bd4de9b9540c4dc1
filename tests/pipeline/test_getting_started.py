"""From brokers that are already in use to a verified standby, and out again."""

import json
import shutil
import subprocess
from functools import partial

import pytest

from mqtwin.sandbox.layout import GROUP
from mqtwin.schemas.control import Role
from tests.rig.clients import JmsError, confirmed, id_of
from tests.rig.pair import MQTWIN, mqtwin
from tests.rig.stock import Broker
from tests.rig.waiting import eventually


def replace_store(pair, site, source=None):
    pair.kill(site)
    shutil.rmtree(pair.store_of(site))
    if source is not None:
        shutil.copytree(source / "data", pair.store_of(site))
    pair.start(site)


def findings(done):
    return {
        (each["level"], each["subject"], each["text"])
        for each in json.loads(done.stdout)["findings"]
    }


def has(found, level, text):
    return any(each[0] == level and text in each[2] for each in found)


@pytest.mark.parametrize("count", [15_000, pytest.param(200_000, marks=pytest.mark.campaign)])
@pytest.mark.breaks_the_group
def test_enabled_on_a_full_broker_under_traffic_with_kills_it_is_equal(
    pair, jms, queue, tmp_path, count
):
    with Broker(tmp_path / "stock").running() as stock:
        sent = jms.send(stock.url, queue, count, batch=500, producers=3000)
        jms.subscribe(stock.url, f"topic://{queue}", queue)
        published = jms.send(stock.url, f"topic://{queue}", 5)
        later = {"AMQ_SCHEDULED_DELAY": 3_600_000}
        jms.send(stock.url, f"{queue}.later", 1, properties=later)
    shutil.move(stock.home / "data" / "east", stock.home / "data" / pair.primary)
    replace_store(pair, pair.standby)
    replace_store(pair, pair.primary, stock.home)
    enable = ["enable", "--primary", pair.primary, "--yes", "--config", pair.layout.settings_file]
    url = f"failover:({pair.url()})?maxReconnectDelay=200"
    pair.kill("capture")  # which holds the seed up, so that the kills fall inside it

    with jms.connect(url) as producer, jms.connect(pair.url(), transacted=True) as consumer:
        sending = producer.begin("send", destination=queue, count=1500, rate=150, size=200)
        with subprocess.Popen([*MQTWIN, *enable]) as first:
            eventually(lambda: pair.state(pair.standby).role == Role.STANDBY)
            taken = consumer.call("receive", destination=queue, count=1000, batch=100)
            first.kill()
        begun = pair.state(pair.primary)
        assert begun.seeding
        pair.kill(pair.primary)
        pair.start("capture", pair.primary)
        again = mqtwin(*enable)
        assert again.returncode == 0, again.stderr
        assert "in Delta" in again.stderr
        assert pair.state(pair.standby).position.epoch == begun.position.epoch
        sent += confirmed(sending)

        sending = producer.begin("send", destination=queue, count=900, rate=150, size=200)
        verified = pair.cli("verify", "--json")
        sent += confirmed(sending)
    (result,) = json.loads(verified.stdout)["groups"][GROUP]
    assert (verified.returncode, result["differences"]) == (0, [])
    assert result["compared"] > count
    assert pair.depths(pair.primary)[f"queue://{queue}"] == len(sent) - len(taken)
    pair.disaster()

    assert taken + jms.drain(pair.url(), queue) == sent
    jms.expect_rest(published, pair.url(), f"topic://{queue}", queue)
    assert [job["delay"] for job in jms.administer(pair.process(), "", "scheduled")] == [3_600_000]
    replace_store(pair, pair.primary)
    replace_store(pair, pair.standby)


def test_verify_names_what_was_changed_behind_our_back_and_reseed_mends_it(
    pair, jms, queue, tmp_path
):
    sent = jms.send(pair.url(), queue, 10)
    pair.wait()
    pair.kill(pair.standby)
    with Broker(tmp_path / "stock", store=pair.store_of(pair.standby)).running() as stock:
        (removed,) = jms.receive(stock.url, queue, 1)
        (planted,) = jms.send(stock.url, queue, 1)
        process, second = stock.process, id_of(sent[1])
        jms.administer(process, queue, "moveMessageTo", second, f"{queue}.aside")
        jms.administer(process, f"{queue}.aside", "moveMessageTo", second, queue)
    replace_store(pair, pair.standby, stock.home)

    done = pair.cli("verify")

    assert done.returncode == 3
    assert f"queue://{queue}: 1 missing messages, such as {id_of(removed)}\n" in done.stdout
    assert f"queue://{queue}: 1 extra messages, such as {id_of(planted)}\n" in done.stdout
    assert f"queue://{queue}: 1 changed messages, such as {second}\n" in done.stdout
    assert f"queue://{queue}: 1 messages out of order" in done.stdout
    assert f"queue://{queue}.aside: 1 extra destination" in done.stdout
    assert pair.cli("reseed", "--yes").returncode == 0
    assert pair.cli("verify").returncode == 0
    assert pair.drain_both(jms, queue) == sent


def test_disable_keeps_the_messages_and_enable_overwrites_none_unasked(pair, jms, queue):
    sent = jms.send(pair.url(), queue, 10)
    pair.wait()
    assert pair.cli("disable", pair.primary, "--yes").returncode == 0
    assert not [each for each in pair.depths(pair.primary) if "mqtwin" in each]
    assert pair.cli("failover", "--to", pair.standby, "--yes").returncode == 4
    assert jms.drain(pair.url(), queue) == sent

    enable = ("enable", "--primary", pair.primary, "--yes")
    refused = pair.cli(*enable)
    assert (refused.returncode, pair.depths(pair.standby)[f"queue://{queue}"]) == (4, 10)

    assert pair.cli("disable", pair.standby, "--yes").returncode == 0
    code, report = pair.status()
    assert (code, report["verdict"], report["next_step"]) == (
        3,
        "not enabled",
        "run `mqtwin enable`",
    )
    assert jms.receive(pair.url(pair.standby), queue, 9) == sent[:9]
    refused = pair.cli(*enable)
    assert refused.returncode == 4
    assert "messages of its own" in refused.stderr

    assert pair.cli(*enable, "--accept-data-loss").returncode == 0
    assert pair.depths(pair.standby)[f"queue://{queue}"] == 0
    epoch = pair.state(pair.primary).position.epoch
    assert pair.cli(*enable).returncode == 0
    assert pair.state(pair.primary).position.epoch == epoch


@pytest.mark.breaks_the_group
def test_an_empty_site_does_not_overwrite_a_fenced_one_unasked(pair, jms, queue):
    jms.send(pair.url(), queue, 10)
    pair.fail_over()
    replace_store(pair, pair.primary)

    refused = pair.cli("enable", "--primary", pair.primary, "--yes")

    assert (refused.returncode, pair.depths(pair.standby)[f"queue://{queue}"]) == (4, 10)
    assert pair.cli("disable", pair.standby, "--yes").returncode == 0
    assert len(jms.drain(pair.url(pair.standby), queue)) == 10


def test_excluded_destinations_leave_no_trace_and_check_says_what_that_costs(pair, jms, queue):
    inside, outside = f"{queue}.in", f"{queue}.in.scratch"
    jms.send(pair.url(), outside, 2)
    pair.wait()
    config = pair.settings_with(include=[f"{queue}.>"], exclude=["queue://*.*.*.scratch"])
    assert has(findings(pair.cli("check", "--json", config=config)), "warning", "mqtwin reseed")
    assert pair.cli("reseed", "--yes", "--accept-data-loss", config=config).returncode == 0

    with jms.connect(pair.url(), transacted=True) as client:
        client.call("send", destination=outside, count=1)
        sent = client.call("send", destination=inside, count=1, batch=1)
    checked = pair.cli("check", "--json", config=config)

    assert checked.returncode == 0
    assert has(findings(checked), "warning", "go to queue://ActiveMQ.DLQ, which is excluded")
    assert has(findings(checked), "warning", "1 transactions touched both")
    assert has(findings(checked), "ok", f"reached {pair.standby}")
    assert pair.status()[1]["mixed_commits"] == 1
    assert pair.cli("verify", config=config).returncode == 0
    pair.disaster()
    assert [each for each in pair.depths(pair.primary) if "mqtwin" not in each] == [
        f"queue://{inside}"
    ]
    assert jms.drain(pair.url(), inside) == sent


def test_check_fails_on_a_weak_topic_a_missing_scheduler_and_a_stopped_stage(pair):
    strict = pair.layout.folder / "strict.yaml"
    strict.write_text(pair.layout.settings_file.read_text().replace("sandbox: true\n", ""))

    def drift(text):
        return text.replace('schedulerSupport="true"', 'useMirroredQueues="true"')

    with pair.editing(pair.standby, "activemq.xml", drift):
        pair.kill(pair.standby, "replay")
        pair.start(pair.standby)
        done = pair.cli("check", "--json", "--timeout", "2s", config=strict)
    pair.kill(pair.standby)

    assert done.returncode == 1
    assert has(findings(done), "failed", "min.insync.replicas is 1")
    assert has(findings(done), "failed", "schedulerSupport is 'false'")
    assert has(findings(done), "warning", "its XML differs in destinationInterceptors")
    assert has(findings(done), "failed", f"site {pair.standby} is at")


def test_work_past_a_limit_is_refused_and_the_rest_is_untouched(pair, jms, queue, request):
    request.addfinalizer(partial(pair.kill, pair.primary))
    sent = jms.send(pair.url(), queue, 1)
    count = len([each for each in pair.depths(pair.primary) if "mqtwin" not in each])
    limits = {"maxMessageBytes": 100_000, "maxTransactionBytes": 500_000, "maxDestinations": count}
    properties = "".join(f'<property name="{k}" value="{v}"/>' for k, v in limits.items())
    with pair.editing(
        pair.primary, "activemq.xml", lambda x: x.replace("</bean>", f"{properties}</bean>")
    ):
        pair.kill(pair.primary)
        pair.start(pair.primary)

    with pytest.raises(JmsError, match="maxMessageBytes"):
        jms.send(pair.url(), queue, 1, batch=0, size=200_000)
    with pytest.raises(JmsError, match="maxMessageBytes"):
        jms.send(pair.url(), queue, 1, batch=0, size=200_000, original="elsewhere")
    with pytest.raises(JmsError, match=r"rolled back.*maxTransactionBytes"):
        jms.send(pair.url(), queue, 20, size=50_000)
    with pytest.raises(JmsError, match=r"rolled back.*maxTransactionBytes"):
        jms.send(pair.url(), queue, 20, size=50_000, properties={"AMQ_SCHEDULED_DELAY": 1})
    with pytest.raises(JmsError, match="maxDestinations"):
        jms.send(pair.url(), f"{queue}.more", 1, batch=0)
    sent += jms.send(pair.url(), queue, 5, size=50_000)

    assert pair.drain_both(jms, queue) == sent
