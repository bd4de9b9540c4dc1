"""`mqtwin rehearse`, and `drill` with an application's login."""

import json
import socket
import subprocess

import pytest

from tests.rig.clients import confirmed
from tests.rig.pair import MQTWIN
from tests.rig.waiting import eventually

GUARD = """<plugins>
<simpleAuthenticationPlugin><users>
  <authenticationUser username="clerk" password="w&#246;rd" groups="clerks"/>
</users></simpleAuthenticationPlugin>
<authorizationPlugin><map><authorizationMap><authorizationEntries>
  <authorizationEntry queue="{queue}" read="clerks" write="clerks" admin="clerks"/>
  <authorizationEntry topic="ActiveMQ.Advisory.>" read="clerks" write="clerks" admin="clerks"/>
</authorizationEntries></authorizationMap></map></authorizationPlugin>"""


def rehearse(pair, *flags):
    done = pair.cli("rehearse", pair.standby, "--json", *flags)
    assert done.stdout, done.stderr
    stages = json.loads(done.stdout)["stages"]
    failed = " ".join(f"{each['name']}: {each['outcome']}" for each in stages if not each["passed"])
    assert leftovers(pair, pair.standby) == []
    return done.returncode, failed, {each["name"]: each["outcome"] for each in stages}


def leftovers(pair, site):
    return [*pair.store_of(site).glob("*rehearsal*"), *pair.process(site).leader().children()]


@pytest.fixture
def login(tmp_path):
    (tmp_path / "password").write_text("\ufeffw\u00f6rd\r\n", encoding="utf-8")
    return "--user", "clerk", "--password-file", tmp_path / "password"


def test_a_rehearsal_uses_the_sites_own_xml_and_touches_nothing_real(pair, jms, queue, login):
    sent = jms.send(pair.url(), queue, 300)
    jms.subscribe(pair.url(), f"topic://{queue}", queue)
    jms.send(pair.url(), f"topic://{queue}", 5)
    jms.send(pair.url(), f"{queue}.later", 1, batch=0, properties={"AMQ_SCHEDULED_DELAY": 3000})
    pair.wait()
    with socket.create_server(("127.0.0.1", 0)) as other_broker:
        uri = f"static:(tcp://127.0.0.1:{other_broker.getsockname()[1]})"
        bridge = f'<networkConnectors><networkConnector uri="{uri}"/></networkConnectors>'

        def guarded(xml):
            xml = xml.replace("useJmx", 'enableStatistics="false" useJmx')
            xml = xml.replace("<persistenceAdapter>", f"{bridge}<persistenceAdapter>")
            return xml.replace("<plugins>", GUARD.format(queue=queue))

        with pair.editing(pair.standby, "activemq.xml", guarded):
            pair.kill(pair.standby)
            pair.start(pair.standby)
            with jms.connect(pair.url(), transacted=True) as producer:
                sending = producer.begin("send", destination=queue, count=500, batch=10, rate=100)
                code, failed, outcomes = rehearse(pair, *login)
                sent += confirmed(sending)
            assert (code, failed) == (0, "")
            assert outcomes["send and consume"] == f"on the copy of queue://{queue}"

            code, failed, _ = rehearse(pair, "--user", "nobody", *login[2:])
            assert (code, "login" in failed and "nobody" in failed) == (1, True)
            code, failed, _ = rehearse(pair, *login, "--queue", "salaries")
            assert (code, "not authorized" in failed) == (1, True)
        other_broker.setblocking(False)
        with pytest.raises(BlockingIOError):
            other_broker.accept()

    code, failed, outcomes = rehearse(pair)
    assert (code, failed.startswith("XML:"), "restart its broker" in failed) == (1, True, True)
    assert "NOT tried" in outcomes["login"]
    pair.kill(pair.standby)
    pair.start(pair.standby)
    assert pair.drain_both(jms, queue) == sent
    assert len(pair.drain_both(jms, f"{queue}.later")) == 1


def test_a_rehearsal_names_a_taken_port_a_missing_class_and_too_little_disk(pair):
    port = int(pair.url(pair.standby).rpartition(":")[2])
    with socket.create_server(("127.0.0.1", port)):
        eventually(lambda: pair.full_state(pair.standby).vitals.obstacle)
        code, failed, _ = rehearse(pair)
    assert (code, f"cannot listen on tcp://127.0.0.1:{port}" in failed) == (1, True)
    eventually(lambda: not pair.full_state(pair.standby).vitals.obstacle)

    bean = '<bean xmlns="http://www.springframework.org/schema/beans" class="com.example.Gone"/>'
    with pair.editing(
        pair.standby, "activemq.xml", lambda xml: xml.replace("<plugins>", f"<plugins>{bean}")
    ):
        code, failed, _ = rehearse(pair)
    assert (code, "lacks the class com.example.Gone" in failed) == (1, True)

    reserve = f'<property name="minFreeBytes" value="{1 << 50}"/></bean>'
    with pair.editing(pair.standby, "activemq.xml", lambda xml: xml.replace("</bean>", reserve)):
        pair.kill(pair.standby)
        pair.start(pair.standby)
        code, failed, _ = rehearse(pair)
        pair.kill(pair.standby)
    assert (code, "too little disk" in failed) == (1, True)

    refused = pair.cli("rehearse", pair.primary)
    assert (refused.returncode, "only a standby" in refused.stderr) == (4, True)


def test_a_standby_is_promoted_during_its_rehearsal(pair, jms, queue):
    sent, site = jms.send(pair.url(), queue, 100), pair.standby
    pair.wait()
    command = [*MQTWIN, "rehearse", site, "--config", pair.layout.settings_file]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as rehearsal:
        (copy,) = eventually(pair.process(site).leader().children)
        # Stopped before it has become a JVM, it would hold up the thread that starts it.
        eventually(lambda: "io.mqtwin.plugin.RehearsalBroker" in copy.cmdline(), 30)
        copy.suspend()  # so that the rehearsal cannot end first

        pair.switch_over()

        printed, _ = rehearsal.communicate(timeout=60)
    assert (rehearsal.returncode, "no longer a running standby" in printed) == (1, True)
    assert leftovers(pair, site) == []
    assert pair.drain_both(jms, queue) == sent


def test_a_drill_moves_no_client_to_a_site_that_refuses_their_login(pair, queue, login):
    def lacking_the_user(xml):
        return xml.replace("<plugins>", GUARD.format(queue=queue).replace('"clerk"', '"other"'))

    epoch = pair.state(pair.primary).position.epoch
    with pair.editing(pair.standby, "activemq.xml", lacking_the_user):
        pair.kill(pair.standby)
        pair.start(pair.standby)
        done = pair.cli("drill", "--yes", *login)
        pair.kill(pair.standby)
    assert (done.returncode, "refuses the login of clerk" in done.stdout) == (1, True)
    assert pair.state(pair.primary).position.epoch == epoch
    pair.start(pair.standby)

    done = pair.cli("drill", "--yes", *login)

    assert done.returncode == 0, done.stdout
    assert f"login at {pair.standby}: user clerk can log in" in done.stdout
