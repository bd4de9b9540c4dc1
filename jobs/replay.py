"""Replay: apply what Spark kept to each standby, exactly once.

Replay stores nothing. It asks the standby where it is, and sends parts that start there; the
standby commits each part with its position. So a crash at any line, or a second replay, can only
cause a part to be sent again, which the standby ignores.
"""

import contextlib
from collections.abc import Iterable
from functools import partial

from mqtwin.connectors.broker import Site
from mqtwin.connectors.delta import EventTable
from mqtwin.jobs.lifecycle import Run, log, run_script, supervise
from mqtwin.jobs.segments import Part, Planner
from mqtwin.schemas.control import Role
from mqtwin.schemas.errors import IntegrityError
from mqtwin.schemas.positions import Position
from mqtwin.schemas.route import Leg, next_leg

_POLL_SECONDS = 0.05
_POLLS_PER_LOOK = 10
_POLLS_PER_REOPEN = 200


def send(site: Site, applied: Position, leg: Leg, parts: Iterable[Part]) -> Position | None:
    """Returns where the parts end; or None if the standby moved without them."""
    for part in parts:
        end = Position(leg.epoch, part.last)
        if not site.apply(applied, end, leg.end, part.records):
            return None
        applied = end
    return applied


def replay_site(run: Run, group: str, name: str) -> None:
    table = EventTable(run.settings, group)
    with Site(run.settings, group, name) as site, contextlib.closing(Planner()) as planner:
        applied: Position | None = None
        idle_polls = 0
        while not run.stopping.is_set():
            if applied is None or idle_polls % _POLLS_PER_LOOK == _POLLS_PER_LOOK - 1:
                state = site.state()
                if state.role != Role.STANDBY:
                    applied = None
                    if run.once or run.stopping.wait(_POLL_SECONDS * _POLLS_PER_LOOK):
                        return
                    continue
                if applied is None:
                    log.info("replaying to site %s from %s", name, state.position)
                applied = state.position
            ledger = table.refresh().ledger
            if leg := next_leg(ledger, name, applied):
                parts = planner.parts(table, leg)
                applied = send(site, applied, leg, _until_stopped(run, parts))
                idle_polls = 0
            elif run.once:
                if ledger.fault:
                    raise IntegrityError(f"group {group}: {ledger.fault}; run `mqtwin reseed`")
                return
            else:
                idle_polls += 1
                if idle_polls % _POLLS_PER_REOPEN == 0:
                    table.reopen()
                run.stopping.wait(_POLL_SECONDS)


def _until_stopped(run: Run, parts: Iterable[Part]) -> Iterable[Part]:
    for part in parts:
        if run.stopping.is_set():
            return
        yield part


def replay(run: Run) -> None:
    workers = {
        f"{group}/{name}": partial(replay_site, run, group, name) for group, name in run.sites
    }
    supervise("replay", run, workers)


if __name__ == "__main__":
    run_script(replay, __doc__)
