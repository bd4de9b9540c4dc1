"""Verbs that look at a group, and change no role."""

import json
import time
from dataclasses import asdict
from typing import Annotated

import typer

from mqtwin.commands.options import AsJson, Config, GroupName, Timeout, seconds_of
from mqtwin.connectors.settings_file import load_settings
from mqtwin.schemas.errors import Exit


def status(
    config: Config = None,
    group: GroupName = None,
    as_json: AsJson = False,
    watch: Annotated[bool, typer.Option("--watch", help="Look again every 2 seconds.")] = False,
    max_lag: Annotated[
        str | None, typer.Option(metavar="D", help="Exit 3 if exposure or lag is older.")
    ] = None,
) -> None:
    """Show roles, exposure and lag."""
    from mqtwin import display
    from mqtwin.status import status as group_status

    bound = None if max_lag is None else seconds_of("--max-lag", max_lag)
    settings = load_settings(config)
    out = display.console()
    while True:
        reports = {n: group_status(settings, n, bound) for n in settings.choose_groups(group)}
        health = max((report.health for report in reports.values()), key=lambda each: each.rank)
        if as_json:
            groups = {name: asdict(report) for name, report in reports.items()}
            print(json.dumps({"health": health, "groups": groups}), flush=True)
        else:
            if watch:
                out.clear()
            for name, report in reports.items():
                out.print(display.status_view(name, report))
        if not watch:
            raise typer.Exit(health.exit_code)
        time.sleep(2)


def wait(
    config: Config = None,
    group: GroupName = None,
    timeout: Timeout = "5m",
) -> None:
    """Return when the standbys hold all that the primary has committed."""
    from mqtwin.wait import wait as wait_for_group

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
    from mqtwin import display
    from mqtwin.verify import verify as verify_group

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
    """Try every link, compare the sites' settings, and send a canary the whole way."""
    from mqtwin import display
    from mqtwin.check import Level
    from mqtwin.check import check as check_group

    seconds = seconds_of("--timeout", timeout)
    settings = load_settings(config)
    findings = []
    for name in settings.choose_groups(group):
        for finding in check_group(settings, name, seconds):
            findings.append({"group": name, **asdict(finding)})
            if not as_json:
                display.console().print(display.finding_line(finding))
    is_ok = all(finding["level"] != Level.FAILED for finding in findings)
    if as_json:
        print(json.dumps({"ok": is_ok, "findings": findings}))
    raise typer.Exit(Exit.DONE if is_ok else Exit.FAILED)
