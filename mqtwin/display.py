"""Reports, as people read them. Names go in as plain text, never as markup."""

from rich.text import Text

from mqtwin.check import Finding, Level
from mqtwin.failover import Failover
from mqtwin.status_view import status_view as status_view
from mqtwin.terminal import console as console
from mqtwin.terminal import printable
from mqtwin.verify import Verification


def failover_lines(done: Failover) -> list[str]:
    lines = [f"Site {done.primary} is the primary of epoch {done.epoch}, and takes clients."]
    if done.old_primary is None:
        return lines
    old = f"Site {done.old_primary}"
    if done.given_up:
        lines.append(f"Data after {done.cut} was given up: {done.given_up}.")
    else:
        lines.append(f"It has all that Kafka had from site {done.old_primary}, up to {done.cut}.")
    if not done.fenced:
        lines.append(
            f"{old} did not answer, so it is NOT known to be fenced. If it still runs, it closes "
            "when its capture reads the log."
        )
    else:
        lines.append(f"{old} is closed to clients.")
    if done.stranded_events is None:
        lines.append("What it committed after that is unknown, and stays in its store.")
    elif done.stranded_events:
        lines.append(f"{done.stranded_events} events that it committed later stay in its store.")
    elif not done.given_up:
        lines.append("Nothing was lost.")
    return lines


def finding_line(finding: Finding) -> Text:
    colour = {Level.OK: "green", Level.WARNING: "yellow", Level.FAILED: "red"}[finding.level]
    return Text.assemble((f"{finding.level:8}", colour), f"{finding.subject}: {finding.text}")


def verification_lines(done: Verification) -> list[str]:
    verdict = "differs from" if done.differences else "equals"
    lines = [
        f"Site {done.standby} {verdict} site {done.primary}: {done.compared:,} messages compared "
        f"in {done.destinations:,} destinations; {done.changing:,} changed meanwhile."
    ]
    for each in done.differences:
        examples = f", such as {', '.join(each.examples)}" if each.examples else ""
        lines.append(printable(f"{each.destination}: {each.count:,} {each.kind}{examples}"))
    lines += [f"{name}: not compared, as it was restructured meanwhile" for name in done.skipped]
    lines += [f"Site {done.standby} takes no more events: {done.broken}."] if done.broken else []
    return lines if done.is_equal else [*lines, "Run `mqtwin reseed` to mend it."]
