"""Commands that prepare a new installation."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from mqtwin.cli.commands.options import AsJson
from mqtwin.runtime.command_line import Config, GroupName, SiteName
from mqtwin.schemas.errors import Exit


def init(config: Config = None) -> None:
    """Write a commented settings file, with passwords and certificates."""
    from mqtwin.install.setup import write_settings

    print(f"Wrote {write_settings(config)}. Edit it, then run `mqtwin plugin`.")


def plugin(
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where to put the jar.")] = Path(),
    site: SiteName = None,
    config: Config = None,
    group: GroupName = None,
) -> None:
    """Write the plugin's jar and each site's files, and print the XML that installs them."""
    from mqtwin.install.setup import copy_plugin, plugin_xml

    xml = plugin_xml(config, group, site)
    print(f"<!-- Copy {copy_plugin(out).name} into each broker's lib folder. -->\n{xml}")


def key(
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where to put the key's file.")] = Path(),
) -> None:
    """Make a key with which the brokers encrypt bodies, for a first use or for a rotation."""
    from mqtwin.install.setup import write_key

    path = write_key(out)
    print(
        f"Wrote {path}. Then:\n"
        "1. Copy it into the conf folder of each broker of the group, and into your vault.\n"
        f"2. Add `key: {path.stem}` to the group in the settings, on every machine.\n"
        "3. Run `mqtwin reconfigure`, or `mqtwin enable` for a new group.\n"
        "4. Delete it here. Only the brokers need it."
    )


def preflight(
    home: Annotated[Path, typer.Argument(metavar="DIR", help="ActiveMQ's folder, with its lib.")],
    xml: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="The broker's XML. Default: DIR/conf/activemq.xml."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Check that an ActiveMQ installation and its XML can run the plugin. Changes nothing."""
    from mqtwin.cli import display
    from mqtwin.install.preflight import preflight as inspect
    from mqtwin.monitor.findings import Level
    from mqtwin.runtime.terminal import console

    findings = inspect(home, xml)
    is_ok = all(each.level != Level.FAILED for each in findings)
    if as_json:
        print(json.dumps({"ok": is_ok, "findings": list(map(asdict, findings))}))
    else:
        for finding in findings:
            console().print(display.finding_line(finding))
    raise typer.Exit(Exit.DONE if is_ok else Exit.FAILED)
