"""Commands that move the primary role to another site."""

import json
import sys
import time
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from mqtwin.cli.commands.options import (
    AcceptDataLoss,
    AsJson,
    Yes,
    confirm_site,
    seconds_of,
)
from mqtwin.connectors.settings_file import load_settings
from mqtwin.runtime.command_line import Config, GroupName
from mqtwin.schemas.durations import describe_seconds
from mqtwin.schemas.errors import CannotTellError, Problem, RefusedError, SettingsError
from mqtwin.schemas.records import now_ms
from mqtwin.schemas.settings import Settings

if TYPE_CHECKING:
    from mqtwin.monitor.survey import Survey
    from mqtwin.operations.failover import Failover

To = Annotated[str, typer.Option(metavar="SITE", help="The standby to promote.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Show the state and the plan, and stop.")]


def failover(
    to: To,
    config: Config = None,
    group: GroupName = None,
    yes: Yes = False,
    accept_data_loss: AcceptDataLoss = False,
    as_json: AsJson = False,
    dry_run: DryRun = False,
    without_log: Annotated[
        bool,
        typer.Option(
            "--without-log", help="Promote although Kafka is lost too. Needs --accept-data-loss."
        ),
    ] = False,
    old_primary_is_stopped: Annotated[
        bool,
        typer.Option(
            "--old-primary-is-stopped",
            help="Do not wait for the old primary's lease to end. If its broker does run, "
            "two sites may serve at once (split brain).",
        ),
    ] = False,
) -> None:
    """Promote a standby after the primary is lost, with every commit that reached Kafka."""
    decided_at_ms = _started_at_ms()
    from mqtwin.operations.failover import carry_out, plan

    settings = load_settings(config, needed_site=to)
    name = settings.choose_group(group, to)
    if without_log:
        from mqtwin.operations.without_log import fail_over_without_log, plan_without_log

        if not accept_data_loss:
            raise RefusedError(
                "--without-log gives up what only Kafka has", next_step="add --accept-data-loss"
            )
        observed, steps = plan_without_log(
            settings, name, to, old_primary_is_stopped=old_primary_is_stopped
        )
        _confirm_plan(settings, observed, steps, to, yes=yes, dry_run=dry_run, as_json=as_json)
        done = fail_over_without_log(
            settings, observed, to, old_primary_is_stopped=old_primary_is_stopped
        )
        return _print_outcome(done, as_json)
    chosen = plan(
        settings,
        name,
        to,
        accept_data_loss=accept_data_loss,
        old_primary_is_stopped=old_primary_is_stopped,
        decided_at_ms=decided_at_ms,
    )
    _confirm_plan(
        settings, chosen.observed, chosen.steps, to, yes=yes, dry_run=dry_run, as_json=as_json
    )
    return _print_outcome(carry_out(settings, chosen), as_json)


def switchover(
    to: To,
    config: Config = None,
    group: GroupName = None,
    yes: Yes = False,
    as_json: AsJson = False,
    dry_run: DryRun = False,
) -> None:
    """Change the primary as planned: nothing is lost, and the old one becomes a standby."""
    decided_at_ms = _started_at_ms()
    from mqtwin.operations.failover import carry_out, plan

    settings = load_settings(config)
    chosen = plan(
        settings, settings.choose_group(group, to), to, planned=True, decided_at_ms=decided_at_ms
    )
    _confirm_plan(
        settings, chosen.observed, chosen.steps, to, yes=yes, dry_run=dry_run, as_json=as_json
    )
    _print_outcome(carry_out(settings, chosen), as_json)


def watch(
    pause: Annotated[
        str | None, typer.Option(metavar="D", help="Begin no failover for this long, such as 1h.")
    ] = None,
    resume: Annotated[bool, typer.Option("--resume", help="End a pause.")] = False,
    config: Config = None,
    group: GroupName = None,
) -> None:
    """Pause or resume automatic failover. `mqtwin run watch` runs the watcher itself."""
    from mqtwin.operations.pause import MAX_SECONDS
    from mqtwin.operations.pause import pause as store_pause

    if (pause is None) != resume:
        raise SettingsError(
            "give either --pause or --resume", next_step="`mqtwin run watch` runs the watcher"
        )
    seconds = 0 if pause is None else seconds_of("--pause", pause)
    if pause is not None and not 1 <= seconds <= MAX_SECONDS:
        raise SettingsError("--pause is from 1s to 30d")
    settings = load_settings(config)
    outcome = f"paused for {describe_seconds(seconds)}" if seconds else "resumed"
    problems = []
    for name in settings.choose_groups(group):
        untold = store_pause(settings, name, seconds)
        problems += [error.problem for error in untold.values()]
        if told := [site for site in settings.groups[name].sites if site not in untold]:
            print(f"group {name}: automatic failover is {outcome} on {', '.join(told)}")
    if problems:
        raise CannotTellError(
            Problem.combined(problems).reason, next_step="run this again when every site answers"
        )


def _started_at_ms() -> int:
    """When this process began, in milliseconds. Estimated from CPU time, so never too early."""
    return now_ms() - round(time.thread_time() * 1000)


def _confirm_plan(
    settings: Settings,
    observed: "Survey",
    steps: list[str],
    to: str,
    *,
    yes: bool,
    dry_run: bool,
    as_json: bool,
) -> None:
    """Print the state and the plan. Exits on a dry run, and raises unless the operator agrees."""
    from mqtwin.cli.role_views import plan_lines

    if dry_run and as_json:
        print(json.dumps({"to": to, "plan": steps}))
    else:
        print(
            "\n".join(plan_lines(settings, observed, steps)),
            file=sys.stdout if dry_run else sys.stderr,
        )
    if dry_run:
        raise typer.Exit
    confirm_site(f"Make site {to} the primary of group {observed.group}?", to, yes)


def _print_outcome(done: "Failover", as_json: bool) -> None:
    from mqtwin.operations.failover_text import failover_lines

    print(json.dumps(asdict(done)) if as_json else "\n".join(failover_lines(done)))
