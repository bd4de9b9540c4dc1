"""Replay: apply what Spark kept to each standby, exactly once.

Replay stores nothing. It asks the standby where it is, and sends parts that start there; the
standby commits each part with its position. So a crash at any line, or a second replay, can only
cause a part to be sent again, which the standby ignores.
"""

import contextlib
import time
from collections.abc import Mapping
from functools import partial
from itertools import takewhile

from mqtwin.connectors.activemq.site_client import SiteClient
from mqtwin.connectors.delta.event_table import EventTable
from mqtwin.connectors.delta.last_seen import LastSeenWriter
from mqtwin.connectors.delta.storage import Folder
from mqtwin.jobs.applying.heartbeats import Heartbeats
from mqtwin.jobs.applying.segments import PART_BYTES, Part, Planner
from mqtwin.jobs.applying.sending import send
from mqtwin.jobs.applying.succession import Succession
from mqtwin.jobs.applying.whole_lag import WholeLag
from mqtwin.protocol.route import next_range
from mqtwin.runtime import metrics
from mqtwin.runtime.lifecycle import Run, run_script, serve_sites
from mqtwin.runtime.logs import log
from mqtwin.runtime.site_metrics import show_safety
from mqtwin.schemas import records
from mqtwin.schemas.control import Bookmark, Role
from mqtwin.schemas.errors import IntegrityError
from mqtwin.schemas.positions import EpochRange, Position

_POLL_SECONDS = 0.05
_QUIET_POLL_SECONDS = 0.25
_QUIET_SECONDS = 3.0
_READ_STATE_EVERY_SECONDS = 0.5
_REOPEN_SECONDS = 10.0
_GAUGES = metrics.REPLAY_EVENTS, metrics.REPLAY_SECONDS, metrics.STANDBY_SECONDS


def replay_site(run: Run, group: str, name: str, successions: Mapping[str, Succession]) -> None:
    with (
        SiteClient(run.settings, group, name, job="replay") as site,
        contextlib.closing(Planner(PART_BYTES)) as planner,
        Heartbeats(run.settings, group, name) as heartbeats,
        WholeLag(run.settings, group) as lag,
    ):
        try:
            _follow(run, site, planner, heartbeats, lag, successions[group])
        finally:
            show_safety(group, name, None)
            metrics.forget(group, name, *_GAUGES)


def _follow(
    run: Run,
    site: SiteClient,
    planner: Planner,
    heartbeats: Heartbeats,
    lag: WholeLag,
    succession: Succession,
) -> None:
    table = EventTable(run.settings, site.group)
    last_seen = LastSeenWriter(Folder(run.settings, site.group), site.name)
    applied: Position | None = None
    last_renewal: Bookmark | None = None
    sent_at = state_read_at = opened_at = time.monotonic()
    while not run.stopping.is_set():
        if applied is None or time.monotonic() - state_read_at >= _READ_STATE_EVERY_SECONDS:
            state, state_read_at = site.state(last_renewal), time.monotonic()
            show_safety(site.group, site.name, state)
            succession.check(site, state, table)
            # After a break, a primary's position no longer follows its commits.
            if not (state.broken and state.has_outbox):
                last_seen.saw(state.role, state.position)
            if state.role != Role.STANDBY:
                applied = None
                metrics.forget(site.group, site.name, *_GAUGES)
                if run.once or run.stopping.wait(_READ_STATE_EVERY_SECONDS):
                    return
                continue
            if applied is None:
                log.info("replaying to site %s from %s", site.name, state.position)
            applied = state.position
        ledger = table.refresh().ledger
        # The newest record that may have renewed the primary's lease. The standby times how long
        # it stays the newest, and a failover deducts that time from its wait for the lease.
        last_renewal = Bookmark(ledger.topic_id, ledger.epoch.renewed_offset)
        epoch_range = next_range(ledger, site.name, applied)
        lag.update(ledger, _update_gauges(site, table, epoch_range, lag))
        if epoch_range is not None:
            table.make_durable()
            parts = takewhile(
                lambda _: not run.stopping.is_set(), planner.parts(table, epoch_range)
            )
            applied = send(site, applied, epoch_range, parts, partial(_count_replayed, site))
            if applied is not None:
                heartbeats.add(applied)
                last_seen.saw(Role.STANDBY, applied)
            sent_at = state_read_at = opened_at = time.monotonic()
        elif run.once:
            if ledger.fault:
                raise IntegrityError(
                    f"group {site.group}: {ledger.fault}", next_step="run `mqtwin reseed`"
                )
            return
        else:
            if time.monotonic() - opened_at >= _REOPEN_SECONDS:
                table.reopen()
                opened_at = time.monotonic()
            is_quiet = time.monotonic() - sent_at > _QUIET_SECONDS
            run.stopping.wait(_QUIET_POLL_SECONDS if is_quiet else _POLL_SECONDS)


def _update_gauges(
    site: SiteClient, table: EventTable, epoch_range: EpochRange | None, lag: WholeLag
) -> int | None:
    """Returns the commit time of the oldest event that Delta has and the standby lacks."""
    events, seconds, whole = (gauge.labels(site.group, site.name) for gauge in _GAUGES)
    whole.set_function(lag.seconds)
    events.set(epoch_range.until - epoch_range.after if epoch_range else 0)
    oldest_ms = (
        table.time_of(Position(epoch_range.epoch, epoch_range.after + 1)) if epoch_range else None
    )
    seconds.set_function(lambda: records.age_of(oldest_ms) if oldest_ms else 0)
    return oldest_ms


def _count_replayed(site: SiteClient, part: Part) -> None:
    for destination, events in part.counts.items():
        metrics.count_replayed(site.group, site.name, destination, events)


def replay(run: Run) -> None:
    successions = {group: Succession() for group in run.groups}
    serve_sites("replay", run, partial(replay_site, successions=successions))


if __name__ == "__main__":
    run_script(replay, __doc__)
