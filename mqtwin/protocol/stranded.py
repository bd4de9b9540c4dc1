"""Decides which of an old primary's stranded commits `rejoin` can merge, from their keys alone.

A message that one stranded commit added and another removed is left out of both. The message still
ties the two together: the commit that removed it depends on the one that added it, and is parked
with it. Only the primary can decide, as it merges, whether a removed message is still pending.
"""

from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from mqtwin.schemas.control import BRIDGED, CANARY, INTERNAL, MEMORY, MERGED, POLICIES

Key = tuple[str, str]
"""A destination, and a message's key."""

_IGNORED = (CANARY, MEMORY, MERGED, POLICIES)


@dataclass
class Commit:
    first: int
    last: int = 0
    """The sequence of the commit's last event; 0 while its end has not been read."""
    kept: set[int] = field(default_factory=set)
    """The sequences that are left after compaction."""
    added: list[Key] = field(default_factory=list)
    stands_on: set[int] = field(default_factory=set)
    """The first sequences of the commits whose messages it removed."""
    obstacle: str | None = None
    """Why the commit can never be merged, if so."""
    note: Key | None = None
    """The note of the commit's message, if that came over an exact bridge."""

    def has_come_again(self, added_since: Container[Key]) -> bool:
        """True if the bridge has sent the message to the new primary, which needs no other copy."""
        return self.note is not None and self.note in added_since


def commits_of(events: Iterable[Mapping[str, Any]]) -> list[Commit]:
    """Group events into commits, and compact them."""
    commits: list[Commit] = []
    lifetimes: dict[Key, list[tuple[Commit, int]]] = {}
    for event in events:
        kind, sequence, key = event["kind"], event["sequence"], (event["destination"], event["key"])
        if not commits or commits[-1].last:
            commits.append(Commit(sequence))
        commit = commits[-1]
        commit.last = sequence if event["commit_end"] else 0
        if kind == "update" or key[0].startswith(_IGNORED):  # an update counts a redelivery
            continue
        if key[0] == BRIDGED:  # the new primary removes old notes by itself
            if kind == "add":
                commit.kept.add(sequence)
                commit.added.append(key)
                commit.note = key
            continue
        commit.kept.add(sequence)
        if kind == "add":
            commit.added += [key] if event["piece"] == 0 else []
            lifetimes.setdefault(key, []).append((commit, sequence))
        elif kind == "remove" and key in lifetimes:
            commit.stands_on.add(lifetimes[key][0][0].first)
            lifetimes[key].append((commit, sequence))
            for owner, own in lifetimes.pop(key) if event["gone"] else []:
                owner.kept.remove(own)
        elif kind not in ("remove", "create"):
            commit.obstacle = f"a stranded {kind} is never merged"
        if key[0].startswith(INTERNAL):
            commit.obstacle = "it belongs to an XA transaction or a scheduled message"
    return commits


def reason_to_park(
    commit: Commit, added_since: Container[Key], parked: Container[int]
) -> str | None:
    """Why a commit must be parked and not merged, if it must.

    `added_since` has the keys that later epochs added, and `parked` the first sequence of
    each commit so far that is parked, or that has come again.
    """
    if any(key in added_since for key in commit.added if not key[0].startswith(INTERNAL)):
        return "a message that it added was sent again"
    if any(first in parked for first in commit.stands_on):
        return "it consumed a message of a parked commit"
    return commit.obstacle if commit.kept else None
