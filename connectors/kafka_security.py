"""`kafka.tls` and `kafka.sasl` as properties of librdkafka, and of Spark's Java client."""

from mqtwin.connectors import tls
from mqtwin.connectors.settings_file import password_of
from mqtwin.schemas.settings import KafkaSettings


def for_librdkafka(kafka: KafkaSettings) -> dict[str, str]:
    found = _protocol(kafka)
    if kafka.tls is not None:
        tls.client_context(kafka.tls, "kafka.tls")  # which names a bad file more plainly
        secret = kafka.tls.key_password
        files = {
            "ssl.ca.location": kafka.tls.ca_file,
            "ssl.certificate.location": kafka.tls.cert_file,
            "ssl.key.location": kafka.tls.key_file,
            "ssl.key.password": secret.get_secret_value() if secret else None,
        }
        found |= {name: value for name, value in files.items() if value is not None}
    if kafka.sasl is not None:
        found["sasl.username"] = kafka.sasl.user
        found["sasl.password"] = password_of("sasl", kafka.sasl, "kafka")
    return found


def for_java(kafka: KafkaSettings) -> dict[str, str]:
    found = _protocol(kafka)
    if kafka.tls is not None:
        found |= tls.java_properties(kafka.tls, "kafka.tls")
    if kafka.sasl is not None:
        kind = "plain.Plain" if kafka.sasl.mechanism == "PLAIN" else "scram.Scram"
        user, password = kafka.sasl.user, password_of("sasl", kafka.sasl, "kafka")
        found["sasl.jaas.config"] = (
            f"org.apache.kafka.common.security.{kind}LoginModule required "
            f"username={_quoted(user)} password={_quoted(password)};"
        )
    return found


def _protocol(kafka: KafkaSettings) -> dict[str, str]:
    transport = "SSL" if kafka.tls else "PLAINTEXT"
    if kafka.sasl is not None:
        return {"security.protocol": f"SASL_{transport}", "sasl.mechanism": kafka.sasl.mechanism}
    return {"security.protocol": transport} if kafka.tls else {}


def _quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'
