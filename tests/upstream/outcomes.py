"""How each test of a class ended, from the events that its JVM wrote."""

import re
from dataclasses import dataclass, field

# The refusals of docs/brokers.md, "What is refused". Any other one is a failure.
_REFUSED_ON_PURPOSE = {
    "a journalDiskSyncStrategy other than always": "needs journalDiskSyncStrategy",
    "ignoreMissingJournalfiles": "needs ignoreMissingJournalfiles",
    "a storeOpenWireVersion other than 11 or 12": "needs a storeOpenWireVersion",
    "another job store": "cannot replicate the scheduler store",
    "XA transactions prepared without the plugin": "prepared without mqtwin",
    "mKahaDB with perDestination": "cannot replicate perDestination",
    "mKahaDB with no filter for the rest": "needs a journal for every destination",
    "mKahaDB that purges recovered XA transactions": "needs mKahaDB without",
    "mKahaDB that has lost the plugin's journal": "lacks the site's state",
}


@dataclass
class Outcome:
    failure: str = ""
    had_primary: bool = False
    start_failure: str = ""
    """Why a broker with the plugin did not start."""

    @property
    def refused_setting(self) -> str:
        for setting, words in _REFUSED_ON_PURPOSE.items():
            if re.search(f"Refusal: .*{words}", self.start_failure):
                return setting
        return ""


@dataclass
class ClassOutcome:
    tests: dict[str, Outcome] = field(default_factory=dict)
    outside_tests: Outcome = field(default_factory=Outcome)

    def of(self, test: str) -> Outcome:
        """A test that was never reached has failed."""
        cause = self.outside_tests
        return self.tests.get(test) or Outcome(
            f"did not run: {cause.failure}", start_failure=cause.start_failure
        )

    @property
    def has_failure(self) -> bool:
        return any(each.failure for each in [self.outside_tests, *self.tests.values()])


def read_events(events: str) -> ClassOutcome:
    """Tests of one name count as one, which passes if all do."""
    result = ClassOutcome()
    current = result.outside_tests
    primaries: set[str] = set()
    for kind, subject, detail in (line.split("\t") for line in events.splitlines()):
        match kind:
            case "started":
                current = result.tests.setdefault(subject, Outcome())
                current.had_primary |= bool(primaries)
            case "finished":
                current = result.outside_tests
            case "failed":
                failed = result.tests.get(subject, result.outside_tests)
                failed.failure = failed.failure or detail
            case "primary":
                primaries.add(subject)
                current.had_primary = True
            case "stopped":
                primaries.discard(subject)
            case "unstarted":
                current.start_failure = current.start_failure or detail
            case "cut-off":
                current.failure = current.failure or detail
                result.outside_tests.failure = detail
    return result
