"""The client's side of TLS on every link."""

import ssl
from pathlib import Path

from mqtwin.schemas.errors import SettingsError
from mqtwin.schemas.settings import TlsSettings


def client_context(tls: TlsSettings, key: str) -> ssl.SSLContext:
    """A context that checks the peer's chain and host name. Errors name the setting `key`."""
    try:
        context = ssl.create_default_context(cafile=tls.ca_file)
    except OSError as failure:
        raise SettingsError(
            f"{key}.ca_file: {tls.ca_file} is no PEM file ({failure})",
            next_step="name the PEM file of the certificate authority",
        ) from failure
    if tls.cert_file is not None:
        password = tls.key_password.get_secret_value() if tls.key_password else ""
        try:
            context.load_cert_chain(tls.cert_file, tls.key_file, password)
        except OSError as failure:
            raise SettingsError(
                f"{key}: cannot load {tls.cert_file} with {tls.key_file} ({failure})",
                next_step="check cert_file, key_file and key_password",
            ) from failure
    return context


def java_properties(tls: TlsSettings, key: str) -> dict[str, str]:
    """Properties for Kafka's Java client. The PEM text is inline, so executors need no files."""
    from cryptography.hazmat.primitives import serialization as pem

    client_context(tls, key)
    properties = {}
    if tls.ca_file is not None:
        properties["ssl.truststore.type"] = "PEM"
        properties["ssl.truststore.certificates"] = Path(tls.ca_file).read_text(encoding="utf-8")
    if tls.cert_file is not None and tls.key_file is not None:
        password = tls.key_password.get_secret_value().encode() if tls.key_password else None
        content = Path(tls.key_file).read_bytes()
        private = pem.load_pem_private_key(content, password if b"ENCRYPTED" in content else None)
        pkcs8 = private.private_bytes(pem.Encoding.PEM, pem.PrivateFormat.PKCS8, pem.NoEncryption())
        properties["ssl.keystore.type"] = "PEM"
        properties["ssl.keystore.key"] = pkcs8.decode()
        properties["ssl.keystore.certificate.chain"] = Path(tls.cert_file).read_text(
            encoding="utf-8"
        )
    return properties
