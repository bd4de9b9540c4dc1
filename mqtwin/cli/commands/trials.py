"""Commands that prove that a standby works."""

import json
import os
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from mqtwin.cli.commands.options import (
    AsJson,
    Timeout,
    Yes,
    confirm_site,
    seconds_of,
    write_report,
)
from mqtwin.connectors.settings_file import load_settings
from mqtwin.runtime.command_line import Config, GroupName
from mqtwin.schemas.control_requests import ClientLogin
from mqtwin.schemas.errors import SettingsError

PASSWORD_VARIABLE = "MQTWIN_CLIENT_PASSWORD"

User = Annotated[
    str | None,
    typer.Option(
        metavar="NAME", envvar="MQTWIN_CLIENT_USER", help="The application's user at the broker."
    ),
]
PasswordFile = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help=f"That user's password. Default: ${PASSWORD_VARIABLE}."),
]
Report = Annotated[Path | None, typer.Option(metavar="FILE", help="Write the report here as well.")]


def rehearse(
    site: Annotated[
        str | None, typer.Argument(metavar="SITE", help="The standby. Default: each of them.")
    ] = None,
    user: User = None,
    password_file: PasswordFile = None,
    queue: Annotated[
        str | None, typer.Option(metavar="NAME", help="The queue to try, on the copy.")
    ] = None,
    config: Config = None,
    group: GroupName = None,
    report: Report = None,
    as_json: AsJson = False,
    timeout: Timeout = "30m",
) -> None:
    """Start a standby's own XML on a copy of its store, and try that as a client."""
    from mqtwin.operations.rehearse import rehearse as run_rehearsal
    from mqtwin.operations.rehearse import standbys_of

    seconds, login = seconds_of("--timeout", timeout), _login_of(user, password_file)
    settings = load_settings(config)
    if site is None:
        names = settings.choose_groups(group)
        targets = [(name, each) for name in names for each in standbys_of(settings, name)]
    else:
        targets = [(settings.choose_group(group, site), site)]
    done = [
        run_rehearsal(settings, name, standby, login or ClientLogin(), queue, seconds)
        for name, standby in targets
    ]
    text = "\n\n".join(f"{each}" for each in done)
    print("\n".join(json.dumps(asdict(each)) for each in done) if as_json else text)
    if report is not None:
        write_report(report, f"{text}\n")
    raise typer.Exit(min((each.exit_code for each in done if each.exit_code), default=0))


def drill(
    to: Annotated[
        str | None, typer.Option(metavar="SITE", help="The standby to test. Default: the first.")
    ] = None,
    user: User = None,
    password_file: PasswordFile = None,
    config: Config = None,
    group: GroupName = None,
    yes: Yes = False,
    report: Report = None,
    as_json: AsJson = False,
    timeout: Timeout = "5m",
) -> None:
    """Verify, switch over, send a canary, switch back, and write a dated report."""
    from mqtwin.operations.drill import drill as run_drill
    from mqtwin.operations.rehearse import standbys_of

    seconds, login = seconds_of("--timeout", timeout), _login_of(user, password_file)
    settings = load_settings(config)
    name = settings.choose_group(group, to)
    if to is None:
        to = standbys_of(settings, name)[0]
    confirm_site(f"Move the clients of group {name} to site {to}, and back?", to, yes)
    done = run_drill(settings, name, to, seconds, login)
    print(json.dumps(asdict(done)) if as_json else f"{done}\nreport: {done.report}")
    if report is not None:
        write_report(report, f"{done}\n")
    raise typer.Exit(done.exit_code)


def _login_of(user: str | None, password_file: Path | None) -> ClientLogin | None:
    """A password is never a flag's value, as other users of the machine can read those."""
    if user is None:
        if password_file is not None:
            raise SettingsError("--password-file needs --user")
        return None
    if password_file is None:
        if PASSWORD_VARIABLE not in os.environ:
            raise SettingsError(f"--user needs --password-file, or ${PASSWORD_VARIABLE}")
        return ClientLogin(user=user, password=os.environ[PASSWORD_VARIABLE])
    try:
        return ClientLogin(user=user, password=password_file.read_text("utf-8-sig").strip())
    except (OSError, UnicodeError) as unreadable:
        raise SettingsError(
            f"--password-file cannot be read: {unreadable}",
            next_step="name a file in UTF-8 that holds only the password",
        ) from unreadable
