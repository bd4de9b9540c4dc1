"""The files of `init` and `plugin` on real brokers, and the look before the first restart."""

import json
import re
import shutil
from datetime import UTC, datetime, timedelta

import pytest
import trustme
import yaml

from mqtwin.connectors import certificates
from mqtwin.connectors.activemq.site_client import SiteClient
from mqtwin.connectors.jvm.jars import find_jars
from mqtwin.connectors.kafka.kafka_log import KafkaLog
from mqtwin.connectors.kafka.security import for_java
from mqtwin.connectors.settings_file import load_settings
from mqtwin.monitor.link_checks import check_certificates
from mqtwin.sandbox.layout import SITES
from mqtwin.sandbox.shape import JAR_SETS, Shape
from mqtwin.schemas.errors import MqtwinError, SettingsError
from tests.rig.pair import mqtwin
from tests.rig.stock import SHAPE, Broker, without_plugin

EAST_PASSWORD = r"a\c\n\\:é"


def edited(path, edit):
    values = yaml.safe_load(path.read_text())
    edit(values)
    path.write_text(yaml.safe_dump(values))
    return load_settings(path)


def test_init_and_plugin_give_tls_with_client_certificates_on_every_link(tmp_path):
    path = tmp_path / "mqtwin.yaml"
    brokers = {name: Broker(tmp_path / name, str, site=name) for name in SITES}
    assert [mqtwin("init", cwd=tmp_path).returncode for _ in range(2)] == [0, 4]
    (tmp_path / "east.password").write_text(EAST_PASSWORD)

    def fill_in(values):
        for name, broker in brokers.items():
            values["groups"]["main"]["sites"][name]["endpoints"] = [broker.replication]

    settings = edited(path, fill_in)
    for name, broker in brokers.items():
        bean = mqtwin("plugin", "--site", name, "--out", "lib", cwd=tmp_path).stdout
        shutil.copytree(tmp_path / "sites" / "main" / name, broker.home, dirs_exist_ok=True)
        xml, bean = broker.home / "activemq.xml", bean.replace("${activemq.conf}/", "")
        xml.write_text(re.sub(r"(?s)<bean .*</bean>", bean, xml.read_text()))
    assert len(list((tmp_path / "lib").glob("*.jar"))) == 1
    secrets = [
        *tmp_path.glob("tls/*.key"),
        *tmp_path.glob("sites/*/*/*"),
        tmp_path / "west.password",
    ]
    assert {each.stat().st_mode & 0o777 for each in secrets} == {0o600}

    with brokers["east"].running(), brokers["west"].running():
        with SiteClient(settings, "main", "east") as east:
            assert east.try_link_to("west") is None
            served = {"east": east.certificate_expiry}
        assert [each.level for each in check_certificates(settings, "main", served)] == ["ok"]
        soon = {"east": datetime.now(UTC) + certificates.NOTICE - timedelta(days=1)}
        assert [each.level for each in check_certificates(settings, "main", soon)] == ["warning"]

        trusting = {"ca_file": "tls/ca.pem"}
        settings = edited(path, lambda v: v["groups"]["main"]["sites"]["east"].update(tls=trusting))
        with pytest.raises(MqtwinError, match="client certificate"):
            SiteClient(settings, "main", "east").state()


def test_init_and_plugin_replace_no_key_or_password_of_the_user(tmp_path):
    key, theirs = tmp_path / "tls" / "ca.key", trustme.CA()
    key.parent.mkdir()
    theirs.private_key_pem.write_to_path(key)
    assert mqtwin("init", cwd=tmp_path).returncode == 0
    theirs.cert_pem.write_to_path(key.with_suffix(".pem"))

    assert "<sslContext>" in mqtwin("plugin", cwd=tmp_path).stdout
    assert key.read_bytes() == theirs.private_key_pem.bytes()
    (tmp_path / "east.password").unlink()
    assert mqtwin("plugin", cwd=tmp_path).returncode == 2


def test_plain_text_beyond_loopback_needs_a_setting(tmp_path):
    mqtwin("init", cwd=tmp_path)
    path = tmp_path / "mqtwin.yaml"
    settings = edited(
        path, lambda v: (v["kafka"].pop("tls"), v["groups"]["main"]["sites"]["east"].pop("tls"))
    )
    for connect in (
        lambda: SiteClient(settings, "main", "east"),
        lambda: KafkaLog(settings, "main"),
    ):
        with pytest.raises(SettingsError, match=r"in plain text; set .*\.tls"):
            connect()
    assert mqtwin("plugin", cwd=tmp_path).returncode == 2
    sasl = {"mechanism": "OAUTHBEARER", "token_url": "http://issuer.example.com", "password": "p"}
    with pytest.raises(SettingsError, match="use https"):
        for_java(edited(path, lambda values: values["kafka"].update(tls=True, sasl=sasl)).kafka)

    edited(path, lambda values: values["groups"]["main"]["sites"]["east"].update(tls=False))
    assert "allowPlainText" in mqtwin("plugin", "--site", "east", cwd=tmp_path).stdout


def installation(home, xml, shape=SHAPE):
    (home / "lib" / "optional").mkdir(parents=True)
    for jar in find_jars(*JAR_SETS[shape.activemq]):
        (home / "lib" / "optional" / jar.name).symlink_to(jar)
    (home / "conf").mkdir()
    (home / "conf" / "activemq.xml").write_text(xml)


PLACEHOLDERS = (
    '<bean class="org.springframework.context.support.PropertySourcesPlaceholderConfigurer"/>'
)
NEVER_MADE = (
    '<bean id="leaves-a-file" class="java.io.FileOutputStream">'
    '<constructor-arg type="java.lang.String" value="made"/></bean>'
)


@pytest.mark.parametrize(
    ("edit", "code", "text"),
    [
        (without_plugin, 0, "not in this XML yet"),
        (str, 0, "its properties and files are in order"),
        (lambda xml: xml.replace("stomp://127.0.0.1:3", "stomp://0.0.0.0:3"), 1, "plain text"),
        (
            lambda xml: xml.replace("<kahaDB ", '<kahaDB journalDiskSyncStrategy="never" '),
            1,
            "Sync",
        ),
        (
            lambda xml: xml.replace("</bean>", '<property name="graceSeconds" value="1"/></bean>'),
            1,
            "has no property 'graceSeconds'",
        ),
        (lambda xml: xml.replace("<kahaDB ", "<kahaDb "), 5, "cannot load"),
    ],
)
def test_preflight_tells_whether_the_plugin_would_start(tmp_path, edit, code, text):
    xml = Shape().broker_xml("east", {"openwire": 1, "stomp": 2, "replication": 3})
    xml = xml.replace("../password", "${activemq.conf}/password")
    installation(tmp_path, edit(xml).replace("</beans>", f"{PLACEHOLDERS}{NEVER_MADE}</beans>"))
    (tmp_path / "conf" / "password").write_text("secret")
    before = sorted(tmp_path.rglob("*"))

    done = mqtwin("preflight", tmp_path, "--json")

    assert (done.returncode, text in done.stdout + done.stderr) == (code, True), done
    assert code == 5 or json.loads(done.stdout)["ok"] == (code == 0)
    assert sorted(tmp_path.rglob("*")) == before
