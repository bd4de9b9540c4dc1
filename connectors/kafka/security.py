"""`kafka.tls` and `kafka.sasl` as properties of librdkafka, and of Spark's Java client."""

import pkgutil
from collections.abc import Callable
from typing import Any
from urllib.parse import urlsplit

from mqtwin.connectors import tls
from mqtwin.connectors.settings_file import password_of
from mqtwin.schemas.errors import SettingsError
from mqtwin.schemas.settings import KafkaSettings, SaslSettings, is_loopback, refuse_plain_text

_JAVA = "org.apache.kafka.common.security"


def for_librdkafka(kafka: KafkaSettings) -> dict[str, Any]:
    properties: dict[str, Any] = _protocol(kafka)
    if kafka.tls is not None:
        tls.client_context(kafka.tls, "kafka.tls")  # names a bad file, unlike librdkafka
        secret = kafka.tls.key_password
        files = {
            "ssl.ca.location": kafka.tls.ca_file,
            "ssl.certificate.location": kafka.tls.cert_file,
            "ssl.key.location": kafka.tls.key_file,
            "ssl.key.password": secret.get_secret_value() if secret else None,
        }
        properties |= {name: value for name, value in files.items() if value is not None}
    if kafka.sasl is not None:
        properties |= {key: value for key, value in _native_login(kafka.sasl).items() if value}
    return properties


def _native_login(sasl: SaslSettings) -> dict[str, Any]:
    if sasl.token_callback is not None:
        return {"oauth_cb": _token_source(sasl.token_callback)}
    if sasl.mechanism == "GSSAPI":
        return {
            "sasl.kerberos.service.name": sasl.service,
            "sasl.kerberos.principal": sasl.user,
            "sasl.kerberos.keytab": sasl.keytab,
            "sasl.kerberos.min.time.before.relogin": None if sasl.keytab else "0",
        }
    password = password_of("sasl", sasl, "kafka")
    if sasl.token_url is None:
        return {"sasl.username": sasl.user, "sasl.password": password}
    oidc = {"method": "oidc", "token.endpoint.url": sasl.token_url, "scope": sasl.scope}
    oidc |= {"client.id": sasl.user, "client.secret": password}
    return {f"sasl.oauthbearer.{key}": value for key, value in oidc.items()}


def _token_source(name: str) -> Callable[[object], object]:
    try:
        function = pkgutil.resolve_name(name)
    except (ImportError, AttributeError) as absent:
        raise SettingsError(
            f"kafka.sasl.token_callback: {absent}", next_step="install its module beside mqtwin"
        ) from absent
    return lambda _: function()


def for_java(kafka: KafkaSettings) -> dict[str, str]:
    properties = _protocol(kafka)
    if kafka.tls is not None:
        properties |= tls.java_properties(kafka.tls, "kafka.tls")
    if kafka.sasl is not None:
        properties |= _java_login(kafka.sasl)
    return properties


def _java_login(sasl: SaslSettings) -> dict[str, str]:
    """Java cannot call a `token_callback`. With one, `compact.kafka` must name a Java login."""
    if sasl.token_callback is not None:
        return {}
    if sasl.mechanism == "GSSAPI":
        source = {"useTicketCache": "true"}
        if sasl.keytab is not None:
            source = {"useKeyTab": "true", "storeKey": "true", "keyTab": sasl.keytab}
        module = "com.sun.security.auth.module.Krb5"
        login = _jaas(module, principal=sasl.user, **source)
        return {**login, "sasl.kerberos.service.name": sasl.service}
    password = password_of("sasl", sasl, "kafka")
    if sasl.token_url is None:
        kind = "plain.Plain" if sasl.mechanism == "PLAIN" else "scram.Scram"
        return _jaas(f"{_JAVA}.{kind}", username=sasl.user, password=password)
    oauth, scope = f"{_JAVA}.oauthbearer.OAuthBearer", {"scope": sasl.scope} if sasl.scope else {}
    return {
        **_jaas(oauth, clientId=sasl.user, clientSecret=password, **scope),
        "sasl.login.callback.handler.class": f"{oauth}LoginCallbackHandler",
        "sasl.oauthbearer.token.endpoint.url": sasl.token_url,
    }


def _jaas(module: str, **options: str) -> dict[str, str]:
    pairs = " ".join(f"{key}={_quoted(value)}" for key, value in options.items())
    return {"sasl.jaas.config": f"{module}LoginModule required {pairs};"}


def _protocol(kafka: KafkaSettings) -> dict[str, str]:
    if "security.protocol" not in kafka.properties:
        refuse_plain_text("kafka", kafka, kafka.bootstrap)
    issuer = urlsplit((kafka.sasl and kafka.sasl.token_url) or "")
    allows_plain_text = "tls" in kafka.model_fields_set and kafka.tls is None
    if issuer.scheme == "http" and not (allows_plain_text or is_loopback(issuer.hostname or "")):
        raise SettingsError(
            "kafka.sasl.token_url would get the secret in plain text", next_step="use https://"
        )
    transport = "SSL" if kafka.tls else "PLAINTEXT"
    if kafka.sasl is not None:
        return {"security.protocol": f"SASL_{transport}", "sasl.mechanism": kafka.sasl.mechanism}
    return {"security.protocol": transport} if kafka.tls else {}


def _quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'
