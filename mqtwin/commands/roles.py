"""Verbs that change a role or a store."""

import json
from dataclasses import asdict
from typing import Annotated

import typer

from mqtwin.commands.options import (
    AcceptDataLoss,
    AsJson,
    Config,
    GroupName,
    Timeout,
    Yes,
    confirm,
    seconds_of,
)
from mqtwin.connectors.settings_file import load_settings
from mqtwin.schemas.settings import Settings

NoWait = Annotated[bool, typer.Option("--no-wait", help="Return once the seed has begun.")]


def failover(
    to: Annotated[str, typer.Option(metavar="SITE", help="The standby to promote.")],
    config: Config = None,
    group: GroupName = None,
    yes: Yes = False,
    accept_data_loss: AcceptDataLoss = False,
    as_json: AsJson = False,
) -> None:
    """The primary is gone: promote a standby with all that Kafka has."""
    from mqtwin import display
    from mqtwin.failover import failover as fail_over

    settings = load_settings(config)
    name = settings.choose_group(group, to)
    confirm(f"Make site {to} the primary of group {name}, and fence the present one?", yes)
    done = fail_over(settings, name, to, accept_data_loss)
    print(json.dumps(asdict(done)) if as_json else "\n".join(display.failover_lines(done)))


def enable(
    primary: Annotated[
        str | None, typer.Option(metavar="SITE", help="The site in use; else the first listed.")
    ] = None,
    config: Config = None,
    group: GroupName = None,
    yes: Yes = False,
    accept_data_loss: AcceptDataLoss = False,
    timeout: Timeout = "12h",
    no_wait: NoWait = False,
) -> None:
    """Assign roles, and seed the standbys while the primary serves its clients."""
    from mqtwin.reseed import enable as enable_group

    seconds = seconds_of("--timeout", timeout)
    settings = load_settings(config)
    name = settings.choose_group(group, primary)
    chosen = primary or next(iter(settings.groups[name].sites))
    confirm(f"Copy site {chosen} to the other sites of group {name}, and close those?", yes)
    enable_group(settings, name, primary, accept_data_loss)
    _see_seed_through(settings, name, None if no_wait else seconds)


def reseed(
    config: Config = None,
    group: GroupName = None,
    yes: Yes = False,
    accept_data_loss: AcceptDataLoss = False,
    timeout: Timeout = "12h",
    no_wait: NoWait = False,
) -> None:
    """Copy the primary's whole state to every other site again. This mends every break."""
    from mqtwin.reseed import reseed as reseed_group

    seconds = seconds_of("--timeout", timeout)
    settings = load_settings(config)
    name = settings.choose_group(group)
    confirm(f"Replace what the other sites of group {name} hold with the primary's state?", yes)
    reseed_group(settings, name, accept_data_loss)
    _see_seed_through(settings, name, None if no_wait else seconds)


def disable(
    site: Annotated[str, typer.Argument(metavar="SITE")],
    config: Config = None,
    group: GroupName = None,
    yes: Yes = False,
    accept_data_loss: AcceptDataLoss = False,
) -> None:
    """Make a site an ordinary broker again, with its messages."""
    from mqtwin.disable import disable as disable_site

    settings = load_settings(config)
    name = settings.choose_group(group, site)
    confirm(f"End replication on site {site}, and open it to clients with what it holds?", yes)
    disable_site(settings, name, site, accept_data_loss)
    print(f"Site {site} is an ordinary broker. Other sites may hold copies of its messages.")


def _see_seed_through(settings: Settings, group: str, seconds: float | None) -> None:
    from mqtwin.progress import await_seed

    if seconds is None:
        print("The seed has begun. `mqtwin wait` returns when the standbys have it.")
    else:
        print(f"The standbys have the primary's state at {await_seed(settings, group, seconds)}.")
