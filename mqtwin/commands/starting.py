"""Verbs that write the files of a new installation."""

from pathlib import Path
from typing import Annotated

import typer

from mqtwin.commands.options import Config, GroupName


def init(config: Config = None) -> None:
    """Write a commented settings file."""
    from mqtwin.setup import write_settings

    print(f"Wrote {write_settings(config)}. Edit it, then run `mqtwin plugin`.")


def plugin(
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where to put the jar.")] = Path(),
    site: Annotated[str | None, typer.Option(metavar="NAME", help="This site only.")] = None,
    config: Config = None,
    group: GroupName = None,
) -> None:
    """Give the broker plugin's jar, and the XML that installs it."""
    from mqtwin.setup import copy_plugin, plugin_xml

    xml = plugin_xml(config, group, site)
    print(f"<!-- Copy {copy_plugin(out).name} into each broker's lib folder. -->\n{xml}")
