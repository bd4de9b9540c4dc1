"""Starts a new epoch with a copy of the primary's whole state. This mends every break.

1. Refuse if a site would lose messages that only it holds.
2. Append a seal that names the primary as its own successor.
3. Tell the primary, which copies its store into the log while it serves clients.
4. Make every other site a standby. Replay clears one only when the whole seed is in Delta.

After a crash at any step, run it again.
"""

from mqtwin.connectors.broker import Site
from mqtwin.connectors.kafka import Log
from mqtwin.jobs.lifecycle import log
from mqtwin.schemas import records
from mqtwin.schemas.control import Role
from mqtwin.schemas.errors import RefusedError, UnavailableError
from mqtwin.schemas.ledger import Ledger
from mqtwin.schemas.settings import Settings
from mqtwin.survey import Survey, survey


def reseed(
    settings: Settings, group: str, accept_data_loss: bool = False, first_primary: str | None = None
) -> int:
    """Returns the new epoch. A group that has never had a primary needs `first_primary`."""
    seen = survey(settings, group)
    if seen.logged is None or seen.silent:
        causes = "; ".join(filter(None, [seen.log_error, *seen.silent.values()]))
        raise UnavailableError(f"{causes}. Nothing was changed")
    primary = _choose_primary(seen, first_primary)
    others = [name for name in seen.sites if name != primary]

    def refuse_losses(names: list[str]) -> None:
        losses = [loss for name in names if (loss := _loss(settings, seen, primary, name))]
        if losses and not accept_data_loss:
            raise RefusedError(f"{'; '.join(losses)}. To give them up, add --accept-data-loss")

    refuse_losses(others)
    with Log(settings, group) as kafka, Site(settings, group, primary) as site:
        ended = max(seen.logged.epoch.number, *(s.position.epoch for s in seen.sites.values()))
        ledger = _seal(kafka, seen.logged, ended, primary)
        log.info("site %s begins epoch %d with a seed", primary, ledger.epoch.number)
        site.promote(ledger.epoch, ledger.topic_id, seen.sites[primary].position)
    for name in others:
        state = seen.sites[name]
        with Site(settings, group, name) as site:
            if state.role == Role.PRIMARY:
                seen.sites[name] = site.fence(state.position.epoch, sealed=True)
            if state.role != Role.STANDBY:
                refuse_losses([name])  # it has taken clients since it was looked at
                site.stand_by()
    return ledger.epoch.number


def _choose_primary(seen: Survey, first_primary: str | None) -> str:
    primary = seen.primary or first_primary
    if primary is None or primary not in seen.sites:
        raise RefusedError(f"group {seen.group} has no primary to copy; see `mqtwin status`")
    role = seen.sites[primary].role
    if role != Role.PRIMARY and not (role == Role.UNASSIGNED and primary == first_primary):
        raise RefusedError(
            f"the log names site {primary} as the primary, and it is {role}; "
            "run `mqtwin failover --to SITE` first"
        )
    return primary


def _loss(settings: Settings, seen: Survey, primary: str, name: str) -> str:
    state = seen.sites[name]
    if state.has_outbox:
        ended = seen.logged.find(state.position.epoch) if seen.logged else None
        if ended is None or state.position.sequence > ended.cut:
            return f"site {name} has commits up to {state.position} that no other site got"
        return ""
    held = _messages(settings, seen.group, name)
    if held and state.role == Role.UNASSIGNED:
        return f"site {name} holds {held} messages of its own"
    if held and seen.fault.startswith("fork"):
        return f"site {name} holds {held} messages of the history that site {primary} has lost"
    if held and not _messages(settings, seen.group, primary):
        return f"site {name} holds {held} messages, and site {primary} is empty"
    return ""


def _messages(settings: Settings, group: str, name: str) -> int:
    with Site(settings, group, name) as site:
        return sum(site.depths().values())


def _seal(kafka: Log, ledger: Ledger, ended: int, primary: str) -> Ledger:
    kafka.append([records.seal(kafka.group, ended, primary, seeded=True)])
    ledger = kafka.advance(ledger)
    if ledger.epoch.site != primary or not ledger.epoch.seeded:
        raise RefusedError(
            f"site {ledger.epoch.site} was given epoch {ledger.epoch.number} meanwhile; "
            "see `mqtwin status`"
        )
    return ledger
