"""The command line. Data goes to standard output, and logs and errors to standard error."""

from collections.abc import Callable, Mapping
from importlib.metadata import version
from typing import Annotated

import typer

from mqtwin.cli.commands import (
    browsing,
    change_primary,
    history,
    installing,
    local,
    monitoring,
    replication,
    showing,
    trials,
)
from mqtwin.runtime.command_line import new_app, run_app, with_shared_flags

_COMMANDS: dict[str, Callable[..., None]] = {
    "demo": local.demo,
    "init": installing.init,
    "plugin": installing.plugin,
    "key": installing.key,
    "preflight": installing.preflight,
    "check": monitoring.check,
    "enable": replication.enable,
    "run": local.run,
    "status": monitoring.status,
    "wait": monitoring.wait,
    "verify": monitoring.verify,
    "browse": browsing.browse,
    "serve": showing.serve,
    "report": showing.report,
    "reseed": replication.reseed,
    "disable": replication.disable,
    "switchover": change_primary.switchover,
    "failover": change_primary.failover,
    "rejoin": replication.rejoin,
    "rehearse": trials.rehearse,
    "drill": trials.drill,
    "watch": change_primary.watch,
    "open": replication.open_,
    "reconfigure": replication.reconfigure,
    "purge-outbox": replication.purge_outbox,
    "submit-line": local.submit_line,
    "audit": history.audit,
    "maintain": history.maintain,
    "discard-history": history.discard_history,
    "trace": history.trace,
    "restore": history.restore,
    "erase": history.erase,
}
"""In the order in which --help lists them."""

_SANDBOX_COMMANDS: dict[str, Callable[..., None]] = {
    "up": local.sandbox_up,
    "kill": local.sandbox_kill,
    "start": local.sandbox_start,
    "traffic": local.sandbox_traffic,
    "down": local.sandbox_down,
}


def _app_of(commands: Mapping[str, Callable[..., None]]) -> typer.Typer:
    built = new_app()
    for name, command in commands.items():
        built.command(name)(with_shared_flags(command))
    return built


app = _app_of(_COMMANDS)
app.add_typer(
    _app_of(_SANDBOX_COMMANDS),
    name="sandbox",
    help="Run real brokers, Kafka and the jobs on this machine.",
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
    run_app(app, "mqtwin")
