"""Commands that report on a group, and change no role."""

import contextlib
import json
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from typing import Annotated

import typer

from mqtwin.cli.commands.options import AsJson, Timeout, seconds_of
from mqtwin.connectors.settings_file import load_settings
from mqtwin.runtime.command_line import Config, GroupName
from mqtwin.schemas.errors import Exit, SettingsError


def status(
    config: Config = None,
    group: GroupName = None,
    as_json: AsJson = False,
    watch: Annotated[bool, typer.Option("--watch", help="Refresh every second.")] = False,
    max_lag: Annotated[
        str | None,
        typer.Option(
            metavar="D",
            help="Exit 3 if exposure or lag is older. Default: the setting `objective`.",
        ),
    ] = None,
    timeout: Annotated[
        str, typer.Option(metavar="D", help="Give each part this long to answer.")
    ] = "1s",
) -> None:
    """Show health, exposure (the current RPO), whether a failover is safe, and the next step."""
    from rich.console import Group
    from rich.live import Live

    from mqtwin.cli.status_view import status_view
    from mqtwin.monitor.status import status as group_status
    from mqtwin.monitor.status_report import Verdict
    from mqtwin.runtime.terminal import console

    max_lag_seconds = None if max_lag is None else seconds_of("--max-lag", max_lag)
    timeout_seconds = max(seconds_of("--timeout", timeout), 0.1)
    settings = load_settings(config)
    names, out = settings.choose_groups(group), console()
    live = Live(console=out, auto_refresh=False)
    is_live = watch and out.is_terminal and not as_json
    with ThreadPoolExecutor(len(names)) as pool, live if is_live else contextlib.nullcontext():
        while True:
            found = pool.map(
                lambda name: group_status(settings, name, max_lag_seconds, timeout_seconds), names
            )
            reports = dict(zip(names, found, strict=True))
            health = max((each.health for each in reports.values()), key=lambda each: each.rank)
            view = Group(*(status_view(name, report) for name, report in reports.items()))
            if as_json:
                verdict = max((each.verdict for each in reports.values()), key=list(Verdict).index)
                groups = {name: asdict(report) for name, report in reports.items()}
                whole = {"health": health, "verdict": verdict, "groups": groups}
                print(json.dumps(whole), flush=True)
            elif is_live:
                live.update(view, refresh=True)
            else:
                out.print(view)
            if not watch:
                if wrong := [error for each in reports.values() for error in each.settings_errors]:
                    raise SettingsError(wrong[0])
                raise typer.Exit(health.exit_code)
            time.sleep(1)


def wait(
    config: Config = None,
    group: GroupName = None,
    timeout: Timeout = "5m",
) -> None:
    """Wait until the standbys have applied everything that the primary has committed."""
    from mqtwin.monitor.wait import wait as wait_for_group

    seconds = seconds_of("--timeout", timeout)
    deadline = time.monotonic() + seconds
    settings = load_settings(config)
    for name in settings.choose_groups(group):
        print(f"group {name}: the standbys are at {wait_for_group(settings, name, seconds)}")
        seconds = max(deadline - time.monotonic(), 0)


def verify(
    config: Config = None, group: GroupName = None, as_json: AsJson = False, timeout: Timeout = "5m"
) -> None:
    """Compare each standby's store with the primary's, by id, order and content."""
    from mqtwin.cli import display
    from mqtwin.monitor.verify import verify as verify_group

    seconds = seconds_of("--timeout", timeout)
    settings = load_settings(config)
    found = {name: verify_group(settings, name, seconds) for name in settings.choose_groups(group)}
    results = [each for standbys in found.values() for each in standbys]
    is_equal = all(each.is_equal for each in results)
    if as_json:
        groups = {name: [asdict(each) for each in standbys] for name, standbys in found.items()}
        print(json.dumps({"equal": is_equal, "groups": groups}))
    else:
        print("\n".join(line for each in results for line in display.verification_lines(each)))
    raise typer.Exit(Exit.DONE if is_equal else Exit.BEHIND)


def check(
    config: Config = None, group: GroupName = None, as_json: AsJson = False, timeout: Timeout = "1m"
) -> None:
    """Test every connection, compare the sites' settings, and send a canary to the standbys."""
    from mqtwin.cli import display
    from mqtwin.monitor.check import check as check_group
    from mqtwin.monitor.findings import Level
    from mqtwin.runtime.terminal import console

    seconds = seconds_of("--timeout", timeout)
    settings = load_settings(config)
    findings = []
    for name in settings.choose_groups(group):
        for finding in check_group(settings, name, seconds):
            findings.append({"group": name, **asdict(finding)})
            if not as_json:
                console().print(display.finding_line(finding))
    is_ok = all(finding["level"] != Level.FAILED for finding in findings)
    if as_json:
        print(json.dumps({"ok": is_ok, "findings": findings}))
    raise typer.Exit(Exit.DONE if is_ok else Exit.FAILED)
