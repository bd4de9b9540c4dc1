"""Whether a standby can be promoted, and what that would give up. `failover` and `status` ask."""

from mqtwin.schemas.control import Role, SiteState
from mqtwin.schemas.errors import IntegrityError, RefusedError, UnavailableError
from mqtwin.schemas.ledger import Ledger
from mqtwin.schemas.positions import Position
from mqtwin.schemas.route import next_leg, refuse_below, route
from mqtwin.survey import Survey


def check_promotable(seen: Survey, to: str) -> Ledger:
    if to in seen.silent:
        raise UnavailableError(f"{seen.silent[to]}. Nothing was changed")
    if seen.logged is None:
        raise RefusedError(
            f"{seen.log_error}. Without the log, the old primary cannot be fenced, nor the "
            "standby completed. Nothing was changed"
        )
    state, epoch = seen.sites[to], seen.logged.epoch
    if epoch.site == to and state.role == Role.PRIMARY and state.has_led(epoch.number):
        return seen.logged
    if state.role != Role.STANDBY:
        raise RefusedError(
            f"site {to} is {state.role}, and only a standby can be promoted; "
            f"`mqtwin disable {to}` opens it with what it holds"
        )
    if state.broken:
        raise RefusedError(f"site {to}: {state.broken}; run `mqtwin reseed`, or choose another")
    rival = seen.sites.get(epoch.site)
    if epoch.site != to and rival is not None and rival.role == Role.STANDBY:
        raise RefusedError(
            f"a failover to site {epoch.site} is under way; let it end, or finish it with "
            f"`mqtwin failover --to {epoch.site}`"
        )
    if epoch.site == to and seen.logged.halt:
        raise RefusedError(f"{seen.logged.halt}; restore `storage`, and try again")
    if (first := next_leg(seen.logged, to, state.position)) and seen.stored is not None:
        try:
            refuse_below(seen.table.floor.position, first)
        except IntegrityError as error:
            raise RefusedError(str(error)) from None
    if reach(seen.logged, to, state) < state.dirty_until:
        raise RefusedError(
            f"site {to} is in the middle of a range that ends at {state.dirty_until}, which the "
            "log no longer has; restore `storage`, or choose another standby"
        )
    return seen.logged


def reach(ledger: Ledger, to: str, state: SiteState) -> Position:
    legs = route(ledger, to, state.position)
    return legs[-1].end if legs else state.position


def reaches_cut(ledger: Ledger, to: str, state: SiteState) -> bool:
    return not ledger.epoch.is_seeding and reach(ledger, to, state) == ledger.cut


def known_loss(fault: str, ledger: Ledger, to: str, state: SiteState) -> str:
    if fault:
        return f"{fault}. Site {to} can have the state at {reach(ledger, to, state)} only"
    if not reaches_cut(ledger, to, state):
        return (
            f"the log has no whole copy of epoch {ledger.epoch.number} for site {to}, which can "
            f"have the state at {reach(ledger, to, state)} only"
        )
    return ""
