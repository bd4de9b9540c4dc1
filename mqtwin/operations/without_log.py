"""Promotes a standby when Kafka is gone too. No seal can fence the old primary, or pick a winner.

The standby withdraws its promises and outwaits the lease, so an old primary that has lost Kafka as
well has closed. One that still reaches Kafka goes on serving.

The seal is kept by the new primary, and its capture writes it when Kafka returns. The log may then
have more of the old epoch than the standby had, so the new epoch begins with a seed.
"""

import contextlib
import time
from typing import cast

from mqtwin.connectors.activemq.site_client import SiteClient
from mqtwin.connectors.kafka.kafka_log import KafkaLog
from mqtwin.jobs.applying.catch_up import catch_up
from mqtwin.monitor import gaps
from mqtwin.monitor.survey import Survey
from mqtwin.operations.failover import Failover
from mqtwin.operations.handover import look_for_change
from mqtwin.protocol.failover_steps import Intent, check_rivals, reach, rivalry
from mqtwin.protocol.ledger import Epoch, Ledger
from mqtwin.protocol.rivals import View, longest_lease_seconds, newest_epoch
from mqtwin.runtime.logs import log
from mqtwin.schemas import records
from mqtwin.schemas.control import Role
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
    seen = look_for_change(settings, group, to, planned=False)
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
            f"closed, run `mqtwin open {leading[0]} --alone`"
        )
    if state.role != Role.STANDBY or state.broken or not state.position.epoch:
        raise RefusedError(f"site {to} is no standby that has had a seed; choose another")
    if state.vitals.obstacle:
        raise RefusedError(f"site {to} could not open to clients: {state.vitals.obstacle}")
    view = _view_of(seen)
    check_rivals(view, Intent(to, 0, old_primary_is_stopped=old_primary_is_stopped))
    seconds = 0 if old_primary_is_stopped else longest_lease_seconds(view, to)
    goal = state.position if seen.stored is None else reach(seen.stored, to, state)
    if goal < state.dirty_until:
        raise RefusedError(
            f"site {to} is in the middle of a range that ends at {state.dirty_until}, so it has a "
            "state that no primary had; restore `storage`, or choose another standby"
        )
    return seen, [
        f"Bring site {to} from {state.position} to {goal}, with what Delta has.",
        "GIVE UP whatever else Kafka and the old primary have.",
        *([f"Wait {describe_seconds(seconds)} for the old primary's lease."] if seconds else []),
        f"Open site {to} to clients. An old primary that still reaches Kafka is NOT fenced.",
    ]


def _view_of(seen: Survey) -> View:
    """As far as Delta knows the log."""
    return seen.view(seen.stored or Ledger(seen.group))


def fail_over_without_log(
    settings: Settings, seen: Survey, to: str, *, old_primary_is_stopped: bool = False
) -> Failover:
    seconds = 0 if old_primary_is_stopped else longest_lease_seconds(_view_of(seen), to)
    with SiteClient(settings, seen.group, to) as site:
        if site.state().role == Role.STANDBY:
            _promote(settings, seen, site, seconds)
        state = site.state()
        if not state.owed_seal:
            raise RefusedError(f"site {to} was promoted meanwhile; see `mqtwin status`")
        if not state.serving:
            site.open_alone(state.position.epoch)
    seal = cast(Header, records.read_header(state.owed_seal))
    ended = seen.stored.find(seal.epoch) if seen.stored else None
    old = ended.site if ended else next(iter(seen.silent), None)
    reached = Epoch(seal.epoch, old or "", False, "", 0, cut=seal.last)
    is_known = old and not seen.storage_error
    exposure = gaps.last_exposure(settings, seen.group, reached) if is_known else None
    cut = str(Position(seal.epoch, seal.last))
    return Failover(to, seal.epoch + 1, old, cut, False, None, _GIVEN_UP, exposure)


def _promote(settings: Settings, seen: Survey, site: SiteClient, lease_seconds: float) -> None:
    view, wanted = _view_of(seen), settings.groups[seen.group]
    ended = newest_epoch(view)
    if lease_seconds and seen.sites[site.name].knows_promises:
        site.withdraw(ended + 1)
    # No record tells when Kafka last renewed the lease, so all of it is waited for.
    lapses_at = time.monotonic() + lease_seconds
    if seen.stored is not None:
        with KafkaLog(settings, seen.group, 1) as kafka, contextlib.suppress(MqtwinError):
            catch_up(site, kafka, seen.table, seen.stored)
    if (left := lapses_at - time.monotonic()) > 0:
        log.info("waiting %s for the old primary's lease to end", describe_seconds(left))
        time.sleep(left)
    state = site.state()
    cut = state.position.sequence if state.position.epoch == ended else 0
    terms = Terms(wanted.lease_ms, (), strongest(view.ledger.epoch.rules, wanted.rules))
    seal = records.seal(
        seen.group, ended, site.name, seeded=True, scope=state.scope, cut=cut, terms=terms
    )
    log.info("promoting site %s at %s", site.name, state.position)
    epoch = Epoch.begun_by(cast(Header, records.read_header(seal)), -1)
    site.promote(
        epoch,
        "",
        state.position,
        owed_seal=seal,
        outwait_seconds=lease_seconds,
        peers=seen.sites.keys(),
    )
