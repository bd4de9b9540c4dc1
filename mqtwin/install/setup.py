"""The files of a new installation: settings, passwords, certificates, the plugin, and its XML."""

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
from mqtwin.connectors.certificates import Issued, write_secret
from mqtwin.connectors.jvm.java import plugin_jar
from mqtwin.connectors.settings_file import find_settings, load_settings, password_of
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
    """Beside them go the passwords and certificates that they name, unless those exist."""
    path = find_settings(given)
    if path.exists():
        raise RefusedError(f"{path} exists; move it, or name another with --config")
    with _writing():
        path.write_bytes(files(__package__).joinpath("settings.yaml").read_bytes())
        for site in load_settings(path).groups["main"].sites.values():
            _complete(site)
            ca_file = Path(str(site.tls and site.tls.ca_file))
            if site.tls is not None and not _exists(ca_file, ca_file.with_suffix(".key")):
                authority = certificates.new_authority()
                write_secret(ca_file.with_suffix(".key"), authority.key_pem)
                ca_file.write_bytes(authority.certificate_pem)
            _renew_client(site.tls)
    return path


def copy_plugin(folder: Path) -> Path:
    jar, target = plugin_jar(), folder / f"mqtwin-plugin-{version('mqtwin')}.jar"
    with _writing():
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(jar, target)
    return target


def plugin_xml(config: Path | None, group: str | None, site: str | None) -> str:
    """One element for each site of the settings, whose files for ActiveMQ's `conf` it writes."""
    path = find_settings(config)
    if config is None and not path.exists():
        own = {"site": site or "east", "listen": "stomp+ssl://0.0.0.0:61620"}
        own |= {"passwordFile": f"{_CONF}mqtwin.password", "tlsFile": f"{_CONF}mqtwin.pem"}
        return _bean("An example. Run `mqtwin init` first, to get the files that it names.", own)
    settings = load_settings(config)
    with _writing():
        return "\n\n".join(
            _install(name, each, path.parent / "sites" / chosen / name)
            for chosen in settings.choose_groups(group, site)
            for name, each in settings.groups[chosen].sites.items()
            if site in (None, name)
        )


def _install(name: str, site: SiteSettings, folder: Path) -> str:
    refuse_plain_text(f"sites.{name}", site, site.endpoints)
    hosts, ports = zip(*map(split_address, site.endpoints), strict=True)
    is_local = all(map(is_loopback, hosts))
    listen = f"{site.endpoints[0].rpartition(':')[0] if is_local else '0.0.0.0'}:{ports[0]}"
    own = {"site": name, "listen": f"stomp{'+ssl' if site.tls else ''}://{listen}"}
    own |= {"user": site.user, "passwordFile": f"{_CONF}mqtwin.password"}
    if not (folder / "mqtwin.password").exists():  # or a broker may have that one
        _complete(site)
    write_secret(folder / "mqtwin.password", f"{password_of(name, site)}\n".encode())
    _renew_client(site.tls)
    instruction = f"Site {name}: copy the files in {folder} into its conf folder"
    if authority := _authority_of(site.tls):
        issued = certificates.issue(authority, name, list(dict.fromkeys(hosts)))
        chain = issued.certificate_pem + authority.certificate_pem
        write_secret(folder / "mqtwin.pem", issued.key_pem + chain)
        own["tlsFile"] = f"{_CONF}mqtwin.pem"
    elif site.tls is not None:
        instruction += ", give it an <sslContext>"
    elif not is_local:
        own["allowPlainText"] = "true"
    return _bean(f"{instruction}, and add this to <plugins> in its XML.", own)


def _bean(instruction: str, values: dict[str, str]) -> str:
    lines = [f'  <property name="{key}" value={quoteattr(text)}/>' for key, text in values.items()]
    safe = instruction.replace("--", "- -").replace("--", "- -")
    return _BEAN.format(instruction=safe, properties="\n".join(lines))


def _complete(site: SiteSettings) -> None:
    if site.password_file is not None and not Path(site.password_file).exists():
        write_secret(Path(site.password_file), f"{secrets.token_urlsafe(24)}\n".encode())
        print(f"Made a new password in {site.password_file}.", file=sys.stderr)


def _exists(*paths: Path) -> bool:
    """Of a certificate and its key. With either there, the other is the user's to bring."""
    return any(each.exists() for each in paths)


def _authority_of(tls: TlsSettings | None) -> Issued | None:
    """None for certificates that are not mqtwin's own, whose authority has its key beside it."""
    if tls is None or tls.ca_file is None:
        return None
    certificate, key = Path(tls.ca_file), Path(tls.ca_file).with_suffix(".key")
    is_ours = key.exists() and certificate.exists() and certificates.is_ours(certificate)
    return certificates.load_authority(certificate, key) if is_ours else None


def _renew_client(tls: TlsSettings | None) -> None:
    authority = _authority_of(tls)
    if authority is None or tls is None or tls.cert_file is None or tls.key_password:
        return
    path, soon = Path(tls.cert_file), datetime.now(UTC) + certificates.NOTICE
    is_due = path.exists() and certificates.is_ours(path) and certificates.expiry_of(path) < soon
    if is_due or not _exists(path, Path(str(tls.key_file))):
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
            f"cannot write {failure.filename}: {failure.strerror}; choose another place"
        ) from None
