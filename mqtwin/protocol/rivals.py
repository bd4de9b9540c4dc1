"""Prevents split brain: which old primaries may still serve at a promotion, and for how long.

A rival is an epoch whose primary has not been seen to be closed for good. If that site answers, it
is fenced. If it is silent, its lease must run out, and two things can renew a lease:

- Records in the Kafka log renew it only up to the seal. That source has run out one lease after
  the last such record was known to be in Kafka, by this command's clock or by the target's.
- Promises renew it only while every member gives them. That source has run out one lease after
  the target's last promise, provided that the target is a member and has withdrawn.

In doubt, these rules wait longer, or ask the operator to confirm that the old primary is stopped.
"""

from collections.abc import Mapping
from typing import NamedTuple

from mqtwin.protocol.faults import Fault
from mqtwin.protocol.ledger import Epoch, Ledger
from mqtwin.schemas.control import Role, SiteState
from mqtwin.schemas.positions import Position

# The margin allows for clocks that run at different rates, and for the broker to close its
# connectors.
_MARGIN = 1.05
_MARGIN_SECONDS = 1.0


class Elapsed(NamedTuple):
    """Lower bounds, in seconds, each measured by one monotonic clock."""

    since_seal: float = 0
    since_offset: Mapping[int, float] = {}
    """For some offsets, how long Kafka is known to have had the record there."""


class View(NamedTuple):
    """What a command knows of a group when it decides a step."""

    ledger: Ledger
    sites: Mapping[str, SiteState]
    """The sites that answer."""
    fault: Fault | None = None
    floor: Position = Position(0, 0)
    """The position up to which the history has been trimmed."""
    silent: tuple[str, ...] = ()
    closed: frozenset[int] = frozenset()
    """Epochs whose primaries an earlier view has shown to be closed for good."""
    elapsed: Elapsed = Elapsed()


def newest_epoch(view: View) -> int:
    """The newest epoch that any part knows of, even if Kafka has lost its seal."""
    known = (
        max(
            each.position.epoch,
            each.promised_epoch,
            each.newest_epoch - 1,
            each.successor_epoch or 0,
        )
        for each in view.sites.values()
    )
    return max(view.ledger.epoch.number, *known)


def is_closed(view: View, epoch: Epoch) -> bool:
    """True if the epoch's site can neither go on leading it, nor begin it."""
    state = view.sites.get(epoch.site)
    return epoch.number in view.closed or (
        state is not None
        and state.role in (Role.FENCED, Role.STANDBY)
        and (state.position.epoch >= epoch.number or state.newest_epoch > epoch.number)
    )


def rivals(view: View, to: str) -> list[Epoch]:
    """The rivals of the target, newest first.

    The search ends at an epoch that really began, as its promotion closed all earlier primaries.
    """
    found = []
    for number in range(newest_epoch(view), 0, -1):
        epoch = view.ledger.find(number)
        if epoch is None:  # any silent site may lead it, on unknown terms
            found += [Epoch(number, name, False, "", -1) for name in view.silent]
            break
        found.append(epoch)
        leader = view.sites.get(epoch.site)
        if epoch.head or epoch.terms_version or (leader is not None and leader.has_led(number)):
            break
    return [each for each in found if each.site != to and not is_closed(view, each)]


def silent_rivals(view: View, to: str) -> list[Epoch]:
    """The rivals that cannot be fenced. A site with a blank store may not be the old broker."""
    able = {name for name, state in view.sites.items() if state.role != Role.UNASSIGNED}
    return [each for each in rivals(view, to) if each.site not in able]


def why_unbounded(epoch: Epoch, to: str) -> str | None:
    """Why no wait would close an epoch's silent primary; None if its lease will."""
    if not epoch.lease_ms:
        return "it has no lease"
    if epoch.members is not None and to not in epoch.members:
        return f"its lease does not depend on site {to}, which is not a member of its epoch"
    return None


def with_margin(lease_ms: int) -> float:
    """The seconds to wait for a lease of this length to run out."""
    return lease_ms / 1000 * _MARGIN + _MARGIN_SECONDS if lease_ms else 0


def longest_lease_seconds(view: View, to: str) -> float:
    """The time that must lie between the target's last promise and its promotion."""
    return with_margin(max((each.lease_ms for each in silent_rivals(view, to)), default=0))


def seconds_to_outwait(view: View, to: str) -> float:
    """The time from this view until every silent rival's lease has run out."""
    since_promise = view.sites[to].last_promise_seconds
    waits = [0.0]
    for epoch in silent_rivals(view, to):
        passed = min(_since_last_renewal(view, epoch), since_promise)
        waits.append(with_margin(epoch.lease_ms) - passed)
    return max(waits)


def _since_last_renewal(view: View, epoch: Epoch) -> float:
    known = [view.elapsed.since_seal]
    if epoch.members is not None and not (epoch.fault or view.fault):  # no record was missed
        later = (each for each in view.ledger.epochs if each.number >= epoch.number)
        known += [view.elapsed.since_offset.get(each.renewed_offset, 0) for each in later]
    return max(known)
