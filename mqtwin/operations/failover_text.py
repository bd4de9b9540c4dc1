"""The outcome of a change of primary, in sentences for a terminal, a log file or JMX."""

from mqtwin.monitor import gaps
from mqtwin.operations.failover import Failover
from mqtwin.schemas.control import Role
from mqtwin.schemas.durations import describe_seconds


def failover_lines(done: Failover) -> list[str]:
    lines = [f"Site {done.primary} is the primary of epoch {done.epoch}, and takes clients."]
    lines += [f"The {failure}." for failure in done.failed_hooks]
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
        lines.append(last_exposure_line(done.last_exposure))
    elif done.stranded_events:
        lines.append(f"{done.stranded_events} events that it committed later stay in its store.")
    elif done.stranded_events == 0 and not done.given_up:
        lines.append("Nothing was lost.")
    if done.old_role != Role.STANDBY:
        lines.append(f"Next: when site {name} answers, run `mqtwin rejoin {name}`.")
    return lines


def last_exposure_line(last: gaps.LastExposure | None) -> str:
    if last is None:
        return "Its last exposure is unknown, as replay has not seen it in this epoch."
    return (
        f"Its last known exposure is {last.events:,} events, seen "
        f"{describe_seconds(last.age_seconds)} ago."
    )
