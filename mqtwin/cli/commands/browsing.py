"""The command that shows the messages in one site's store."""

import json
from typing import TYPE_CHECKING, Annotated, Any

import typer

from mqtwin.cli.commands.options import AsJson, SiteArgument, Yes, confirm
from mqtwin.connectors.settings_file import load_settings
from mqtwin.runtime.command_line import Config, GroupName
from mqtwin.schemas.errors import SettingsError
from mqtwin.schemas.settings import Settings

if TYPE_CHECKING:
    from mqtwin.connectors.activemq.site_client import SiteClient

_DEFAULT_LIMIT = 100


def browse(
    site: SiteArgument,
    destination: Annotated[
        str | None,
        typer.Argument(metavar="[DESTINATION]", help="Without one, shows each one's depth."),
    ] = None,
    config: Config = None,
    group: GroupName = None,
    as_json: AsJson = False,
    selector: Annotated[
        str | None, typer.Option(metavar="SQL", help="Only messages that match this JMS selector.")
    ] = None,
    subscription: Annotated[
        str | None,
        typer.Option(metavar="CLIENT:NAME", help="Only what waits for this durable subscription."),
    ] = None,
    limit: Annotated[
        int | None,
        typer.Option(min=1, max=10_000, help=f"Messages in a page. Default: {_DEFAULT_LIMIT}."),
    ] = None,
    after: Annotated[
        int | None,
        typer.Option(metavar="PLACE", min=0, max=1 << 62, help="Begin after this place."),
    ] = None,
    bodies: Annotated[
        bool, typer.Option("--bodies", help="Show the first 4,096 characters of each body.")
    ] = False,
    move: Annotated[
        bool, typer.Option("--move", help="Bring unreplicated messages over to the primary.")
    ] = False,
    yes: Yes = False,
) -> None:
    """Show the depths or the messages that a site stores, in any role."""
    from mqtwin.cli import browse_view
    from mqtwin.connectors.activemq.site_client import SiteClient
    from mqtwin.monitor.browse import depths, find_destination, pages
    from mqtwin.schemas.control_requests import Browse

    is_paged = bool(subscription or limit or after is not None or bodies)
    if move and is_paged:
        raise SettingsError("--move takes all matching messages", "choose them with --selector")
    if destination is None and not move and (is_paged or selector):
        raise SettingsError("those flags choose among messages", "name a destination")
    settings = load_settings(config, needed_site=site)
    with SiteClient(settings, settings.choose_group(group, site), site) as client:
        name = None if destination is None else find_destination(client, destination)
        if move:
            return _move(settings, client, name, selector, yes=yes, as_json=as_json)
        report: dict[str, Any]
        if name is None:
            state, counts = depths(client)
            report = browse_view.of_depths(site, state, counts, client.depths(state.scope))
        else:
            request = Browse(
                destination=name,
                after=-1 if after is None else after,
                limit=limit or _DEFAULT_LIMIT,
                selector=selector,
                subscription=subscription,
                bodies=bodies,
            )
            report = browse_view.of_messages(site, name, list(pages(client, request)))
    print(json.dumps(report) if as_json else "\n".join(browse_view.lines(report)))
    return None


def _move(
    settings: Settings,
    site: "SiteClient",
    destination: str | None,
    selector: str | None,
    *,
    yes: bool,
    as_json: bool,
) -> None:
    from mqtwin.operations.move import move, plan_move
    from mqtwin.runtime.terminal import printable

    chosen = plan_move(settings, site, destination)
    if chosen.depths:
        which = "those that match, of " if selector else ""
        count = f"{which}{sum(chosen.depths.values()):,} messages in {len(chosen.depths):,} queues"
        confirm(f"Move {count} from site {site.name} to site {chosen.primary}?", yes)
    moved = move(settings, site, chosen, selector)
    if as_json:
        print(json.dumps({"site": site.name, "primary": chosen.primary, "moved": moved}))
        return
    for queue, messages in moved.items():
        print(f"{printable(queue)}: {messages:,} messages moved to site {chosen.primary}")
    if not moved:
        print(f"Site {site.name} has no unreplicated messages there.")
