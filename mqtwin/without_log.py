"""Promotes a standby when Kafka is gone too. Nothing can fence the old primary, or pick a winner.

The seal is kept by the new primary, and its capture writes it when Kafka returns. The log may then
have more of the old epoch than the standby had, so the new epoch begins with a seed.
"""

import contextlib
from typing import cast

from mqtwin import gaps
from mqtwin.connectors.broker import Site
from mqtwin.connectors.kafka import Log
from mqtwin.failover import Failover
from mqtwin.jobs.catch_up import catch_up
from mqtwin.jobs.logs import log
from mqtwin.schemas import records
from mqtwin.schemas.control import Role
from mqtwin.schemas.errors import MqtwinError, RefusedError, UnavailableError
from mqtwin.schemas.ledger import Epoch
from mqtwin.schemas.positions import Position
from mqtwin.schemas.records import Header
from mqtwin.schemas.roles import reach, rivalry
from mqtwin.schemas.settings import Settings
from mqtwin.survey import Survey, survey

_GIVEN_UP = "Kafka was not read, so whatever else it had is not on the new primary"


def plan_without_log(settings: Settings, group: str, to: str) -> tuple[Survey, list[str]]:
    seen = survey(settings, group)
    if to in seen.silent:
        raise UnavailableError(f"{seen.silent[to]}. Nothing was changed")
    state = seen.sites[to]
    if fork := rivalry(to, state):
        raise RefusedError(f"{fork} first")
    if state.role == Role.PRIMARY and state.owed_seal:
        if seen.shows_replaced(to, state):
            raise RefusedError(f"site {to} has been replaced since; see `mqtwin status`")
        return seen, [f"Nothing: site {to} is the primary already."]
    if seen.logged is not None:
        raise RefusedError("Kafka answers, and a failover with it loses less; drop --without-log")
    if leading := [name for name, each in seen.sites.items() if each.role == Role.PRIMARY]:
        raise RefusedError(
            f"site {leading[0]} answers as a primary, and has more than any standby; if it is "
            f"closed, run `mqtwin open {leading[0]}`"
        )
    if state.role != Role.STANDBY or state.broken or not state.position.epoch:
        raise RefusedError(f"site {to} is no standby that has had a seed; choose another")
    goal = state.position if seen.stored is None else reach(seen.stored, to, state)
    if goal < state.dirty_until:
        raise RefusedError(
            f"site {to} is in the middle of a range that ends at {state.dirty_until}, so it has a "
            "state that no primary had; restore `storage`, or choose another standby"
        )
    return seen, [
        f"Bring site {to} from {state.position} to {goal}, with what Delta has.",
        "GIVE UP whatever else Kafka and the old primary have.",
        f"Open site {to} to clients, with no lease. The old primary is NOT fenced.",
    ]


def fail_over_without_log(settings: Settings, seen: Survey, to: str) -> Failover:
    with Site(settings, seen.group, to) as site:
        if site.state().role == Role.STANDBY:
            _promote(settings, seen, site)
        state = site.state()
        if not state.owed_seal:
            raise RefusedError(f"site {to} was promoted meanwhile; see `mqtwin status`")
        if not state.serving:
            site.vouch(state.position.epoch)
    seal = cast(Header, records.read_header(state.owed_seal))
    ended = seen.stored.find(seal.epoch) if seen.stored else None
    old = ended.site if ended else next(iter(seen.silent), None)
    reached = Epoch(seal.epoch, old or "", False, "", 0, cut=seal.last)
    exposure = gaps.last_exposure(settings, seen.group, reached) if old else None
    cut = str(Position(seal.epoch, seal.last))
    return Failover(to, seal.epoch + 1, old, cut, False, None, _GIVEN_UP, exposure)


def _promote(settings: Settings, seen: Survey, site: Site) -> None:
    if seen.stored is not None:
        with Log(settings, seen.group, 1) as kafka, contextlib.suppress(MqtwinError):
            catch_up(site, kafka, seen.table, seen.stored)
    state = site.state()
    known = [each.position.epoch for each in (state, *seen.sites.values())]
    ended = max(*known, seen.stored.epoch.number if seen.stored else 0)
    cut = state.position.sequence if state.position.epoch == ended else 0
    seal = records.seal(seen.group, ended, site.name, seeded=True, scope=state.scope, cut=cut)
    log.info("promoting site %s at %s", site.name, state.position)
    epoch = Epoch.begun_by(cast(Header, records.read_header(seal)), -1)
    site.promote(epoch, "", state.position, owed_seal=seal)
