"""The command line. Data goes to standard output, and logs and errors to standard error."""

import importlib
import json
import sys
import time
from dataclasses import asdict
from enum import StrEnum
from importlib.metadata import version
from pathlib import Path
from typing import Annotated

import typer

from mqtwin.connectors.settings_file import load_settings
from mqtwin.jobs.lifecycle import Run, log_to_stderr, run_job
from mqtwin.schemas.durations import parse_seconds
from mqtwin.schemas.errors import MqtwinError, RefusedError, SettingsError

# Each command imports its own module: Spark and DuckDB are slow to load.

_STYLE = {"no_args_is_help": True, "add_completion": False, "rich_markup_mode": None}
app = typer.Typer(pretty_exceptions_enable=False, **_STYLE)  # type: ignore[arg-type]
sandbox_app = typer.Typer(**_STYLE)  # type: ignore[arg-type]
app.add_typer(sandbox_app, name="sandbox", help="Real brokers, Kafka and jobs on this machine.")

Config = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="The settings; else MQTWIN_CONFIG, else ./mqtwin.yaml."),
]
GroupName = Annotated[str | None, typer.Option("--group", metavar="NAME", help="This group only.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Yes = Annotated[bool, typer.Option("--yes", help="Do not ask first.")]
AcceptDataLoss = Annotated[
    bool, typer.Option("--accept-data-loss", help="Give up data that is known to exist.")
]
Folder = Annotated[Path, typer.Argument(metavar="DIR", help="Where the sandbox keeps its files.")]
PartName = Annotated[
    str, typer.Argument(metavar="PART", help="east, west, kafka, capture, compact or replay.")
]


class Job(StrEnum):
    CAPTURE = "capture"
    COMPACT = "compact"
    REPLAY = "replay"


def _print_version(asked: bool) -> None:
    if asked:
        print(f"mqtwin {version('mqtwin')}")
        raise typer.Exit


@app.callback()
def _root(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Cross-region disaster recovery for stock Apache ActiveMQ Classic.

    Exit codes: 0 done or healthy, 1 failed, 2 usage or settings, 3 behind, 4 refused, 5 unknown.
    """


@app.command()
def demo(
    messages: Annotated[int, typer.Option(min=100, max=200_000, help="How many to send.")] = 10_000,
) -> None:
    """Send traffic, kill the primary, fail over, and check every message."""
    from mqtwin.demo import run_demo

    raise typer.Exit(run_demo(messages))


@app.command()
def run(
    job: Job,
    config: Config = None,
    group: GroupName = None,
    site: Annotated[str | None, typer.Option(metavar="NAME", help="This site only.")] = None,
    once: Annotated[bool, typer.Option("--once", help="Drain what is there, then exit.")] = False,
) -> None:
    """Run a job, as spark-submit does."""
    settings = load_settings(config)
    given = Run(settings, settings.choose_groups(group, site), site, once)
    run_job(getattr(importlib.import_module(f"mqtwin.jobs.{job}"), job), given)


@app.command()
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

    bound = None if max_lag is None else _seconds("--max-lag", max_lag)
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


@app.command()
def wait(
    config: Config = None,
    group: GroupName = None,
    timeout: Annotated[str, typer.Option(metavar="D", help="Give up after this long.")] = "5m",
) -> None:
    """Return when the standbys hold all that the primary has committed."""
    from mqtwin.wait import wait as wait_for_group

    seconds = _seconds("--timeout", timeout)
    deadline = time.monotonic() + seconds
    settings = load_settings(config)
    for name in settings.choose_groups(group):
        print(f"group {name}: the standbys are at {wait_for_group(settings, name, seconds)}")
        seconds = max(deadline - time.monotonic(), 0)


@app.command()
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
    _confirm(f"Make site {to} the primary of group {name}, and fence the present one?", yes)
    done = fail_over(settings, name, to, accept_data_loss)
    print(json.dumps(asdict(done)) if as_json else "\n".join(display.failover_lines(done)))


@app.command()
def reseed(
    config: Config = None,
    group: GroupName = None,
    yes: Yes = False,
    accept_data_loss: AcceptDataLoss = False,
) -> None:
    """Copy the primary's whole state to every other site. This mends a hole, fork or break."""
    from mqtwin.reseed import reseed as reseed_group

    settings = load_settings(config)
    name = settings.choose_group(group)
    _confirm(f"Replace what the other sites of group {name} hold with the primary's state?", yes)
    epoch = reseed_group(settings, name, accept_data_loss)
    print(f"Epoch {epoch} has begun with a seed. `mqtwin wait` returns when the standbys have it.")


@sandbox_app.command("up")
def sandbox_up(folder: Folder) -> None:
    """Start every part on free loopback ports, and return when they replicate."""
    from mqtwin.sandbox.sandbox import Sandbox

    sandbox = Sandbox(folder)
    sandbox.up()
    print(f"settings: {sandbox.layout.settings_file}")
    for name, site in sandbox.layout.endpoints()["sites"].items():
        print(f"{name}: OpenWire {site['openwire']}, STOMP {site['stomp']}")


@sandbox_app.command("kill")
def sandbox_kill(folder: Folder, part: PartName) -> None:
    """End one part with kill -9."""
    from mqtwin.sandbox.sandbox import Sandbox

    Sandbox(folder).kill(part)


@sandbox_app.command("start")
def sandbox_start(folder: Folder, part: PartName) -> None:
    """Start one part again, on its data and its ports."""
    from mqtwin.sandbox.sandbox import Sandbox

    Sandbox(folder).start(part)


@sandbox_app.command("down")
def sandbox_down(folder: Folder) -> None:
    """Stop every part. The files stay."""
    from mqtwin.sandbox.sandbox import Sandbox

    Sandbox(folder).down()


def _seconds(flag: str, text: str) -> float:
    try:
        return parse_seconds(text)
    except ValueError as wrong:
        raise SettingsError(f"{flag}: {wrong}") from None


def _confirm(question: str, yes: bool) -> None:
    if not yes:
        print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
        if sys.stdin.readline().strip().lower() not in ("y", "yes"):
            raise RefusedError("not confirmed, so nothing was changed; answer y, or add --yes")


def main() -> None:
    log_to_stderr()
    try:
        app(prog_name="mqtwin")
    except MqtwinError as error:
        print(f"mqtwin: {error}", file=sys.stderr)
        sys.exit(error.exit_code)
