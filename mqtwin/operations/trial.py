"""The stages of a drill or a rehearsal, and their report."""

import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, field

from mqtwin.connectors.delta.logbook import Deed, Entry
from mqtwin.monitor.verify import verify
from mqtwin.runtime.logs import log, log_causes
from mqtwin.runtime.terminal import printable
from mqtwin.schemas.durations import describe_time
from mqtwin.schemas.errors import Exit, MqtwinError, StillBehindError
from mqtwin.schemas.records import now_ms
from mqtwin.schemas.settings import Settings


@dataclass(frozen=True)
class Stage:
    name: str
    seconds: float
    passed: bool
    outcome: str


@dataclass
class Trial:
    kind: Deed
    group: str
    site: str
    """The standby that is tried."""
    time: str = field(default_factory=lambda: describe_time(now_ms()))
    report: str = ""
    stages: list[Stage] = field(default_factory=list)
    exit_code: Exit = Exit.DONE

    def run(self, name: str, work: Callable[[], str]) -> None:
        """Does nothing after a failed stage. `work` returns what it found."""
        if self.exit_code:
            return
        log.info("%s: %s", self.kind, name)
        started = time.monotonic()
        try:
            outcome = work()
        except MqtwinError as error:
            log_causes(error)
            outcome, self.exit_code = str(error), error.exit_code
        seconds = round(time.monotonic() - started, 2)
        self.stages.append(Stage(name, seconds, passed=not self.exit_code, outcome=outcome))

    def as_entry(self) -> Entry:
        failed = [f"{each.name}: {each.outcome}" for each in self.stages if not each.passed]
        summary = f"site {self.site}: {failed[0] if failed else 'every stage passed'}"
        passed = None if self.exit_code == Exit.UNKNOWN else not self.exit_code
        return Entry(self.kind, passed, summary, {"stages": list(map(asdict, self.stages))})

    def __str__(self) -> str:
        advice = "; run `mqtwin status`" if self.kind == Deed.DRILL else ""
        verdict = "passed" if self.exit_code == Exit.DONE else f"FAILED{advice}"
        lines = [
            f"{'ok' if s.passed else 'FAILED':8}{s.seconds:7.1f} s  {s.name}: {s.outcome}"
            for s in self.stages
        ]
        subject = "" if self.kind == Deed.DRILL else f"site {self.site} of "
        head = f"{self.kind.capitalize()} of {subject}group {self.group}, {self.time}: {verdict}"
        return "\n".join(map(printable, [head, *lines]))


def compare_with_primary(
    settings: Settings, group: str, timeout_seconds: float, site: str | None = None
) -> str:
    """A stage that compares one standby, or each, with the primary."""
    results = [
        each for each in verify(settings, group, timeout_seconds) if site in (None, each.standby)
    ]
    if unequal := [each.standby for each in results if not each.is_equal]:
        raise StillBehindError(f"site {unequal[0]} differs", next_step="run `mqtwin verify`")
    if not results:
        raise MqtwinError(f"site {site} is no standby any more", next_step="see `mqtwin status`")
    return f"{results[0].compared:,} messages are equal"
