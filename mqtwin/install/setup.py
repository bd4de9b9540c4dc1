"""Writes a new installation's files: settings, passwords, certificates, and the plugin's jar."""

import contextlib
import secrets
import shutil
import sys
from collections.abc import Iterator
from datetime import UTC, datetime
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path
from xml.sax.saxutils import quoteattr

from mqtwin.connectors import certificates
from mqtwin.connectors.body_keys import new_key
from mqtwin.connectors.certificates import Issued, write_secret
from mqtwin.connectors.jvm.java import plugin_jar
from mqtwin.connectors.settings_file import find_settings, load_settings, password_of
from mqtwin.runtime.logs import log
from mqtwin.schemas.errors import RefusedError, SettingsError
from mqtwin.schemas.settings import (
    SiteSettings,
    TlsSettings,
    is_loopback,
    refuse_plain_text,
    split_address,
)

_BEAN = """\
<!-- {instruction} -->
<bean xmlns="http://www.springframework.org/schema/beans"
      class="io.mqtwin.plugin.ReplicationPlugin">
{properties}
</bean>"""
_CONF = "${activemq.conf}/"


def write_settings(given: Path | None) -> Path:
    """Write the settings file, and each password and certificate that it names and is missing."""
    path = find_settings(given)
    if path.exists():
        raise RefusedError(f"{path} exists", next_step="move it, or name another with --config")
    with _writing():
        path.write_bytes(files(__package__).joinpath("settings.yaml").read_bytes())
        for site in load_settings(path).groups["main"].sites.values():
            _create_missing_password(site)
            ca_file = Path(str(site.tls and site.tls.ca_file))
            if site.tls is not None and not _any_exists(ca_file, ca_file.with_suffix(".key")):
                authority = certificates.new_authority()
                write_secret(ca_file.with_suffix(".key"), authority.key_pem)
                ca_file.write_bytes(authority.certificate_pem)
            _renew_client_certificate(site.tls)
    return path


def write_key(folder: Path) -> Path:
    with _writing():
        return new_key(folder)


def copy_plugin(folder: Path) -> Path:
    jar, target = plugin_jar(), folder / f"mqtwin-plugin-{version('mqtwin')}.jar"
    with _writing():
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(jar, target)
    return target


def plugin_xml(config: Path | None, group: str | None, site: str | None) -> str:
    """Write each site's files for ActiveMQ's `conf` folder, and return each site's XML element."""
    path = find_settings(config)
    if config is None and not path.exists():
        properties = {"site": site or "east", "listen": "stomp+ssl://0.0.0.0:61620"}
        properties |= {"passwordFile": f"{_CONF}mqtwin.password", "tlsFile": f"{_CONF}mqtwin.pem"}
        return _bean(
            "An example. Run `mqtwin init` first, to get the files that it names.", properties
        )
    settings = load_settings(config)
    with _writing():
        return "\n\n".join(
            _write_site_files(name, each, path.parent / "sites" / chosen / name)
            for chosen in settings.choose_groups(group, site)
            for name, each in settings.groups[chosen].sites.items()
            if site in (None, name)
        )


def _write_site_files(name: str, site: SiteSettings, folder: Path) -> str:
    refuse_plain_text(f"sites.{name}", site, site.endpoints)
    hosts, ports = zip(*map(split_address, site.endpoints), strict=True)
    is_local = all(map(is_loopback, hosts))
    listen = f"{site.endpoints[0].rpartition(':')[0] if is_local else '0.0.0.0'}:{ports[0]}"
    properties = {"site": name, "listen": f"stomp{'+ssl' if site.tls else ''}://{listen}"}
    properties |= {"user": site.user, "passwordFile": f"{_CONF}mqtwin.password"}
    # Once a password has been written for the broker, a new one could lock the jobs out.
    if not (folder / "mqtwin.password").exists():
        _create_missing_password(site)
    write_secret(folder / "mqtwin.password", f"{password_of(name, site)}\n".encode())
    _renew_client_certificate(site.tls)
    instruction = f"Site {name}: copy the files in {folder} into its conf folder"
    if authority := _authority_of(site.tls):
        issued = certificates.issue(authority, name, list(dict.fromkeys(hosts)))
        chain = issued.certificate_pem + authority.certificate_pem
        write_secret(folder / "mqtwin.pem", issued.key_pem + chain)
        properties["tlsFile"] = f"{_CONF}mqtwin.pem"
    elif site.tls is not None:
        instruction += ", give it an <sslContext>"
    elif not is_local:
        properties["allowPlainText"] = "true"
    return _bean(f"{instruction}, and add this to <plugins> in its XML.", properties)


def _bean(instruction: str, values: dict[str, str]) -> str:
    lines = [f'  <property name="{key}" value={quoteattr(text)}/>' for key, text in values.items()]
    safe = instruction.replace("--", "- -").replace("--", "- -")  # XML comments forbid --
    return _BEAN.format(instruction=safe, properties="\n".join(lines))


def _create_missing_password(site: SiteSettings) -> None:
    if site.password_file is not None and not Path(site.password_file).exists():
        write_secret(Path(site.password_file), f"{secrets.token_urlsafe(24)}\n".encode())
        print(f"Made a new password in {site.password_file}.", file=sys.stderr)


def _any_exists(*paths: Path) -> bool:
    """If either a certificate or its key exists, the user must supply the other."""
    return any(each.exists() for each in paths)


def _authority_of(tls: TlsSettings | None) -> Issued | None:
    """The certificate authority, if mqtwin made it and its key lies beside its certificate."""
    if tls is None or tls.ca_file is None:
        return None
    certificate, key = Path(tls.ca_file), Path(tls.ca_file).with_suffix(".key")
    is_ours = key.exists() and certificate.exists() and certificates.is_ours(certificate)
    return certificates.load_authority(certificate, key) if is_ours else None


def _renew_client_certificate(tls: TlsSettings | None) -> None:
    """Issue the jobs' certificate if it is missing, or is mqtwin's own and expires soon."""
    authority = _authority_of(tls)
    if authority is None or tls is None or tls.cert_file is None or tls.key_password:
        return
    path, soon = Path(tls.cert_file), datetime.now(UTC) + certificates.NOTICE
    is_due = path.exists() and certificates.is_ours(path) and certificates.expiry_of(path) < soon
    if is_due or not _any_exists(path, Path(str(tls.key_file))):
        log.debug("issuing %s, as it %s", path, "expires soon" if is_due else "is missing")
        issued = certificates.issue(authority, "mqtwin")
        write_secret(Path(str(tls.key_file)), issued.key_pem)
        with path.open("ab" if tls.key_file == tls.cert_file else "wb") as file:
            file.write(issued.certificate_pem)


@contextlib.contextmanager
def _writing() -> Iterator[None]:
    try:
        yield
    except OSError as failure:
        raise SettingsError(
            f"cannot write {failure.filename}: {failure.strerror}", next_step="choose another place"
        ) from failure
