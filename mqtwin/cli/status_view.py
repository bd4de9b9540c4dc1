"""The screen of `status`. Names are printed as plain text, never as markup."""

import itertools
from collections.abc import Iterator

from rich import box
from rich.console import Group, RenderableType
from rich.filesize import decimal
from rich.table import Table
from rich.text import Text

from mqtwin.monitor.gaps import Gap
from mqtwin.monitor.status_report import AutoFailover, GroupStatus, Lease, SiteStatus, Verdict
from mqtwin.protocol.change import Cause
from mqtwin.runtime.terminal import printable
from mqtwin.schemas.control import Role
from mqtwin.schemas.durations import describe_seconds

_COLOURS = {Verdict.REPLICATING: "green", Verdict.HALTED: "red"}
_SHOWN_DESTINATIONS = 5
_SHOWN_CHANGES = 3


def status_view(group: str, report: GroupStatus) -> RenderableType:
    colour = _COLOURS.get(report.verdict, "yellow")
    title = Text.assemble(f"group {group}: ", (report.verdict, f"bold {colour}"))
    step = Text(f"Next: {report.next_step or 'nothing'}", style="bold")
    problems = [Text(f"! {printable(problem)}") for problem in report.problems]
    if report.verdict == Verdict.NOT_ENABLED:
        return Group(title, *problems, step)
    table = Table("part", "role", "position", "waiting for it", "fed by", box=box.SIMPLE_HEAD)
    for row in _rows(report):
        table.add_row(*(Text("unknown" if cell is None else printable(cell)) for cell in row))
    return Group(title, table, *map(Text, _summary_lines(report)), *problems, step)


def _rows(report: GroupStatus) -> Iterator[tuple[str | None, ...]]:
    primary = report.sites.get(report.primary or "", SiteStatus())
    if report.primary is not None:
        yield report.primary, _role(primary), primary.position, "", ""
    capture = _last_contact("capture", primary.capture_silent_seconds)
    yield "Kafka", "log", report.log_position, report.exposure.describe(), capture
    compact = _last_contact("compact", report.compact_silent_seconds)
    yield "Delta", "history", report.delta_position, report.compact.describe(), compact
    for name, site in report.sites.items():
        if site.lag is not None:
            replay = _last_contact("replay", site.replay_silent_seconds)
            yield name, _role(site), site.position, (site.replay or Gap()).describe(), replay
        elif name != report.primary:
            yield name, _role(site), site.position, "", ""


def _summary_lines(report: GroupStatus) -> Iterator[str]:
    yield f"Exposure, which a disaster would lose now: {report.exposure.describe()}"
    if last := report.last_exposure:
        age = describe_seconds(last.age_seconds)
        yield f"  {age} ago the primary had {last.events:,} events that Kafka lacks"
    outbox = report.outbox
    size = "" if outbox.bytes is None else f" ({decimal(outbox.bytes)} in the store)"
    rejects = "unknown" if report.rejects is None else f"{report.rejects:,}"
    yield f"Outbox: {Gap(outbox.events, outbox.seconds).describe()}{size}. Rejects: {rejects}"
    for name, site in report.sites.items():
        if site.lag is None:
            continue
        yield f"Lag of {name}: {site.lag.describe()}"
        behind = site.destinations or {}
        for destination, gap in itertools.islice(behind.items(), _SHOWN_DESTINATIONS):
            yield f"  {printable(destination)}: {gap.describe()}"
        if len(behind) > _SHOWN_DESTINATIONS:
            yield f"  and {len(behind) - _SHOWN_DESTINATIONS:,} more destinations"
        safety = {True: "safe", False: "NOT safe", None: "unknown"}[site.failover_safe]
        obstacle = f" ({printable(site.failover_obstacle)})" if site.failover_obstacle else ""
        yield f"Failover to {name}: {safety}{obstacle}"
    if report.lease is not None:
        yield f"Lease: {_lease(report.lease)}"
    if report.auto_failover is not None:
        yield f"Automatic failover: {printable(_auto_failover(report.auto_failover))}"
    for name, site in report.sites.items():
        if site.relayed:
            yield f"Relay of {name}: {', '.join(site.relayed)}"
    if masters := [
        f"{name} at {site.master}" for name, site in report.sites.items() if site.master
    ]:
        yield f"Masters: {', '.join(masters)}"
    for change in report.role_changes[-_SHOWN_CHANGES:]:
        sites = f"from {change.old_primary} to {change.primary}"
        cause: dict[str, str] = {Cause.WATCHER: ", by the watcher", Cause.JMX: ", through JMX"}
        when = f"{change.time or 'at an unknown time'}{cause.get(change.cause, '')}"
        yield f"Changed {sites} at {change.cut}, {when}"


def _auto_failover(automatic: AutoFailover) -> str:
    if not automatic.configured:
        return "off"
    if automatic.armed:
        return f"armed, to {automatic.to}"
    return f"{'unknown' if automatic.armed is None else 'NOT armed'} ({automatic.reason})"


def _lease(lease: Lease) -> str:
    if not lease.seconds:
        return "none"
    length = describe_seconds(lease.seconds)
    if lease.alone:
        return f"{length}, suspended by `open --alone`"
    if lease.members == [] and not lease.sources:
        return f"{length}, and not needed while no other site can be promoted"
    names = {"log": "Kafka", "promises": f"the promises of {', '.join(lease.members or [])}"}
    working = [names[source] for source, is_up in lease.sources.items() if is_up]
    return (
        f"{length}, renewed by {' or by '.join(working) or 'nothing'}" if lease.sources else length
    )


def _role(site: SiteStatus) -> str:
    closed = (
        " (closed)" if site.role in (Role.PRIMARY, Role.UNASSIGNED) and not site.serving else ""
    )
    return f"{site.role or 'no answer'}{closed}"


def _last_contact(job: str, seconds: float | None) -> str:
    return f"{job}, not heard" if seconds is None else f"{job}, {describe_seconds(seconds)} ago"
