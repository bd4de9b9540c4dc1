"""Commands that work on a group's history, which is its rows of the Delta table."""

import csv
import json
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from mqtwin.cli.commands.options import (
    AsJson,
    Timeout,
    Yes,
    confirm,
    seconds_of,
    write_report,
)
from mqtwin.connectors.settings_file import load_settings
from mqtwin.runtime.command_line import Config, GroupName
from mqtwin.schemas.durations import describe_time, parse_time
from mqtwin.schemas.errors import CannotTellError, Exit, SettingsError
from mqtwin.schemas.records import now_ms


def audit(
    config: Config = None,
    group: GroupName = None,
    full: Annotated[bool, typer.Option("--full", help="Check all of the history again.")] = False,
    report: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the HTML report here as well.")
    ] = None,
    as_json: AsJson = False,
    timeout: Timeout = "30s",
) -> None:
    """Check what is new in the history, and write an HTML report."""
    from mqtwin.jobs.upkeep.auditing import audit_group
    from mqtwin.runtime.terminal import printable

    seconds = seconds_of("--timeout", timeout)
    settings = load_settings(config)
    names = [settings.choose_group(group)] if report else settings.choose_groups(group)
    audits = [audit_group(settings, name, full=full, timeout_seconds=seconds) for name in names]
    if report is not None:
        write_report(report, audits[0].html())
    codes = {each.exit_code for each in audits}
    code = Exit.BEHIND if Exit.BEHIND in codes else max(codes)
    if as_json:
        groups = {each.group: asdict(each) for each in audits}
        print(json.dumps({"passed": code == Exit.DONE, "groups": groups}))
        raise typer.Exit(code)
    for done in audits:
        print(f"group {done.group}: {done.events:,} events after {done.after}, up to {done.until}")
        for each in done.outcomes:
            example = f", such as {each.examples[0]}" if each.examples else ""
            print(printable(f"{'ok' if each.passed else 'FAILED':8}{each.expectation}{example}"))
        if done.unchecked:
            print(f"unknown depths were not compared: {done.unchecked}")
        print(f"report: {report or done.report}")
    raise typer.Exit(code)


def maintain(
    config: Config = None,
    group: GroupName = None,
    as_json: AsJson = False,
) -> None:
    """Trim the Kafka log and the history, merge small files, and delete unused files."""
    from mqtwin.jobs.upkeep.maintenance import maintain_groups

    settings = load_settings(config)
    done = maintain_groups(settings, settings.choose_groups(group))
    if as_json:
        print(json.dumps({"groups": {name: asdict(each) for name, each in done.items()}}))
    else:
        print("\n".join(f"group {name}: {each}" for name, each in done.items()))
    raise typer.Exit(Exit.UNKNOWN if any(each.not_trimmed for each in done.values()) else Exit.DONE)


def discard_history(config: Config = None, group: GroupName = None, yes: Yes = False) -> None:
    """Delete one group's history from the Delta table. Stop compact first."""
    from mqtwin.jobs.upkeep.discarding import discard

    settings = load_settings(config)
    name = settings.choose_group(group)
    confirm(f"Delete the history of group {name}, with every consumed message in it?", yes)
    discard(settings, name)
    print(
        f"The history of group {name} is deleted. Remove the group from the settings, or start "
        "compact and run `mqtwin reseed`."
    )


def trace(
    identifier: Annotated[str, typer.Argument(metavar="ID", help="A message or correlation id.")],
    config: Config = None,
    group: GroupName = None,
    as_json: AsJson = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV.")] = False,
) -> None:
    """Show each event in the life of a message."""
    from mqtwin.connectors.delta.event_table import EventTable
    from mqtwin.queries.trace import UNKNOWN
    from mqtwin.queries.trace import trace as trace_message
    from mqtwin.runtime.terminal import cell, printable

    if as_json and as_csv:
        raise SettingsError("--json and --csv conflict", next_step="give --json or --csv, not both")
    settings = load_settings(config)
    table = EventTable(settings, settings.choose_group(group)).existing()
    steps = trace_message(settings, table, identifier)
    if as_json:
        print(json.dumps({"steps": [asdict(step) for step in steps]}))
    elif as_csv:
        rows = [{**asdict(step), "subscriptions": " ".join(step.subscriptions)} for step in steps]
        cells = ([cell(str(value)) for value in row.values()] for row in rows)
        csv.writer(sys.stdout).writerows([list(rows[0]), *cells])
    else:
        for step in steps:
            holders = f" for {', '.join(step.subscriptions)}" if step.subscriptions else ""
            where = f"{step.destination}{holders}  {step.message_id}"
            print(printable(f"{step.time}  {step.position}  {step.event:8} {where}"))
    if any(step.event == UNKNOWN for step in steps):
        raise CannotTellError(
            "the history is not whole where a step is `unknown`", next_step="see the brokers"
        )


def erase(
    ids: Annotated[
        list[str], typer.Argument(metavar="ID...", help="Message ids or correlation ids.")
    ],
    config: Config = None,
    group: GroupName = None,
    yes: Yes = False,
    as_json: AsJson = False,
    timeout: Timeout = "30s",
) -> None:
    """Take consumed messages' bodies and properties out of the history and its old files."""
    from mqtwin.operations.erase import check_ids
    from mqtwin.operations.erase import erase as erase_bodies
    from mqtwin.runtime.terminal import printable

    seconds, ids = seconds_of("--timeout", timeout), check_ids(ids)
    settings = load_settings(config)
    name = settings.choose_group(group)
    confirm(f"Erase for good every consumed message of group {name} that has such an id?", yes)
    done = erase_bodies(settings, name, ids, seconds)
    if as_json:
        print(json.dumps(asdict(done)))
    else:
        for each in done.messages:
            reason = f": {each.reason}" if each.reason else ""
            print(printable(f"{each.fate:8}{each.message_id or each.id}{reason}"))
        for kind, count in done.unsearched.items():
            print(
                f"Not searched, as they have other ids: {count:,} {kind} messages that still wait."
            )
        print(done.kafka)
    raise typer.Exit(done.exit_code)


def restore(
    destination: Annotated[str, typer.Argument(help="A queue's name, or topic://NAME.")],
    at: Annotated[str, typer.Option(metavar="TIME", help="ISO 8601, or like '10m ago'.")],
    into: Annotated[str, typer.Option(metavar="QUEUE", help="The new queue.")],
    subscription: Annotated[
        str | None,
        typer.Option(metavar="CLIENT:NAME", help="Only this durable subscription's messages."),
    ] = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Finish an interrupted restore.")
    ] = False,
    config: Config = None,
    group: GroupName = None,
    yes: Yes = False,
    as_json: AsJson = False,
) -> None:
    """Copy the messages that were pending in a destination at a past time to a new queue."""
    from mqtwin.operations.restore import restore as restore_queue

    try:
        time_ms = parse_time(at, now_ms())
    except ValueError as wrong:
        raise SettingsError(f"--at: {wrong}") from wrong
    settings = load_settings(config)
    name = settings.choose_group(group)
    confirm(f"Send what {destination} held at {describe_time(time_ms)} to {into}?", yes)
    done = restore_queue(
        settings, name, destination, time_ms, into, subscription=subscription, resume=resume
    )
    summary = (
        f"{done.queue} has the {done.messages:,} messages that were pending at {done.position}."
    )
    if done.erased:
        summary = (
            f"{done.queue} has {done.messages:,} of the messages that were pending at "
            f"{done.position}. The other {done.erased:,} have been erased."
        )
    print(json.dumps(asdict(done)) if as_json else summary)
    raise typer.Exit(Exit.BEHIND if done.erased else Exit.DONE)
