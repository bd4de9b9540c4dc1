"""Judges a group for `mqtwin status`: its health, exposure (RPO), lag, and the next step.

Problems are added in the order of their urgency, because the first of the worst decides the next
step. What cannot be measured is reported as unknown, never as zero.
"""

import itertools
from collections.abc import Iterator

from mqtwin.connectors.delta.last_maintenance import LastMaintenance, reseed_warning
from mqtwin.monitor import arming, gaps, role_checks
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
from mqtwin.monitor.survey import ANSWER_SECONDS, Survey, survey
from mqtwin.protocol.change import Cause
from mqtwin.protocol.failover_steps import Intent, check_promotable, check_rivals, known_loss
from mqtwin.protocol.rivals import View
from mqtwin.runtime.logs import log
from mqtwin.schemas.control import ProtocolError, Role, SiteState
from mqtwin.schemas.durations import describe_seconds, describe_time
from mqtwin.schemas.errors import (
    IntegrityError,
    Problem,
    RefusedError,
    SettingsError,
    UnavailableError,
)
from mqtwin.schemas.records import age_of, now_ms
from mqtwin.schemas.settings import Settings
from mqtwin.schemas.terms import KEY, waits_for_standby
from mqtwin.schemas.topic import extra_partitions

_DEAD_SECONDS = 10.0
"""A job that is silent for this long counts as dead."""


def status(
    settings: Settings,
    group: str,
    max_lag_seconds: float | None = None,
    timeout_seconds: float = ANSWER_SECONDS,
) -> GroupStatus:
    """`max_lag_seconds` defaults to the setting `objective`. The timeout is for each answer."""
    storage_seconds = max(timeout_seconds, ANSWER_SECONDS)
    observed = survey(settings, group, timeout_seconds, storage_seconds=storage_seconds)
    report = GroupStatus(primary=observed.primary)
    report.settings_errors = [
        str(e) for e in observed.errors.values() if isinstance(e, SettingsError)
    ]
    report.sites = {name: _site(observed.sites.get(name)) for name in settings.groups[group].sites}
    if all(site.role == Role.UNASSIGNED for site in report.sites.values()):
        report.add(Health.BEHIND, Problem("no site has a role", "run `mqtwin enable`"))
        for problem in filter(
            None, itertools.starmap(role_checks.blank_store, observed.sites.items())
        ):
            report.add(Health.BEHIND, problem)
        report.primary, report.verdict = None, Verdict.NOT_ENABLED
        return report
    if split := role_checks.split_brain(observed):
        report.add(Health.HALTED, split)
    if fork := observed.two_masters:
        repair = f"{fork.next_step}, and run `mqtwin verify`"
        report.add(Health.HALTED, Problem(fork.reason, repair))
    if observed.fault:
        report.add(
            Health.HALTED, Problem(str(observed.fault), role_checks.repair_of_fault(observed))
        )
    silences = [role_checks.silence(observed, name) for name in observed.silent]
    for error in filter(None, [*silences, observed.log_error, observed.storage_error]):
        report.add(Health.UNKNOWN, error)
    _measure_group(settings, observed, report)
    for name, state in observed.sites.items():
        _check_role(settings, observed, report, name, state)
        for alarm in _alarms(name, state):
            report.add(Health.BEHIND, alarm)
        if state.role == Role.STANDBY:
            _measure_standby(observed, report, name, state)
            _judge_failover(observed, report.sites[name], name)
    if not observed.silent and all(state.role != Role.STANDBY for state in observed.sites.values()):
        former = [
            f"rejoin {n}"
            for n, s in observed.sites.items()
            if s.has_outbox and n != observed.primary
        ]
        is_added = any(state.role == Role.UNASSIGNED for state in observed.sites.values())
        command = next(iter(former), "enable" if is_added or not observed.primary else "reseed")
        report.add(Health.BEHIND, Problem("the group has no standby", f"run `mqtwin {command}`"))
        report.verdict = Verdict.HALTED
    _mention_counts(report)
    _check_maintenance(settings, observed.last_maintenance, report)
    if warning := extra_partitions(settings.groups[group].topic, observed.partitions):
        report.add(Health.HEALTHY, Problem(warning))
    max_seconds = settings.objective if max_lag_seconds is None else max_lag_seconds
    # A bound that the user chose also allows for jobs that run on a schedule.
    is_chosen = max_lag_seconds is not None or "objective" in settings.model_fields_set
    _check_jobs(observed, report, max(max_seconds if is_chosen else 0, _DEAD_SECONDS))
    _check_bound(report, max_seconds)
    report.auto_failover = automatic = arming.auto_failover(settings, observed, report.sites)
    if automatic.configured and automatic.armed is False and not automatic.pause_seconds:
        report.add(Health.BEHIND, Problem(f"automatic failover is not armed: {automatic.reason}"))
    silence = observed.errors.get(observed.primary or "")
    if silence and not isinstance(silence, ProtocolError):  # such a primary is alive
        _advise_failover(observed, report)
    log.debug("group %s is %s; next step: %s", group, report.verdict, report.next_step)
    return report


def _advise_failover(observed: Survey, report: GroupStatus) -> None:
    if observed.logged is None:
        return
    view = observed.view(observed.logged)
    for name in (name for name, state in observed.sites.items() if state.role == Role.STANDBY):
        # `failover` reads the records that the survey skipped, and refuses if they show a loss.
        is_unchecked = observed.unread and not (observed.fault or observed.sites[name].broken)
        if report.sites[name].failover_safe or is_unchecked:
            report.next_step = (
                f"if site {observed.primary} is lost, run `mqtwin failover --to {name}`"
            )
            return
        if not _obstacle(view, Intent(name, 0, old_primary_is_stopped=True)):
            report.next_step = (
                f"if site {observed.primary} is lost, make sure that its broker is stopped, and "
                f"run `mqtwin failover --to {name} --old-primary-is-stopped`"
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
        relayed=list(state.vitals.relayed or ()),
    )


def _measure_group(settings: Settings, observed: Survey, report: GroupStatus) -> None:
    if observed.stored is not None:
        report.delta_position = str(observed.stored.head)
    if observed.compact_last_alive is not None:
        report.compact_silent_seconds = age_of(observed.compact_last_alive.time)
    if observed.logged is not None:
        report.log_position = str(observed.logged.head)
        report.rejects = observed.logged.rejected
        report.exposure = gaps.exposure(settings, observed, observed.logged)
        if observed.stored is not None:
            report.compact = gaps.uncompacted(observed, observed.stored, observed.logged)
    if ledger := observed.logged or observed.stored:
        report.role_changes = [
            RoleChange(
                time=describe_time(new.began) if new.began else None,
                epoch=new.number,
                old_primary=old.site,
                primary=new.site,
                cut=f"{old.number}:{old.cut}",
                cause=new.cause or Cause.OPERATOR,
            )
            for old, new in itertools.pairwise(ledger.epochs)
            if old.site not in ("", new.site)
        ]
        if ledger.epoch.site in observed.silent and not observed.storage_error:
            report.last_exposure = gaps.last_exposure(settings, observed.group, ledger.epoch)
    state = observed.sites.get(observed.primary or "")
    if state is not None and state.has_outbox:
        report.mixed_commits = state.mixed_commits
        events = state.position.sequence - state.confirmed
        report.outbox = Outbox(events, state.vitals.outbox_bytes, state.vitals.outbox_seconds)


def _check_role(
    settings: Settings, observed: Survey, report: GroupStatus, name: str, state: SiteState
) -> None:
    leader = observed.sites.get(observed.primary or "")
    if leader is not None and (lacking := state.lacking_key(name, leader.rules)):
        report.add(Health.BEHIND, lacking)
    if name != observed.primary:
        rejoin = f"run `mqtwin rejoin {name}`"
        if state.role == Role.PRIMARY and state.serving:
            reason = f"site {name} is replaced but takes clients"
            report.add(Health.HALTED, Problem(reason, rejoin))
        elif state.has_outbox:
            report.add(Health.HEALTHY, Problem(f"site {name} is an old primary", rejoin))
        elif problem := role_checks.blank_store(name, state):
            report.add(Health.BEHIND, problem)
        return
    if problem := role_checks.primary_trouble(observed, name, state):
        report.add(Health.HALTED, problem)
    if state.role == Role.PRIMARY:
        if settings.groups[observed.group].key and KEY not in state.rules:
            reason = f"site {name} does NOT encrypt bodies, although the settings have a `key`"
            report.add(Health.BEHIND, Problem(reason, "run `mqtwin reconfigure`"))
        members = None if state.terms.members is None else list(state.terms.members)
        report.lease = Lease(state.lease_ms / 1000, members, state.lease_sources, state.alone)
        for notice in role_checks.lease_notices(
            settings.groups[observed.group], observed, name, state
        ):
            report.add(Health.BEHIND if notice.is_urgent else Health.HEALTHY, notice.problem)


def _alarms(name: str, state: SiteState) -> Iterator[Problem]:
    """The safeguards that have acted on a site, and what would keep a standby from opening."""
    vitals, check_capture = state.vitals, _repair_of("capture")
    if vitals.stalled:
        is_in_kafka = waits_for_standby(state.rules) and state.confirmed == state.position.sequence
        yield Problem(
            f"synchronous destinations of {name} are NOT confirmed",
            f"start a standby, and {_repair_of('replay')}" if is_in_kafka else check_capture,
        )
    if vitals.lacks_standby and state.role == Role.PRIMARY:
        yield Problem(
            f"synchronous destinations of {name} wait only for Kafka, until a standby has caught up"
        )
    if vitals.relay_trouble:
        yield Problem(
            f"the relay of site {name} does not lead to the primary, so {vitals.relay_trouble}",
            next_step="let that broker reach the primary's client ports",
        )
    if vitals.blocking:
        yield Problem(f"the outbox of {name} is full, and its producers wait", check_capture)
    if vitals.paced:
        yield Problem(f"flow control slows the producers of {name}", _repair_of("replay"))
    if vitals.bridge_wait_seconds > _DEAD_SECONDS:
        yield Problem(f"network bridges into {name} wait for Kafka", check_capture)
    if vitals.policy_trouble:
        yield Problem(
            f"site {name} cannot use the group's policies, as {vitals.policy_trouble}",
            next_step=f"repair that on site {name}, and restart its broker",
        )
    if vitals.obstacle and state.role == Role.STANDBY:
        yield Problem(
            f"site {name} could not open to clients, as {vitals.obstacle}",
            next_step=f"repair that on the machine of site {name}",
        )
    if vitals.shortage and state.role == Role.STANDBY:
        yield Problem(f"site {name}: {vitals.shortage}", "free some space there")


def _repair_of_standby(observed: Survey) -> str:
    if observed.primary in observed.sites:
        return "run `mqtwin reseed`"
    return f"start site {observed.primary}, and then run `mqtwin reseed`"


def _measure_standby(observed: Survey, report: GroupStatus, name: str, state: SiteState) -> None:
    site = report.sites[name]
    site.applied_events, site.unknown_removes = state.applied_events, state.unknown_removes
    site.lag = site.replay = Gap()
    if state.broken:
        report.add(
            Health.HALTED, Problem(f"site {name}: {state.broken}", _repair_of_standby(observed))
        )
    is_seeding = observed.logged is not None and observed.logged.epoch.is_seeding
    if is_seeding:
        reason = f"site {name} waits for a seed to be copied"
        report.add(Health.BEHIND, Problem(reason, "run `mqtwin wait`"))
    try:
        if observed.stored is not None:
            site.replay = gaps.unapplied(observed, observed.stored, name, state.position)
        if observed.logged is not None and not observed.fault and not is_seeding:
            site.lag = gaps.unapplied(observed, observed.logged, name, state.position)
            site.destinations = gaps.by_destination(observed, name, state.position)
    except IntegrityError as error:
        if observed.primary in observed.silent:
            report.add(
                Health.HALTED, Problem(f"site {name} needs a seed", _repair_of_standby(observed))
            )
        report.add(Health.HALTED, error.problem)
    except UnavailableError as error:
        report.add(Health.UNKNOWN, error.problem)


def _judge_failover(observed: Survey, site: SiteStatus, name: str) -> None:
    """A failover counts as safe if `mqtwin failover` would carry it out with no extra flag."""
    obstacle: str | None = "Kafka does not answer"
    if rival := observed.unreadable_rival:
        site.failover_safe, site.failover_obstacle = False, rival.reason
        return
    if observed.logged is not None:
        obstacle = _obstacle(observed.view(observed.logged), Intent(name, 0))
    if observed.unread and not (observed.fault or observed.sites[name].vitals.obstacle):
        site.failover_obstacle = f"{observed.unread:,} records of the log have not been checked"
    else:
        site.failover_safe, site.failover_obstacle = obstacle is None, obstacle


def _obstacle(view: View, intent: Intent) -> str | None:
    """Why `failover` would refuse, if it would."""
    try:
        check_promotable(view, intent.to)
        if loss := known_loss(view, intent.to):
            return loss
        check_rivals(view, intent)
    except (RefusedError, IntegrityError) as error:
        return str(error)
    return None


def _mention_counts(report: GroupStatus) -> None:
    """Counts that the operator should know of, and that leave the group healthy."""
    for name, site in report.sites.items():
        if site.unknown_removes:
            reason = f"site {name} got {site.unknown_removes} acks for messages that it never held"
            report.add(Health.HEALTHY, Problem(reason, "its broker's log names them"))
    if report.rejects:
        reason = f"{report.rejects} unreadable records are in the rejects view"
        report.add(Health.HEALTHY, Problem(reason))
    if report.mixed_commits:
        mixed = f"{report.mixed_commits} transactions also touched excluded destinations"
        report.add(Health.HEALTHY, Problem(f"{mixed}; a standby has only part of each"))


def _check_maintenance(settings: Settings, last: LastMaintenance, report: GroupStatus) -> None:
    """Failing maintenance counts once it has lasted for `maintain.every`.

    A site that delays trimming counts once half of `maintain.wait_for_site` has passed.
    """
    wanted = settings.maintain
    if last.damage:
        report.add(Health.BEHIND, last.damage)
    elif last.trouble and last.time - last.troubled_since >= wanted.every * 1000:
        since = describe_time(last.troubled_since)
        reason = f"maintenance has failed since {since}: {last.trouble.reason}"
        report.add(Health.BEHIND, Problem(reason, last.trouble.next_step))
    for name, deadline_ms in last.reseed_deadlines.items():
        site = report.sites.get(name)
        if site is not None and not (site.lag and site.lag.events == 0):
            is_near = deadline_ms - now_ms() < wanted.wait_for_site * 1000 / 2
            health = Health.BEHIND if is_near else Health.HEALTHY
            report.add(health, reseed_warning(name, deadline_ms))


def _check_jobs(observed: Survey, report: GroupStatus, max_seconds: float) -> None:
    """With no traffic nothing falls behind, so only its silence shows that a job is dead."""
    silences = {}
    if observed.primary in observed.sites and observed.logged is not None:
        silences["capture"] = report.sites[str(observed.primary)].capture_silent_seconds
    if observed.logged is not None:
        silences["compact"] = report.compact_silent_seconds
    for name, site in report.sites.items():
        if site.role == Role.STANDBY:
            silences[f"replay to {name}"] = site.replay_silent_seconds
    for stage, seconds in silences.items():
        if seconds is not None and seconds > max_seconds:
            silence = f"{stage} is silent for {describe_seconds(seconds)}"
            report.add(Health.BEHIND, Problem(silence, _repair_of(stage)))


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
        report.add(
            Health.BEHIND,
            Problem(
                f"{slowest} is {describe_seconds(worst)} behind, over the limit of "
                f"{describe_seconds(max_seconds)}",
                _repair_of(slowest),
            ),
        )
    elif any(gap.seconds is None for gap in totals) and report.health == Health.HEALTHY:
        report.add(Health.UNKNOWN, Problem("exposure or lag could not be measured", "try again"))


def _repair_of(stage: str) -> str:
    """The next step for a stage, such as "capture" or "replay to west"."""
    return f"check that `mqtwin run {stage.split()[0]}` runs, and read its log"
