"""The text of a failover, a switchover and a rejoin: the state, the plan and the outcome."""

from typing import TYPE_CHECKING

from mqtwin.monitor import gaps
from mqtwin.monitor.survey import Survey
from mqtwin.operations.failover import Failover
from mqtwin.schemas.control import PARKED, Role
from mqtwin.schemas.durations import describe_seconds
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
        lines.append(f"  {_last_exposure_line(last)}")
    return [*lines, "Plan:", *(f"  {number}. {step}" for number, step in enumerate(steps, 1))]


def failover_lines(done: Failover) -> list[str]:
    lines = [f"Site {done.primary} is the primary of epoch {done.epoch}, and takes clients."]
    name = done.old_primary
    if name is None:
        return lines
    if done.given_up:
        lines.append(f"Data after {done.cut} was given up: {done.given_up}.")
    else:
        lines.append(f"It has all that Kafka had from site {name}, up to {done.cut}.")
    if done.old_role == Role.STANDBY:
        lines.append(f"Site {name} is a standby.")
    elif not done.fenced:
        lines.append(
            f"Site {name} did not answer, so it is NOT known to be fenced. If it still runs, it "
            "closes when it hears of the new epoch from Kafka or from another site."
        )
    elif done.old_role is None and done.stranded_events is None:
        lines.append(f"Site {name} did not answer. Its lease has ended, so it is fenced.")
    else:
        lines.append(f"Site {name} is closed to clients.")
    if done.stranded_events is None and done.old_role != Role.STANDBY:
        lines.append(f"Anything that site {name} committed after {done.cut} stays in its store.")
        lines.append(_last_exposure_line(done.last_exposure))
    elif done.stranded_events:
        lines.append(f"{done.stranded_events} events that it committed later stay in its store.")
    elif done.stranded_events == 0 and not done.given_up:
        lines.append("Nothing was lost.")
    if done.old_role != Role.STANDBY:
        lines.append(f"Next: when site {name} answers, run `mqtwin rejoin {name}`.")
    return lines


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


def _last_exposure_line(last: gaps.LastExposure | None) -> str:
    if last is None:
        return "Its last exposure is unknown, as replay has not seen it in this epoch."
    return (
        f"Its last known exposure is {last.events:,} events, seen "
        f"{describe_seconds(last.age_seconds)} ago."
    )
