"""Which of an old primary's stranded commits can be merged, from their keys alone.

A message that was added and removed among them is left out of both commits. It still ties them: the
commit that removed it stands on the one that added it, and is parked with it. Whether what a commit
removed is still pending is for the primary to say, at the last moment.
"""

from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from mqtwin.schemas.control import CANARY, INTERNAL, MEMORY, MERGED, POLICIES

Key = tuple[str, str]
"""A destination, and a message's key."""

_IGNORED = (CANARY, MEMORY, MERGED, POLICIES)


@dataclass
class Commit:
    first: int
    last: int = 0
    kept: set[int] = field(default_factory=set)
    """The sequences that are left after compaction."""
    added: list[Key] = field(default_factory=list)
    stands_on: set[int] = field(default_factory=set)
    """The first sequences of the commits whose messages it removed."""
    obstacle: str = ""


def commits_of(events: Iterable[Mapping[str, Any]]) -> list[Commit]:
    commits: list[Commit] = []
    lives: dict[Key, list[tuple[Commit, int]]] = {}
    for event in events:
        kind, sequence, key = event["kind"], event["sequence"], (event["destination"], event["key"])
        if not commits or commits[-1].last:
            commits.append(Commit(sequence))
        commit = commits[-1]
        commit.last = sequence if event["commit_end"] else 0
        if kind == "update" or key[0].startswith(_IGNORED):  # an update counts a redelivery
            continue
        commit.kept.add(sequence)
        if kind == "add":
            commit.added += [key] if event["piece"] == 0 else []
            lives.setdefault(key, []).append((commit, sequence))
        elif kind == "remove" and key in lives:
            commit.stands_on.add(lives[key][0][0].first)
            lives[key].append((commit, sequence))
            for owner, own in lives.pop(key) if event["gone"] else []:
                owner.kept.remove(own)
        elif kind not in ("remove", "create"):
            commit.obstacle = f"a stranded {kind} is never merged"
        if key[0].startswith(INTERNAL):
            commit.obstacle = "it belongs to an XA transaction or a scheduled message"
    return commits


def reason_to_park(commit: Commit, seen: Container[Key], parked: Container[int]) -> str:
    """`seen` has what later epochs added, and `parked` the first sequences of parked commits."""
    if any(key in seen for key in commit.added if not key[0].startswith(INTERNAL)):
        return "a message that it added was sent again"
    if any(first in parked for first in commit.stands_on):
        return "it consumed a message of a parked commit"
    return commit.obstacle if commit.kept else ""
