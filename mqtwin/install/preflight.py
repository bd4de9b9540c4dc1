"""Checks that an ActiveMQ installation and its XML can run the plugin, before any restart."""

import importlib.util
import subprocess
import tempfile
from pathlib import Path

from mqtwin.connectors.jvm.java import class_path, java_tool, plugin_jar
from mqtwin.monitor.findings import Finding, Level
from mqtwin.schemas.errors import CannotTellError, SettingsError
from mqtwin.schemas.versions import ActiveMq, is_tested

_TIMEOUT_SECONDS = 120


def preflight(home: Path, xml: Path | None = None) -> list[Finding]:
    """Run the plugin's own checks on the installation's jars, without changing the installation."""
    home = home.absolute()
    xml = (xml or home / "conf" / "activemq.xml").absolute()
    jars = [jar for jar in sorted(home.glob("lib/**/*.jar")) if "mqtwin-plugin" not in jar.name]
    if not any(jar.name.startswith(("activemq-broker", "activemq-all")) for jar in jars):
        raise SettingsError(
            f"{home}/lib has no broker's jar", next_step="name the folder with bin and lib"
        )
    if not xml.is_file():
        raise SettingsError(f"there is no {xml}", next_step="name the broker's XML with --xml")
    results = _run_checks(home, xml, jars)
    version = results["version"]
    found = [Finding(Level.OK, "version", f"ActiveMQ {version}")]
    if "refused" in results:
        return [Finding(Level.FAILED, f"ActiveMQ {version}", results["refused"])]
    if "fit" not in results:
        raise CannotTellError(
            f"cannot load {xml} ({results.get('unknown')})", next_step="see that the broker can"
        )
    if not is_tested(version):
        text = f"ActiveMQ {version} is untested; the tested ones are {', '.join(ActiveMq)}"
        found = [Finding(Level.WARNING, "version", text)]
    found.append(Finding(Level.OK, "store", "its settings can take the plugin"))
    if "element" in results:
        return [*found, Finding(Level.OK, "plugin", "its properties and files are in order")]
    return [*found, Finding(Level.WARNING, "plugin", "not in this XML yet; see `mqtwin plugin`")]


def _plugin_for(home: Path) -> Path:
    """An installation without Spark cannot build the jar, so it checks the copied one."""
    copied = sorted(home.glob("lib/mqtwin-plugin*.jar"))
    return copied[-1] if copied and importlib.util.find_spec("pyspark") is None else plugin_jar()


def _run_checks(home: Path, xml: Path, jars: list[Path]) -> dict[str, str]:
    """Run the plugin's `Preflight` class, and return the text of each result by its kind."""
    with tempfile.TemporaryDirectory(prefix="mqtwin-") as scratch:
        # Use a scratch data folder: a running broker has its log file in the real one.
        places = {"home": home, "base": home, "conf": xml.parent, "data": scratch}
        command = [java_tool("java"), *(f"-Dactivemq.{k}={v}" for k, v in places.items())]
        command += [
            "-cp",
            class_path([_plugin_for(home), *jars]),
            "io.mqtwin.plugin.Preflight",
            str(xml),
        ]
        try:
            done = subprocess.run(
                command, cwd=home, capture_output=True, text=True, timeout=_TIMEOUT_SECONDS
            )
        except subprocess.TimeoutExpired as timeout:
            raise CannotTellError(
                f"{xml} did not load in time", next_step="see that the broker can"
            ) from timeout
    rows = [line.split("\t") for line in done.stdout.splitlines() if line.startswith("mqtwin\t")]
    if not rows:
        raise CannotTellError(
            f"the jars in {home}/lib do not run ({done.stderr.strip()[-300:]})",
            next_step="check that the installation is complete",
        )
    return {kind: text for _, kind, text in rows}
