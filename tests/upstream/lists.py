"""The two checked-in lists: the classes to run, and the differences that are accepted."""

import re
import tomllib
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).parent
JDBC = "jdbc"
"""The area whose classes get a database."""
_OTHER_STORES = {False: r"\bJDBC\b|\bMEM\b", True: r"\bKahaDB\b|\bMEM\b"}


@dataclass(frozen=True)
class UpstreamClass:
    area: str
    name: str
    """Without `org.apache.activemq.`."""
    left_out: str
    """A pattern of the tests that are not run."""


@dataclass(frozen=True)
class Accepted:
    class_name: str
    tests: str
    """A test's name, in which * stands for any text."""
    reason: str

    def covers(self, class_name: str, test: str) -> bool:
        pattern = ".*".join(map(re.escape, self.tests.split("*")))
        return class_name == self.class_name and re.fullmatch(pattern, test) is not None


def read_classes() -> list[UpstreamClass]:
    lines = (HERE / "classes.txt").read_text(encoding="utf-8").splitlines()
    rows = [line.split() for line in lines if line and not line.startswith("#")]
    return [
        UpstreamClass(area, name, "|".join([_OTHER_STORES[area == JDBC], *out]))
        for area, name, *out in rows
    ]


def read_accepted() -> list[Accepted]:
    listed = tomllib.loads((HERE / "accepted.toml").read_text(encoding="utf-8"))
    return [
        Accepted(*tests.split(" ", 1), entry["reason"])
        for entry in listed.get("difference", [])
        for tests in entry["tests"]
    ]
