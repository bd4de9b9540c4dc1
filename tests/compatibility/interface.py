"""The public interface: the commands, flags, settings, JSON keys and methods that the manual shows.

interface.txt pins them, one fact on a line. To pin what the manual has begun to show, run:

    python -m tests.compatibility.interface

That command only adds lines. Removing a line ends a guarantee to users, so it is done by hand.
"""

import dataclasses
import inspect
import re
import typing
from pathlib import Path

import typer
from pydantic import BaseModel

from mqtwin.cli.app import app
from mqtwin.history import History
from mqtwin.install import submit
from mqtwin.jobs.upkeep import auditing, maintenance
from mqtwin.monitor import check, status, verify
from mqtwin.operations import erase, failover, rejoin, restore, trial
from mqtwin.queries import trace
from mqtwin.report import gather
from mqtwin.schemas.errors import Exit
from mqtwin.schemas.settings import Settings

ROOT = Path(__file__).parents[2]
PINNED = Path(__file__).with_suffix(".txt")
REPORTS = {
    "audit": auditing.Audit,
    "check": check.Finding,
    "drill": trial.Trial,
    "erase": erase.Erased,
    "failover": failover.Failover,
    "maintain": maintenance.Maintenance,
    "rejoin": rejoin.Rejoined,
    "report": gather.GroupReport,
    "restore": restore.Restored,
    "status": status.GroupStatus,
    "submit-line": submit.Submission,
    "trace": trace.Step,
    "verify": verify.Verification,
}
_MARKUP = re.compile(r"^(#+) |```(.*?)```|`([^`]+)`|(?<=\|) (\d) (?=\|)", re.MULTILINE | re.DOTALL)
_NAME = re.compile(r"[\w-]+")


def facts():
    """Everything that the code offers, whether or not the manual shows it."""
    yield from (f"exit {code.value} {code.name.lower()}" for code in Exit)
    yield from _flags("mqtwin", typer.main.get_command(app))
    yield from _keys("setting ", Settings)
    for verb, report in REPORTS.items():
        yield from _keys(f"json {verb} ", report)
    for name, method in inspect.getmembers(History, inspect.isfunction):
        if name == "__init__" or not name.startswith("_"):
            for place, each in enumerate(inspect.signature(method).parameters.values()):
                default = "" if each.default is each.empty else f"={each.default!r}"
                yield f"python History.{name} {place} {each.name}{default}"


def _flags(words, command):
    yield words
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    yield from (f"{words} argument {place + 1}" for place in range(len(arguments)))
    for each in command.params:
        yield from (f"{words} {flag}" for flag in each.opts if each not in arguments)
    for name, inner in getattr(command, "commands", {}).items():
        yield from _flags(f"{words} {name}", inner)


def _keys(path, kind):
    if typing.get_origin(kind):
        for inner in typing.get_args(kind):
            yield from _keys(path + "*." * (typing.get_origin(kind) is dict), inner)
        return
    if not isinstance(kind, type):
        return
    if dataclasses.is_dataclass(kind):
        fields = typing.get_type_hints(kind)
    elif issubclass(kind, BaseModel):
        fields = {name: field.annotation for name, field in kind.model_fields.items()}
    else:
        return
    for name, inner in fields.items():
        yield path + name
        yield from _keys(f"{path}{name}.", inner)


def names_in(fact):
    """The names that the manual must contain for a fact to be public."""
    match fact.split():
        case ["exit", code, _]:
            return {code}
        case ["json", verb, path]:
            return {verb, "--json", *path.split(".")} - {"*"}
        case ["setting", path]:
            return set(path.split(".")) - {"*"}
        case ["python", method, _, parameter]:
            return {*method.split("."), parameter.partition("=")[0]} - {"__init__", "self"}
        case [*words, "argument", _] | [*words]:
            return set(words)


def manual_sections():
    """For each section of README.md and docs/, the names in its code, and its exit codes."""
    sections = []
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]:
        sections.append(set())
        for heading, block, span, cell in _MARKUP.findall(page.read_text(encoding="utf-8")):
            if heading:
                sections.append(set())
            sections[-1].update(_NAME.findall(block or span or cell))
    return sections


def shown():
    """The facts that the manual shows.

    A JSON key counts only in a section about its command's `--json`, because a key such as `time`
    also occurs with other meanings.
    """
    sections = manual_sections()
    whole = [set().union(*sections)]
    return {
        fact
        for fact in facts()
        if any(names_in(fact) <= each for each in (sections if fact.startswith("json ") else whole))
    }


def pinned():
    return set(PINNED.read_text().splitlines())


if __name__ == "__main__":
    PINNED.touch()
    PINNED.write_text("".join(f"{line}\n" for line in sorted(pinned() | shown())))
