"""Promotes a standby when Kafka is lost too, so no seal can fence the old primary or pick a winner.

The standby withdraws its promises and waits for a whole lease. By then an old primary that has lost
Kafka as well has closed. An old primary that still reaches Kafka goes on serving (split brain).

The new primary keeps the seal, and its capture job appends the seal when Kafka returns. Kafka may
then have more of the old epoch than the standby had, so the new epoch begins with a seed.
"""

import contextlib
import time
from dataclasses import asdict
from typing import cast

from mqtwin.connectors.activemq.site_client import SiteClient
from mqtwin.connectors.kafka.kafka_log import KafkaLog
from mqtwin.jobs.applying.catch_up import catch_up
from mqtwin.monitor import gaps
from mqtwin.monitor.survey import Survey
from mqtwin.operations import hooks
from mqtwin.operations.change_entry import last_sign_of_life, record_change, record_failure
from mqtwin.operations.failover import Failover
from mqtwin.operations.handover import survey_for_change
from mqtwin.protocol.change import Cause, Change
from mqtwin.protocol.failover_steps import (
    Intent,
    check_rivals,
    reach,
    refuse_part_of_seed,
    two_masters,
)
from mqtwin.protocol.ledger import Epoch, Ledger
from mqtwin.protocol.rivals import View, longest_lease_seconds, newest_epoch
from mqtwin.runtime.logs import log
from mqtwin.schemas import records
from mqtwin.schemas.control import Kind, Role, SiteState
from mqtwin.schemas.durations import describe_seconds
from mqtwin.schemas.errors import MqtwinError, RefusedError
from mqtwin.schemas.positions import Position
from mqtwin.schemas.records import Header
from mqtwin.schemas.settings import Settings
from mqtwin.schemas.terms import Terms, strongest

_GIVEN_UP = "Kafka was not read, so whatever else it had is not on the new primary"


def plan_without_log(
    settings: Settings, group: str, to: str, *, old_primary_is_stopped: bool = False
) -> tuple[Survey, list[str]]:
    """Changes nothing. Returns the survey, and the plan in sentences for the operator."""
    observed = survey_for_change(settings, group, to, planned=False)
    state = observed.sites[to]
    if fork := two_masters(to, state):
        raise RefusedError(fork.reason, next_step=f"{fork.next_step} first")
    if state.role == Role.PRIMARY and state.owed_seal:
        if observed.shows_replaced(to, state):
            raise RefusedError(
                f"site {to} has been replaced since", next_step="see `mqtwin status`"
            )
        return observed, [f"Nothing: site {to} is the primary already."]
    if observed.logged is not None:
        raise RefusedError(
            "Kafka answers, and a failover with it loses less", next_step="drop --without-log"
        )
    if leading := [name for name, each in observed.sites.items() if each.role == Role.PRIMARY]:
        raise RefusedError(
            f"site {leading[0]} answers as a primary, and has more than any standby",
            next_step=f"if it is closed, run `mqtwin open {leading[0]} --alone`",
        )
    if state.role != Role.STANDBY or state.broken or not state.position.epoch:
        raise RefusedError(
            f"site {to} is no standby that has had a seed", next_step="choose another"
        )
    if state.vitals.obstacle:
        raise RefusedError(
            f"site {to} could not open to clients: {state.vitals.obstacle}",
            next_step="repair that on its machine, or choose another standby",
        )
    view = _view_of(observed)
    wanted = settings.groups[group].rules  # all there is to go by, if the storage is lost too
    if lacking := state.lacking_key(to, view.ledger.epoch.rules if observed.stored else wanted):
        raise RefusedError(lacking.reason, lacking.next_step)
    check_rivals(view, Intent(to, 0, old_primary_is_stopped=old_primary_is_stopped))
    seconds = 0 if old_primary_is_stopped else longest_lease_seconds(view, to)
    goal = state.position if observed.stored is None else reach(observed.stored, to, state)
    if goal < state.dirty_until:
        refuse_part_of_seed(to, state)
        raise RefusedError(
            f"site {to} is in the middle of a range that ends at {state.dirty_until}, so it has a "
            "state that no primary had",
            next_step="restore `storage`, or choose another standby",
        )
    _refuse_if_another_has_more(observed, to, goal)
    steps = [
        f"Bring site {to} from {state.position} to {goal}, with what Delta has.",
        "GIVE UP whatever else Kafka and the old primary have.",
    ]
    steps += [
        f"GIVE UP what only site {name} has, up to {each.position}; it cannot be promoted now."
        for name, each in observed.sites.items()
        if each.role == Role.STANDBY and each.position > goal
    ]
    if len(observed.silent) > 1:  # one is the old primary
        steps.append(
            f"GIVE UP what only the silent sites have: {', '.join(observed.silent)}. "
            f"A standby among them may have more than site {to}."
        )
    if seconds:
        steps.append(f"Wait {describe_seconds(seconds)} for the old primary's lease.")
    steps.append(
        f"Open site {to} to clients. An old primary that still reaches Kafka is NOT fenced."
    )
    return observed, steps


def _refuse_if_another_has_more(observed: Survey, to: str, goal: Position) -> None:
    """Under `until: standby`, a confirmed send may be on only the standby that is furthest."""
    positions = {
        name: state.position
        for name, state in observed.sites.items()
        if state.role == Role.STANDBY and state.position >= state.dirty_until
        if name != to and not (state.broken or state.vitals.obstacle)
    }
    furthest = max(positions, key=positions.__getitem__, default=None)
    if furthest is not None and positions[furthest] > goal:
        raise RefusedError(
            f"site {furthest} is at {positions[furthest]}, and site {to} can reach only {goal}",
            next_step=f"fail over to site {furthest}, which loses less; or stop its broker",
        )


def _view_of(observed: Survey) -> View:
    """Uses Delta's copy of the ledger, as Kafka cannot be read."""
    return observed.view(observed.stored or Ledger(observed.group))


def fail_over_without_log(
    settings: Settings, observed: Survey, to: str, *, old_primary_is_stopped: bool = False
) -> Failover:
    seconds = 0 if old_primary_is_stopped else longest_lease_seconds(_view_of(observed), to)
    view, failed_hooks = _view_of(observed), []
    change = Change(
        group=observed.group,
        kind=Kind.FAILOVER,
        cause=Cause.OPERATOR,
        old_primary=next(
            (name for name in observed.silent if name == view.ledger.epoch.site), None
        ),
        primary=to,
        epoch=newest_epoch(view) + 1,
        time=records.now_ms(),
    )
    if observed.sites[to].role == Role.STANDBY:
        failed_hooks += hooks.run_before(settings, change)
    was_open = observed.sites[to].serving
    try:
        state = _promote_and_open(settings, observed, change, seconds)
    except MqtwinError as error:
        hooks.run_failed(settings, change, error)
        record_failure(settings, change, error)
        raise
    opened_ms = records.now_ms()
    if state.unannounced:
        failed_hooks += hooks.run_after(settings, observed.group, state.unannounced)
    seal = cast(Header, records.read_header(state.owed_seal))
    ended = observed.stored.find(seal.epoch) if observed.stored else None
    old = ended.site if ended else next(iter(observed.silent), None)
    reached = Epoch(seal.epoch, old or "", seeded=False, seal_hash="", seal_offset=0, cut=seal.last)
    is_known = old and not observed.storage_error
    exposure = gaps.last_exposure(settings, observed.group, reached) if is_known else None
    cut = str(Position(seal.epoch, seal.last))
    done = Failover(
        primary=to,
        epoch=seal.epoch + 1,
        old_primary=old,
        cut=cut,
        fenced=False,
        stranded_events=None,
        given_up=_GIVEN_UP,
        last_exposure=exposure,
        failed_hooks=tuple(failed_hooks),
    )
    if not was_open:
        closed_ms = last_sign_of_life(settings, observed, old)
        record_change(settings, change, asdict(done), closed_ms, opened_ms)
    return done


def _promote_and_open(
    settings: Settings, observed: Survey, change: Change, lease_seconds: float
) -> SiteState:
    to = change.primary
    with SiteClient(settings, observed.group, to) as site:
        if site.state().role == Role.STANDBY:
            _promote(settings, observed, site, change, lease_seconds)
        state = site.state()
        if not state.owed_seal:
            raise RefusedError(f"site {to} was promoted meanwhile", next_step="see `mqtwin status`")
        if not state.serving:
            log.debug("opening site %s with its lease suspended, as Kafka cannot renew it", to)
            site.open_alone(state.position.epoch)
    return state


def _promote(
    settings: Settings, observed: Survey, site: SiteClient, change: Change, lease_seconds: float
) -> None:
    view, wanted = _view_of(observed), settings.groups[observed.group]
    ended = newest_epoch(view)
    if lease_seconds:
        log.debug("site %s withdraws its promises, which could renew the old lease", site.name)
        site.withdraw(ended + 1)
    # Nothing shows when Kafka last renewed the lease, so wait for the whole lease.
    lapses_at = time.monotonic() + lease_seconds
    if observed.stored is not None:
        log.debug(
            "site %s catches up from Delta, which has up to %s", site.name, observed.stored.cut
        )
        with KafkaLog(settings, observed.group, 1) as kafka, contextlib.suppress(MqtwinError):
            catch_up(site, kafka, observed.table, observed.stored)
    if (left := lapses_at - time.monotonic()) > 0:
        log.info("waiting %s for the old primary's lease to end", describe_seconds(left))
        time.sleep(left)
    state = site.state()
    _refuse_if_another_has_more(observed, site.name, state.position)  # Delta may have failed
    cut = state.position.sequence if state.position.epoch == ended else 0
    rules = strongest(view.ledger.epoch.rules, wanted.rules, state.vitals.keys)
    terms = Terms(wanted.lease_ms, (), rules)
    seal = records.seal(
        observed.group, ended, site.name, seeded=True, scope=state.scope, cut=cut, terms=terms
    )
    log.info("promoting site %s at %s", site.name, state.position)
    epoch = Epoch.begun_by(cast(Header, records.read_header(seal)), -1)
    site.promote(
        epoch,
        "",
        state.position,
        owed_seal=seal,
        outwait_seconds=lease_seconds,
        peers=observed.sites.keys(),
        unannounced=change.model_dump_json(),
        lacks_standby=True,
    )
