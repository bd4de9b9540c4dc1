"""All three jobs log in to Kafka with OAuth and with Kerberos."""

import contextlib
import os
from pathlib import Path

import pytest
import yaml

from mqtwin.sandbox.layout import JOBS, free_ports
from tests.rig.issuers import CLIENT_SECRET, REALM, kdc, token_issuer

pytestmark = pytest.mark.platform
OAUTH = "org.apache.kafka.common.security.oauthbearer.OAuthBearer"


@contextlib.contextmanager
def logging_in(pair, listener, sasl, java_option, java_client=None):
    """Kafka gets one more listener, and the settings lead to it."""
    (port,) = free_ports(1)

    def properties(text):
        lines = [
            "listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,"
            "LOGIN:SASL_PLAINTEXT",
            *(f"listener.name.login.{key}={value}" for key, value in listener.items()),
            "sasl.kerberos.service.name=kafka",
        ]
        text = text.replace("\nlisteners=", f"\nlisteners=LOGIN://localhost:{port},")
        return text + "\n".join(lines)

    def settings(text):
        values = yaml.safe_load(text)
        values["kafka"] = {"bootstrap": f"localhost:{port}", "sasl": sasl}
        values["compact"]["kafka"] = java_client or {}
        values["compact"]["spark"]["spark.driver.extraJavaOptions"] = java_option
        return yaml.safe_dump(values)

    with contextlib.ExitStack() as stack:
        stack.enter_context(pair.editing("kafka", "kafka.properties", properties))
        stack.enter_context(pair.editing("kafka", "jvm.options", lambda x: f"{x}{java_option}\n"))
        stack.callback(pair.kill, "kafka", *JOBS)
        pair.kill("kafka", *JOBS)
        pair.start("kafka")
        stack.enter_context(pair.editing(".", "mqtwin.yaml", settings))
        yield


def drained_once(pair, jms, queue):
    sent = jms.send(pair.url(), queue, 20)
    for job in JOBS:
        done = pair.cli("run", job, "--once")
        assert done.returncode == 0, done.stderr[-3000:]
    return pair.depths(pair.standby)[f"queue://{queue}"] == len(sent)


@pytest.mark.parametrize("source", ["token_url", "token_callback"])
def test_oauth(pair, jms, queue, tmp_path, monkeypatch, source):
    keys = tmp_path / "keys.json"
    listener = {
        "sasl.enabled.mechanisms": "OAUTHBEARER",
        "oauthbearer.sasl.jaas.config": f"{OAUTH}LoginModule required;",
        "oauthbearer.sasl.server.callback.handler.class": f"{OAUTH}ValidatorCallbackHandler",
        "sasl.oauthbearer.jwks.endpoint.url": keys.as_uri(),
        "sasl.oauthbearer.expected.audience": "kafka",
        "sasl.oauthbearer.expected.issuer": "tests",
    }
    with token_issuer(keys) as url:
        sasl, java = {"token_url": url, "password": CLIENT_SECRET}, {}
        if source == "token_callback":
            monkeypatch.setenv("TEST_TOKEN_URL", url)
            monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]))
            sasl = {"token_callback": "tests.rig.issuers:fetch_token"}
            login = f'clientId="mqtwin" clientSecret="{CLIENT_SECRET}"'
            java = {
                "sasl.jaas.config": f"{OAUTH}LoginModule required {login};",
                "sasl.login.callback.handler.class": f"{OAUTH}LoginCallbackHandler",
                "sasl.oauthbearer.token.endpoint.url": url,
            }
        allowed = f"-Dorg.apache.kafka.sasl.oauthbearer.allowed.urls={keys.as_uri()},{url}"
        with logging_in(pair, listener, {"mechanism": "OAUTHBEARER", **sasl}, allowed, java):
            assert drained_once(pair, jms, queue)


def test_kerberos_with_a_client_that_has_it(pair, jms, queue, tmp_path, monkeypatch):
    libraries = Path(os.environ.get("TEST_KERBEROS_CLIENT", ""), "lib")
    packages = list(libraries.glob("python3.*/site-packages/confluent_kafka"))
    assert packages, "name a conda environment with python-confluent-kafka in TEST_KERBEROS_CLIENT"
    (tmp_path / "confluent_kafka").symlink_to(packages[0])
    with kdc(tmp_path / "kdc") as config:
        server = f'useKeyTab=true storeKey=true keyTab="{config.with_name("kafka.keytab")}"'
        listener = {
            "sasl.enabled.mechanisms": "GSSAPI",
            "gssapi.sasl.jaas.config": (
                f"com.sun.security.auth.module.Krb5LoginModule required {server} "
                f'principal="kafka/localhost@{REALM}";'
            ),
        }
        keytab = str(config.with_name("mqtwin.keytab"))
        sasl = {"mechanism": "GSSAPI", "user": f"mqtwin@{REALM}", "keytab": keytab}
        monkeypatch.setenv("KRB5_CONFIG", str(config))
        monkeypatch.setenv("KRB5CCNAME", str(tmp_path / "tickets"))
        with logging_in(pair, listener, sasl, f"-Djava.security.krb5.conf={config}"):
            assert "built without Kerberos" in pair.cli("run", "capture", "--once").stderr
            monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
            monkeypatch.setenv("LD_PRELOAD", str(libraries / "libssl.so.3"))  # it needs its own
            assert drained_once(pair, jms, queue)
