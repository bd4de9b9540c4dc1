"""Roles, exposure and lag. A figure that cannot be measured is None, never zero."""

import contextlib
from dataclasses import dataclass, field
from enum import StrEnum

from mqtwin.connectors.broker import Site
from mqtwin.schemas import records
from mqtwin.schemas.control import Role, SiteState
from mqtwin.schemas.durations import describe_seconds
from mqtwin.schemas.errors import Exit, IntegrityError, RefusedError, UnavailableError
from mqtwin.schemas.ledger import Ledger
from mqtwin.schemas.positions import Position
from mqtwin.schemas.route import route
from mqtwin.schemas.settings import Settings
from mqtwin.survey import LOOK_SECONDS, Survey, survey


class Health(StrEnum):
    """From best to worst."""

    HEALTHY = "healthy"
    BEHIND = "behind"
    UNKNOWN = "unknown"
    HALTED = "halted"

    @property
    def rank(self) -> int:
        return list(Health).index(self)

    @property
    def exit_code(self) -> Exit:
        return (Exit.DONE, Exit.BEHIND, Exit.UNKNOWN, Exit.FAILED)[self.rank]


@dataclass(frozen=True)
class Gap:
    """Events that wait, and the age of the oldest."""

    events: int | None = None
    seconds: float | None = None


@dataclass(frozen=True)
class SiteStatus:
    role: Role | None = None
    position: str | None = None
    serving: bool | None = None
    lag: Gap | None = None
    """What Kafka has and this standby has not applied."""
    replay: Gap | None = None
    """The share of the lag that Delta already has."""
    applied_events: int | None = None
    unknown_removes: int | None = None


@dataclass
class GroupStatus:
    health: Health = Health.HEALTHY
    primary: str | None = None
    log_position: str | None = None
    delta_position: str | None = None
    exposure: Gap = Gap()
    compact: Gap = Gap()
    """What Kafka has and Delta does not."""
    rejects: int | None = None
    mixed_commits: int | None = None
    sites: dict[str, SiteStatus] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)

    def note(self, health: Health, problem: str) -> None:
        self.health = max(self.health, health, key=lambda each: each.rank)
        self.problems.append(problem)


def status(settings: Settings, group: str, max_lag_seconds: float | None = None) -> GroupStatus:
    seen = survey(settings, group)
    report = GroupStatus(primary=seen.primary)
    if seen.fault:
        report.note(Health.HALTED, f"{seen.fault}; run `mqtwin reseed`")
    for error in filter(None, [*seen.silent.values(), seen.log_error, seen.storage_error]):
        report.note(Health.UNKNOWN, error)
    if seen.stored is not None:
        report.delta_position = str(seen.stored.head)
    if seen.logged is not None:
        report.log_position = str(seen.logged.head)
        report.rejects = seen.logged.rejected
        report.exposure = _exposure(settings, seen, seen.logged)
        if seen.stored is not None:
            report.compact = _uncompacted(seen, seen.stored, seen.logged)
    for name in settings.groups[group].sites:
        state = seen.sites.get(name)
        report.sites[name] = SiteStatus() if state is None else _site(seen, report, name, state)
    if not seen.silent and all(state.role != Role.STANDBY for state in seen.sites.values()):
        mend = "reseed" if seen.primary else "enable"
        report.note(Health.BEHIND, f"the group has no standby; run `mqtwin {mend}`")
    if report.rejects:
        report.note(Health.HEALTHY, f"{report.rejects} unreadable records are in the rejects view")
    if state := seen.sites.get(seen.primary or ""):
        report.mixed_commits = state.mixed_commits
    if report.mixed_commits:
        mixed = f"{report.mixed_commits} transactions also touched excluded destinations"
        report.note(Health.HEALTHY, f"{mixed}; a standby has only part of each")
    if max_lag_seconds is not None:
        _check_bound(report, max_lag_seconds)
    return report


def _exposure(settings: Settings, seen: Survey, logged: Ledger) -> Gap:
    state = seen.sites.get(seen.primary or "")
    if state is None or not state.has_led(logged.epoch.number) or seen.fault:
        return Gap()
    if logged.epoch.is_seeding:
        return Gap()  # until the seed is whole, nothing of this epoch is safe
    events = state.position.sequence - logged.head.sequence
    if events == 0:
        return Gap(0, 0.0)
    with (
        contextlib.suppress(UnavailableError, RefusedError),
        Site(settings, seen.group, str(seen.primary), LOOK_SECONDS) as site,
    ):
        _, frames = site.fetch(logged.head, max_bytes=1)
        oldest = records.read_header(frames[0]) if frames else None
        return Gap(events, _age(oldest.time) if isinstance(oldest, records.Header) else 0.0)
    return Gap(events)


def _uncompacted(seen: Survey, stored: Ledger, logged: Ledger) -> Gap:
    events = sum(epoch.head for epoch in logged.epochs if epoch.number >= stored.head.epoch)
    events -= stored.head.sequence
    times = [time for position, time in seen.tail_times.items() if position >= stored.head]
    return Gap(events, _age(min(times)) if times else 0.0)


def _site(seen: Survey, report: GroupStatus, name: str, state: SiteState) -> SiteStatus:
    if name == seen.primary and not (state.role == Role.PRIMARY and state.serving):
        advice = {
            Role.PRIMARY: "it opens when capture has read the log for it",
            Role.STANDBY: f"finish with `mqtwin failover --to {name}`",
            Role.UNASSIGNED: f"run `mqtwin enable --primary {name}`",
        }.get(state.role, "run `mqtwin failover --to SITE`")
        report.note(Health.HALTED, f"site {name} is not an open primary; {advice}")
    if name != seen.primary and state.role == Role.PRIMARY and state.serving:
        report.note(Health.HALTED, f"site {name} is replaced but takes clients; start its capture")
    if state.role != Role.STANDBY:
        return SiteStatus(state.role, str(state.position), state.serving)
    if state.broken:
        report.note(Health.HALTED, f"site {name}: {state.broken}; run `mqtwin reseed`")
    if state.unknown_removes:
        unknown = f"site {name} got {state.unknown_removes} acks for messages that it never held"
        report.note(Health.HEALTHY, f"{unknown}; its broker's log names them")
    lag = replay = Gap()
    try:
        if seen.logged is not None and not seen.fault:
            lag = _gap(seen, seen.logged, name, state.position)
        if seen.stored is not None:
            replay = _gap(seen, seen.stored, name, state.position)
    except IntegrityError as error:
        report.note(Health.HALTED, str(error))
    except UnavailableError as error:
        report.note(Health.UNKNOWN, str(error))
    if seen.logged is not None and seen.logged.epoch.is_seeding:
        report.note(Health.BEHIND, f"site {name} waits for a seed that is still being copied")
        lag = Gap()
    return SiteStatus(
        state.role,
        str(state.position),
        state.serving,
        lag,
        replay,
        state.applied_events,
        state.unknown_removes,
    )


def _gap(seen: Survey, ledger: Ledger, name: str, applied: Position) -> Gap:
    legs = [leg for leg in route(ledger, name, applied) if leg.until > leg.after]
    if not legs:
        return Gap(0, 0.0)
    oldest = seen.table.time_of(Position(legs[0].epoch, legs[0].after + 1))
    oldest = oldest or seen.tail_times.get(Position(legs[0].epoch, legs[0].after))
    return Gap(sum(leg.until - leg.after for leg in legs), _age(oldest) if oldest else None)


def _check_bound(report: GroupStatus, max_seconds: float) -> None:
    stages = {"capture": report.exposure, "compact": report.compact}
    gaps = [report.exposure]
    for name, site in report.sites.items():
        if site.lag is not None and site.replay is not None:
            stages[f"replay to {name}"] = site.replay
            gaps.append(site.lag)
    worst = max(gap.seconds or 0 for gap in gaps)
    if worst > max_seconds:
        slowest = max(stages, key=lambda stage: stages[stage].seconds or 0)
        report.note(
            Health.BEHIND,
            f"{slowest} is {describe_seconds(worst)} behind, over the limit of "
            f"{describe_seconds(max_seconds)}; check that the job runs",
        )
    elif any(gap.seconds is None for gap in gaps) and report.health == Health.HEALTHY:
        report.note(Health.UNKNOWN, "exposure or lag could not be measured; try again")


def _age(time_ms: int) -> float:
    return max(records.now_ms() - time_ms, 0) / 1000
