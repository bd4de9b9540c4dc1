"""Real TLS listeners, SASL, and ActiveMQ's own authentication and authorisation."""

import json

import pytest

from mqtwin.connectors.activemq.site_client import SiteClient
from mqtwin.connectors.kafka.kafka_log import KafkaLog
from mqtwin.connectors.settings_file import load_settings
from mqtwin.monitor.link_checks import check_topic
from mqtwin.sandbox.layout import GROUP, JOBS, PARTS
from mqtwin.schemas.errors import MqtwinError
from tests.rig.clients import JmsError
from tests.rig.pair import fetch
from tests.rig.secured import KAFKA_PASSWORD, LOGIN, RIGHTS, Certificates, grant, secured
from tests.rig.stock import Broker
from tests.rig.waiting import eventually
from tests.rig.written import maintain_group


@pytest.fixture(scope="module")
def certificates(tmp_path_factory):
    return Certificates(tmp_path_factory.mktemp("certificates"))


@pytest.fixture(scope="module")
def ports(shared_pair, certificates):
    with secured(shared_pair, certificates) as found:
        yield found


@pytest.fixture
def pair(shared_pair, ports):
    return shared_pair


def connections(pair):
    """Of the jobs to the brokers, and of capture to Kafka."""
    sites = pair.settings.groups[GROUP].sites.values()
    wanted = {site.endpoints[0] for site in sites} | set(pair.settings.kafka.bootstrap)
    return {
        each.laddr
        for job in ("capture", "replay")
        for each in pair.sandbox.processes[job].leader().net_connections()
        if each.raddr and f"{each.raddr.ip}:{each.raddr.port}" in wanted
    }


@pytest.mark.campaign
def test_sparse_traffic_needs_no_new_connection(pair, jms, queue):
    jms.send(pair.url() + LOGIN, queue, 1)
    pair.wait()
    since = pair.ledger().offset
    eventually(lambda: pair.ledger().offset > since)  # replay's heartbeat has its connections too
    before, errors = connections(pair), pair.metrics("capture")

    jms.send(pair.url() + LOGIN, queue, 4, batch=0, rate=1 / 40)
    pair.wait()

    assert connections(pair) <= before
    after = pair.metrics("capture")
    assert [after[key] - count for key, count in errors.items() if "errors" in key[0]] == [0, 0]


def test_a_bad_password_or_certificate_is_named(pair, ports, certificates, tmp_path):
    def site_error(**changes):
        settings = load_settings(pair.settings_with("east", **changes))
        with pytest.raises(MqtwinError) as raised, SiteClient(settings, GROUP, "east") as site:
            site.state()
        return str(raised.value)

    def kafka_error(port, password, host="127.0.0.1"):
        kafka = {"bootstrap": f"{host}:{port}", "sasl": {"password": password}}
        settings = load_settings(pair.settings_plus(kafka={**kafka, "tls": certificates.client}))
        with pytest.raises(MqtwinError) as raised, KafkaLog(settings, GROUP, 2) as log:
            log.extent()
        return str(raised.value)

    address = pair.settings.groups[GROUP].sites["east"].endpoints[0]
    assert "Hostname mismatch" in site_error(endpoints=[address.replace("127.0.0.1", "localhost")])
    assert "refused the client certificate" in site_error(tls=certificates.trusted)
    assert "its certificate is refused" in site_error(tls=True)
    assert "key_password" in site_error(tls={**certificates.client, "key_password": "wrong"})
    assert "refused the login" in site_error(password_file=certificates.client["ca_file"])
    assert "sites.east.tls" in site_error(tls=False, timeout="2s")
    assert "Kafka refused the login" in kafka_error(ports["server"], "wrong")
    assert "certificate verify failed" in kafka_error(ports["expired"], KAFKA_PASSWORD)
    stale = Broker(tmp_path / "stale", edit=lambda xml: certificates.broker_xml(xml, "expired"))
    with stale.running():
        assert "certificate has expired" in site_error(endpoints=[stale.replication])


def test_check_names_each_right_that_is_missing(pair):
    settings = load_settings(pair.settings_with(topic="rights"))

    def failures():
        found = check_topic(settings, GROUP, is_enabled=False)
        return [each.text.rpartition("; ")[2] for each in found if each.level == "failed"]

    grant(pair, RIGHTS, "rights")
    assert failures() == ["grant mqtwin's user Create on the topic"]
    grant(pair, [*RIGHTS, "CREATE"], "rights")
    with KafkaLog(settings, GROUP) as log:
        assert log.create()
    for right in ("Read", "Write", "Describe_Configs", "Delete"):
        grant(pair, [each for each in RIGHTS if each != right.upper()], "rights")
        assert failures() == [f"grant mqtwin's user {right.replace('_', '')} on the topic"]
    grant(pair, RIGHTS, "rights")
    assert failures() == []
    for _ in range(20):  # each new consumer races with the refusal of its group
        with KafkaLog(settings, GROUP) as log:
            assert len(list(log.read(0, 1))) == 1


def test_the_history_is_trimmed_though_kafka_refuses_to_delete(pair, jms, queue, request):
    request.addfinalizer(lambda: grant(pair, RIGHTS))
    grant(pair, [each for each in RIGHTS if each != "DELETE"])
    jms.send(pair.url() + LOGIN, queue, 10)
    jms.receive(pair.url() + LOGIN, queue, 10)
    pair.wait()
    nothing, start = {"keep_history": "0s", "keep_log": "0s"}, pair.ledger().offset

    done = maintain_group(load_settings(pair.settings_plus(maintain=nothing)), GROUP)

    assert "grant mqtwin's user Delete" in done.not_trimmed
    assert (done.trimmed_records, done.trimmed_events >= 20) == (0, True)
    with pair.log() as log:
        entries = log.read(start, log.extent().high)
        assert not [each for each in entries if "ledger" in each.header.attributes]


def test_promises_go_over_tls_to_a_peer_whose_name_is_checked(pair):
    eventually(lambda: pair.state(pair.primary).promised, 10)
    misnamed = pair.endpoint(pair.standby).replace("127.0.0.1", "localhost")
    settings = load_settings(pair.settings_with(pair.standby, endpoints=[misnamed]))

    with SiteClient(settings, GROUP, pair.primary) as site:
        assert "matching localhost" in site.try_link_to(pair.standby)


def test_no_secret_is_in_an_argument_a_log_or_a_page_of_spark(pair, ports, jms, queue):
    jms.send(pair.url() + LOGIN, queue, 1)
    pair.wait()
    root = f"http://127.0.0.1:{ports['pages']}"
    (application,) = json.loads(fetch(f"{root}/api/v1/applications"))
    api = f"{root}/api/v1/applications/{application['id']}"
    executions = json.loads(fetch(f"{api}/sql?planDescription=true"))
    pages = ["environment", "jobs", "stages", "storage", "SQL", "StreamingQuery"]
    pages += [f"SQL/execution/?id={each['id']}" for each in executions[-6:]]
    texts = {page: fetch(f"{root}/{page}") for page in pages}
    texts |= {"api": fetch(f"{api}/environment"), "plans": json.dumps(executions)}
    texts |= {part: pair.layout.log_of(part).read_text() for part in PARTS}
    texts["submit-line"] = pair.cli("submit-line", "compact").stdout
    with pair.suspended("compact"):  # its children and its checkpoint's files come and go
        for job in JOBS:
            texts[f"{job} arguments"] = str(
                [p.as_dict(["cmdline"]) for p in pair.process(job).family()]
            )
        files = [
            each for each in pair.layout.folder.glob("delta/_checkpoints/**/*") if each.is_file()
        ]
        texts["checkpoints"] = "".join(each.read_text(errors="replace") for each in files[:5])

    secrets = ("s3cret", "PRIVATE KEY", (pair.layout.folder / "password").read_text())
    assert "Kafka" in texts["plans"] and texts["checkpoints"]
    assert [name for name, text in texts.items() if any(each in text for each in secrets)] == []


def test_all_goes_over_tls_and_no_user_of_the_broker_reaches_the_plugins_queues(pair, jms, queue):
    with pytest.raises(JmsError, match="password is invalid"):
        jms.connect(pair.url())
    sent = jms.send(pair.url() + LOGIN, queue, 300)
    sent += jms.send(pair.url() + LOGIN, queue, 1, size=5_000_000)
    for op in ("send", "subscribe"):
        with jms.connect(pair.url() + LOGIN) as client, pytest.raises(JmsError, match="reserved"):
            client.call(op, destination="mqtwin.internal.local.state", count=1)
    with jms.connect(pair.url() + LOGIN) as client:
        client.call("delete", destination="mqtwin.internal.policies")
    assert jms.rest(pair.url() + LOGIN, "mqtwin.>") == []
    restored = pair.cli("restore", queue, "--at", "now", "--into", f"{queue}.copy", "--yes")
    assert restored.returncode == 0, restored.stderr
    pair.wait()
    assert pair.depths(pair.standby)["queue://mqtwin.internal.policies"] == 1
    pair.disaster()

    assert jms.drain(pair.url() + LOGIN, queue) == sent
    assert jms.drain(pair.url() + LOGIN, f"{queue}.copy") == sent
