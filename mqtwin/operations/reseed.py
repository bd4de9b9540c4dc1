"""Starts a new epoch with a seed, which is a snapshot of the primary's whole state.

A seed begins replication (`mqtwin enable`), and repairs a hole, fork or break (`mqtwin reseed`).

1. Refuse if a site would lose messages that no other site has.
2. Append a seal that names the primary as its own successor.
3. Promote the primary again. The primary then copies its store to Kafka while it serves clients.
4. Make every other site a standby. One that has messages keeps them until Delta has the whole seed.

After a crash at any step, run the command again: a seed that is under way continues.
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
from mqtwin.schemas.control import Role
from mqtwin.schemas.errors import Problem, RefusedError, UnavailableError
from mqtwin.schemas.settings import Settings
from mqtwin.schemas.terms import RULE, Terms, strongest


def enable(
    settings: Settings, group: str, primary: str | None = None, accept_data_loss: bool = False
) -> int:
    """Create the topic, assign roles, and return the epoch. A working group is left as it is.

    A site that is added beside a standby loads the history, or a new seed if that was trimmed.
    """
    with KafkaLog(settings, group) as kafka:
        kafka.create()
    observed, ledger = _survey_for_seed(settings, group)
    _refuse_without_key(settings, observed)
    leading = [name for name, state in observed.sites.items() if state.role == Role.PRIMARY]
    if leading and primary not in (None, observed.primary):
        raise RefusedError(
            f"site {observed.primary} is the primary already",
            next_step="to change that, use `mqtwin failover`",
        )
    standbys = [name for name, state in observed.sites.items() if state.role == Role.STANDBY]
    added = [name for name, state in observed.sites.items() if state.role == Role.UNASSIGNED]
    has_roles = len(standbys) + len(added) == len(observed.sites) - 1
    can_join = not added or (
        bool(standbys) and _has_whole_history(observed, ledger) and _have_all_keys(observed, added)
    )
    if leading and has_roles and can_join and _is_sound(settings, observed):
        log.debug("group %s replicates already, and needs no seed; new sites: %s", group, added)
        _refuse_losses(settings, observed, leading[0], [] if accept_data_loss else added)
        for name in added:
            with SiteClient(settings, group, name) as site:
                site.stand_by(ledger.epoch.number)
        add_members(settings, group, leading[0], [*standbys, *added])
        return observed.sites[leading[0]].position.epoch
    log.debug(
        "group %s needs a seed: primaries=%s, standbys=%s, unassigned=%s, can_join=%s, fault=%s",
        group,
        leading,
        standbys,
        added,
        can_join,
        observed.fault,
    )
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

    With `recovered`, only that site is made a standby: `rejoin` has merged its stranded commits.
    """
    observed, ledger = _survey_for_seed(settings, group, needs_all=recovered is None)
    _refuse_without_key(settings, observed)
    primary = _choose_primary(observed, first_primary)
    others = [recovered] if recovered else [name for name in observed.sites if name != primary]
    if recovered in observed.errors:
        error = observed.errors[recovered]
        raise UnavailableError(error.reason, error.next_step) from error

    def refuse_losses(names: list[str]) -> None:
        at_stake = [name for name in names if name != recovered and not accept_data_loss]
        _refuse_losses(settings, observed, primary, at_stake)

    if _is_under_way(settings, observed, ledger):
        log.info("the seed of epoch %d goes on", ledger.epoch.number)
        refuse_losses([name for name in others if observed.sites[name].role != Role.STANDBY])
    else:
        refuse_losses(others)
        ledger = _begin_seed(settings, observed, ledger, primary)
    for name in others:
        state = observed.sites[name]
        with SiteClient(settings, group, name) as site:
            if state.role == Role.PRIMARY:
                log.debug("fencing site %s, which still acts as a primary", name)
                observed.sites[name] = state.updated(site.fence(state.position.epoch, sealed=True))
            if state.role != Role.STANDBY:
                refuse_losses([name])  # clients may have sent messages since the survey
                log.debug("site %s is %s, and becomes a standby", name, state.role)
                site.stand_by(ledger.epoch.number)
    add_members(settings, group, primary, others)
    return ledger.epoch.number


def _survey_for_seed(
    settings: Settings, group: str, needs_all: bool = True
) -> tuple[Survey, Ledger]:
    observed = survey(settings, group)
    for error in observed.errors.values() if needs_all else ():
        if not isinstance(error, UnavailableError):
            raise error
    if (
        observed.logged is None
        or (observed.silent and needs_all)
        or observed.primary in observed.silent
    ):
        silences = [error.problem for error in observed.errors.values()]
        cause = Problem.combined(filter(None, [observed.log_error, *silences]))
        raise UnavailableError(f"{cause.reason}. Nothing was changed", cause.next_step)
    if fork := observed.two_masters:
        raise RefusedError(
            f"{fork.reason}. Nothing was changed", next_step=f"{fork.next_step} first"
        )
    return observed, observed.logged


def _refuse_without_key(settings: Settings, observed: Survey) -> None:
    """Every site needs the key that is in force, or else the one in the settings."""
    primary = observed.sites.get(observed.primary or "")
    rules = {**settings.groups[observed.group].rules, **(primary.rules if primary else {})}
    for name, state in observed.sites.items():
        if lacking := state.lacking_key(name, rules):
            raise RefusedError(f"{lacking.reason}. Nothing was changed", lacking.next_step)


def _is_sound(settings: Settings, observed: Survey) -> bool:
    """True if the primary leads Kafka's newest epoch, with no fault and the settings' scope."""
    state = observed.sites.get(observed.primary or "")
    return (
        not observed.fault
        and observed.logged is not None
        and state is not None
        and state.role == Role.PRIMARY
        and state.has_led(observed.logged.epoch.number)
        and state.scope == settings.groups[observed.group].scope
        and not any(each.broken for each in observed.sites.values())
    )


def _is_under_way(settings: Settings, observed: Survey, ledger: Ledger) -> bool:
    unfinished = any(
        state.seeding or (state.role == Role.STANDBY and state.position.epoch < ledger.epoch.number)
        for state in observed.sites.values()
    )
    is_whole = observed.table.floor.position.epoch < ledger.epoch.number  # the seed is not trimmed
    return ledger.epoch.seeded and unfinished and is_whole and _is_sound(settings, observed)


def _has_whole_history(observed: Survey, ledger: Ledger) -> bool:
    """True if nothing from the newest seed on has been trimmed or erased."""
    if observed.storage_error:
        return False
    return (
        max(observed.table.floor.position.epoch, observed.table.erased_epoch) < ledger.newest_seed
    )


def _have_all_keys(observed: Survey, names: list[str]) -> bool:
    """The history may have bodies under any key that was ever in force."""
    keys = {name: set(state.vitals.keys or ()) for name, state in observed.sites.items()}
    return all(keys[name] >= others for name in names for others in keys.values())


def _refuse_losses(settings: Settings, observed: Survey, primary: str, names: list[str]) -> None:
    if losses := list(filter(None, (_loss(settings, observed, primary, name) for name in names))):
        raise RefusedError(
            "; ".join(losses),
            next_step="to discard them, add --accept-data-loss to `mqtwin enable` or "
            "`mqtwin reseed`",
        )


def _choose_primary(observed: Survey, first_primary: str | None) -> str:
    named = observed.sites.get(observed.primary or "")
    if named is not None and named.role == Role.PRIMARY:
        return str(observed.primary)
    if first_primary is not None and observed.sites[first_primary].role == Role.UNASSIGNED:
        return first_primary
    if named is None or named.role == Role.UNASSIGNED:
        raise RefusedError(
            f"group {observed.group} has no primary to copy",
            next_step="run `mqtwin enable --primary SITE` for an unassigned site, or `mqtwin "
            "failover --to SITE` for a standby",
        )
    raise RefusedError(
        f"the log names site {observed.primary} as the primary, and it is {named.role}",
        next_step="run `mqtwin failover --to SITE` first",
    )


def _loss(settings: Settings, observed: Survey, primary: str, name: str) -> str | None:
    """What a seed from the primary would destroy on a site; None if nothing."""
    state = observed.sites[name]
    if state.has_outbox:
        kept = inherited(observed.logged, name, state.position.epoch) if observed.logged else None
        if kept is None or state.position.sequence > kept or state.broken:
            return (
                f"site {name} has commits up to {state.position} that no other site got, which "
                f"`mqtwin rejoin {name}` recovers"
            )
    scope = settings.groups[observed.group].scope
    counts = _message_counts(settings, observed.group, name, scope)
    stored = sum(counts.values())
    if not stored:
        return None
    if state.role == Role.UNASSIGNED:
        return f"site {name} holds {stored} messages of its own"
    if state.position.epoch and state.scope != scope:
        shared = _message_counts(settings, observed.group, name, state.scope)
        if own := sum(count for queue, count in counts.items() if queue not in shared):
            return f"site {name} holds {own} messages of its own, which were excluded until now"
    if observed.fault and observed.fault.kind == FaultKind.FORK:
        return f"site {name} holds {stored} messages of the history that site {primary} has lost"
    if observed.sites[primary].role == Role.UNASSIGNED:
        return f"site {name} holds {stored} messages, and site {primary} is not their primary"
    if not any(_message_counts(settings, observed.group, primary, scope).values()):
        return f"site {name} holds {stored} messages, and site {primary} is empty"
    return None


def _message_counts(settings: Settings, group: str, name: str, scope: str) -> dict[str, int]:
    with SiteClient(settings, group, name) as site:
        return site.message_counts(scope)


def _begin_seed(settings: Settings, observed: Survey, ledger: Ledger, primary: str) -> Ledger:
    """Seal the current epoch, and start the seed. Returns the ledger after the seal."""
    wanted, ended = settings.groups[observed.group], newest_epoch(observed.view(ledger))
    others = observed.sites.keys() - {primary}
    state = observed.sites[primary]
    rules = strongest(state.rules, wanted.rules, state.vitals.keys)
    terms = Terms(wanted.lease_ms, tuple(sorted(others)), rules)
    with (
        KafkaLog(settings, observed.group) as kafka,
        SiteClient(settings, observed.group, primary) as site,
    ):
        state = site.state()  # read before the seal, whose append renews the lease from this clock
        if state.vitals.obstacle:
            raise RefusedError(
                f"site {primary} cannot open to clients: {state.vitals.obstacle}",
                next_step="repair that on its machine",
            )
        ledger = kafka.seal(ledger, ended, primary, terms, seeded=True, scope=wanted.scope)
        if ledger.epoch.site != primary or not ledger.epoch.seeded:
            raise RefusedError(
                f"site {ledger.epoch.site} was given epoch {ledger.epoch.number} meanwhile",
                next_step="see `mqtwin status`",
            )
        if rules.get(f"{RULE}on_timeout") == "fail":
            log.warning("synchronous destinations wait, and may time out, until the seed is whole")
        log.info("site %s begins epoch %d with a seed", primary, ledger.epoch.number)
        site.promote(ledger.epoch, ledger.topic_id, state.position, state.clock, peers=others)
    return ledger
