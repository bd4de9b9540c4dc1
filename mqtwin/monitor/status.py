"""Is it working, what would be lost now, is a failover safe, and what next?"""

import itertools

from mqtwin.connectors.delta.last_maintenance import LastMaintenance, reseed_warning
from mqtwin.monitor import gaps, role_checks
from mqtwin.monitor.gaps import Gap
from mqtwin.monitor.status_report import (
    GroupStatus,
    Health,
    Lease,
    Outbox,
    RoleChange,
    SiteStatus,
    Verdict,
)
from mqtwin.monitor.survey import LOOK_SECONDS, Survey, survey
from mqtwin.protocol.failover_steps import Intent, check_promotable, check_rivals, known_loss
from mqtwin.protocol.rivals import View
from mqtwin.schemas.control import Role, SiteState
from mqtwin.schemas.durations import describe_seconds, describe_time
from mqtwin.schemas.errors import IntegrityError, RefusedError, SettingsError, UnavailableError
from mqtwin.schemas.records import age_of, now_ms
from mqtwin.schemas.settings import Settings
from mqtwin.schemas.topic import extra_partitions

_DEAD_SECONDS = 10.0


def status(
    settings: Settings,
    group: str,
    max_lag_seconds: float | None = None,
    timeout_seconds: float = LOOK_SECONDS,
) -> GroupStatus:
    """With no bound, that is the settings' `objective`. The timeout is for each part's answer."""
    storage_seconds = max(timeout_seconds, LOOK_SECONDS)
    seen = survey(settings, group, timeout_seconds, storage_seconds=storage_seconds)
    report = GroupStatus(primary=seen.primary)
    report.settings_errors = [str(e) for e in seen.errors.values() if isinstance(e, SettingsError)]
    report.sites = {name: _site(seen.sites.get(name)) for name in settings.groups[group].sites}
    if all(site.role == Role.UNASSIGNED for site in report.sites.values()):
        report.note(Health.BEHIND, "no site has a role; run `mqtwin enable`")
        for problem in filter(None, itertools.starmap(role_checks.blank_store, seen.sites.items())):
            report.note(Health.BEHIND, problem)
        report.primary, report.verdict = None, Verdict.NOT_ENABLED
        return report
    if split := role_checks.split_brain(seen):
        report.note(Health.HALTED, split)
    if seen.rivalry:
        report.note(Health.HALTED, f"{seen.rivalry}, and run `mqtwin verify`")
    if seen.fault:
        report.note(Health.HALTED, f"{seen.fault}; {role_checks.mend_of_fault(seen)}")
    silences = [role_checks.silence(seen, name) for name in seen.silent]
    for error in filter(None, [*silences, seen.log_error, seen.storage_error]):
        report.note(Health.UNKNOWN, error)
    _measure_group(settings, seen, report)
    for name, state in seen.sites.items():
        _check_role(settings, seen, report, name, state)
        _check_alarms(report, name, state)
        if state.role == Role.STANDBY:
            _measure_standby(seen, report, name, state)
            _judge_failover(seen, report.sites[name], name)
    if not seen.silent and all(state.role != Role.STANDBY for state in seen.sites.values()):
        former = [
            f"rejoin {n}" for n, s in seen.sites.items() if s.has_outbox and n != seen.primary
        ]
        is_added = any(state.role == Role.UNASSIGNED for state in seen.sites.values())
        mend = next(iter(former), "enable" if is_added or not seen.primary else "reseed")
        report.note(Health.BEHIND, f"the group has no standby; run `mqtwin {mend}`")
        report.verdict = Verdict.HALTED
    _note_counts(report)
    _check_upkeep(settings, seen.upkeep, report)
    if warning := extra_partitions(settings.groups[group].topic, seen.partitions):
        report.note(Health.HEALTHY, warning)
    bound = settings.objective if max_lag_seconds is None else max_lag_seconds
    # A bound that the user chose also allows for jobs that run on a schedule.
    is_chosen = max_lag_seconds is not None or "objective" in settings.model_fields_set
    _check_jobs(seen, report, max(bound if is_chosen else 0, _DEAD_SECONDS))
    _check_bound(report, bound)
    if seen.primary in seen.silent:
        _advise_failover(seen, report)
    return report


def _advise_failover(seen: Survey, report: GroupStatus) -> None:
    if seen.logged is None:
        return
    view = seen.view(seen.logged)
    for name in (name for name, state in seen.sites.items() if state.role == Role.STANDBY):
        # The command reads what a glance had no time for, and refuses if that shows a loss.
        is_unchecked = seen.unread and not (seen.fault or seen.sites[name].broken)
        if report.sites[name].failover_safe or is_unchecked:
            report.next_step = f"if site {seen.primary} is lost, run `mqtwin failover --to {name}`"
            return
        if not _obstacle(view, Intent(name, 0, old_primary_is_stopped=True)):
            report.next_step = (
                f"if site {seen.primary} is lost, make sure that its broker is stopped, and run "
                f"`mqtwin failover --to {name} --old-primary-is-stopped`"
            )


def _site(state: SiteState | None) -> SiteStatus:
    if state is None:
        return SiteStatus()
    return SiteStatus(
        state.role,
        str(state.position),
        state.serving,
        capture_silent_seconds=state.vitals.capture_silent_seconds,
        replay_silent_seconds=state.vitals.replay_silent_seconds,
        master=state.masters[0] if len(state.masters) == 1 else None,
    )


def _measure_group(settings: Settings, seen: Survey, report: GroupStatus) -> None:
    if seen.stored is not None:
        report.delta_position = str(seen.stored.head)
    if seen.beat is not None:
        report.compact_silent_seconds = age_of(seen.beat.time)
    if seen.logged is not None:
        report.log_position = str(seen.logged.head)
        report.rejects = seen.logged.rejected
        report.exposure = gaps.exposure(settings, seen, seen.logged)
        if seen.stored is not None:
            report.compact = gaps.uncompacted(seen, seen.stored, seen.logged)
    if ledger := seen.logged or seen.stored:
        report.role_changes = [
            RoleChange(
                describe_time(new.began) if new.began else None,
                *(new.number, old.site, new.site, f"{old.number}:{old.cut}"),
            )
            for old, new in itertools.pairwise(ledger.epochs)
            if old.site not in ("", new.site)
        ]
        if ledger.epoch.site in seen.silent and not seen.storage_error:
            report.last_exposure = gaps.last_exposure(settings, seen.group, ledger.epoch)
    state = seen.sites.get(seen.primary or "")
    if state is not None and state.has_outbox:
        report.mixed_commits = state.mixed_commits
        events = state.position.sequence - state.confirmed
        report.outbox = Outbox(events, state.vitals.outbox_bytes, state.vitals.outbox_seconds)


def _check_role(
    settings: Settings, seen: Survey, report: GroupStatus, name: str, state: SiteState
) -> None:
    if name != seen.primary:
        if state.role == Role.PRIMARY and state.serving:
            mend = f"run `mqtwin rejoin {name}`"
            report.note(Health.HALTED, f"site {name} is replaced but takes clients; {mend}")
        elif state.has_outbox:
            report.note(
                Health.HEALTHY, f"site {name} is an old primary; run `mqtwin rejoin {name}`"
            )
        elif problem := role_checks.blank_store(name, state):
            report.note(Health.BEHIND, problem)
        return
    if problem := role_checks.primary_trouble(seen, name, state):
        report.note(Health.HALTED, problem)
    if state.role == Role.PRIMARY:
        members = None if state.terms.members is None else list(state.terms.members)
        report.lease = Lease(state.lease_ms / 1000, members, state.lease_sources, state.alone)
        for notice in role_checks.lease_notices(settings.groups[seen.group], seen, name, state):
            report.note(Health.BEHIND if notice.is_urgent else Health.HEALTHY, notice.text)


def _check_alarms(report: GroupStatus, name: str, state: SiteState) -> None:
    vitals, mend = state.vitals, _mend_of("capture")
    if vitals.stalled:
        report.note(Health.BEHIND, f"synchronous destinations of {name} are NOT confirmed; {mend}")
    if vitals.blocking:
        report.note(Health.BEHIND, f"the outbox of {name} is full, and its producers wait; {mend}")
    if vitals.paced:
        report.note(
            Health.BEHIND, f"flow control slows the producers of {name}; {_mend_of('replay')}"
        )
    if vitals.bridge_wait_seconds > _DEAD_SECONDS:
        report.note(Health.BEHIND, f"network bridges into {name} wait for Kafka; {mend}")
    if vitals.policy_trouble:
        problem = f"site {name} cannot use the group's policies, as {vitals.policy_trouble}"
        report.note(Health.BEHIND, f"{problem}; mend that on site {name}, and restart its broker")
    if vitals.obstacle and state.role == Role.STANDBY:
        problem = f"site {name} could not open to clients, as {vitals.obstacle}"
        report.note(Health.BEHIND, f"{problem}; mend that on the machine of site {name}")
    if vitals.shortage and state.role == Role.STANDBY:
        report.note(Health.BEHIND, f"site {name}: {vitals.shortage}; free some space there")


def _mend_of_standby(seen: Survey) -> str:
    if seen.primary in seen.sites:
        return "run `mqtwin reseed`"
    return f"start site {seen.primary}, and then run `mqtwin reseed`"


def _measure_standby(seen: Survey, report: GroupStatus, name: str, state: SiteState) -> None:
    site = report.sites[name]
    site.applied_events, site.unknown_removes = state.applied_events, state.unknown_removes
    site.lag = site.replay = Gap()
    if state.broken:
        report.note(Health.HALTED, f"site {name}: {state.broken}; {_mend_of_standby(seen)}")
    is_seeding = seen.logged is not None and seen.logged.epoch.is_seeding
    if is_seeding:
        report.note(Health.BEHIND, f"site {name} waits for a seed to be copied; run `mqtwin wait`")
    try:
        if seen.stored is not None:
            site.replay = gaps.unapplied(seen, seen.stored, name, state.position)
        if seen.logged is not None and not seen.fault and not is_seeding:
            site.lag = gaps.unapplied(seen, seen.logged, name, state.position)
            site.destinations = gaps.by_destination(seen, name, state.position)
    except IntegrityError as error:
        if seen.primary in seen.silent:
            report.note(Health.HALTED, f"site {name} needs a seed; {_mend_of_standby(seen)}")
        report.note(Health.HALTED, str(error))
    except UnavailableError as error:
        report.note(Health.UNKNOWN, str(error))


def _judge_failover(seen: Survey, site: SiteStatus, name: str) -> None:
    """Safe is what `failover` would do with no flag."""
    obstacle = "Kafka does not answer"
    if seen.logged is not None:
        obstacle = _obstacle(seen.view(seen.logged), Intent(name, 0))
    if seen.unread and not (seen.fault or seen.sites[name].vitals.obstacle):
        site.failover_obstacle = f"{seen.unread:,} records of the log have not been checked"
    else:
        site.failover_safe, site.failover_obstacle = not obstacle, obstacle or None


def _obstacle(view: View, intent: Intent) -> str:
    try:
        check_promotable(view, intent.to)
        if loss := known_loss(view, intent.to):
            return loss
        check_rivals(view, intent)
    except (RefusedError, IntegrityError) as error:
        return str(error)
    return ""


def _note_counts(report: GroupStatus) -> None:
    for name, site in report.sites.items():
        if site.unknown_removes:
            unknown = f"site {name} got {site.unknown_removes} acks for messages that it never held"
            report.note(Health.HEALTHY, f"{unknown}; its broker's log names them")
    if report.rejects:
        report.note(Health.HEALTHY, f"{report.rejects} unreadable records are in the rejects view")
    if report.mixed_commits:
        mixed = f"{report.mixed_commits} transactions also touched excluded destinations"
        report.note(Health.HEALTHY, f"{mixed}; a standby has only part of each")


def _check_upkeep(settings: Settings, upkeep: LastMaintenance, report: GroupStatus) -> None:
    """A failure of maintenance counts once it has lasted, and a site's hold when half is gone."""
    wanted = settings.maintain
    if upkeep.damage:
        report.note(Health.BEHIND, upkeep.damage)
    elif upkeep.trouble and upkeep.time - upkeep.troubled_since >= wanted.every * 1000:
        since = describe_time(upkeep.troubled_since)
        report.note(Health.BEHIND, f"maintenance has failed since {since}: {upkeep.trouble}")
    for name, deadline in upkeep.reseed_deadlines.items():
        site = report.sites.get(name)
        if site is not None and not (site.lag and site.lag.events == 0):
            is_near = deadline - now_ms() < wanted.wait_for_site * 1000 / 2
            report.note(Health.BEHIND if is_near else Health.HEALTHY, reseed_warning(name, deadline))


def _check_jobs(seen: Survey, report: GroupStatus, max_seconds: float) -> None:
    """With no traffic nothing falls behind, so only its silence shows that a job is dead."""
    silences = {}
    if seen.primary in seen.sites and seen.logged is not None:
        silences["capture"] = report.sites[str(seen.primary)].capture_silent_seconds
    if seen.logged is not None:
        silences["compact"] = report.compact_silent_seconds
    for name, site in report.sites.items():
        if site.role == Role.STANDBY:
            silences[f"replay to {name}"] = site.replay_silent_seconds
    for stage, seconds in silences.items():
        if seconds is not None and seconds > max_seconds:
            silence = f"{stage} is silent for {describe_seconds(seconds)}"
            report.note(Health.BEHIND, f"{silence}; {_mend_of(stage)}")


def _check_bound(report: GroupStatus, max_seconds: float) -> None:
    stages = {"capture": report.exposure, "compact": report.compact}
    totals = [report.exposure]
    for name, site in report.sites.items():
        if site.lag is not None and site.replay is not None:
            stages[f"replay to {name}"] = site.replay
            totals.append(site.lag)
    worst = max(gap.seconds or 0 for gap in totals)
    if worst > max_seconds:
        slowest = max(stages, key=lambda stage: stages[stage].seconds or 0)
        report.note(
            Health.BEHIND,
            f"{slowest} is {describe_seconds(worst)} behind, over the limit of "
            f"{describe_seconds(max_seconds)}; {_mend_of(slowest)}",
        )
    elif any(gap.seconds is None for gap in totals) and report.health == Health.HEALTHY:
        report.note(Health.UNKNOWN, "exposure or lag could not be measured; try again")


def _mend_of(stage: str) -> str:
    return f"check that `mqtwin run {stage.split()[0]}` runs, and read its log"
