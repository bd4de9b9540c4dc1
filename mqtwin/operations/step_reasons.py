"""Puts into words, for the debug log, why a change of primary takes each step.

`protocol/failover_steps.py` makes the decisions. Nothing here influences them.
"""

from typing import assert_never

from mqtwin.protocol import rivals
from mqtwin.protocol.failover_steps import Action, Intent, Step
from mqtwin.protocol.rivals import View


def describe_view(view: View) -> str:
    """The facts from which the next step is chosen."""
    epoch = view.ledger.epoch
    facts = [f"Kafka names site {epoch.site} for epoch {epoch.number}, cut {view.ledger.cut}"]
    for name, state in view.sites.items():
        clients = "open" if state.serving else "closed"
        facts.append(f"site {name} is {state.role} at {state.position} and {clients} to clients")
    facts += [f"site {name} does not answer" for name in view.silent]
    if view.fault:
        facts.append(f"the group is halted ({view.fault})")
    return "; ".join(facts)


def reason_for(step: Step, intent: Intent, view: View) -> str:
    """`step` must be what `next_step` chose for this intent and view."""
    state, ledger = view.sites[step.site], view.ledger
    epoch = ledger.epoch
    match step.action:
        case Action.FENCE:
            return f"the site still answers as the primary of epoch {epoch.number}"
        case Action.DRAIN:
            return f"the site has commits up to {state.position}, and Kafka only to {ledger.cut}"
        case Action.SEAL:
            return _reason_to_seal(view)
        case Action.NOTIFY:
            return f"the site has not learned that its epoch {state.position.epoch} is sealed"
        case Action.WITHDRAW if step.site == intent.to:
            return f"the site's promises could renew the lease of {_silent_rivals(view, intent)}"
        case Action.WITHDRAW:
            return "an earlier seal named the site, which could otherwise still be promoted"
        case Action.STAND_DOWN if step.site == intent.to:
            return "the site is fenced, and only a standby can be promoted"
        case Action.STAND_DOWN:
            return "Kafka has all of the old primary's commits, so that site needs no seed"
        case Action.CATCH_UP:
            return f"the site is at {state.position}, before the start of epoch {epoch.number}"
        case Action.OUTWAIT:
            seconds = rivals.seconds_to_outwait(view, intent.to)
            return f"the lease of {_silent_rivals(view, intent)} may last {seconds:.1f} s more"
        case Action.PROMOTE:
            return f"the site is at the cut, {state.position}, and {_reason_is_safe(view, intent)}"
        case Action.OPEN:
            return f"the site is the primary of epoch {epoch.number}, but is closed to clients"
        case _:
            assert_never(step.action)


def _reason_to_seal(view: View) -> str:
    epoch, cut = view.ledger.epoch, view.ledger.cut
    old = view.sites.get(epoch.site)
    if old is None or not old.has_led(epoch.number):
        return f"site {epoch.site} does not answer as the primary, so its epoch ends at {cut}"
    if old.position > cut:
        return f"--accept-data-loss strands site {epoch.site}'s commits after {cut}"
    return f"site {epoch.site} is fenced, and Kafka has all of its commits"


def _reason_is_safe(view: View, intent: Intent) -> str:
    if not rivals.silent_rivals(view, intent.to):
        return "no other site can still serve"
    if intent.old_primary_is_stopped:
        return f"--old-primary-is-stopped skips the wait for {_silent_rivals(view, intent)}"
    return f"the lease of {_silent_rivals(view, intent)} has ended"


def _silent_rivals(view: View, intent: Intent) -> str:
    names = dict.fromkeys(each.site for each in rivals.silent_rivals(view, intent.to))
    return f"site {' and '.join(names)}"
