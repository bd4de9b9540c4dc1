"""Shows a seed on its way through the stages, until the standbys have it."""

import contextlib
import time
from concurrent import futures

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from mqtwin.connectors.activemq.site_client import SiteClient
from mqtwin.connectors.delta.event_table import EventTable
from mqtwin.monitor.survey import LOOK_SECONDS
from mqtwin.monitor.wait import wait
from mqtwin.runtime.background import in_background
from mqtwin.runtime.logs import log
from mqtwin.schemas.control import Role
from mqtwin.schemas.errors import UnavailableError
from mqtwin.schemas.positions import Position
from mqtwin.schemas.settings import Settings

_LOG_SECONDS = 5.0
_STALL_SECONDS = 45.0


def await_seed(settings: Settings, group: str, timeout_seconds: float) -> Position:
    reached = in_background(lambda: wait(settings, group, timeout_seconds))
    columns = TextColumn("{task.description}"), BarColumn(), TextColumn("{task.completed:,} events")
    console = Console(stderr=True)
    table, tasks = EventTable(settings, group), {}
    last: dict[str, int] = {}
    logged_at, moved_at = 0.0, time.monotonic()
    with Progress(*columns, console=console, disable=not console.is_terminal) as bars:
        while not reached.done():
            with contextlib.suppress(UnavailableError):
                total, counts = _counts(settings, table)
                for stage, count in counts.items():
                    if stage not in tasks:
                        tasks[stage] = bars.add_task(stage)
                    bars.update(tasks[stage], completed=count, total=total)
                now = time.monotonic()
                moved_at, last = (now if _slowest(counts) != _slowest(last) else moved_at), counts
                if bars.disable and now - logged_at > _LOG_SECONDS:
                    logged_at = now
                    figures = ", ".join(f"{count:,} {stage}" for stage, count in counts.items())
                    log.info("of about %s events: %s", f"{total:,}", figures)
                if now - moved_at > _STALL_SECONDS:
                    moved_at = now
                    log.warning("no progress; does `mqtwin run %s` run?", _slowest(counts)[0])
            futures.wait([reached], 1)
    return reached.result()


def _counts(settings: Settings, table: EventTable) -> tuple[int, dict[str, int]]:
    """The seed's expected length, and how many events each stage has."""
    states, held = {}, 0
    for name in settings.groups[table.group].sites:
        with SiteClient(settings, table.group, name, LOOK_SECONDS) as site:
            states[name] = state = site.state()
            if state.role == Role.PRIMARY and state.seeding:
                held = sum(site.depths(state.scope).values())
    primary = max(states.values(), key=lambda state: (state.role == Role.PRIMARY, state.position))
    epoch, copied = primary.position
    stored = table.refresh().ledger.find(epoch)
    counts = {
        "copied": copied,
        "in Kafka": primary.confirmed,
        "in Delta": stored.head if stored else 0,
    }
    for name, state in states.items():
        if state.role == Role.STANDBY:
            counts[f"on {name}"] = state.position.sequence if state.position.epoch == epoch else 0
    return max(held, copied), counts


def _slowest(counts: dict[str, int]) -> tuple[str, int]:
    """The first job for which much is waiting, and a count that grows while it works."""
    copied, logged, stored, *applied = *counts.values(), *[0] * (4 - len(counts))
    passed = {"capture": logged, "compact": stored, "replay": min(applied)}
    waiting = {
        "capture": copied - logged,
        "compact": logged - stored,
        "replay": stored - min(applied),
    }
    # Replay begins only when the whole seed is in Delta, so it is blamed last.
    job = next((job for job in passed if waiting[job] > passed[job] // 10), "replay")
    return job, passed[job] if job != "replay" else stored + min(applied)
