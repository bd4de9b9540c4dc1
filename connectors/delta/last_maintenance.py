"""What a group's last maintenance found, in `storage`, for `status` to tell."""

import json
from dataclasses import asdict, dataclass, field

from mqtwin.connectors.delta.storage import Folder
from mqtwin.schemas.durations import describe_time

_FILE = "upkeep.json"


@dataclass(frozen=True)
class Upkeep:
    time: int = 0
    trouble: str = ""
    troubled_since: int = 0
    damage: str = ""
    """A file of the table that is damaged, with what happens next."""
    unreadable: str = ""
    """The last file that could not be decoded, though it has its size and its end."""
    holds: dict[str, int] = field(default_factory=dict)
    """Each site that holds trimming back, and the time at which it no longer will."""

    def save(self, folder: Folder) -> None:
        folder.write(_FILE, json.dumps(asdict(self)).encode())


def last_upkeep(folder: Folder) -> Upkeep:
    try:
        return Upkeep(**json.loads(folder.read(_FILE) or b""))
    except (ValueError, TypeError):
        return Upkeep()


def describe_hold(site: str, deadline: int) -> str:
    return (
        f"site {site} holds trimming back, and needs a reseed after {describe_time(deadline)}; "
        "bring it back before then"
    )
