"""Commands that make pages for people who do not use the command line."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from mqtwin.cli.commands.options import write_report
from mqtwin.connectors.settings_file import load_settings
from mqtwin.runtime.command_line import Config, GroupName
from mqtwin.schemas.durations import describe_time, parse_seconds, parse_time
from mqtwin.schemas.errors import SettingsError
from mqtwin.schemas.records import now_ms
from mqtwin.schemas.settings import split_address

_DEFAULT_REPORT = Path("mqtwin-report.html")


def report(
    since: Annotated[
        str, typer.Option(metavar="D", help="How far back, such as 30d; or an ISO 8601 time.")
    ] = "30d",
    out: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help=f"The HTML file. Default: {_DEFAULT_REPORT}."),
    ] = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print JSON, and write HTML only with --out.")
    ] = False,
    config: Config = None,
    group: GroupName = None,
) -> None:
    """Write a report for an auditor: RPO, lag, changes of primary, checks, and what is unknown."""
    from mqtwin.report.gather import gather
    from mqtwin.report.page import Report, html

    until_ms = now_ms()
    since_ms = _start_of(since, until_ms)
    settings = load_settings(config)
    names = settings.choose_groups(group)
    groups = {name: gather(settings, name, since_ms, until_ms) for name in names}
    made = Report(describe_time(since_ms), describe_time(until_ms), settings.objective, groups)
    if out is not None or not as_json:
        write_report(out or _DEFAULT_REPORT, html(made), "--out")
    print(json.dumps(asdict(made)) if as_json else f"Wrote {out or _DEFAULT_REPORT}.")


def _start_of(since: str, until_ms: int) -> int:
    try:
        start_ms = max(until_ms - round(parse_seconds(since) * 1000), 0)
    except ValueError:
        try:
            start_ms = parse_time(since, until_ms)
        except ValueError as wrong:
            raise SettingsError(
                f"--since: {since!r} is no duration and no time",
                next_step="write it like 30d or 2026-03-01T00:00:00Z",
            ) from wrong
    if start_ms >= until_ms:
        raise SettingsError("--since is not in the past", next_step="write it like 30d")
    return start_ms


def serve(
    listen: Annotated[
        str, typer.Option(metavar="HOST:PORT", help="Where to listen.")
    ] = "127.0.0.1:8620",
    public: Annotated[
        bool,
        typer.Option(
            "--public",
            help="Show the pages under any host name, in plain text and with no login. "
            "Without this, other machines get only /health.",
        ),
    ] = False,
    config: Config = None,
    group: GroupName = None,
) -> None:
    """Serve read-only pages of the groups' state, and /health addresses for a load balancer."""
    from mqtwin.web.server import serve as serve_pages

    try:
        host, port = split_address(listen)
    except ValueError as wrong:
        raise SettingsError(f"--listen: {wrong}") from wrong
    settings = load_settings(config)
    serve_pages(settings, settings.choose_groups(group), host, port, is_public=public)
