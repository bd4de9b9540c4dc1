"""Applies the settings' safeguards and members to a primary, even where that weakens them."""

from collections.abc import Mapping
from dataclasses import dataclass

from mqtwin.connectors.activemq.site_client import SiteClient
from mqtwin.jobs.shipping.membership import change_terms
from mqtwin.monitor.survey import ask_sites
from mqtwin.schemas.control import Role, SiteState
from mqtwin.schemas.durations import describe_seconds
from mqtwin.schemas.errors import MqtwinError, RefusedError
from mqtwin.schemas.settings import GroupSettings, Settings
from mqtwin.schemas.terms import KEY, RULE, Terms


@dataclass(frozen=True)
class Change:
    group: str
    primary: str
    state: SiteState
    terms: Terms
    lines: list[str]
    """What would change. Empty if nothing would."""


def plan_change(settings: Settings, group: str) -> Change:
    """Changes nothing. Only the primary must answer, so this works while Kafka is down."""
    wanted = settings.groups[group]
    answers = ask_sites(settings, group, list(wanted.sites))
    states = {name: each for name, each in answers.items() if isinstance(each, SiteState)}
    primaries = [name for name, state in states.items() if state.role == Role.PRIMARY]
    if not primaries:
        raise RefusedError(f"no primary of group {group} answers", next_step="see `mqtwin status`")
    primary = max(primaries, key=lambda name: states[name].position)
    state = states[primary]
    in_force = state.terms
    kept = {name for name in in_force.members or () if name in wanted.sites}
    disabled = {name for name, each in states.items() if each.role == Role.UNASSIGNED}
    standbys = {name for name, each in states.items() if each.role == Role.STANDBY}
    members = tuple(sorted((kept - disabled) | standbys))
    terms = Terms(in_force.lease_ms or wanted.lease_ms, members, wanted.rules)
    if in_force.rules.get(KEY) != wanted.key:
        _check_new_key(
            wanted, primary, state, {name: answers[name] for name in (primary, *members)}
        )
    return Change(group, primary, state, terms, _differences(in_force, terms))


def _check_new_key(
    wanted: GroupSettings,
    primary: str,
    state: SiteState,
    answers: Mapping[str, SiteState | MqtwinError],
) -> None:
    """A standby that lacks the key would stop applying, and could not be promoted."""
    if wanted.key is None:
        raise RefusedError(
            f"site {primary} encrypts bodies, and these settings have no `key`",
            next_step=f"add `key: {state.rules[KEY]}`; only `mqtwin disable` ends encryption",
        )
    for name, answer in answers.items():
        if isinstance(answer, MqtwinError):
            raise RefusedError(
                f"site {name} may lack the new key: {answer.reason}", answer.next_step
            ) from answer
        if lacking := answer.lacking_key(name, wanted.rules):
            raise RefusedError(lacking.reason, lacking.next_step)


def make_change(settings: Settings, change: Change) -> None:
    if change.lines:
        with SiteClient(settings, change.group, change.primary) as site:
            change_terms(settings, site, change.state, change.terms)


def _differences(in_force: Terms, wanted: Terms) -> list[str]:
    before, after = _described(in_force), _described(wanted)
    return [
        f"{key}: from {before.get(key, 'none')} to {after.get(key, 'none')}"
        for key in sorted(before.keys() | after.keys())
        if before.get(key) != after.get(key)
    ]


def _described(terms: Terms) -> dict[str, str]:
    values = {
        key.removeprefix(RULE): ", ".join(line.removeprefix("+") for line in value.splitlines())
        for key, value in terms.rules.items()
    }
    if terms.lease_ms:
        values["lease"] = describe_seconds(terms.lease_ms / 1000)
    if terms.members is not None:
        values["members"] = ", ".join(terms.members) or "no site"
    return values
