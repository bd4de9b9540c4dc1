"""A sandbox with TLS, client certificates and passwords on every link."""

import contextlib
from datetime import UTC, datetime, timedelta

import trustme
import yaml
from confluent_kafka.admin import (
    AclBinding,
    AclBindingFilter,
    AclOperation,
    AclPermissionType,
    ResourcePatternType,
    ResourceType,
    ScramCredentialInfo,
    ScramMechanism,
    UserScramCredentialUpsertion,
)
from cryptography import x509
from cryptography.hazmat.primitives import serialization as pem
from cryptography.hazmat.primitives.serialization import pkcs12

from mqtwin.sandbox.layout import GROUP, PARTS, SITES, free_ports
from tests.rig.waiting import eventually

KAFKA_PASSWORD = 'kafka "s3cret\\ word'
AUTHORIZER = [
    "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer",
    "super.users=User:ANONYMOUS",  # the tests' own clients, on the plain listener
]
RIGHTS = ["READ", "WRITE", "DESCRIBE", "DESCRIBE_CONFIGS", "DELETE"]
"""As docs/security.md lists them."""
LOGIN = "?jms.userName=app&jms.password=app-word"
_AUTHENTICATION = """
<simpleAuthenticationPlugin><users>
  <authenticationUser username="app" password="app-word" groups="apps"/>
</users></simpleAuthenticationPlugin>
<authorizationPlugin><map><authorizationMap><authorizationEntries>
  <authorizationEntry queue=">" read="apps" write="apps" admin="apps"/>
  <authorizationEntry topic=">" read="apps" write="apps" admin="apps"/>
</authorizationEntries></authorizationMap></map></authorizationPlugin>"""


class Certificates:
    """The servers' are for 127.0.0.1 alone."""

    def __init__(self, folder):
        self.folder, authority = folder, trustme.CA()
        authority.cert_pem.write_to_path(folder / "ca.pem")
        day, now = timedelta(days=1), datetime.now(UTC)
        self._write("client", authority.issue_cert("client.example.com"))
        self._write("server", authority.issue_cert("127.0.0.1"))
        self._write(
            "expired",
            authority.issue_cert("127.0.0.1", not_before=now - 9 * day, not_after=now - day),
        )
        self.trusted = {"ca_file": str(folder / "ca.pem")}
        own = {"cert_file": str(folder / "client.pem"), "key_file": str(folder / "client.key")}
        self.client = {**self.trusted, **own, "key_password": "key-s3cret"}
        root = x509.load_pem_x509_certificate(authority.cert_pem.bytes())
        store = pkcs12.serialize_java_truststore(
            [pkcs12.PKCS12Certificate(root, b"ca")], pem.BestAvailableEncryption(b"changeit")
        )
        (folder / "trust.p12").write_bytes(store)

    def _write(self, name, issued):
        key = pem.load_pem_private_key(issued.private_key_pem.bytes(), None)
        chain = issued.cert_chain_pems[0].bytes()
        locked = pem.BestAvailableEncryption(b"key-s3cret")
        (self.folder / f"{name}.pem").write_bytes(chain)
        (self.folder / f"{name}.key").write_bytes(
            key.private_bytes(pem.Encoding.PEM, pem.PrivateFormat.PKCS8, locked)
        )
        store = pkcs12.serialize_key_and_certificates(
            b"own",
            key,
            x509.load_pem_x509_certificate(chain),
            None,
            pem.BestAvailableEncryption(b"changeit"),
        )
        (self.folder / f"{name}.p12").write_bytes(store)

    def broker_xml(self, xml, name="server"):
        context = f"""<sslContext><sslContext
            keyStore="{(self.folder / f"{name}.p12").as_uri()}" keyStorePassword="changeit"
            trustStore="{(self.folder / "trust.p12").as_uri()}" trustStorePassword="changeit"/>
          </sslContext>"""
        before, _, after = xml.partition('value="stomp://')
        listen = after.replace('"', '?transport.needClientAuth=true"', 1)
        xml = f'{before}value="stomp+ssl://{listen}'
        return xml.replace("<systemUsage>", f"{context}<systemUsage>", 1)

    def kafka_properties(self, text, ports):
        listeners = "".join(f"{name.upper()}://127.0.0.1:{port}," for name, port in ports.items())
        lines = [
            "listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,"
            "SERVER:SASL_SSL,EXPIRED:SASL_SSL",
            "sasl.enabled.mechanisms=SCRAM-SHA-512",
            *AUTHORIZER,
        ]
        for name in ports:
            own = {
                "ssl.keystore.location": self.folder / f"{name}.p12",
                "ssl.keystore.password": "changeit",
                "ssl.truststore.location": self.folder / "trust.p12",
                "ssl.truststore.password": "changeit",
                "ssl.client.auth": "required",
                "scram-sha-512.sasl.jaas.config": (
                    "org.apache.kafka.common.security.scram.ScramLoginModule required;"
                ),
            }
            lines += [f"listener.name.{name}.{key}={value}" for key, value in own.items()]
        return text.replace("\nlisteners=", f"\nlisteners={listeners}") + "\n".join(lines)


def grant(pair, rights, topic=None):
    """These rights on the group's topic, or on another, and no more."""
    admin, topic = pair.kafka_admin(), topic or pair.settings.groups[GROUP].topic
    own = (ResourceType.TOPIC, topic, ResourcePatternType.LITERAL, "User:mqtwin", "*")
    every = AclBindingFilter(*own, AclOperation.ANY, AclPermissionType.ALLOW)
    admin.delete_acls([every])[every].result(30)
    wanted = [AclBinding(*own, AclOperation[each], AclPermissionType.ALLOW) for each in rights]
    for made in admin.create_acls(wanted).values():
        made.result(30)
    eventually(lambda: len(admin.describe_acls(every).result(30)) == len(rights))


@contextlib.contextmanager
def secured(pair, certificates):
    """Restart every part. Gives the ports of Kafka's TLS listeners and of Spark's pages."""
    *numbers, pages = free_ports(3)
    ports = dict(zip(("server", "expired"), numbers, strict=True))
    admin = pair.kafka_admin()
    scram = ScramCredentialInfo(ScramMechanism.SCRAM_SHA_512, 4096)
    user = UserScramCredentialUpsertion("mqtwin", scram, KAFKA_PASSWORD.encode())
    admin.alter_user_scram_credentials([user])["mqtwin"].result(30)
    del admin

    def settings(text):
        values = yaml.safe_load(text)
        values["kafka"] = {
            "bootstrap": f"127.0.0.1:{ports['server']}",
            "tls": certificates.client,
            "sasl": {"password": KAFKA_PASSWORD},
        }
        values["compact"]["spark"] |= {"spark.ui.enabled": "true", "spark.ui.port": pages}
        for site in values["groups"][GROUP]["sites"].values():
            site["tls"] = certificates.client
        return yaml.safe_dump(values)

    def broker(xml):
        return certificates.broker_xml(xml).replace("<plugins>", f"<plugins>{_AUTHENTICATION}")

    edits = [
        *((site, "activemq.xml", broker) for site in SITES),
        ("kafka", "kafka.properties", lambda text: certificates.kafka_properties(text, ports)),
        (".", "mqtwin.yaml", settings),
    ]
    with contextlib.ExitStack() as stack:
        for edit in edits:
            stack.enter_context(pair.editing(*edit))
        stack.callback(pair.kill, *PARTS)
        pair.kill(*PARTS)
        pair.start("kafka")
        grant(pair, RIGHTS)
        pair.sandbox.up()
        yield {**ports, "pages": pages}
