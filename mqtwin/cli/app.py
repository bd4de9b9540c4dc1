"""The command line. Data goes to standard output, and logs and errors to standard error."""

from collections.abc import Callable
from importlib.metadata import version
from typing import Annotated

import typer

from mqtwin.cli.commands import change_primary, history, installing, local, monitoring, replication
from mqtwin.runtime.logs import exit_with, leave, log_to_stderr
from mqtwin.schemas.errors import MqtwinError


def _verbs(*functions: Callable[..., None]) -> typer.Typer:
    group = typer.Typer(
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
    )
    for function in functions:
        group.command(function.__name__.removeprefix("sandbox_").strip("_").replace("_", "-"))(
            function
        )
    return group


app = _verbs(
    *(local.demo, installing.init, installing.plugin, installing.preflight),
    *(monitoring.check, replication.enable, local.run),
    *(
        monitoring.status,
        monitoring.wait,
        monitoring.verify,
        replication.reseed,
        replication.disable,
    ),
    *(change_primary.switchover, change_primary.failover, replication.rejoin, change_primary.drill),
    *(replication.open_, replication.reconfigure, replication.purge_outbox),
    *(local.submit_line, history.audit, history.maintain, history.trace, history.restore),
)
app.add_typer(
    _verbs(
        local.sandbox_up,
        local.sandbox_kill,
        local.sandbox_start,
        local.sandbox_traffic,
        local.sandbox_down,
    ),
    name="sandbox",
    help="Real brokers, Kafka and the jobs on this machine.",
)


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


def main() -> None:
    log_to_stderr()
    try:
        app(prog_name="mqtwin")
    except MqtwinError as error:
        exit_with(error)
    except SystemExit as ending:
        leave(int(ending.code or 0))
