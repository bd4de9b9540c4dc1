"""The flags and confirmation prompts that several commands share."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from mqtwin.schemas.durations import parse_seconds
from mqtwin.schemas.errors import RefusedError, SettingsError

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
SiteArgument = Annotated[str, typer.Argument(metavar="SITE")]
Yes = Annotated[bool, typer.Option("--yes", help="Do not ask for confirmation.")]
AcceptDataLoss = Annotated[
    bool, typer.Option("--accept-data-loss", help="Go on even if known data will be lost.")
]
Timeout = Annotated[
    str, typer.Option(metavar="D", help="Stop waiting after this long, such as 30s.")
]


def seconds_of(flag: str, text: str) -> float:
    try:
        return parse_seconds(text)
    except ValueError as wrong:
        raise SettingsError(f"{flag}: {wrong}") from wrong


def write_report(path: Path, text: str, flag: str = "--report") -> None:
    try:
        path.write_text(text, encoding="utf-8")
    except OSError as failure:
        raise SettingsError(
            f"{flag}: cannot write {path}: {failure.strerror}",
            next_step="name a file in a folder that you can write to",
        ) from failure


def confirm_site(question: str, site: str, yes: bool) -> None:
    """Confirm a promotion: unless --yes, the operator must type the site's name at a terminal."""
    if yes:
        return
    if not sys.stdin.isatty():
        raise RefusedError(
            "there is no terminal to confirm at, so nothing was changed", next_step="add --yes"
        )
    print(f"{question} Type {site} to go on: ", end="", file=sys.stderr, flush=True)
    if sys.stdin.readline().strip() != site:
        raise RefusedError(
            "not confirmed, so nothing was changed", next_step=f"type {site}, or add --yes"
        )


def confirm(question: str, yes: bool) -> None:
    if not yes:
        print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
        if sys.stdin.readline().strip().lower() not in ("y", "yes"):
            raise RefusedError(
                "not confirmed, so nothing was changed", next_step="answer y, or add --yes"
            )
