"""Failover and switchover: makes a standby the primary, and reports what was lost.

A failover promotes the standby with every commit that reached Kafka. A switchover is planned, needs
the old primary, and loses nothing.

1. Refuse if data that is known to exist would be lost, or if two sites could serve (split brain).
2. If the old primary answers, close it to clients and move its last frames to Kafka.
3. Append a seal, and read the Kafka log up to the seal. The first seal for an epoch wins.
4. Bring the standby to the cut. If the old primary is silent, the standby first withdraws its
   promises, and then waits for what is left of the lease.
5. Promote the standby. In a switchover, the old primary then becomes a standby without a seed.

The seal of step 3 is the point of decision. The command stores no state of its own, so after a
crash at any step the same command continues from what Kafka and the sites show. A switchover that
fails after it has closed the old primary opens that site again: see `turn_back.py`.
"""

from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import partial

from mqtwin.monitor import gaps
from mqtwin.monitor.gaps import LastExposure
from mqtwin.monitor.survey import LogEnd, Survey
from mqtwin.operations import hooks
from mqtwin.operations.change_entry import last_sign_of_life, record_change, record_failure
from mqtwin.operations.handover import Handover, survey_for_change, view_for
from mqtwin.operations.step_reasons import describe_view
from mqtwin.operations.turn_back import turn_back
from mqtwin.protocol import failover_steps, rivals
from mqtwin.protocol.change import Cause
from mqtwin.protocol.failover_steps import Action, Intent, Step
from mqtwin.protocol.faults import Fault
from mqtwin.protocol.ledger import Epoch, Ledger
from mqtwin.protocol.rivals import View
from mqtwin.runtime.background import in_background
from mqtwin.runtime.logs import log
from mqtwin.schemas.control import Role
from mqtwin.schemas.durations import describe_seconds, describe_time
from mqtwin.schemas.errors import MqtwinError, RefusedError
from mqtwin.schemas.positions import Position
from mqtwin.schemas.records import now_ms
from mqtwin.schemas.settings import Settings

_BEFORE_THE_SEAL = Action.FENCE, Action.DRAIN, Action.SEAL


@dataclass(frozen=True)
class Failover:
    """The outcome of a change of primary, as `--json` prints it."""

    primary: str
    epoch: int
    old_primary: str | None
    cut: str | None
    """The last position of the old epoch that reached the new primary."""
    fenced: bool | None
    """Whether the old primary is known to be closed to clients."""
    stranded_events: int | None
    """How many events the old primary committed after the cut; None if that is unknown."""
    given_up: str | None
    """Why data after the cut was lost, if any was known to exist."""
    last_exposure: LastExposure | None = None
    """If `stranded_events` is unknown: what the old primary had beyond the cut when last seen."""
    old_role: Role | None = None
    failed_hooks: tuple[str, ...] = ()


@dataclass(frozen=True)
class Plan:
    """A change of primary that a survey of the group gave no reason to refuse."""

    observed: Survey
    intent: Intent
    steps: list[str]
    fault: Fault | None = None
    begins: bool = True
    """False if the change has its seal already."""


def switchover(settings: Settings, group: str, to: str) -> Failover:
    return carry_out(settings, plan(settings, group, to, planned=True))


def plan(
    settings: Settings,
    group: str,
    to: str,
    *,
    planned: bool = False,
    accept_data_loss: bool = False,
    old_primary_is_stopped: bool = False,
    decided_at_ms: int | None = None,
    cause: Cause = Cause.OPERATOR,
    after_seconds: float | None = None,
    known_ledger: Ledger | None = None,
    known_end: LogEnd | None = None,
) -> Plan:
    """Changes nothing. `decided_at_ms` is when the operator gave the command.

    The last three are the watcher's: the silence that it requires, and what it knows of the log.
    """
    observed = survey_for_change(settings, group, to, planned=planned, known_ledger=known_ledger)
    observed.known_end = known_end
    view = view_for(observed, to)
    epoch = view.ledger.epoch
    # Ignore a seal dated in the future: its writer's clock is ahead, and it would otherwise make
    # every command look older than the seal.
    if decided_at_ms is not None and epoch.site != to and decided_at_ms < epoch.began <= now_ms():
        raise RefusedError(
            f"site {epoch.site} was given epoch {epoch.number} at {describe_time(epoch.began)}, "
            "after this command began",
            next_step="see `mqtwin status`",
        )
    intent = Intent(
        to,
        epoch.number,
        planned=planned,
        accept_data_loss=accept_data_loss,
        old_primary_is_stopped=old_primary_is_stopped,
        cause=cause,
        after_seconds=after_seconds,
    )
    log.debug("planning a change to site %s: %s", to, describe_view(view))
    first_step = failover_steps.next_step(intent, view)
    begins = first_step is not None and first_step.action in _BEFORE_THE_SEAL
    return Plan(observed, intent, _describe(view, intent, first_step), view.fault, begins)


def carry_out(
    settings: Settings, chosen: Plan, on_step: Callable[[str], None] | None = None
) -> Failover:
    """Returns when the new primary takes clients, and the group's hooks have been told."""
    ledger = view_for(chosen.observed, chosen.intent.to).ledger
    change = chosen.intent.as_change(
        ledger, settings.groups[ledger.group].sites, now_ms(), is_sealed=not chosen.begins
    )
    before = replace(chosen.observed, sites=dict(chosen.observed.sites))
    last_alive = in_background(partial(last_sign_of_life, settings, before, change.old_primary))
    failed_hooks = hooks.run_before(settings, change) if chosen.begins else []
    try:
        done, closed_ms, opened_ms = _hand_over(settings, chosen, on_step)
    except MqtwinError as error:
        tellings = [
            in_background(partial(tell, settings, change, error))
            for tell in (hooks.run_failed, record_failure)
        ]
        # A watcher lives on, and must try again at once.
        for telling in tellings if chosen.intent.cause == Cause.OPERATOR else ():
            telling.result()
        raise
    if opened_ms is not None:
        record_change(settings, change, asdict(done), closed_ms or last_alive.result(), opened_ms)
    return replace(done, failed_hooks=(*failed_hooks, *done.failed_hooks))


def _hand_over(
    settings: Settings, chosen: Plan, on_step: Callable[[str], None] | None
) -> tuple[Failover, int | None, int | None]:
    """The outcome, and when the old primary closed and the new one opened, if this saw that."""
    to = chosen.intent.to
    old_primary = failover_steps.primary_before(view_for(chosen.observed, to).ledger, to)
    try:
        with Handover(settings, chosen.observed, chosen.intent, on_step) as handover:
            view = handover.run()
    except MqtwinError as error:
        if not (chosen.intent.planned and old_primary):
            raise
        outcome = turn_back(settings, chosen.observed.group, chosen.intent, old_primary)
        if outcome is None:
            raise
        raise type(error)(f"{error}. {outcome.reason}", outcome.next_step) from error
    done = _report(settings, chosen, handover, view)
    done = replace(done, failed_hooks=tuple(handover.failed_hooks()))
    return done, handover.closed_ms, handover.opened_ms


def _report(settings: Settings, chosen: Plan, handover: Handover, view: View) -> Failover:
    ledger, new = view.ledger, view.ledger.epoch
    replaced = failover_steps.replaced_epochs(ledger)

    def has_begun(epoch: Epoch) -> bool:
        """An epoch of which Kafka has no event may still have had clients, and their commits."""
        known = handover.last_states.get(epoch.site)
        if known is not None and known.has_led(epoch.number):
            return True
        is_readable = not chosen.observed.storage_error
        return is_readable and gaps.last_exposure(settings, ledger.group, epoch) is not None

    # Report the site that really served, not one that a seal named and that was never promoted.
    old = next(filter(has_begun, replaced[:-1]), replaced[-1]) if replaced else None
    if old is None or old.site not in settings.groups[ledger.group].sites:
        return Failover(
            new.site,
            new.number,
            old_primary=None,
            cut=None,
            fenced=None,
            stranded_events=None,
            given_up=None,
        )
    whole = [each for each in ledger.epochs if each.number <= old.number and not each.is_seeding]
    inherited = whole[-1] if whole else old
    last, stranded = handover.last_states.get(old.site), None
    state = view.sites.get(old.site)
    given_up = (
        old.fault or chosen.fault or ("a seed that was not whole" if old.is_seeding else None)
    )
    if last is not None and last.role == Role.FENCED and last.has_led(old.number):
        given_up = given_up or last.broken
        stranded = None if last.broken else max(last.position.sequence - old.cut, 0)
    elif state is not None and state.role == Role.STANDBY and not new.seeded:
        stranded = 0 if state.position.epoch >= old.number else None

    def is_closed(epoch: Epoch) -> bool:
        if epoch.site in view.sites:
            return not view.sites[epoch.site].serving
        known = handover.last_states.get(epoch.site)
        has_lapsed = not (
            chosen.intent.old_primary_is_stopped
            or rivals.why_unbounded(epoch, new.site)
            or view.sites[new.site].owed_seal
        )
        return has_lapsed or (known is not None and known.role == Role.FENCED)

    is_exposed = stranded is None and not chosen.observed.storage_error
    return Failover(
        primary=new.site,
        epoch=new.number,
        old_primary=old.site,
        cut=str(Position(inherited.number, inherited.cut)),
        fenced=all(map(is_closed, replaced)),
        stranded_events=stranded,
        given_up=str(given_up) if given_up else None,
        last_exposure=gaps.last_exposure(settings, ledger.group, old) if is_exposed else None,
        old_role=state.role if state is not None else None,
    )


def _describe(view: View, intent: Intent, first: Step | None) -> list[str]:
    """The plan, in sentences for the operator to confirm."""
    ledger, to = view.ledger, intent.to
    name = ledger.epoch.site
    if first is None:
        return [f"Nothing: site {to} is the primary already."]
    if first.action not in _BEFORE_THE_SEAL:
        return [f"Finish the change to site {to}, which was given epoch {ledger.epoch.number}."]
    old = view.sites.get(name)
    steps = []
    if old is not None and old.has_led(ledger.epoch.number):
        steps.append(f"Close site {name} to clients, and move its last commits to Kafka.")
    if loss := failover_steps.known_loss(view, to):
        steps.append(f"GIVE UP DATA: {loss}.")
    steps.append(f"Seal epoch {ledger.epoch.number}, which Kafka now has up to {ledger.cut}.")
    steps.append(f"Bring site {to} there, from {view.sites[to].position}.")
    if silent := " and ".join(dict.fromkeys(each.site for each in rivals.silent_rivals(view, to))):
        if intent.old_primary_is_stopped:
            steps.append(f"Assume that site {silent} is stopped, and do not wait for its lease.")
        elif seconds := rivals.seconds_to_outwait(view, to):
            wait = f"Wait about {describe_seconds(max(round(seconds), 1))}"
            steps.append(f"{wait}, until the lease of site {silent} has ended.")
        else:
            steps.append(f"Do not wait: the lease of site {silent} has ended already.")
    steps.append(f"Open site {to} to clients.")
    if intent.planned and name != to:
        steps.append(f"Restart site {name} as a standby.")
    return steps
