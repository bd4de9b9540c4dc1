"""The problems that `status` reports about roles: who serves clients, and the primary's lease."""

from collections.abc import Iterator
from typing import NamedTuple

from mqtwin.monitor.survey import Survey
from mqtwin.protocol.failover_steps import replaced_epochs
from mqtwin.schemas.control import Role, SiteState
from mqtwin.schemas.errors import Problem
from mqtwin.schemas.settings import GroupSettings


class Notice(NamedTuple):
    problem: Problem
    is_urgent: bool = True


def split_brain(observed: Survey) -> Problem | None:
    """The problem of a group in which two sites take clients, if they do."""
    serving = [name for name, state in observed.sites.items() if state.serving]
    others = [name for name in serving if name != observed.primary]
    if len(serving) < 2:
        return None
    name = others[0]
    repair = f"stop the broker of site {name}, and keep its store"
    if observed.sites[name].role == Role.PRIMARY:
        repair = f"run `mqtwin rejoin {name}`, which fences it first"
    return Problem(f"split brain: sites {' and '.join(serving)} take clients at once", repair)


def silence(observed: Survey, name: str) -> Problem:
    """The problem of a site that does not answer."""
    ledger = observed.logged or observed.stored
    replaced = [each.site for each in replaced_epochs(ledger)] if ledger else []
    if ledger is None or name not in replaced or name in (ledger.epoch.members or ()):
        return observed.errors[name].problem
    return Problem(
        f"{observed.errors[name]}. It is an old primary, and stays closed when it starts",
        next_step=f"once site {name} answers, run `mqtwin rejoin {name}`",
    )


def primary_trouble(observed: Survey, name: str, state: SiteState) -> Problem | None:
    """Why the site that should be the primary takes no clients; None if it does."""
    if state.role == Role.PRIMARY and state.serving:
        return None
    if state.vitals.obstacle:
        return Problem(
            f"site {name} cannot open to clients, as {state.vitals.obstacle}",
            next_step="repair that, or run `mqtwin failover --to SITE`",
        )
    if state.role == Role.PRIMARY:
        return Problem(
            f"site {name} is closed to clients until Kafka or every standby shows that it was not "
            "replaced",
            next_step="start its capture and Kafka, or if you are sure that no other site was "
            f"promoted, run `mqtwin open {name} --alone`",
        )
    if state.role == Role.UNASSIGNED and not state.serving:
        standby = next((n for n, s in observed.sites.items() if s.role == Role.STANDBY), "SITE")
        return Problem(
            f"site {name} has lost its store, and stays closed",
            next_step=f"run `mqtwin failover --to {standby}`, or `mqtwin open {name} --alone` to "
            "serve without its messages",
        )
    advice = {
        Role.STANDBY: f"finish with `mqtwin failover --to {name}`",
        Role.UNASSIGNED: f"run `mqtwin enable --primary {name}`",
    }.get(state.role, f"run `mqtwin switchover --to SITE`, which may be {name} again")
    return Problem(f"site {name} is not an open primary", advice)


def blank_store(name: str, state: SiteState) -> Problem | None:
    if state.role != Role.UNASSIGNED or state.serving:
        return None
    return Problem(
        f"site {name} has a blank store, and stays closed to clients (`mqtwin open {name} --alone` "
        "makes it an ordinary broker, while no primary serves)",
        next_step="run `mqtwin enable`",
    )


def repair_of_fault(observed: Survey) -> str:
    """The next step for a hole, fork or break: a reseed if the primary answers, as it needs one."""
    primary = observed.sites.get(observed.primary or "")
    if primary is not None and primary.role == Role.PRIMARY:
        return "run `mqtwin reseed`"
    if primary is not None and primary.role == Role.UNASSIGNED and primary.serving:
        return f"run `mqtwin enable --primary {observed.primary}`"
    standby = next((n for n, s in observed.sites.items() if s.role == Role.STANDBY), "SITE")
    without_log = " --without-log" if observed.logged is None else ""
    failover = f"`mqtwin failover --to {standby} --accept-data-loss{without_log}`"
    if primary is not None or observed.primary is None:
        return f"run {failover}"
    return (
        f"start site {observed.primary} and then run `mqtwin reseed`, "
        f"or if it is lost, run {failover}"
    )


def lease_notices(
    wanted: GroupSettings, observed: Survey, name: str, state: SiteState
) -> Iterator[Notice]:
    """What weakens the lease of the primary `name`."""
    needs_flag = "a failover from a silent primary needs --old-primary-is-stopped"
    if state.alone:
        reason = f"site {name} was opened alone, so a failover now would leave two sites serving"
        yield Notice(Problem(reason, "bring back Kafka or the standbys, which renews its lease"))
    if wanted.lease and not state.lease_ms:
        reason = f"site {name} has no lease yet, so {needs_flag}"
        yield Notice(Problem(reason, _how_to_get_a_lease(state)), is_urgent=False)
    if state.lease_applies and state.serving:
        for member, why in state.lost_promises.items():
            reason = (
                f"site {name} gets no promise from site {member} ({why}), so it closes if capture "
                "or Kafka stops"
            )
            yield Notice(Problem(reason, "`mqtwin check` tries that link"))
    if state.lease_ms and state.terms.members is not None:
        for other, own in observed.sites.items():
            if own.role == Role.STANDBY and other not in state.terms.members:
                reason = f"site {other} is not a member yet, so {needs_flag}"
                yield Notice(Problem(reason, "run `mqtwin reconfigure`"), is_urgent=False)


def _how_to_get_a_lease(primary: SiteState) -> str:
    if primary.terms.members is not None:
        return "run `mqtwin reconfigure`"
    troubles = [f"{name}: {peer.trouble}" for name, peer in primary.peers.items() if peer.trouble]
    causes = f" ({', '.join(troubles)})" if troubles else ""
    return f"its capture gives it one once a standby with the same plugin answers it{causes}"
