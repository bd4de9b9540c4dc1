"""Commands that run a job, the demo or a sandbox on this machine."""

import importlib
import json
import shlex
from dataclasses import asdict
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from mqtwin.cli.commands.options import AsJson, seconds_of
from mqtwin.connectors.settings_file import find_settings, load_settings
from mqtwin.runtime.command_line import JobOptions
from mqtwin.sandbox.shape import Shape, Store, stores_in
from mqtwin.schemas.errors import SettingsError
from mqtwin.schemas.settings import Follow
from mqtwin.schemas.versions import ActiveMq

Folder = Annotated[Path, typer.Argument(metavar="DIR", help="Where the sandbox keeps its files.")]
PartName = Annotated[
    str,
    typer.Argument(
        metavar="PART",
        help="A broker (east), its database (east-db), kafka, or a job (capture).",
    ),
]


class Job(StrEnum):
    CAPTURE = "capture"
    COMPACT = "compact"
    REPLAY = "replay"
    MAINTAIN = "maintain"
    AUDIT = "audit"
    WATCH = "watch"


def demo(
    messages: Annotated[int, typer.Option(min=100, max=200_000, help="Messages to send.")] = 10_000,
) -> None:
    """Send traffic, kill the primary, fail over, and check every message."""
    from mqtwin.cli.demo import run_demo

    raise typer.Exit(run_demo(messages))


def run(job: Job, options: JobOptions) -> None:
    """Run one of the jobs in this process."""
    from mqtwin.runtime.imports import forgo_pandas
    from mqtwin.runtime.lifecycle import run_job

    if job == "replay":
        forgo_pandas()
    package = "watcher" if job == Job.WATCH else "jobs"
    run_job(getattr(importlib.import_module(f"mqtwin.{package}.{job}"), job), options)


def submit_line(
    job: Job,
    options: JobOptions,
    master: Annotated[str | None, typer.Option(metavar="URL", help="Spark's master.")] = None,
    properties_file: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Spark properties, as in conf/spark.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Print the whole spark-submit command for a job: its jars, code and properties."""
    from mqtwin.install.submit import submission

    if job == Job.WATCH:
        raise SettingsError("the watcher is no Spark job", next_step="use `mqtwin run watch`")
    load_settings(options.config).choose_groups(options.group, options.site)
    planned = submission(job, find_settings(options.config), options.arguments(), properties_file)
    print(json.dumps(asdict(planned)) if as_json else shlex.join(planned.command(master)))


def sandbox_up(
    folder: Folder,
    standbys: Annotated[
        int, typer.Option(min=1, max=4, help="How many standbys: west, north, south, central.")
    ] = 1,
    activemq: Annotated[
        ActiveMq | None, typer.Option(help="The brokers' version. Default: the newest.")
    ] = None,
    store: Annotated[
        str | None,
        typer.Option(
            metavar="STORE[,STORE...]",
            help=f"For all sites, or for each in order: {', '.join(Store)}. Default: kahadb.",
        ),
    ] = None,
    slaves: Annotated[
        bool, typer.Option("--slaves", help="Run a master and a slave on each store.")
    ] = False,
    follow: Annotated[
        Follow | None, typer.Option(help="What replay follows while caught up. Default: delta.")
    ] = None,
    auto_failover: Annotated[
        bool, typer.Option("--auto-failover", help="Run the watcher, as the part `watch`.")
    ] = False,
    relay: Annotated[
        bool, typer.Option("--relay", help="Lead each standby's client ports to the primary.")
    ] = False,
    encrypt: Annotated[
        bool, typer.Option("--encrypt", help="Give the brokers a key, and encrypt bodies with it.")
    ] = False,
) -> None:
    """Start every part on free loopback ports, and return when they replicate."""
    from mqtwin.sandbox.layout import DATABASE, SLAVE
    from mqtwin.sandbox.sandbox import Sandbox

    sandbox = Sandbox(folder)
    stores = Shape().stores if store is None else stores_in(store)
    if len(stores) > max(1 + standbys, len(sandbox.layout.sites)):
        raise SettingsError(
            f"--store names {len(stores)} stores, which is more than there are sites",
            next_step="name fewer, or raise --standbys",
        )
    shape = Shape(activemq or Shape().activemq, stores, slaves)
    sandbox.up(
        standbys,
        shape if activemq or store or slaves else None,
        follow,
        auto_failover=auto_failover,
        relay=relay,
        encrypt=encrypt,
    )
    print(f"settings: {sandbox.layout.settings_file}")
    for name, master in sandbox.layout.endpoints()["sites"].items():
        for broker, listed in ((name, master), (name + SLAVE, master.get("slave"))):
            if listed:
                print(f"{broker}: OpenWire {listed['openwire']}, STOMP {listed['stomp']}")
        if "database" in master:
            print(f"{name}{DATABASE}: {master['database']}")


def sandbox_kill(folder: Folder, part: PartName) -> None:
    """End one part with kill -9."""
    from mqtwin.sandbox.sandbox import Sandbox

    Sandbox(folder).kill(part)


def sandbox_start(folder: Folder, part: PartName) -> None:
    """Start one part again, on its data and its ports."""
    from mqtwin.sandbox.sandbox import Sandbox

    Sandbox(folder).start(part)


def sandbox_traffic(
    folder: Folder,
    duration: Annotated[str, typer.Option("--for", metavar="D", help="How long to send.")] = "30s",
    rate: Annotated[int, typer.Option(min=1, max=10_000, help="Messages a second.")] = 300,
) -> None:
    """Send and consume some messages on the primary."""
    from mqtwin.sandbox.sandbox import Sandbox
    from mqtwin.sandbox.traffic import make_traffic

    print(f"{make_traffic(Sandbox(folder), seconds_of('--for', duration), rate):,} messages sent")


def sandbox_down(folder: Folder) -> None:
    """Stop every part, and keep the sandbox's files."""
    from mqtwin.sandbox.sandbox import Sandbox

    Sandbox(folder).down()
