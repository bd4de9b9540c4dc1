"""The files of a new installation: the settings, the plugin's jar, and its XML."""

import shutil
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path
from xml.sax.saxutils import quoteattr

from mqtwin.connectors.java import plugin_jar
from mqtwin.connectors.settings_file import find_settings, load_settings
from mqtwin.schemas.errors import RefusedError, SettingsError
from mqtwin.schemas.settings import split_address

_BEAN = """\
<!-- Add this to <plugins> in the XML of site {name}, and write its password file. -->
<bean xmlns="http://www.springframework.org/schema/beans"
      class="io.mqtwin.plugin.ReplicationPlugin">
  <property name="site" value={site}/>
  <property name="listen" value="{scheme}://0.0.0.0:{port}"/>
  <property name="user" value={user}/>
  <property name="passwordFile" value="${{activemq.conf}}/mqtwin.password"/>
</bean>"""


def write_settings(given: Path | None) -> Path:
    path = find_settings(given)
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(files("mqtwin").joinpath("settings.yaml").read_text(encoding="utf-8"))
    except FileExistsError:
        raise RefusedError(f"{path} exists; move it, or name another with --config") from None
    except OSError as failure:
        raise SettingsError(f"cannot write {path}: {failure.strerror}") from None
    return path


def copy_plugin(folder: Path) -> Path:
    jar, target = plugin_jar(), folder / f"mqtwin-plugin-{version('mqtwin')}.jar"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(jar, target)
    except OSError as failure:
        raise SettingsError(f"cannot write {target}: {failure.strerror}; change --out") from None
    return target


def plugin_xml(config: Path | None, group: str | None, site: str | None) -> str:
    """One element for each site of the settings; or an example, if there are none yet."""
    sites = [(site or "east", 61620, "mqtwin", False)]
    if config is not None or find_settings(None).exists():
        settings = load_settings(config)
        sites = [
            (name, split_address(each.endpoints[0])[1], each.user, each.tls is not None)
            for chosen in settings.choose_groups(group, site)
            for name, each in settings.groups[chosen].sites.items()
            if site in (None, name)
        ]
    return "\n\n".join(
        _BEAN.format(
            name=name.replace("--", "- -"),
            site=quoteattr(name),
            port=port,
            user=quoteattr(user),
            scheme="stomp+ssl" if has_tls else "stomp",
        )
        for name, port, user, has_tls in sites
    )
