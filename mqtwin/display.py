"""Reports, as people read them. Names go in as plain text, never as markup."""

from rich import box
from rich.console import Console, Group, RenderableType
from rich.table import Table
from rich.text import Text

from mqtwin.check import Finding, Level
from mqtwin.failover import Failover
from mqtwin.schemas.control import Role
from mqtwin.schemas.durations import describe_seconds
from mqtwin.status import Gap, GroupStatus, Health
from mqtwin.verify import Verification

_COLOURS = {
    Health.HEALTHY: "green",
    Health.BEHIND: "yellow",
    Health.UNKNOWN: "yellow",
    Health.HALTED: "red",
}


def console(*, stderr: bool = False) -> Console:
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False, soft_wrap=True)


def status_view(group: str, report: GroupStatus) -> RenderableType:
    table = Table("part", "role", "position", "waiting for it", "", box=box.SIMPLE_HEAD)
    sites = sorted(report.sites.items(), key=lambda each: each[0] != report.primary)
    rows = []
    for name, site in sites:
        closed = " (closed)" if site.role == Role.PRIMARY and not site.serving else ""
        waiting = ("", "") if site.lag is None else (_gap(site.lag), "lag")
        rows.append((name, f"{site.role or 'unknown'}{closed}", site.position, *waiting))
    rows[1:1] = [
        ("Kafka", "log", report.log_position, _gap(report.exposure), "exposure"),
        ("Delta", "history", report.delta_position, _gap(report.compact), "part of the lag"),
    ]
    for row in rows:
        table.add_row(*(Text("unknown" if cell is None else cell) for cell in row))
    title = Text.assemble(f"group {group}: ", (report.health, f"bold {_COLOURS[report.health]}"))
    return Group(title, table, *(Text(f"! {problem}") for problem in report.problems))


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
        lines.append(f"{each.destination}: {each.count:,} {each.kind}{examples}")
    lines += [f"{name}: not compared, as it was restructured meanwhile" for name in done.skipped]
    lines += [f"Site {done.standby} takes no more events: {done.broken}."] if done.broken else []
    return lines if done.is_equal else [*lines, "Run `mqtwin reseed` to mend it."]


def _gap(gap: Gap) -> str:
    if gap.events is None:
        return "unknown"
    if gap.events == 0:
        return "nothing"
    age = "of unknown age" if gap.seconds is None else describe_seconds(gap.seconds)
    return f"{gap.events:,} events, {age}"
