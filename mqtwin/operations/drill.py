"""Proves that a change of primary works: verify, switch over, send a canary, and switch back."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field

from mqtwin.connectors.delta.storage import Folder
from mqtwin.monitor.check import send_canary
from mqtwin.monitor.findings import Level
from mqtwin.monitor.verify import verify
from mqtwin.operations.failover import plan, switchover
from mqtwin.runtime.logs import log, log_causes
from mqtwin.runtime.terminal import printable
from mqtwin.schemas.durations import describe_time
from mqtwin.schemas.errors import (
    Exit,
    MqtwinError,
    RefusedError,
    StillBehindError,
    UnavailableError,
)
from mqtwin.schemas.records import now_ms
from mqtwin.schemas.settings import Settings


@dataclass(frozen=True)
class Stage:
    name: str
    seconds: float
    passed: bool
    outcome: str


@dataclass
class Drill:
    group: str
    time: str
    report: str = ""
    stages: list[Stage] = field(default_factory=list)
    exit_code: Exit = Exit.DONE

    def __str__(self) -> str:
        verdict = "passed" if self.exit_code == Exit.DONE else "FAILED; run `mqtwin status`"
        lines = [
            f"{'ok' if s.passed else 'FAILED':8}{s.seconds:7.1f} s  {s.name}: {s.outcome}"
            for s in self.stages
        ]
        return "\n".join(
            map(printable, [f"Drill of group {self.group}, {self.time}: {verdict}", *lines])
        )


def drill(settings: Settings, group: str, to: str, timeout_seconds: float) -> Drill:
    """Run the stages and store the report. The drill stops at a failure, and undoes nothing."""
    original = plan(settings, group, to, planned=True).observed.primary or to
    if original == to:
        raise RefusedError(f"site {to} is the primary", next_step="name a standby with --to")

    def compare() -> str:
        results = verify(settings, group, timeout_seconds)
        if unequal := [each.standby for each in results if not each.is_equal]:
            raise StillBehindError(f"site {unequal[0]} differs", next_step="run `mqtwin verify`")
        return f"{results[0].compared:,} messages are equal"

    def switch(name: str) -> str:
        done = switchover(settings, group, name)
        return f"site {name} leads epoch {done.epoch}, from {done.cut}"

    def canary(primary: str, standby: str) -> str:
        found = send_canary(settings, group, primary, [standby], timeout_seconds)
        if found.level != Level.OK:
            raise MqtwinError(found.text, next_step="`mqtwin status` shows why")
        return found.text

    stages: dict[str, Callable[[], str]] = {
        "verify": compare,
        f"switch over to {to}": lambda: switch(to),
        f"canary from {to}": lambda: canary(to, original),
        f"switch back to {original}": lambda: switch(original),
        f"canary from {original}": lambda: canary(original, to),
    }
    done = Drill(group, describe_time(now_ms()))
    for name, work in stages.items():
        log.info("drill: %s", name)
        started = time.monotonic()
        try:
            outcome = work()
        except MqtwinError as error:
            log_causes(error)
            outcome, done.exit_code = str(error), error.exit_code
        seconds = round(time.monotonic() - started, 2)
        done.stages.append(Stage(name, seconds, passed=not done.exit_code, outcome=outcome))
        if done.exit_code:
            break
    folder, file = Folder(settings, group), f"drills/{done.time[:19].replace(':', '')}Z.txt"
    try:
        folder.write(file, f"{done}\n".encode())
        done.report = f"{folder.location}/{file}"
    except UnavailableError as error:  # the stages must still show which site is the primary
        done.stages.append(Stage("store the report", 0, passed=False, outcome=str(error)))
        done.exit_code = done.exit_code or error.exit_code
    return done
