"""Judges what clients saw. It knows the promises, and imports nothing of the product.

A *copy* is one message at one place: a queue, or a durable subscription. Each place has one
producer and one consumer. A piece of work is *certain* if its client saw it commit and no disaster
can have taken it back. Other work that was not rolled back may have happened, but only whole.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from itertools import pairwise

KINDS = ("lost", "doubled", "reordered", "resurrected", "half-committed")
DONE, IN_DOUBT, UNDONE = "done", "in doubt", "undone"


@dataclass(eq=False)
class Work:
    """One transaction, or one send outside any. A copy is (place, "id checksum")."""

    site: str
    begun: float
    ended: float = float("inf")
    outcome: str = UNDONE
    adds: list = field(default_factory=list)
    removes: list = field(default_factory=list)
    synchronous: bool = False
    """Its answer promised that it, and so all before it, would survive a disaster."""
    ordered: bool = True
    is_one_connections: bool = True
    """False for work that one site may have begun, and another ended."""


@dataclass
class Disaster:
    """From the loss of a primary until it has rejoined."""

    site: str
    begun: float
    ended: float = float("inf")


@dataclass
class Change:
    """A change of primary, from a moment at which its target did not serve yet."""

    to: str
    begun: float
    silence: float = 0
    """If a watcher began it: for how many seconds before that `old` must have served nobody."""
    old: str = ""


@dataclass
class Record:
    works: list = field(default_factory=list)
    disasters: list = field(default_factory=list)
    parked: list = field(default_factory=list)
    """The ids that a rejoin has set aside."""
    changes: list = field(default_factory=list)


def check(record):
    """Each kind of fault, with the copies that show it. All places must have been emptied."""
    works = sorted(record.works, key=lambda work: work.begun)
    exposed = find_exposed(record)
    certain = {work for work in works if work.outcome == DONE} - exposed
    possible = [work for work in works if work.outcome != UNDONE]
    origins = {copy: work for work in possible for copy in work.adds}
    takers = defaultdict(list)
    for work in possible:
        for copy in work.removes:
            takers[copy].append(work)
    happened = _with_causes(certain, origins)
    parked, found = set(record.parked), {kind: [] for kind in KINDS}

    def missing(work):
        return [c for c in work.adds if not takers[c] and c[1].split()[0] not in parked]

    for work in possible:
        if work.outcome == DONE or work in happened:
            absent = missing(work)
            found["lost" if len(absent) == len(work.adds) else "half-committed"] += absent
            taken = [copy for copy in work.adds if takers[copy]]
            found["half-committed"] += [c for c in taken if all(map(missing, takers[c]))]

    gone = {}
    for work in works:
        for copy in work.removes:
            if copy not in origins:
                found["resurrected"].append(copy)
            elif copy in gone and (
                work in happened or (gone[copy] in certain and work not in exposed)
            ):
                found["doubled" if gone[copy].site == work.site else "resurrected"].append(copy)
            elif work in happened:
                gone[copy] = work

    found["reordered"] = _overtaken(works, certain)
    return found


def check_roles(record):
    """The changes after which two sites served, and those that replaced a primary that served."""
    done = [work for work in record.works if work.outcome == DONE and work.is_one_connections]
    changes = sorted(record.changes, key=lambda change: change.begun)
    found = {"split brain": [], "false failover": []}
    for change, until in zip(
        changes, [*(c.begun for c in changes[1:]), float("inf")], strict=False
    ):
        during = [work for work in done if change.begun < work.begun and work.ended < until]
        opened = min(
            (work.ended for work in during if work.site == change.to), default=float("inf")
        )
        if any(work.site != change.to and work.begun > opened for work in during):
            found["split brain"].append((change.to, change.begun))
        # A primary that returns in the last second, as the seal is written, may be replaced.
        since, last = change.begun - change.silence, change.begun - 1
        if any(w.site == change.old and since < w.begun and w.ended < last for w in done):
            found["false failover"].append((change.to, change.begun))
    return found


def find_exposed(record):
    """What an old primary did that no synchronous answer shows to have been safe."""
    proofs = [work for work in record.works if work.synchronous and work.outcome == DONE]
    exposed = set()
    for disaster in record.disasters:
        in_time = (
            proof.begun
            for proof in proofs
            if proof.ended < (disaster.ended if proof.site == disaster.site else disaster.begun)
        )
        horizon = max(in_time, default=float("-inf"))
        exposed |= {
            work
            for work in record.works
            if work.site == disaster.site and work.ended > horizon and work.begun < disaster.ended
        }
    return exposed - set(proofs)


def _with_causes(certain, origins):
    """Work has happened if a message of its own was taken by work that has."""
    happened, unread = set(certain), list(certain)
    while unread:
        causes = {origins[copy] for copy in unread.pop().removes if copy in origins} - happened
        happened |= causes
        unread += causes
    return happened


def _overtaken(works, certain):
    """By first delivery, as a message that is given back may come again after newer ones."""
    sent = [copy for work in works if work in certain and work.ordered for copy in work.adds]
    ranks, taken = {copy: rank for rank, copy in enumerate(sent)}, defaultdict(dict)
    for work in works:
        for copy in work.removes:
            if copy in ranks:
                taken[copy[0]].setdefault(copy)
    return [b for place in taken.values() for a, b in pairwise(place) if ranks[a] > ranks[b]]
