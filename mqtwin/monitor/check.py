"""Tests every link of a group for `mqtwin check`, and reports what would fail in a failover."""

import itertools
import time
import uuid
from collections.abc import Iterator, Mapping
from datetime import datetime

from mqtwin.connectors.activemq.site_client import SiteClient
from mqtwin.connectors.hooks import HookError, check_hook
from mqtwin.monitor.broker_checks import check_brokers
from mqtwin.monitor.findings import Finding, Level
from mqtwin.monitor.link_checks import check_certificates, check_topic
from mqtwin.monitor.survey import ANSWER_SECONDS, STORAGE_SECONDS
from mqtwin.monitor.timed_table import TimedTable
from mqtwin.monitor.wait import wait
from mqtwin.protocol.change import Cause, Change, Moment
from mqtwin.schemas.control import CANARY, Facts, Kind, Role, SiteState
from mqtwin.schemas.durations import describe_seconds
from mqtwin.schemas.errors import MqtwinError
from mqtwin.schemas.settings import GroupSettings, Settings
from mqtwin.schemas.terms import KEY
from mqtwin.schemas.versions import ActiveMq, is_tested


def check(settings: Settings, group: str, timeout_seconds: float = 60) -> Iterator[Finding]:
    scope = settings.groups[group].scope
    states: dict[str, SiteState] = {}
    facts: dict[str, Facts] = {}
    certificate_expiries: dict[str, datetime] = {}
    for name in settings.groups[group].sites:
        try:
            with SiteClient(settings, group, name, ANSWER_SECONDS) as site:
                # The facts come first: asking for them makes a standby try the group's policies,
                # and its state then shows the outcome.
                own_facts, state = site.facts(scope), site.state()
                facts[name], states[name] = own_facts, state
                if site.certificate_expiry is not None:
                    certificate_expiries[name] = site.certificate_expiry
        except MqtwinError as error:
            yield Finding(Level.FAILED, f"site {name}", str(error))
        else:
            version = facts[name].configuration.version
            yield Finding(Level.OK, f"site {name}", f"ActiveMQ {version}, {state.role}")
            if not is_tested(version):
                text = f"ActiveMQ {version} is untested; the tested ones are {', '.join(ActiveMq)}"
                yield Finding(Level.WARNING, f"site {name}", text)
            if state.vitals.relay_trouble:
                yield Finding(Level.FAILED, f"relay of {name}", state.vitals.relay_trouble)
            if state.vitals.obstacle:
                text = f"it could not open to clients, as {state.vitals.obstacle}"
                yield Finding(Level.FAILED, f"site {name}", text)
    yield from _peer_links(settings, group, states)
    yield _lease(settings.groups[group])
    yield from _hooks(settings.groups[group], group)
    primary = next((name for name, state in states.items() if state.role == Role.PRIMARY), None)
    links = [*check_topic(settings, group, primary is not None), _storage(settings, group)]
    yield from links
    yield from check_certificates(settings, group, certificate_expiries)
    reference = primary or next(iter(facts), None)
    if reference is not None:
        yield from _terms(settings.groups[group], states[reference])
        yield from _keys(settings.groups[group], states[reference], states)
        yield from _scope(scope, states[reference], facts[reference])
        yield from check_brokers(reference, facts, states)
    if len(states) < len(settings.groups[group].sites):
        return
    if all(state.role == Role.UNASSIGNED for state in states.values()):
        yield Finding(
            Level.WARNING, "canary", "not sent, as nothing replicates; run `mqtwin enable`"
        )
    elif primary is None:
        yield Finding(Level.FAILED, "canary", "no site is a primary; see `mqtwin status`")
    else:
        standbys = [name for name, state in states.items() if state.role == Role.STANDBY]
        yield send_canary(settings, group, primary, standbys, timeout_seconds)


def _peer_links(
    settings: Settings, group: str, states: Mapping[str, SiteState]
) -> Iterator[Finding]:
    """Try each link in both directions, as any site may become the primary."""
    level = Level.FAILED if settings.groups[group].lease else Level.WARNING
    for name, peer in itertools.permutations(states, 2):
        subject = f"link from {name} to {peer}"
        try:
            with SiteClient(settings, group, name, ANSWER_SECONDS) as site:
                trouble = site.try_link_to(peer)
        except MqtwinError as error:
            trouble = str(error)
        if trouble:
            text = (
                f"{trouble}. As the primary, site {name} would close whenever capture or Kafka is "
                f"down; let its broker reach the endpoints of site {peer}"
            )
            yield Finding(level, subject, text)
        else:
            yield Finding(Level.OK, subject, "carries promises for the lease")


def _lease(wanted: GroupSettings) -> Finding:
    if not wanted.lease:
        text = "off: a primary that is cut off goes on serving, so stop it before a failover"
        return Finding(Level.WARNING, "lease", text)
    return Finding(
        Level.OK,
        "lease",
        f"{describe_seconds(wanted.lease)}. If one region holds both Kafka and a standby, losing "
        "it stops the primary until `mqtwin open --alone`, so run Kafka in a third place",
    )


def _hooks(wanted: GroupSettings, group: str) -> Iterator[Finding]:
    """Runs none. A hook runs where the change is carried out, which may be another machine."""
    old, new, *_ = wanted.sites
    change = Change(
        group=group,
        kind=Kind.FAILOVER,
        cause=Cause.OPERATOR,
        old_primary=old,
        primary=new,
        epoch=1,
        time=0,
    )
    for moment in Moment:
        for number, hook in enumerate(getattr(wanted.hooks, moment), 1):
            try:
                check_hook(hook, change.event(moment))
            except HookError as error:
                yield Finding(Level.WARNING, f"`{moment}` hook {number}", str(error))
            else:
                yield Finding(Level.OK, f"`{moment}` hook {number}", "could be started here")


def _storage(settings: Settings, group: str) -> Finding:
    table = TimedTable(settings, group, STORAGE_SECONDS)
    try:
        checkpoint = table.refresh()
    except MqtwinError as error:
        return Finding(Level.FAILED, "storage", str(error))
    if not checkpoint.batch:
        return Finding(Level.WARNING, "storage", f"compact has written nothing to {table.location}")
    return Finding(Level.OK, "storage", f"{table.location} reaches {checkpoint.ledger.head}")


def _terms(wanted: GroupSettings, state: SiteState) -> Iterator[Finding]:
    if state.role == Role.PRIMARY and state.lease_ms != wanted.lease_ms:
        text = "it has changed, and takes effect with the next switchover, failover or reseed"
        if not state.lease_ms:
            text = "the primary has none yet; see `mqtwin status`"
        yield Finding(Level.WARNING, "lease", text)
    if state.role == Role.PRIMARY and state.rules != wanted.rules:
        text = "the primary's safeguards are not those of these settings; run `mqtwin reconfigure`"
        yield Finding(Level.FAILED, "rules", text)


def _keys(
    wanted: GroupSettings, primary: SiteState, states: Mapping[str, SiteState]
) -> Iterator[Finding]:
    if wanted.key is None and KEY not in primary.rules:
        return
    anywhere = {key for state in states.values() for key in state.vitals.keys or ()}
    for name, state in states.items():
        own, subject = state.vitals.keys or (), f"keys of {name}"
        if lacking := state.lacking_key(name, primary.rules) or state.lacking_key(
            name, wanted.rules
        ):
            yield Finding(Level.FAILED, subject, str(lacking))
        elif others := sorted(anywhere.difference(own)):
            text = f"it lacks {', '.join(others)}, which older bodies in the history may need"
            yield Finding(Level.WARNING, subject, text)
        else:
            yield Finding(Level.OK, subject, ", ".join(own))


def _scope(scope: str, state: SiteState, facts: Facts) -> Iterator[Finding]:
    if state.role == Role.PRIMARY and state.scope != scope:
        text = "include or exclude has changed; it takes effect with `mqtwin reseed`"
        yield Finding(Level.WARNING, "destinations", text)
    for excluded, source in facts.leaks.items():
        text = f"{source} go to {excluded}, which is excluded, so a failover loses them"
        yield Finding(Level.WARNING, "destinations", text)
    if state.mixed_commits:
        text = f"{state.mixed_commits} transactions touched both replicated and excluded ones"
        yield Finding(Level.WARNING, "destinations", f"{text}; a standby has only part of each")


def send_canary(
    settings: Settings, group: str, primary: str, standbys: list[str], timeout_seconds: float
) -> Finding:
    """Send a test message through the whole pipeline, and look for it on each standby."""

    def stored_on(name: str) -> list[int]:
        with SiteClient(settings, group, name) as site:
            return [row["digest"] for row in site.scan(CANARY)]

    started = time.monotonic()
    try:
        with SiteClient(settings, group, primary) as site:
            site.send_canary(uuid.uuid4().hex)
        sent = stored_on(primary)
        wait(settings, group, timeout_seconds)
        # Another check may have replaced it since, with one that is on its way.
        lacking = [
            name for name in standbys if stored_on(name) != sent and stored_on(primary) == sent
        ]
    except MqtwinError as error:
        return Finding(Level.FAILED, "canary", str(error))
    if lacking:
        return Finding(Level.FAILED, "canary", f"{lacking[0]} lacks it; run `mqtwin verify`")
    took = describe_seconds(time.monotonic() - started)
    return Finding(Level.OK, "canary", f"reached {', '.join(standbys)} in {took}")
