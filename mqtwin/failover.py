"""Promotes a standby with all that the log has.

1. Look at everything, and refuse if data that is known to exist would be given up.
2. If the old primary still answers, close it to clients and move its last frames to the log.
3. Append a seal, and read the log up to it. The first seal for an epoch wins.
4. Bring the standby to the cut.
5. Promote it.

Step 3 decides. After a crash at any step, the same command goes on from where the log says it is.
"""

import contextlib
from dataclasses import dataclass

from mqtwin.connectors.broker import Site
from mqtwin.connectors.kafka import Log
from mqtwin.jobs.capture import Shipment
from mqtwin.jobs.catch_up import catch_up
from mqtwin.jobs.logs import log
from mqtwin.promotion import check_promotable, known_loss, reaches_cut
from mqtwin.schemas.control import SiteState
from mqtwin.schemas.errors import RefusedError, UnavailableError
from mqtwin.schemas.ledger import Ledger
from mqtwin.schemas.positions import Position
from mqtwin.schemas.settings import Settings
from mqtwin.survey import LOOK_SECONDS, Survey, survey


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


def failover(settings: Settings, group: str, to: str, accept_data_loss: bool = False) -> Failover:
    seen = survey(settings, group)
    ledger = check_promotable(seen, to)
    with Site(settings, group, to) as site, Log(settings, group) as kafka:
        if ledger.epoch.site != to:
            _refuse_loss(known_loss(seen.fault, ledger, to, seen.sites[to]), accept_data_loss)
            committed = _drain_old_primary(settings, seen, kafka, ledger)
            state = site.state()  # before the log, or replay could take it past what is read
            ended, ledger = ledger.epoch.number, kafka.advance(ledger)
            if ledger.epoch.number == ended:
                _refuse_loss(known_loss(ledger.fault, ledger, to, state), accept_data_loss)
                _refuse_to_strand(ledger, committed, accept_data_loss)
                ledger = _seal(kafka, ledger, to, state)
            if ledger.epoch.site != to:
                raise RefusedError(
                    f"site {ledger.epoch.site} was given epoch {ledger.epoch.number} first; "
                    "see `mqtwin status`"
                )
        state = site.state()
        if not state.has_led(ledger.epoch.number):
            table = seen.table if seen.stored is not None else None
            at = catch_up(site, kafka, table, ledger)
            log.info("promoting site %s at %s", to, at)
            site.promote(ledger.epoch, ledger.topic_id, at)
        elif not state.serving:
            site.vouch(ledger.epoch.number)
    return _report(settings, seen, ledger)


def _refuse_loss(loss: str, accept_data_loss: bool) -> None:
    if loss and not accept_data_loss:
        raise RefusedError(
            f"{loss}. If the primary lives, `mqtwin reseed` mends this and loses nothing; "
            "otherwise add --accept-data-loss"
        )


def _refuse_to_strand(ledger: Ledger, committed: Position | None, accept_data_loss: bool) -> None:
    if committed is not None and committed > ledger.cut and not accept_data_loss:
        raise RefusedError(
            f"site {ledger.epoch.site} is now closed to clients, and has commits up to {committed} "
            f"while the log ends at {ledger.cut}. Run this again, or add --accept-data-loss"
        )


def _drain_old_primary(
    settings: Settings, seen: Survey, kafka: Log, ledger: Ledger
) -> Position | None:
    """Returns its last position, if it could be fenced."""
    name, epoch = ledger.epoch.site, ledger.epoch.number
    if name not in seen.sites or not seen.sites[name].has_led(epoch):
        return None
    log.info("site %s still answers: closing it to clients, and taking its last events", name)
    committed = None
    try:
        with Site(settings, seen.group, name) as old:
            state = old.fence(epoch, sealed=False)
            committed = state.position
            if not seen.fault:  # or they would leave its outbox, only to be held in the log
                shipment = Shipment(old, kafka, state)
                shipment.begin()
                shipment.drain()
    except UnavailableError as error:
        log.warning("%s", error)
    return committed


def _seal(kafka: Log, ledger: Ledger, to: str, state: SiteState) -> Ledger:
    # A successor that is not exactly at the cut must give the other standbys a new start.
    seeded = not reaches_cut(ledger, to, state)
    ended = max(ledger.epoch.number, state.position.epoch)  # the log may have lost its seals
    log.info("sealing epoch %d at %s", ended, ledger.cut)
    return kafka.seal(ledger, ended, to, seeded=seeded, scope=state.scope)


def _report(settings: Settings, seen: Survey, ledger: Ledger) -> Failover:
    new, old = ledger.epoch, ledger.epochs[-2]
    if old.site in ("", new.site) or old.site not in settings.groups[seen.group].sites:
        return Failover(new.site, new.number, None, None, None, None, None)
    fenced, stranded = False, None
    if old.site in seen.sites:
        with (
            contextlib.suppress(UnavailableError),
            Site(settings, seen.group, old.site, LOOK_SECONDS) as site,
        ):
            state = site.state()
            if state.has_led(old.number):
                state = site.fence(old.number, sealed=True)
                stranded = max(state.position.sequence - old.cut, 0)
            fenced = not state.serving
    given_up = old.fault or ("a seed that was not whole" if old.is_seeding else None)
    held = next((e for e in reversed(ledger.epochs[:-1]) if not e.is_seeding), old)
    cut = str(Position(held.number, held.cut))
    return Failover(new.site, new.number, old.site, cut, fenced, stranded, given_up)
