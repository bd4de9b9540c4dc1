"""One audit of a group's history, and its report."""

import contextlib
from dataclasses import dataclass
from importlib.resources import files

import jinja2

from mqtwin.connectors.activemq.site_client import SiteClient
from mqtwin.connectors.delta.event_table import EventTable
from mqtwin.connectors.delta.logbook import Deed, Entry
from mqtwin.connectors.delta.storage import Folder
from mqtwin.connectors.expectations import Outcome, validate
from mqtwin.connectors.scratch import scratch_database
from mqtwin.jobs.upkeep.audit_frames import AuditData
from mqtwin.queries.blanks import refuse_unless_known
from mqtwin.runtime import metrics
from mqtwin.runtime.recording import record, recording_errors
from mqtwin.schemas.control import Role
from mqtwin.schemas.durations import describe_time
from mqtwin.schemas.errors import CannotTellError, Exit, Problem, UnavailableError
from mqtwin.schemas.positions import Position
from mqtwin.schemas.records import now_ms
from mqtwin.schemas.settings import Settings

_REPORT = "audit/report.html"


@dataclass(frozen=True)
class Audit:
    group: str
    time: str
    after: str
    until: str
    events: int
    outcomes: list[Outcome]
    unchecked: str | None
    """Why no broker's depths were compared."""
    report: str

    @property
    def passed(self) -> bool:
        return all(each.passed for each in self.outcomes)

    @property
    def failed(self) -> str:
        """The expectations that failed, with commas between them."""
        return ", ".join(each.expectation for each in self.outcomes if not each.passed)

    @property
    def exit_code(self) -> Exit:
        if not self.passed:
            return Exit.BEHIND
        return Exit.UNKNOWN if self.unchecked else Exit.DONE

    def html(self) -> str:
        template = files(__package__).joinpath("audit.html").read_text(encoding="utf-8")
        pages = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
        return pages.from_string(template).render(audit=self)


def audit_group(
    settings: Settings, group: str, *, full: bool = False, timeout_seconds: float = 30
) -> Audit:
    """The timeout bounds the wait for Delta to reach the position of the broker's depths."""
    with recording_errors(settings, group, Deed.AUDIT):
        done = _audit(settings, group, full, timeout_seconds)
    summary = f"{done.events:,} events up to {done.until}"
    summary += f"; failed: {done.failed}" if done.failed else ""
    summary += f"; depths were not compared: {done.unchecked}" if done.unchecked else ""
    passed = None if done.exit_code == Exit.UNKNOWN else done.passed
    record(settings, group, Entry(Deed.AUDIT, passed, summary))
    return done


def _audit(settings: Settings, group: str, full: bool, timeout_seconds: float) -> Audit:
    table, folder = EventTable(settings, group).existing(), Folder(settings, group)
    census, unchecked = None, None
    try:
        census = _census(settings, table, timeout_seconds)
    except (CannotTellError, UnavailableError) as error:
        unchecked = str(error)
    with scratch_database() as database:
        source = AuditData(database, table, folder)
        frames = source.gather(_standbys(settings, group), full=full)
        if census is not None:
            frames["depths"] = source.depths(*census)
        outcomes = validate(frames, {"objective": settings.objective})
        if all(each.passed for each in outcomes if each.suite == "events"):
            source.remember()
    done = Audit(
        group=group,
        time=describe_time(now_ms()),
        after=str(source.start.head),
        until=str(source.end.head),
        events=source.events,
        outcomes=outcomes,
        unchecked=unchecked,
        report=f"{folder.location}/{_REPORT}",
    )
    folder.write(_REPORT, done.html().encode())
    metrics.AUDIT_FAILURES.labels(group).set(sum(not each.passed for each in outcomes))
    return done


def _standbys(settings: Settings, group: str) -> dict[str, Position]:
    """The position of each standby that answers."""
    found = {}
    for name in settings.groups[group].sites:
        with contextlib.suppress(UnavailableError), SiteClient(settings, group, name) as site:
            if (state := site.state()).role == Role.STANDBY:
                found[name] = state.position
    return found


def _census(
    settings: Settings, table: EventTable, timeout_seconds: float
) -> tuple[Position, dict[str, int]]:
    """The primary's queue depths and the position they belong to, once Delta has reached it."""
    refuse_unless_known(settings, table, None)
    name = table.refresh().ledger.epoch.site
    if name not in settings.groups[table.group].sites:
        raise CannotTellError("the history names no primary", next_step="run `mqtwin enable`")
    with SiteClient(settings, table.group, name) as site:
        state, depths = site.census(site.state().scope)
    if state.broken:
        raise CannotTellError(
            f"the history is not whole (site {name}: {state.broken})",
            next_step="run `mqtwin reseed`",
        )
    if state.role != Role.PRIMARY or state.seeding:
        raise CannotTellError(
            f"site {name} is not a primary, or is in a seed", next_step="try again"
        )
    late = Problem(
        f"Delta has not reached {state.position}, where site {name} is",
        next_step="`mqtwin status` shows why",
    )
    ledger = table.await_ledger(lambda now: now.cut >= state.position, timeout_seconds, late)
    if ledger.epoch.number != state.position.epoch:
        raise CannotTellError("a new epoch began meanwhile", next_step="try again")
    return state.position, depths
