"""Shows a seed's progress through capture, compact and replay, until the standbys have it."""

import contextlib
import time
from concurrent import futures
from dataclasses import dataclass, field

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from mqtwin.connectors.activemq.site_client import SiteClient
from mqtwin.connectors.delta.event_table import EventTable
from mqtwin.monitor.survey import ANSWER_SECONDS
from mqtwin.monitor.wait import wait
from mqtwin.runtime.background import in_background
from mqtwin.runtime.logs import log
from mqtwin.schemas.control import Role
from mqtwin.schemas.errors import UnavailableError
from mqtwin.schemas.settings import Settings

_LOG_SECONDS = 5.0
_STALL_SECONDS = 45.0


@dataclass(frozen=True)
class _Counts:
    """How many of a seed's events have reached each stage."""

    expected: int = 0
    copied: int = 0
    in_kafka: int = 0
    in_delta: int = 0
    on_standbys: dict[str, int] = field(default_factory=dict)

    def by_stage(self) -> dict[str, int]:
        stages = {"copied": self.copied, "in Kafka": self.in_kafka, "in Delta": self.in_delta}
        return stages | {f"on {name}": count for name, count in self.on_standbys.items()}

    def bottleneck(self) -> tuple[str, int]:
        """The first job with a large backlog, and a count that grows while that job works."""
        if self.copied - self.in_kafka > self.in_kafka // 10:
            return "capture", self.in_kafka
        if self.in_kafka - self.in_delta > self.in_delta // 10:
            return "compact", self.in_delta
        # Replay may wait until the whole seed is in Delta, so Delta's growth counts as progress.
        return "replay", self.in_delta + min(self.on_standbys.values(), default=0)


def await_seed(settings: Settings, group: str, timeout_seconds: float) -> None:
    """Draws bars on a terminal, and otherwise logs the counts. Warns of a job that has stalled."""
    reached = in_background(lambda: wait(settings, group, timeout_seconds))
    columns = TextColumn("{task.description}"), BarColumn(), TextColumn("{task.completed:,} events")
    console = Console(stderr=True)
    table, tasks = EventTable(settings, group), {}
    previous = _Counts()
    logged_at, moved_at = 0.0, time.monotonic()
    with Progress(*columns, console=console, disable=not console.is_terminal) as bars:
        while not reached.done():
            with contextlib.suppress(UnavailableError):
                counts = _read_counts(settings, table)
                stages = counts.by_stage()
                for stage, count in stages.items():
                    if stage not in tasks:
                        tasks[stage] = bars.add_task(stage)
                    bars.update(tasks[stage], completed=count, total=counts.expected)
                now = time.monotonic()
                if counts.bottleneck() != previous.bottleneck():
                    moved_at = now
                previous = counts
                if bars.disable and now - logged_at > _LOG_SECONDS:
                    logged_at = now
                    figures = ", ".join(f"{count:,} {stage}" for stage, count in stages.items())
                    log.info("of about %s events: %s", f"{counts.expected:,}", figures)
                if now - moved_at > _STALL_SECONDS:
                    moved_at = now
                    log.warning("no progress; does `mqtwin run %s` run?", counts.bottleneck()[0])
            futures.wait([reached], 1)
    reached.result()


def _read_counts(settings: Settings, table: EventTable) -> _Counts:
    states, stored_messages = {}, 0
    for name in settings.groups[table.group].sites:
        with SiteClient(settings, table.group, name, ANSWER_SECONDS) as site:
            states[name] = state = site.state()
            if state.role == Role.PRIMARY and state.seeding:
                stored_messages = sum(site.depths(state.scope).values())
    primary = max(states.values(), key=lambda state: (state.role == Role.PRIMARY, state.position))
    epoch, copied = primary.position
    compacted = table.refresh().ledger.find(epoch)
    return _Counts(
        expected=max(stored_messages, copied),
        copied=copied,
        in_kafka=primary.confirmed,
        in_delta=compacted.head if compacted else 0,
        on_standbys={
            name: state.position.sequence if state.position.epoch == epoch else 0
            for name, state in states.items()
            if state.role == Role.STANDBY
        },
    )
