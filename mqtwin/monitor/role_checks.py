"""What `status` says of who serves, and of what keeps a second site from serving.

Each problem ends with its mend, after a semicolon.
"""

from collections.abc import Iterator
from typing import NamedTuple

from mqtwin.monitor.survey import Survey
from mqtwin.protocol.failover_steps import replaced_epochs
from mqtwin.schemas.control import Role, SiteState
from mqtwin.schemas.settings import GroupSettings


class Notice(NamedTuple):
    text: str
    is_urgent: bool = True


def split_brain(seen: Survey) -> str:
    """The problem of a group in which two sites take clients, or nothing."""
    serving = [name for name, state in seen.sites.items() if state.serving]
    others = [name for name in serving if name != seen.primary]
    if len(serving) < 2:
        return ""
    name = others[0]
    mend = f"stop the broker of site {name}, and keep its store"
    if seen.sites[name].role == Role.PRIMARY:
        mend = f"run `mqtwin rejoin {name}`, which fences it first"
    return f"split brain: sites {' and '.join(serving)} take clients at once; {mend}"


def silence(seen: Survey, name: str) -> str:
    """The problem of a site that does not answer."""
    ledger = seen.logged or seen.stored
    replaced = [each.site for each in replaced_epochs(ledger)] if ledger else []
    if ledger is None or name not in replaced or name in (ledger.epoch.members or ()):
        return seen.silent[name]
    return (
        f"{seen.silent[name]}. It is an old primary, and stays closed when it starts; once site "
        f"{name} answers, run `mqtwin rejoin {name}`"
    )


def primary_trouble(seen: Survey, name: str, state: SiteState) -> str:
    """Why the site that should be the primary takes no clients, or nothing."""
    if state.role == Role.PRIMARY and state.serving:
        return ""
    if state.vitals.obstacle:
        return (
            f"site {name} cannot open to clients, as {state.vitals.obstacle}; mend that, or run "
            "`mqtwin failover --to SITE`"
        )
    if state.role == Role.PRIMARY:
        return (
            f"site {name} is closed to clients until Kafka or every standby shows that it was not "
            f"replaced; start its capture and Kafka, or if you are sure that no other site was "
            f"promoted, run `mqtwin open {name} --alone`"
        )
    if state.role == Role.UNASSIGNED and not state.serving:
        standby = next((n for n, s in seen.sites.items() if s.role == Role.STANDBY), "SITE")
        return (
            f"site {name} has lost its store, and stays closed; run `mqtwin failover --to "
            f"{standby}`, or `mqtwin open {name} --alone` to serve without its messages"
        )
    advice = {
        Role.STANDBY: f"finish with `mqtwin failover --to {name}`",
        Role.UNASSIGNED: f"run `mqtwin enable --primary {name}`",
    }.get(state.role, f"run `mqtwin switchover --to SITE`, which may be {name} again")
    return f"site {name} is not an open primary; {advice}"


def blank_store(name: str, state: SiteState) -> str:
    if state.role != Role.UNASSIGNED or state.serving:
        return ""
    return (
        f"site {name} has a blank store, and stays closed to clients (`mqtwin open {name} --alone` "
        "makes it an ordinary broker, while no primary serves); run `mqtwin enable`"
    )


def mend_of_fault(seen: Survey) -> str:
    """A reseed needs the primary."""
    primary = seen.sites.get(seen.primary or "")
    if primary is not None and primary.role == Role.PRIMARY:
        return "run `mqtwin reseed`"
    if primary is not None and primary.role == Role.UNASSIGNED and primary.serving:
        return f"run `mqtwin enable --primary {seen.primary}`"
    standby = next((n for n, s in seen.sites.items() if s.role == Role.STANDBY), "SITE")
    failover = f"`mqtwin failover --to {standby} --accept-data-loss`"
    if primary is not None or seen.primary is None:
        return f"run {failover}"
    return (
        f"start site {seen.primary} and then run `mqtwin reseed`, or if it is lost, run {failover}"
    )


def lease_notices(
    wanted: GroupSettings, seen: Survey, name: str, state: SiteState
) -> Iterator[Notice]:
    """Of the primary."""
    needs_word = "a failover from a silent primary needs --old-primary-is-stopped"
    if state.alone:
        yield Notice(
            f"site {name} was opened alone, so a failover now would leave two sites serving; "
            "bring back Kafka or the standbys, which renews its lease"
        )
    if not state.knows_promises:
        yield Notice(
            f"site {name} runs a plugin that cannot use its standbys' promises for a lease; "
            "upgrade the plugin on every site",
            is_urgent=False,
        )
    elif wanted.lease and not state.lease_ms:
        mend = "run `mqtwin reconfigure`"
        if state.terms.members is None:
            troubles = [
                f"{peer}: {own.trouble}" for peer, own in state.peers.items() if own.trouble
            ]
            mend = "its capture gives it one once a standby with the same plugin answers it" + (
                f" ({', '.join(troubles)})" if troubles else ""
            )
        yield Notice(f"site {name} has no lease yet, so {needs_word}; {mend}", is_urgent=False)
    if state.lease_applies and state.serving:
        for member, why in state.lost_promises.items():
            yield Notice(
                f"site {name} gets no promise from site {member} ({why}), so it closes if capture "
                "or Kafka stops; `mqtwin check` tries that link"
            )
    if state.lease_ms and state.terms.members is not None:
        for other, own in seen.sites.items():
            if own.role == Role.STANDBY and other not in state.terms.members:
                text = f"site {other} is not a member yet, so {needs_word}"
                yield Notice(f"{text}; run `mqtwin reconfigure`", is_urgent=False)
