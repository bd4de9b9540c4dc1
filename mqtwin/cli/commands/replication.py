"""Commands that begin, repair and end replication."""

import json
from dataclasses import asdict
from typing import Annotated

import typer

from mqtwin.cli.commands.options import (
    AcceptDataLoss,
    AsJson,
    SiteArgument,
    Timeout,
    Yes,
    confirm,
    seconds_of,
)
from mqtwin.connectors.settings_file import load_settings
from mqtwin.runtime.command_line import Config, GroupName
from mqtwin.runtime.logs import log
from mqtwin.schemas.errors import RefusedError
from mqtwin.schemas.settings import Settings

_MAX_DELTA_WAIT_SECONDS = 300.0

NoWait = Annotated[bool, typer.Option("--no-wait", help="Return once the seed has begun.")]


def enable(
    primary: Annotated[
        str | None,
        typer.Option(
            metavar="SITE", help="The site that clients use now. Default: the first listed."
        ),
    ] = None,
    config: Config = None,
    group: GroupName = None,
    yes: Yes = False,
    accept_data_loss: AcceptDataLoss = False,
    timeout: Timeout = "12h",
    no_wait: NoWait = False,
) -> None:
    """Assign roles, and seed the standbys while the primary serves its clients."""
    from mqtwin.operations.reseed import enable as enable_group

    seconds = seconds_of("--timeout", timeout)
    settings = load_settings(config)
    name = settings.choose_group(group, primary)
    first = next(iter(settings.groups[name].sites))
    chosen = f"site {primary}" if primary else f"the primary (site {first}, if there is none yet)"
    confirm(f"Copy {chosen} to the other sites of group {name}, and close those?", yes)
    enable_group(settings, name, primary, accept_data_loss)
    _follow_seed(settings, name, None if no_wait else seconds)


def reseed(
    config: Config = None,
    group: GroupName = None,
    yes: Yes = False,
    accept_data_loss: AcceptDataLoss = False,
    timeout: Timeout = "12h",
    no_wait: NoWait = False,
) -> None:
    """Copy the primary's whole state to every other site again. Repairs a halted group."""
    from mqtwin.operations.reseed import reseed as reseed_group

    seconds = seconds_of("--timeout", timeout)
    settings = load_settings(config)
    name = settings.choose_group(group)
    confirm(f"Replace what the other sites of group {name} hold with the primary's state?", yes)
    reseed_group(settings, name, accept_data_loss)
    _follow_seed(settings, name, None if no_wait else seconds)


def disable(
    site: SiteArgument,
    config: Config = None,
    group: GroupName = None,
    yes: Yes = False,
    accept_data_loss: AcceptDataLoss = False,
) -> None:
    """Make a site an ordinary broker again, with its messages."""
    from mqtwin.operations.disable import disable as disable_site

    settings = load_settings(config)
    name = settings.choose_group(group, site)
    confirm(f"End replication on site {site}, and open it to clients with what it holds?", yes)
    disable_site(settings, name, site, accept_data_loss)
    print(f"Site {site} is an ordinary broker. Other sites may hold copies of its messages.")


def rejoin(
    site: SiteArgument,
    config: Config = None,
    group: GroupName = None,
    yes: Yes = False,
    timeout: Timeout = "12h",
    no_wait: NoWait = False,
    as_json: AsJson = False,
) -> None:
    """Bring an old primary back as a standby, and recover what was stranded."""
    from mqtwin.cli.progress import await_seed
    from mqtwin.cli.role_views import rejoin_lines
    from mqtwin.operations.rejoin import rejoin as rejoin_site

    seconds = seconds_of("--timeout", timeout)
    settings = load_settings(config)
    name = settings.choose_group(group, site)
    confirm(f"Merge what site {site} has stranded into the primary, and make it a standby?", yes)
    done = rejoin_site(settings, name, site, min(seconds, _MAX_DELTA_WAIT_SECONDS))
    print(json.dumps(asdict(done)) if as_json else "\n".join(rejoin_lines(done)), flush=True)
    if not no_wait:
        await_seed(settings, name, seconds)
        log.info("site %s is a standby, and has caught up", site)


def open_(
    site: SiteArgument,
    config: Config = None,
    group: GroupName = None,
    yes: Yes = False,
    alone: Annotated[
        bool,
        typer.Option("--alone", help="Only if no other site was or will be promoted."),
    ] = False,
    watchers_are_stopped: Annotated[
        bool,
        typer.Option(
            "--watchers-are-stopped",
            help="Allow --alone under auto_failover. If a watcher does run, two sites may serve.",
        ),
    ] = False,
) -> None:
    """Open a site that has started closed, or whose lease has lapsed."""
    from mqtwin.operations.emergency import open_site

    settings = load_settings(config, needed_site=site)
    name = settings.choose_group(group, site)
    if alone and settings.groups[name].auto_failover and not watchers_are_stopped:
        raise RefusedError(
            f"a watcher that reaches Kafka and a standby, and not site {site}, would promote that "
            "standby beside it",
            next_step="stop every watcher, and add --watchers-are-stopped",
        )
    risk = " If another site was promoted, or is promoted later, both will serve." if alone else ""
    confirm(f"Open site {site} to clients?{risk}", yes)
    if open_site(settings, name, site, alone=alone):
        print(f"Site {site} takes clients.")
    else:
        print(f"Site {site} takes clients only because of --alone. Do not promote another site.")


def reconfigure(config: Config = None, group: GroupName = None, yes: Yes = False) -> None:
    """Apply the settings' safeguards and members to the primary, even if they are weaker."""
    from mqtwin.operations.reconfigure import make_change, plan_change
    from mqtwin.runtime.terminal import printable

    settings = load_settings(config)
    change = plan_change(settings, settings.choose_group(group))
    if not change.lines:
        print(f"Site {change.primary} has these safeguards and members already.")
        return
    print("\n".join(map(printable, change.lines)))
    confirm(f"Make these changes on site {change.primary}?", yes)
    make_change(settings, change)
    print(f"They are in force on site {change.primary}.")


def purge_outbox(
    site: SiteArgument,
    config: Config = None,
    group: GroupName = None,
    yes: Yes = False,
    accept_data_loss: AcceptDataLoss = False,
) -> None:
    """Discard a primary's events that Kafka lacks. This breaks replication until a reseed."""
    from mqtwin.operations.emergency import purge_outbox as purge

    settings = load_settings(config)
    name = settings.choose_group(group, site)
    if not accept_data_loss:
        raise RefusedError(
            "a purge discards events that no standby has", next_step="add --accept-data-loss"
        )
    confirm(f"Purge the outbox of site {site}, and leave its standbys stale?", yes)
    events = purge(settings, name, site)
    print(f"{events:,} events were given up, and replication is broken; run `mqtwin reseed`.")


def _follow_seed(settings: Settings, group: str, seconds: float | None) -> None:
    """`seconds` is None under --no-wait."""
    from mqtwin.cli.progress import await_seed

    if seconds is None:
        print("The seed has begun. `mqtwin wait` returns when the standbys have it.")
    else:
        await_seed(settings, group, seconds)
        print("The standbys have the primary's state.")
