"""`upkeep.json`: what the last maintenance of a group found, for `status` to report."""

import json
from dataclasses import dataclass, field
from typing import Any

from mqtwin.connectors.delta.storage import Folder
from mqtwin.schemas.durations import describe_time
from mqtwin.schemas.errors import Problem

_FILE = "upkeep.json"


@dataclass(frozen=True)
class LastMaintenance:
    """Times are in milliseconds, and 0 means never."""

    time: int = 0
    trouble: Problem | None = None
    """Why the last maintenance failed, or did not trim."""
    troubled_since: int = 0
    """The time of the first maintenance in the present run of failures."""
    damage: Problem | None = None
    """A file of the table that is damaged, and that compact cannot rebuild from Kafka."""
    reseed_deadlines: dict[str, int] = field(default_factory=dict)
    """Each site that delays trimming, and the time after which trimming goes on without it."""

    def save(self, folder: Folder) -> None:
        stored = {
            "time": self.time,
            **_stored_problem("trouble", self.trouble),
            "troubled_since": self.troubled_since,
            **_stored_problem("damage", self.damage),
            "holds": self.reseed_deadlines,
        }
        folder.write(_FILE, json.dumps(stored).encode())


def read_last_maintenance(folder: Folder) -> LastMaintenance:
    """A file that is missing or damaged reads as if maintenance had never run."""
    try:
        stored = json.loads(folder.read(_FILE) or b"")
        return LastMaintenance(
            time=stored["time"],
            trouble=_problem_in(stored, "trouble"),
            troubled_since=stored.get("troubled_since", 0),
            damage=_problem_in(stored, "damage"),
            reseed_deadlines=stored.get("holds", {}),
        )
    except (ValueError, TypeError, KeyError):
        return LastMaintenance()


def reseed_warning(site: str, deadline_ms: int) -> Problem:
    return Problem(
        f"site {site} holds trimming back, and needs a reseed after {describe_time(deadline_ms)}",
        next_step="bring it back before then",
    )


def _stored_problem(key: str, problem: Problem | None) -> dict[str, str | None]:
    if problem is None:
        return {key: None}
    return {key: problem.reason, f"{key}_next_step": problem.next_step}


def _problem_in(stored: dict[str, Any], key: str) -> Problem | None:
    return Problem(stored[key], stored.get(f"{key}_next_step")) if stored.get(key) else None
