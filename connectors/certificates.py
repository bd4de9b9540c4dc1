"""A private certificate authority for the TLS links to the plugins, and what it issues."""

import ipaddress
import os
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NamedTuple

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives import serialization as pem
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from mqtwin.schemas.errors import SettingsError

NOTICE = timedelta(days=90)
"""This long before a certificate expires, `mqtwin check` warns and `mqtwin plugin` renews it."""
_AUTHORITY = "mqtwin authority"
_AUTHORITY_LIFE = timedelta(days=20 * 365)
_LIFE = timedelta(days=5 * 365)


class Issued(NamedTuple):
    """A certificate and its private key."""

    key: ec.EllipticCurvePrivateKey
    certificate: x509.Certificate

    @property
    def key_pem(self) -> bytes:
        return self.key.private_bytes(pem.Encoding.PEM, pem.PrivateFormat.PKCS8, pem.NoEncryption())

    @property
    def certificate_pem(self) -> bytes:
        return self.certificate.public_bytes(pem.Encoding.PEM)


def new_authority() -> Issued:
    return _issue(_AUTHORITY, None, _AUTHORITY_LIFE, [])


def is_ours(certificate: Path) -> bool:
    """True if a file's first certificate is from an authority that mqtwin made."""
    return read_certificates(certificate)[0].issuer.rfc4514_string() == f"CN={_AUTHORITY}"


def load_authority(certificate: Path, key: Path) -> Issued:
    try:
        private = pem.load_pem_private_key(key.read_bytes(), None)
    except (OSError, ValueError, TypeError) as failure:
        raise SettingsError(
            f"cannot read the authority's key {key}: {failure}",
            next_step="put back the key that `mqtwin init` made",
        ) from failure
    (own, *_) = read_certificates(certificate)
    if not isinstance(private, ec.EllipticCurvePrivateKey) or (
        private.public_key() != own.public_key()
    ):
        raise SettingsError(
            f"{key} is not the key that `mqtwin init` made for {certificate}",
            next_step="put that key back",
        )
    return Issued(private, own)


def issue(authority: Issued, name: str, hosts: Sequence[str] = ()) -> Issued:
    """With `hosts`, a site's certificate for both server and client use; without, a client's."""
    return _issue(name, authority, _LIFE, hosts)


def read_certificates(path: Path) -> list[x509.Certificate]:
    try:
        return x509.load_pem_x509_certificates(path.read_bytes())
    except (OSError, ValueError) as failure:
        raise SettingsError(
            f"{path} has no PEM certificate ({failure})", next_step="name a PEM file that has one"
        ) from failure


def expiry_of(path: Path) -> datetime:
    """When a file's first certificate expires."""
    return read_certificates(path)[0].not_valid_after_utc


def write_secret(path: Path, content: bytes) -> None:
    """Write a file that only its owner may read."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(path, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        os.fchmod(file.fileno(), 0o600)  # a file that already existed keeps its mode otherwise
        file.write(content)


def _issue(name: str, issuer: Issued | None, life: timedelta, hosts: Sequence[str]) -> Issued:
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    subject = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name[:64])])
    signer = issuer.key if issuer else key
    is_authority = issuer is None
    usage = x509.KeyUsage(
        digital_signature=True,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        key_cert_sign=is_authority,
        crl_sign=is_authority,
        encipher_only=False,
        decipher_only=False,
    )
    builder = (
        x509.CertificateBuilder(
            issuer.certificate.subject if issuer else subject, subject, key.public_key()
        )
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - timedelta(days=1))  # other machines' clocks may be behind
        .not_valid_after(now + life)
        .add_extension(x509.BasicConstraints(ca=is_authority, path_length=None), critical=True)
        .add_extension(usage, critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
        .add_extension(
            x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()), critical=False
        )
    )
    if not is_authority:
        uses = [ExtendedKeyUsageOID.CLIENT_AUTH]
        if hosts:
            uses.append(ExtendedKeyUsageOID.SERVER_AUTH)
        builder = builder.add_extension(x509.ExtendedKeyUsage(uses), critical=False)
    if hosts:
        names = x509.SubjectAlternativeName(map(_general_name, hosts))
        builder = builder.add_extension(names, critical=False)
    return Issued(key, builder.sign(signer, hashes.SHA256()))


def _general_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)
