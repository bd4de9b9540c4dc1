"""Compares the brokers' own settings, to find where a promoted site would behave differently."""

from collections.abc import Iterator, Mapping

from mqtwin.monitor.findings import Finding, Level
from mqtwin.schemas.control import Facts, SiteState

_OPAQUE = "(cannot be copied)"
_IN_MEMORY_RECOVERY_POLICIES = tuple(
    f".{kind}SubscriptionRecoveryPolicy"
    for kind in ("FixedCount", "FixedSized", "LastImage", "Timed")
)


def check_brokers(
    primary: str, facts: Mapping[str, Facts], states: Mapping[str, SiteState]
) -> Iterator[Finding]:
    """Compare each site with `primary`. Before `enable`, any site can serve as that reference."""
    in_force = facts[primary].group_policies or facts[primary].policies
    for name, own in facts.items():
        found = [
            *_configuration(primary, facts[primary], name, own),
            *_policies(primary, in_force, name, own, states[name].vitals.policy_trouble),
        ]
        yield from (Finding(level, f"settings of {name}", text) for level, text in found)
        if not found and name != primary:
            yield Finding(Level.OK, f"settings of {name}", f"the same as those of {primary}")
    for text in _not_replicated(in_force, facts[primary], states):
        yield Finding(Level.WARNING, "not replicated", text)


def _configuration(
    primary: str, theirs: Facts, name: str, own: Facts
) -> Iterator[tuple[Level, str]]:
    their_values, own_values = theirs.configuration.texts(), own.configuration.texts()
    for key in _differing_keys(their_values, own_values):
        values = f"{own_values[key]!r}, and {their_values[key]!r} on {primary}"
        is_fatal = key == "schedulerSupport" and theirs.configuration.scheduler_support
        yield Level.FAILED if is_fatal else Level.WARNING, f"{key} is {values}"
    if own.traits.checks_bridge_duplicates:
        text = (
            "auditNetworkProducers and checkDuplicateMessagesOnDuplex can take a bridge's message "
            "for a repeat, and lose it; turn them off"
        )
        yield Level.WARNING, text
    their_name, own_name = theirs.traits.broker_name, own.traits.broker_name
    if (theirs.traits.bridged or own.traits.bridged) and own_name != their_name:
        text = (
            f"brokerName is {own_name!r}, and {their_name!r} on {primary}. A network bridge names "
            f"its durable subscriptions after it, so give site {name} the same one"
        )
        yield Level.FAILED, text


def _policies(
    primary: str, in_force: Mapping[str, str], name: str, own: Facts, trouble: str | None
) -> Iterator[tuple[Level, str]]:
    if trouble:
        yield Level.FAILED, f"it cannot use the group's policies, as {trouble}"
    elif differing := _differing_keys(in_force, own.policies):
        if name == primary:
            outcome = "it uses the group's policies, which changed after that XML did"
        elif own.traits.xml_is_newer:
            outcome = "it was edited last, so its policies take effect when the site is promoted"
        else:
            outcome = f"once promoted, it uses those of {primary}"
        paths = ", ".join(differing[:3]) + (", ..." if len(differing) > 3 else "")
        yield Level.WARNING, f"its XML differs in {paths}; {outcome}"


def _not_replicated(
    in_force: Mapping[str, str], primary: Facts, states: Mapping[str, SiteState]
) -> Iterator[str]:
    if blobs := max(state.blob_destination for state in states.values()):
        yield (
            f"{blobs} has had blob messages. Only their addresses replicate, so keep their content "
            "on a server that every site's clients can reach"
        )
    if primary.traits.schedules_in_memory:
        yield "scheduled messages are kept in memory only; use KahaDB's job store"
    for path, value in sorted(in_force.items()):
        if value == _OPAQUE:
            yield f"{path} is no JavaBean, so keep it the same in every site's XML"
        elif value.endswith(_IN_MEMORY_RECOVERY_POLICIES):
            yield f"{path} keeps messages in memory, which a restart or a change of primary empties"


def _differing_keys(one: Mapping[str, str], other: Mapping[str, str]) -> list[str]:
    return sorted(key for key in {*one, *other} if one.get(key) != other.get(key))
