"""Makes a standby the primary: in a disaster with all that the log has, or as planned with all.

1. Refuse if data that is known to exist would be given up, or if two sites could come to serve.
2. If the old primary answers, close it to clients and move its last frames to the log.
3. Append a seal, and read the log up to it. The first seal for an epoch wins.
4. Bring the standby to the cut. If the old primary is silent, the standby first withdraws its
   promises, and then waits for what is left of the lease.
5. Promote the standby. In a switchover, the old primary then becomes a standby where it is.

Step 3 decides. After a crash at any step, the same command goes on from where the log says it is.
A switchover that fails once it has closed the old primary opens that site again.
"""

from collections.abc import Callable
from dataclasses import dataclass

from mqtwin.monitor import gaps
from mqtwin.monitor.gaps import LastExposure
from mqtwin.monitor.survey import Survey
from mqtwin.operations.handover import Handover, look_for_change, view_for
from mqtwin.operations.turn_back import turn_back
from mqtwin.protocol import failover_steps, rivals
from mqtwin.protocol.failover_steps import Action, Intent, Step
from mqtwin.protocol.faults import Fault
from mqtwin.protocol.ledger import Epoch
from mqtwin.protocol.rivals import View
from mqtwin.schemas.control import Role
from mqtwin.schemas.durations import describe_seconds, describe_time
from mqtwin.schemas.errors import MqtwinError, RefusedError
from mqtwin.schemas.positions import Position
from mqtwin.schemas.records import now_ms
from mqtwin.schemas.settings import Settings


@dataclass(frozen=True)
class Failover:
    primary: str
    epoch: int
    old_primary: str | None
    cut: str | None
    """The last position of the old epoch that the new primary holds."""
    fenced: bool | None
    """Whether the old primary is known to be closed to clients."""
    stranded_events: int | None
    """What the old primary committed after the cut; None if it cannot be asked."""
    given_up: str | None
    last_exposure: LastExposure | None = None
    """If it cannot be asked: what it had beyond the cut when it was last seen."""
    old_role: Role | None = None


@dataclass(frozen=True)
class Plan:
    """A look at the group, in which the change was not refused."""

    seen: Survey
    intent: Intent
    steps: list[str]
    fault: Fault | None = None


def failover(
    settings: Settings,
    group: str,
    to: str,
    accept_data_loss: bool = False,
    *,
    old_primary_is_stopped: bool = False,
) -> Failover:
    chosen = plan(
        settings,
        group,
        to,
        accept_data_loss=accept_data_loss,
        old_primary_is_stopped=old_primary_is_stopped,
    )
    return carry_out(settings, chosen)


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
    decided_at: int | None = None,
) -> Plan:
    """Changes nothing. `decided_at` is when the operator gave the command, in milliseconds."""
    seen = look_for_change(settings, group, to, planned=planned)
    view = view_for(seen, to)
    epoch = view.ledger.epoch
    # A seal from after `now` is another machine's clock, and would refuse every command.
    if decided_at is not None and epoch.site != to and decided_at < epoch.began <= now_ms():
        raise RefusedError(
            f"site {epoch.site} was given epoch {epoch.number} at {describe_time(epoch.began)}, "
            "after this command began; see `mqtwin status`"
        )
    intent = Intent(to, epoch.number, planned, accept_data_loss, old_primary_is_stopped)
    return Plan(
        seen, intent, _describe(view, intent, failover_steps.next_step(intent, view)), view.fault
    )


def carry_out(
    settings: Settings, chosen: Plan, before_step: Callable[[Step], None] = lambda _: None
) -> Failover:
    home = _primary_before(chosen)
    try:
        with Handover(settings, chosen.seen, chosen.intent) as handover:
            view = handover.run(before_step)
    except MqtwinError as error:
        if not (chosen.intent.planned and home):
            raise
        outcome = turn_back(settings, chosen.seen.group, chosen.intent, home)
        raise type(error)(". ".join(filter(None, [str(error), outcome]))) from error
    return _report(settings, chosen, handover, view)


def _primary_before(chosen: Plan) -> str | None:
    ledger = chosen.seen.logged
    if ledger is None or ledger.epoch.site != chosen.intent.to:
        return ledger.epoch.site if ledger else None
    return next((each.site for each in reversed(failover_steps.replaced_epochs(ledger))), None)


def _report(settings: Settings, chosen: Plan, handover: Handover, view: View) -> Failover:
    ledger, new = view.ledger, view.ledger.epoch
    # A site that was named and never promoted is not the one that the operator must hear of.
    replaced = failover_steps.replaced_epochs(ledger)
    if not replaced or replaced[-1].site not in settings.groups[ledger.group].sites:
        return Failover(new.site, new.number, None, None, None, None, None)
    old = replaced[-1]
    whole = [each for each in ledger.epochs if each.number <= old.number and not each.is_seeding]
    held = whole[-1] if whole else old
    last, stranded = handover.last_states.get(old.site), None
    state = view.sites.get(old.site)
    given_up = old.fault or chosen.fault or ("a seed that was not whole" if old.is_seeding else "")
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

    is_exposed = stranded is None and not chosen.seen.storage_error
    return Failover(
        *(new.site, new.number, old.site, str(Position(held.number, held.cut))),
        fenced=all(map(is_closed, replaced)),
        stranded_events=stranded,
        given_up=str(given_up) if given_up else None,
        last_exposure=gaps.last_exposure(settings, ledger.group, old) if is_exposed else None,
        old_role=state.role if state is not None else None,
    )


def _describe(view: View, intent: Intent, first: Step | None) -> list[str]:
    ledger, to = view.ledger, intent.to
    name = ledger.epoch.site
    if first is None:
        return [f"Nothing: site {to} is the primary already."]
    if first.action not in (Action.FENCE, Action.DRAIN, Action.SEAL):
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
            steps.append(f"Take your word that site {silent} is stopped, and do not wait for it.")
        elif seconds := rivals.seconds_to_outwait(view, to):
            wait = f"Wait about {describe_seconds(max(round(seconds), 1))}"
            steps.append(f"{wait}, until the lease of site {silent} has ended.")
        else:
            steps.append(f"Do not wait: the lease of site {silent} has ended already.")
    steps.append(f"Open site {to} to clients.")
    return steps + [f"Restart site {name} as a standby."] * (intent.planned and name != to)
