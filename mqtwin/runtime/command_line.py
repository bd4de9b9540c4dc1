"""The argument parser of both the `mqtwin` command and the five scripts that spark-submit starts.

Every command loads this module, so it must import nothing that is slow to load.
"""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import typer

from mqtwin.runtime.logs import LogFormat, LogLevel, exit_process, exit_with, log_to_stderr
from mqtwin.schemas.errors import MqtwinError, SettingsError

Config = Annotated[
    Path | None,
    typer.Option(
        metavar="FILE", help="The settings file. Default: MQTWIN_CONFIG, or else ./mqtwin.yaml."
    ),
]
GroupName = Annotated[str | None, typer.Option("--group", metavar="NAME", help="This group only.")]
SiteName = Annotated[str | None, typer.Option("--site", metavar="NAME", help="This site only.")]


@dataclass(frozen=True)
class LogOptions:
    """The flags that every command and job accepts."""

    log_format: Annotated[
        LogFormat | None,
        typer.Option(help="The format of log output. Default: MQTWIN_LOG_FORMAT, or else text."),
    ] = None
    log_level: Annotated[
        LogLevel | None,
        typer.Option(
            case_sensitive=False,
            help="debug adds each decision and each error's causes. "
            "Default: MQTWIN_LOG_LEVEL, or else info.",
        ),
    ] = None


@dataclass(frozen=True)
class JobOptions(LogOptions):
    """The flags of a job, whether `mqtwin run` or spark-submit starts the job."""

    config: Config = None
    group: GroupName = None
    site: SiteName = None
    once: Annotated[
        bool, typer.Option("--once", help="Process what is waiting now, then exit.")
    ] = False
    metrics: Annotated[
        str | None,
        typer.Option(metavar="HOST:PORT", help="Serve Prometheus metrics at this address."),
    ] = None

    def arguments(self) -> list[str]:
        """The flags as command-line words, without --config, whose path must be made absolute."""
        values = {
            "--group": self.group,
            "--site": self.site,
            "--metrics": self.metrics,
            "--log-format": self.log_format,
            "--log-level": self.log_level,
        }
        words = [f"{flag}={value}" for flag, value in values.items() if value]
        if self.once:
            words.append("--once")
        return words


def new_app() -> typer.Typer:
    return typer.Typer(
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
    )


def with_shared_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Add the flags of `LogOptions` to a command, and set up log output before the command runs.

    A command with a parameter `options: JobOptions` gets all the flags of a job, in that parameter.
    Typer reads flags only from a function's signature, so the wrapper's signature lists them.
    """
    own = dict(inspect.signature(command).parameters)
    takes_job_options = own.pop("options", None) is not None
    options_type = JobOptions if takes_job_options else LogOptions
    shared = inspect.signature(options_type).parameters

    @functools.wraps(command)
    def run(**given: Any) -> None:
        options = options_type(**{name: given.pop(name) for name in shared})
        log_to_stderr(options.log_format, options.log_level)
        if takes_job_options:
            given["options"] = options
        command(**given)

    run.__signature__ = inspect.Signature([*own.values(), *shared.values()])  # type: ignore[attr-defined]
    return run


def run_app(app: typer.Typer, program_name: str | None = None) -> None:
    """Parse the process's arguments, run the command, and exit with the command's code."""
    try:
        app(prog_name=program_name)
    except MqtwinError as error:
        exit_with(error)
    except ModuleNotFoundError as lacking:
        reason = f"this needs the Python module {lacking.name}, which is not installed here"
        exit_with(SettingsError(reason, "use a machine with all of mqtwin, from `pip install .`"))
    except SystemExit as ending:
        exit_process(int(ending.code or 0))
