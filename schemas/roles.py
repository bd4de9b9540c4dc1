"""What a change of primary does next, decided from one look at the log and the sites.

The command keeps no state of its own, so after a crash the same command goes on where it was. The
seal decides: before it a change can be given up, and after it only finished or sealed again. A look
may be stale when its step is taken. That is safe, as the first seal of an epoch wins and each site
checks its own role and position.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from mqtwin.schemas.control import Role, SiteState
from mqtwin.schemas.errors import IntegrityError, RefusedError, UnavailableError
from mqtwin.schemas.ledger import Epoch, Ledger
from mqtwin.schemas.positions import Position
from mqtwin.schemas.route import next_leg, refuse_below, route


class Action(StrEnum):
    FENCE = "fence"
    DRAIN = "drain"
    SEAL = "seal"
    NOTIFY = "notify"
    STAND_DOWN = "stand down"
    CATCH_UP = "catch up"
    OUTWAIT = "outwait"
    PROMOTE = "promote"
    OPEN = "open"


class Step(NamedTuple):
    action: Action
    site: str


@dataclass(frozen=True)
class Intent:
    to: str
    epoch: int
    """The log's epoch when the operator decided."""
    planned: bool = False
    """A switchover: it loses nothing, and leaves the old primary a standby."""
    accept_data_loss: bool = False


class View(NamedTuple):
    ledger: Ledger
    sites: Mapping[str, SiteState]
    """Those that answer."""
    fault: str = ""
    floor: Position = Position(0, 0)


def next_step(intent: Intent, view: View, taken: Collection[Step] = ()) -> Step | None:
    """None when the change is complete. Raises if it must not be made, or can no longer be."""
    to, epoch = intent.to, view.ledger.epoch
    if to not in view.sites:
        raise UnavailableError(f"site {to} does not answer; run this again when it does")
    own = view.sites[to]
    is_named = epoch.site == to and not (own.role == Role.FENCED and own.has_led(epoch.number))
    if epoch.number > intent.epoch and not is_named:
        raise RefusedError(
            f"site {epoch.site} was given epoch {epoch.number} first; see `mqtwin status`"
        )
    for name, state in view.sites.items():
        if state.role == Role.PRIMARY and state.owed_seal and state.position.epoch > epoch.number:
            raise RefusedError(
                f"site {name} was promoted without the log, which lacks its seal; start its capture"
            )
    check_promotable(view, to)
    return _after_seal(intent, view, taken) if is_named else _before_seal(intent, view, taken)


def _before_seal(intent: Intent, view: View, taken: Collection[Step]) -> Step:
    ledger, name = view.ledger, view.ledger.epoch.site
    old = view.sites.get(name)
    leads = old is not None and old.has_led(ledger.epoch.number)
    if loss := known_loss(view, intent.to):
        if intent.planned:
            raise RefusedError(f"{loss}. A switchover loses nothing; run `mqtwin reseed` first")
        if not intent.accept_data_loss:
            raise RefusedError(
                f"{loss}. If the primary lives, `mqtwin reseed` mends this and loses nothing; "
                "otherwise add --accept-data-loss"
            )
    if old is None or not leads:
        if intent.planned:
            raise RefusedError(
                f"site {name} does not answer as the primary, so what it holds is unknown; if it "
                f"is lost, run `mqtwin failover --to {intent.to}`"
            )
        return Step(Action.SEAL, intent.to)
    if old.role == Role.PRIMARY:
        return Step(Action.FENCE, name)
    if old.position > ledger.cut:
        # With a fault, its frames would leave the outbox only to be held in the log.
        if not view.fault and Step(Action.DRAIN, name) not in taken:
            return Step(Action.DRAIN, name)
        if intent.planned or not intent.accept_data_loss:
            other = "switch over to it" if intent.planned else "add --accept-data-loss"
            raise RefusedError(
                f"site {name} is now closed to clients, and has commits up to {old.position} "
                f"while the log ends at {ledger.cut}. Run this again, or {other}"
            )
    return Step(Action.SEAL, intent.to)


def _after_seal(intent: Intent, view: View, taken: Collection[Step]) -> Step | None:
    to, ledger = intent.to, view.ledger
    own = view.sites[to]
    replaced = {
        name: state
        for name, state in view.sites.items()
        if name != to and state.has_outbox and state.position.epoch <= ledger.epoch.number
    }
    for name, state in replaced.items():
        if state.role == Role.PRIMARY or not state.sealed:
            return Step(Action.NOTIFY, name)
    if own.role == Role.FENCED:
        return Step(Action.STAND_DOWN, to)
    if own.role == Role.STANDBY:
        if next_leg(ledger, to, own.position) is not None:
            return Step(Action.CATCH_UP, to)
        if lease_to_outwait(view) and Step(Action.OUTWAIT, to) not in taken:
            return Step(Action.OUTWAIT, to)
        return Step(Action.PROMOTE, to)
    if not own.serving:
        return Step(Action.OPEN, to)
    for name in replaced:
        if intent.planned and can_stand_down(view, name):
            return Step(Action.STAND_DOWN, name)
    return None


def rivalry(name: str, state: SiteState) -> str:
    if len(state.masters) < 2:
        return ""
    return f"fork: site {name} has masters at {' and '.join(state.masters)}; stop one of them"


def check_promotable(view: View, to: str) -> None:
    ledger, state = view.ledger, view.sites[to]
    for name, each in view.sites.items():
        if (name == to or each.has_outbox) and (fork := rivalry(name, each)):
            raise RefusedError(f"{fork} first")  # only one would be fenced, or promoted
    epoch, rival = ledger.epoch, view.sites.get(ledger.epoch.site)
    if epoch.site == to and state.role == Role.PRIMARY and state.has_led(epoch.number):
        return
    if state.role != Role.STANDBY and not _can_take_back(view, to):
        raise RefusedError(
            f"site {to} is {state.role}, and only a standby can be promoted; `mqtwin rejoin {to}` "
            f"makes it one, and `mqtwin disable {to}` opens it with what it holds"
        )
    if state.broken:
        raise RefusedError(f"site {to}: {state.broken}; run `mqtwin reseed`, or choose another")
    is_waiting = rival is not None and (
        rival.role == Role.STANDBY or can_stand_down(view, epoch.site)
    )
    is_able = rival is not None and not (rival.broken or rival.vitals.shortage)
    if epoch.site != to and is_waiting and is_able:
        raise RefusedError(
            f"a failover to site {epoch.site} is under way; let it end, finish it with "
            f"`mqtwin failover --to {epoch.site}`, or stop that site's broker"
        )
    if epoch.site == to and ledger.halt and state.position.epoch < epoch.number:
        raise RefusedError(f"{ledger.halt}; restore `storage`, and try again")
    try:
        if first := next_leg(ledger, to, state.position):
            refuse_below(view.floor, first)
    except IntegrityError as error:
        raise RefusedError(str(error)) from None
    if reach(ledger, to, state) < state.dirty_until:
        raise RefusedError(
            f"site {to} is in the middle of a range that ends at {state.dirty_until}, which the "
            "log no longer has; restore `storage`, or choose another standby"
        )


def _can_take_back(view: View, to: str) -> bool:
    """A fenced site can, when the change that fenced it never gave the group another primary."""
    state, epoch = view.sites[to], view.ledger.epoch
    if state.role != Role.FENCED or view.fault or state.seeding:
        return False
    if state.position.epoch == epoch.number:
        return epoch.site == to
    is_replaced = any(each.role == Role.PRIMARY for each in view.sites.values())
    return can_stand_down(view, to) and (epoch.site == to or not is_replaced)


def can_stand_down(view: View, name: str) -> bool:
    """True if a site's ended epoch is all in the log, so that it can go on from where it is."""
    state = view.sites[name]
    ended, then = (view.ledger.find(state.position.epoch + step) for step in (0, 1))
    return (
        state.has_outbox
        and not (state.broken or state.seeding or state.position < view.floor)
        and ended is not None
        and then is not None
        and (ended.site, ended.cut, ended.fault) == (name, state.position.sequence, "")
        and not then.seeded
    )


def replaced_epochs(ledger: Ledger) -> list[Epoch]:
    """Those whose primary may have served when the newest was sealed, newest first."""
    found = []
    for epoch in reversed(ledger.epochs[:-1]):
        found.append(epoch)
        if epoch.head:
            break  # it was promoted, so those before it had been dealt with
    return [each for each in found if each.site not in ("", ledger.epoch.site)]


def lease_to_outwait(view: View) -> int:
    """The longest lease, in milliseconds, under which a replaced primary may still serve."""
    silent = (each for each in replaced_epochs(view.ledger) if each.site not in view.sites)
    return max((each.lease_ms for each in silent), default=0)


def was_replaced(name: str, state: SiteState, ledger: Ledger) -> bool:
    epoch = ledger.epoch
    is_rivalled = epoch.number == state.position.epoch and epoch.site != name
    return is_rivalled or epoch.number > state.position.epoch


def inherited(ledger: Ledger, name: str, epoch: int) -> int | None:
    """How much of a site's ended epoch its successor began with. None if it was not that site's."""
    ended, then = ledger.find(epoch), ledger.find(epoch + 1)
    if ended is None or ended.site != name:
        return None
    return then.base if then is not None and then.seeded and then.base else ended.cut


def reach(ledger: Ledger, to: str, state: SiteState) -> Position:
    legs = route(ledger, to, state.position)
    return legs[-1].end if legs else state.position


def reaches_cut(ledger: Ledger, to: str, state: SiteState) -> bool:
    if state.has_led(ledger.epoch.number):
        return True  # a primary that takes its role back, once it is drained
    return not ledger.epoch.is_seeding and reach(ledger, to, state) == ledger.cut


def known_loss(view: View, to: str) -> str:
    ledger, state = view.ledger, view.sites[to]
    if view.fault:
        return f"{view.fault}. Site {to} can have the state at {reach(ledger, to, state)} only"
    if not reaches_cut(ledger, to, state):
        return (
            f"the log has no whole copy of epoch {ledger.epoch.number} for site {to}, which can "
            f"have the state at {reach(ledger, to, state)} only"
        )
    return ""
