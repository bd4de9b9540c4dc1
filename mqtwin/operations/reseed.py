"""Starts a new epoch with a copy of the primary's whole state: to begin, and to mend any break.

1. Refuse if a site would lose messages that only it holds.
2. Append a seal that names the primary as its own successor.
3. Tell the primary, which copies its store into the log while it serves clients.
4. Make every other site a standby. Replay clears one only when the whole seed is in Delta.

After a crash at any step, run it again: a seed that is under way goes on.
"""

from mqtwin.connectors.activemq.site_client import SiteClient
from mqtwin.connectors.kafka.kafka_log import KafkaLog
from mqtwin.jobs.shipping.membership import add_members
from mqtwin.monitor.survey import Survey, survey
from mqtwin.protocol.failover_steps import inherited
from mqtwin.protocol.faults import FaultKind
from mqtwin.protocol.ledger import Ledger
from mqtwin.protocol.rivals import newest_epoch
from mqtwin.runtime.logs import log
from mqtwin.schemas.control import CANARY, MERGED, POLICIES, Role
from mqtwin.schemas.errors import RefusedError, UnavailableError
from mqtwin.schemas.settings import Settings
from mqtwin.schemas.terms import RULE, Terms, strongest


def enable(
    settings: Settings, group: str, primary: str | None = None, accept_data_loss: bool = False
) -> int:
    """Make the topic and assign roles. A group that replicates is left as it is.

    A site that is added beside a standby starts from the history, unless that has been trimmed.
    """
    with KafkaLog(settings, group) as kafka:
        kafka.create()
    seen, ledger = _look(settings, group)
    leading = [name for name, state in seen.sites.items() if state.role == Role.PRIMARY]
    if leading and primary not in (None, seen.primary):
        raise RefusedError(
            f"site {seen.primary} is the primary already; to change that, use `mqtwin failover`"
        )
    standbys = [name for name, state in seen.sites.items() if state.role == Role.STANDBY]
    added = [name for name, state in seen.sites.items() if state.role == Role.UNASSIGNED]
    has_roles = len(standbys) + len(added) == len(seen.sites) - 1
    can_join = not added or (bool(standbys) and _has_whole_history(seen, ledger))
    if leading and has_roles and can_join and _is_sound(settings, seen):
        _refuse_losses(settings, seen, leading[0], [] if accept_data_loss else added)
        for name in added:
            with SiteClient(settings, group, name) as site:
                site.stand_by(ledger.epoch.number)
        add_members(settings, group, leading[0], [*standbys, *added])
        return seen.sites[leading[0]].position.epoch
    first = primary or next(iter(settings.groups[group].sites))
    return reseed(settings, group, accept_data_loss, first)


def reseed(
    settings: Settings,
    group: str,
    accept_data_loss: bool = False,
    first_primary: str | None = None,
    *,
    recovered: str | None = None,
) -> int:
    """Returns the seed's epoch. If no site is a primary, `first_primary` becomes one.

    With `recovered`, only that site is made a standby: what it holds has been merged.
    """
    seen, ledger = _look(settings, group, needs_all=recovered is None)
    primary = _choose_primary(seen, first_primary)
    others = [recovered] if recovered else [name for name in seen.sites if name != primary]
    if recovered in seen.silent:
        raise UnavailableError(seen.silent[recovered])

    def refuse_losses(names: list[str]) -> None:
        at_stake = [name for name in names if name != recovered and not accept_data_loss]
        _refuse_losses(settings, seen, primary, at_stake)

    if _is_under_way(settings, seen, ledger):
        log.info("the seed of epoch %d goes on", ledger.epoch.number)
        refuse_losses([name for name in others if seen.sites[name].role != Role.STANDBY])
    else:
        refuse_losses(others)
        ledger = _begin(settings, seen, ledger, primary)
    for name in others:
        state = seen.sites[name]
        with SiteClient(settings, group, name) as site:
            if state.role == Role.PRIMARY:
                seen.sites[name] = site.fence(state.position.epoch, sealed=True)
            if state.role != Role.STANDBY:
                refuse_losses([name])  # it has taken clients since it was looked at
                site.stand_by(ledger.epoch.number)
    add_members(settings, group, primary, others)
    return ledger.epoch.number


def _look(settings: Settings, group: str, needs_all: bool = True) -> tuple[Survey, Ledger]:
    seen = survey(settings, group)
    for error in seen.errors.values() if needs_all else ():
        if not isinstance(error, UnavailableError):
            raise error
    if seen.logged is None or (seen.silent and needs_all) or seen.primary in seen.silent:
        causes = "; ".join(filter(None, [seen.log_error, *seen.silent.values()]))
        raise UnavailableError(f"{causes}. Nothing was changed")
    if seen.rivalry:
        raise RefusedError(f"{seen.rivalry} first. Nothing was changed")
    return seen, seen.logged


def _is_sound(settings: Settings, seen: Survey) -> bool:
    """The primary leads the log's epoch, with no fault, and with the scope of the settings."""
    state = seen.sites.get(seen.primary or "")
    return (
        not seen.fault
        and seen.logged is not None
        and state is not None
        and state.role == Role.PRIMARY
        and state.has_led(seen.logged.epoch.number)
        and state.scope == settings.groups[seen.group].scope
        and not any(each.broken for each in seen.sites.values())
    )


def _is_under_way(settings: Settings, seen: Survey, ledger: Ledger) -> bool:
    unfinished = any(
        state.seeding or (state.role == Role.STANDBY and state.position.epoch < ledger.epoch.number)
        for state in seen.sites.values()
    )
    is_whole = seen.table.floor.position.epoch < ledger.epoch.number  # none of it is trimmed
    return ledger.epoch.seeded and unfinished and is_whole and _is_sound(settings, seen)


def _has_whole_history(seen: Survey, ledger: Ledger) -> bool:
    """From the newest seed on."""
    seeds = [epoch.number for epoch in ledger.epochs if epoch.seeded]
    return not seen.storage_error and seen.table.floor.position.epoch < max(seeds, default=0)


def _refuse_losses(settings: Settings, seen: Survey, primary: str, names: list[str]) -> None:
    if losses := list(filter(None, (_loss(settings, seen, primary, name) for name in names))):
        raise RefusedError(
            f"{'; '.join(losses)}. To give them up, add --accept-data-loss to `mqtwin enable` or "
            "`mqtwin reseed`"
        )


def _choose_primary(seen: Survey, first_primary: str | None) -> str:
    named = seen.sites.get(seen.primary or "")
    if named is not None and named.role == Role.PRIMARY:
        return str(seen.primary)
    if first_primary is not None and seen.sites[first_primary].role == Role.UNASSIGNED:
        return first_primary
    if named is None or named.role == Role.UNASSIGNED:
        raise RefusedError(
            f"group {seen.group} has no primary to copy; run `mqtwin enable --primary SITE` "
            "for an unassigned site, or `mqtwin failover --to SITE` for a standby"
        )
    raise RefusedError(
        f"the log names site {seen.primary} as the primary, and it is {named.role}; "
        "run `mqtwin failover --to SITE` first"
    )


def _loss(settings: Settings, seen: Survey, primary: str, name: str) -> str:
    state = seen.sites[name]
    if state.has_outbox:
        kept = inherited(seen.logged, name, state.position.epoch) if seen.logged else None
        if kept is None or state.position.sequence > kept or state.broken:
            return (
                f"site {name} has commits up to {state.position} that no other site got, which "
                f"`mqtwin rejoin {name}` recovers"
            )
    scope = settings.groups[seen.group].scope
    counts = _messages(settings, seen.group, name, scope)
    held = sum(counts.values())
    if not held:
        return ""
    if state.role == Role.UNASSIGNED:
        return f"site {name} holds {held} messages of its own"
    if state.position.epoch and state.scope != scope:
        shared = _messages(settings, seen.group, name, state.scope)
        if own := sum(count for queue, count in counts.items() if queue not in shared):
            return f"site {name} holds {own} messages of its own, which were excluded until now"
    if seen.fault and seen.fault.kind == FaultKind.FORK:
        return f"site {name} holds {held} messages of the history that site {primary} has lost"
    if seen.sites[primary].role == Role.UNASSIGNED:
        return f"site {name} holds {held} messages, and site {primary} is not their primary"
    if not any(_messages(settings, seen.group, primary, scope).values()):
        return f"site {name} holds {held} messages, and site {primary} is empty"
    return ""


def _messages(settings: Settings, group: str, name: str, scope: str) -> dict[str, int]:
    with SiteClient(settings, group, name) as site:
        depths = site.depths(scope)
    return {
        queue: count for queue, count in depths.items() if queue not in (CANARY, MERGED, POLICIES)
    }


def _begin(settings: Settings, seen: Survey, ledger: Ledger, primary: str) -> Ledger:
    wanted, ended = settings.groups[seen.group], newest_epoch(seen.view(ledger))
    others = seen.sites.keys() - {primary}
    rules = strongest(seen.sites[primary].rules, wanted.rules)
    terms = Terms(wanted.lease_ms, tuple(sorted(others)), rules)
    with KafkaLog(settings, seen.group) as kafka, SiteClient(settings, seen.group, primary) as site:
        state = site.state()  # the seal's append renews its lease from here
        if state.vitals.obstacle:
            raise RefusedError(f"site {primary} cannot open to clients: {state.vitals.obstacle}")
        ledger = kafka.seal(ledger, ended, primary, terms, seeded=True, scope=wanted.scope)
        if ledger.epoch.site != primary or not ledger.epoch.seeded:
            raise RefusedError(
                f"site {ledger.epoch.site} was given epoch {ledger.epoch.number} meanwhile; "
                "see `mqtwin status`"
            )
        if rules.get(f"{RULE}on_timeout") == "fail":
            log.warning("synchronous destinations wait, and may time out, until the seed is whole")
        log.info("site %s begins epoch %d with a seed", primary, ledger.epoch.number)
        site.promote(ledger.epoch, ledger.topic_id, state.position, state.clock, peers=others)
    return ledger
