"""The text of the plan of a failover or switchover, and of the outcome of a rejoin."""

from typing import TYPE_CHECKING

from mqtwin.monitor import gaps
from mqtwin.monitor.survey import Survey
from mqtwin.operations.failover_text import last_exposure_line
from mqtwin.schemas.control import PARKED
from mqtwin.schemas.settings import Settings

if TYPE_CHECKING:
    from mqtwin.operations.rejoin import Rejoined


def plan_lines(settings: Settings, observed: Survey, steps: list[str]) -> list[str]:
    lines = [f"Group {observed.group} now:"]
    for name, state in observed.sites.items():
        clients = "open" if state.serving else "closed"
        lines.append(f"  site {name} is {state.role} at {state.position}, {clients} to clients")
    lines += [f"  site {name} does not answer: {why}" for name, why in observed.silent.items()]
    lines.append(
        f"  Kafka has up to {observed.logged.cut}" if observed.logged else "  Kafka does not answer"
    )
    ledger = observed.logged or observed.stored
    if ledger is not None and ledger.epoch.site in observed.silent and not observed.storage_error:
        last = gaps.last_exposure(settings, observed.group, ledger.epoch)
        lines.append(f"  {last_exposure_line(last)}")
    return [*lines, "Plan:", *(f"  {number}. {step}" for number, step in enumerate(steps, 1))]


def rejoin_lines(done: "Rejoined") -> list[str]:
    if not done.stranded_events:
        return [f"Site {done.site} had nothing stranded."]
    lines = [
        f"Site {done.site} had {done.stranded_events:,} events that never reached Kafka.",
        f"Of the commits that made them, {done.merged_commits:,} were merged into the primary, "
        f"{done.parked_commits:,} parked, and {done.compacted_commits:,} had no lasting effect.",
    ]
    lines += [f"  {count:,} parked: {reason}" for reason, count in done.reasons.items()]
    if done.reasons:
        lines.append(f"Look through {PARKED}: each message has its reason.")
    return lines
