"""Verbs that run things on this machine."""

import importlib
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from mqtwin.commands.options import (
    Config,
    GroupName,
)
from mqtwin.connectors.settings_file import load_settings
from mqtwin.jobs.lifecycle import Run, run_job

Folder = Annotated[Path, typer.Argument(metavar="DIR", help="Where the sandbox keeps its files.")]
PartName = Annotated[
    str, typer.Argument(metavar="PART", help="east, west, kafka, capture, compact or replay.")
]


class Job(StrEnum):
    CAPTURE = "capture"
    COMPACT = "compact"
    REPLAY = "replay"


def demo(
    messages: Annotated[int, typer.Option(min=100, max=200_000, help="How many to send.")] = 10_000,
) -> None:
    """Send traffic, kill the primary, fail over, and check every message."""
    from mqtwin.demo import run_demo

    raise typer.Exit(run_demo(messages))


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


def sandbox_up(folder: Folder) -> None:
    """Start every part on free loopback ports, and return when they replicate."""
    from mqtwin.sandbox.sandbox import Sandbox

    sandbox = Sandbox(folder)
    sandbox.up()
    print(f"settings: {sandbox.layout.settings_file}")
    for name, site in sandbox.layout.endpoints()["sites"].items():
        print(f"{name}: OpenWire {site['openwire']}, STOMP {site['stomp']}")


def sandbox_kill(folder: Folder, part: PartName) -> None:
    """End one part with kill -9."""
    from mqtwin.sandbox.sandbox import Sandbox

    Sandbox(folder).kill(part)


def sandbox_start(folder: Folder, part: PartName) -> None:
    """Start one part again, on its data and its ports."""
    from mqtwin.sandbox.sandbox import Sandbox

    Sandbox(folder).start(part)


def sandbox_down(folder: Folder) -> None:
    """Stop every part. The files stay."""
    from mqtwin.sandbox.sandbox import Sandbox

    Sandbox(folder).down()
