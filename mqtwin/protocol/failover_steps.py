"""Chooses the next step of a failover or switchover, from one view of the Kafka log and the sites.

The command keeps no state of its own, so after a crash the same command continues where it was.
The seal is the point of no return: before it a change can be abandoned, and after it the change
can only be finished, or replaced by another seal. A view may be stale by the time that its step is
taken. That is safe, because the first seal of an epoch wins, and each site checks its own role and
position. In doubt, these rules refuse.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from mqtwin.protocol.change import Cause, Change
from mqtwin.protocol.faults import Fault, FaultKind
from mqtwin.protocol.ledger import Epoch, Ledger
from mqtwin.protocol.rivals import View, rivals, seconds_to_outwait, silent_rivals, why_unbounded
from mqtwin.protocol.route import next_range, refuse_below, route
from mqtwin.protocol.watching import objection
from mqtwin.schemas.control import Kind, Role, SiteState
from mqtwin.schemas.errors import IntegrityError, Problem, RefusedError, UnavailableError
from mqtwin.schemas.positions import Position


class Action(StrEnum):
    FENCE = "fence"
    """Close the old primary to clients."""
    DRAIN = "drain"
    """Move the old primary's last frames from its outbox to Kafka."""
    SEAL = "seal"
    """Append the record that ends the epoch and names the next primary."""
    NOTIFY = "notify"
    """Inform an old primary that its epoch is sealed."""
    WITHDRAW = "withdraw"
    """Make a site stop giving promises to the primaries of earlier epochs."""
    STAND_DOWN = "stand down"
    """Turn a fenced site into a standby at its present position."""
    CATCH_UP = "catch up"
    """Apply to the target the events that it lacks, up to the cut."""
    OUTWAIT = "outwait"
    """Wait until the lease of each silent old primary has run out."""
    PROMOTE = "promote"
    OPEN = "open"
    """Open a promoted site that is still closed to clients."""


class Step(NamedTuple):
    action: Action
    site: str


@dataclass(frozen=True)
class Intent:
    """What the operator has asked for."""

    to: str
    """The target: the site that is to become the primary."""
    epoch: int
    """The Kafka log's epoch when the operator decided."""
    planned: bool = False
    """True for a switchover, which loses nothing, and leaves the old primary a standby."""
    accept_data_loss: bool = False
    old_primary_is_stopped: bool = False
    """The operator confirms that the old primary is stopped, so no lease has to run out."""
    turns_back: bool = False
    """The change undoes a switchover whose promotion failed; that site may be in any state."""
    cause: Cause = Cause.OPERATOR
    after_seconds: float | None = None
    """For an automatic failover: how long the primary must have been silent, up to the seal."""

    def as_change(
        self, ledger: Ledger, sites: Collection[str], time_ms: int, *, is_sealed: bool
    ) -> Change:
        """`sites` are those of the settings. Whoever has written the seal has begun the change."""
        epoch, old, cause = ledger.epoch, primary_before(ledger, self.to), self.cause
        if is_sealed:
            cause = next((each for each in Cause if each == epoch.cause), Cause.OPERATOR)
        return Change(
            group=ledger.group,
            kind=Kind.SWITCHOVER if self.planned else Kind.FAILOVER,
            cause=cause,
            old_primary=old if old in sites else None,
            primary=self.to,
            epoch=epoch.number if is_sealed else epoch.number + 1,
            time=time_ms,
        )


def next_step(intent: Intent, view: View, taken: Collection[Step] = ()) -> Step | None:
    """Return None when the change is complete. Raise if it is unsafe, or no longer possible."""
    to, epoch = intent.to, view.ledger.epoch
    if to not in view.sites:
        raise UnavailableError(
            f"site {to} does not answer", next_step="run this again when it does"
        )
    target = view.sites[to]
    is_named = epoch.site == to and not must_seal_again(target, epoch)
    if epoch.number > intent.epoch and not is_named:
        raise RefusedError(
            f"site {epoch.site} was given epoch {epoch.number} first",
            next_step="see `mqtwin status`",
        )
    for name, state in view.sites.items():
        if state.role == Role.PRIMARY and state.owed_seal and state.position.epoch > epoch.number:
            raise RefusedError(
                f"site {name} was promoted without the log, which lacks its seal",
                next_step="start its capture",
            )
    check_promotable(view, to, turns_back=intent.turns_back)
    return _after_seal(intent, view) if is_named else _before_seal(intent, view, taken)


def must_seal_again(state: SiteState, epoch: Epoch) -> bool:
    """True if the site that an epoch names has been fenced in it, and so needs a new epoch."""
    return state.role == Role.FENCED and state.has_led(epoch.number)


def next_members(view: View, to: str) -> tuple[str, ...]:
    """The members of the next epoch. The new primary's lease must not depend on a silent site."""
    others = {name for name, state in view.sites.items() if state.role != Role.UNASSIGNED}
    return tuple(sorted(others - {to}))


def _before_seal(intent: Intent, view: View, taken: Collection[Step]) -> Step:
    ledger, name = view.ledger, view.ledger.epoch.site
    old = view.sites.get(name)
    leads = old is not None and old.has_led(ledger.epoch.number)
    if intent.after_seconds and (why := objection(view, intent.to, intent.after_seconds)):
        raise RefusedError(f"the failover is not begun by itself, as {why}")
    if loss := known_loss(view, intent.to):
        if intent.planned:
            raise RefusedError(
                f"{loss}. A switchover loses nothing", next_step="run `mqtwin reseed` first"
            )
        if not intent.accept_data_loss:
            raise RefusedError(
                f"{loss}. If the primary lives, `mqtwin reseed` repairs this and loses nothing",
                next_step="otherwise add --accept-data-loss",
            )
    if intent.planned and not intent.turns_back and not leads:
        raise RefusedError(
            f"site {name} does not answer as the primary, so what it holds is unknown",
            next_step=f"if it is lost, run `mqtwin failover --to {intent.to}`",
        )
    check_rivals(view, intent)
    if old is None or not leads:
        return Step(Action.SEAL, intent.to)
    if old.role == Role.PRIMARY:
        return Step(Action.FENCE, name)
    if old.position > ledger.cut:
        # With a fault, its frames would leave the outbox only to be deferred in Kafka.
        if not view.fault and Step(Action.DRAIN, name) not in taken:
            return Step(Action.DRAIN, name)
        if intent.planned or not intent.accept_data_loss:
            other = "switch over to it" if intent.planned else "add --accept-data-loss"
            raise RefusedError(
                f"site {name} is now closed to clients, and has commits up to {old.position} "
                f"while the log ends at {ledger.cut}",
                next_step=f"run this again, or {other}",
            )
    return Step(Action.SEAL, intent.to)


def _after_seal(intent: Intent, view: View) -> Step | None:
    to, ledger = intent.to, view.ledger
    target = view.sites[to]
    replaced = {
        name: state
        for name, state in view.sites.items()
        if name != to and state.has_outbox and state.position.epoch <= ledger.epoch.number
    }
    for name, state in replaced.items():
        if state.role == Role.PRIMARY or not state.sealed:
            return Step(Action.NOTIFY, name)
    if target.role in (Role.FENCED, Role.STANDBY):
        check_rivals(view, intent)
        if promiser := _next_to_withdraw(view, to):
            return Step(Action.WITHDRAW, promiser)
    if target.role == Role.FENCED:
        return Step(Action.STAND_DOWN, to)
    if target.role == Role.STANDBY:
        if next_range(ledger, to, target.position) is not None:
            return Step(Action.CATCH_UP, to)
        if not intent.old_primary_is_stopped and seconds_to_outwait(view, to) > 0:
            return Step(Action.OUTWAIT, to)
        return Step(Action.PROMOTE, to)
    if not target.serving:
        return Step(Action.OPEN, to)
    for name in replaced:
        if intent.planned and can_stand_down(view, name):
            return Step(Action.STAND_DOWN, name)
    return None


def _next_to_withdraw(view: View, to: str) -> str | None:
    """The next site that must withdraw.

    The target comes first, if a silent primary may count on its promises. Then comes each site
    that answers and could still begin an earlier epoch that named it.
    """
    silent, target = silent_rivals(view, to), view.sites[to]
    if silent and target.newest_epoch < view.ledger.epoch.number:
        return to
    return next((each.site for each in rivals(view, to) if each not in silent), None)


def check_rivals(view: View, intent: Intent) -> None:
    """Refuse unless each old primary can be fenced, or is sure to close by itself."""
    for epoch in silent_rivals(view, intent.to):
        name = epoch.site
        if name in view.sites and view.sites[name].serving:
            raise RefusedError(
                f"site {name} takes clients as an ordinary broker, which nothing can fence",
                next_step="stop it first",
            )
        if not intent.old_primary_is_stopped and (why := why_unbounded(epoch, intent.to)):
            raise RefusedError(
                f"site {name} does not answer as the primary, and may go on serving: {why}",
                next_step="stop its broker, and add --old-primary-is-stopped",
            )


def two_masters(name: str, state: SiteState) -> Problem | None:
    """The fork of a site at which two brokers are master at once, as their store's lock failed."""
    if len(state.masters) < 2:
        return None
    fork = Fault(FaultKind.FORK, f"site {name} has masters at {' and '.join(state.masters)}")
    return Problem(str(fork), next_step="stop one of them")


def check_promotable(view: View, to: str, *, turns_back: bool = False) -> None:
    """Refuse unless the target can become the primary, or already is."""
    ledger, state = view.ledger, view.sites[to]
    for name, each in view.sites.items():
        if (name == to or each.has_outbox) and (fork := two_masters(name, each)):
            # Only one of the two masters would be fenced, or promoted.
            raise RefusedError(fork.reason, next_step=f"{fork.next_step} first")
    epoch, rival = ledger.epoch, view.sites.get(ledger.epoch.site)
    if epoch.site == to and state.role == Role.PRIMARY and state.has_led(epoch.number):
        return
    if state.role != Role.STANDBY and not _can_take_back(view, to, turns_back=turns_back):
        raise RefusedError(
            f"site {to} is {state.role}, and only a standby can be promoted",
            next_step=f"`mqtwin rejoin {to}` makes it one, and `mqtwin disable {to}` opens it "
            "with what it holds",
        )
    if state.broken:
        raise RefusedError(
            f"site {to}: {state.broken}", next_step="run `mqtwin reseed`, or choose another"
        )
    if state.vitals.obstacle and not state.loaded:
        raise RefusedError(
            f"site {to} could not open to clients: {state.vitals.obstacle}",
            next_step="repair that on its machine, or choose another standby",
        )
    if lacking := state.lacking_key(to, rules_in_force(view)):
        raise RefusedError(lacking.reason, lacking.next_step)
    is_waiting = rival is not None and (
        rival.role == Role.STANDBY or can_stand_down(view, epoch.site)
    )
    is_able = rival is not None and not (
        rival.broken or rival.vitals.shortage or rival.vitals.obstacle
    )
    if epoch.site != to and is_waiting and is_able and not turns_back:
        raise RefusedError(
            f"a failover to site {epoch.site} is under way",
            next_step=f"let it end, finish it with `mqtwin failover --to {epoch.site}`, or stop "
            "that site's broker",
        )
    if epoch.site == to and ledger.halt and state.position.epoch < epoch.number:
        raise RefusedError(str(ledger.halt), next_step="restore `storage`, and try again")
    try:
        if first := next_range(ledger, to, state.position):
            refuse_below(view.floor, first)
    except IntegrityError as error:
        raise RefusedError(error.reason, error.next_step) from error
    if reach(ledger, to, state) < state.dirty_until:
        if (own := ledger.find(state.position.epoch)) and own.is_seeding:
            refuse_part_of_seed(to, state)
        raise RefusedError(
            f"site {to} is in the middle of a range that ends at {state.dirty_until}, which the "
            "log no longer has",
            next_step="restore `storage`, or choose another standby",
        )


def refuse_part_of_seed(name: str, state: SiteState) -> None:
    """Call for a standby that cannot reach the end of its range."""
    if state.seeding:
        raise RefusedError(
            f"site {name} has only part of a seed, and cannot get the rest",
            next_step="choose another standby; or stop the primary, and open the site with that "
            f"part by `mqtwin disable {name} --accept-data-loss`",
        )


def _can_take_back(view: View, to: str, *, turns_back: bool) -> bool:
    """A fenced site may lead again if the change that fenced it produced no other primary."""
    state, epoch = view.sites[to], view.ledger.epoch
    if state.role != Role.FENCED or view.fault or state.seeding:
        return False
    if state.position.epoch == epoch.number:
        return epoch.site == to
    primaries = [each for each in view.sites.values() if each.role == Role.PRIMARY]
    is_replaced = any(each.serving or not turns_back for each in primaries)
    return can_stand_down(view, to) and (epoch.site == to or not is_replaced)


def rules_in_force(view: View) -> Mapping[str, str]:
    """Those of the newest epoch's primary if it answers, as Kafka may lack its last change."""
    epoch, state = view.ledger.epoch, view.sites.get(view.ledger.epoch.site)
    return state.rules if state is not None and state.has_led(epoch.number) else epoch.rules


def can_stand_down(view: View, name: str) -> bool:
    """True if Kafka has all of an old primary's epoch, so it can be a standby with no seed."""
    state = view.sites[name]
    ended, following = (view.ledger.find(state.position.epoch + step) for step in (0, 1))
    return (
        state.has_outbox
        and not (state.broken or state.seeding or state.position < view.floor)
        and ended is not None
        and following is not None
        and (ended.site, ended.cut, ended.fault) == (name, state.position.sequence, None)
        and not following.seeded
    )


def replaced_epochs(ledger: Ledger) -> list[Epoch]:
    """The epochs whose primary may still have served when the newest began, newest first."""
    found = []
    for epoch in reversed(ledger.epochs[:-1]):
        found.append(epoch)
        if epoch.head:
            break  # its site was promoted, which had closed the primaries of all earlier epochs
    return [each for each in found if each.site not in ("", ledger.epoch.site)]


def primary_before(ledger: Ledger, to: str) -> str | None:
    """The site that a change to `to` replaces, before or after its seal."""
    if ledger.epoch.site != to:
        return ledger.epoch.site
    return next((each.site for each in reversed(replaced_epochs(ledger))), None)


def was_replaced(name: str, state: SiteState, ledger: Ledger) -> bool:
    epoch = ledger.epoch
    is_rivalled = epoch.number == state.position.epoch and epoch.site != name
    return is_rivalled or epoch.number > state.position.epoch


def inherited(ledger: Ledger, name: str, epoch: int) -> int | None:
    """The last sequence of a site's ended epoch that its successor had; None for another's."""
    ended, following = ledger.find(epoch), ledger.find(epoch + 1)
    if ended is None or ended.site != name:
        return None
    return (
        following.base
        if following is not None and following.seeded and following.base
        else ended.cut
    )


def reach(ledger: Ledger, to: str, state: SiteState) -> Position:
    """The furthest position to which the Kafka log can bring a standby."""
    ranges = route(ledger, to, state.position)
    return ranges[-1].end if ranges else state.position


def reaches_cut(ledger: Ledger, to: str, state: SiteState) -> bool:
    if state.has_led(ledger.epoch.number):
        return True  # a primary that takes its role back, once it is drained
    return not ledger.epoch.is_seeding and reach(ledger, to, state) == ledger.cut


def known_loss(view: View, to: str) -> str | None:
    """Why promoting the target would lose data that is known to exist, if it would."""
    ledger, state = view.ledger, view.sites[to]
    if view.fault:
        return f"{view.fault}. Site {to} can have the state at {reach(ledger, to, state)} only"
    if not reaches_cut(ledger, to, state):
        return (
            f"the log has no whole copy of epoch {ledger.epoch.number} for site {to}, which can "
            f"have the state at {reach(ledger, to, state)} only"
        )
    return None
