"""Sets a class's tests with the plugin against the same on a stock broker."""

import enum
import time
from dataclasses import dataclass

from tests.upstream.jvm import Jvms
from tests.upstream.lists import UpstreamClass
from tests.upstream.outcomes import ClassOutcome, Outcome


class Verdict(enum.Enum):
    SAME = "same"
    DIFFERS = "differ"
    FLAKY = "flaky"
    REFUSED = "refused"
    NO_PLUGIN = "no plugin"
    FAILS_ON_STOCK = "fail on stock"


COMPARED = (Verdict.SAME, Verdict.DIFFERS, Verdict.FLAKY)


@dataclass(frozen=True)
class Finding:
    test: str
    verdict: Verdict
    detail: str = ""


@dataclass(frozen=True)
class Comparison:
    tested: UpstreamClass
    findings: list[Finding]
    plugin_seconds: float
    stock_trouble: str
    """Why some of the class's tests have no result on stock."""

    def count(self, *verdicts: Verdict) -> int:
        return sum(finding.verdict in verdicts for finding in self.findings)


def compare(jvms: Jvms, tested: UpstreamClass) -> Comparison:
    """Only what fails with the plugin is run on a stock broker.

    A test that differs is run once more in both arms, and is flaky unless it differs again.
    """
    began = time.monotonic()
    plugin = jvms.run(tested, "plugin")
    seconds = time.monotonic() - began
    stock = ClassOutcome({test: Outcome() for test in plugin.tests})
    failed = [test for test, its in plugin.tests.items() if its.failure and not its.refused_setting]
    if plugin.outside_tests.failure:
        stock = jvms.run(tested, "stock")
    elif failed:
        some = jvms.run(tested, "stock", failed)
        stock.tests |= {test: some.of(test) for test in failed}
    found = {test: _judge(test, stock.of(test), plugin.of(test)) for test in stock.tests}
    if suspects := [test for test in found if found[test].verdict is Verdict.DIFFERS]:
        stock_again = jvms.run(tested, "stock", suspects)
        plugin_again = jvms.run(tested, "plugin", suspects)
        for test in suspects:
            again = _judge(test, stock_again.of(test), plugin_again.of(test))
            if again.verdict is Verdict.FAILS_ON_STOCK:
                again = Finding(test, Verdict.FLAKY, f"also on stock: {again.detail}")
            elif again.verdict is Verdict.SAME and test in plugin.tests:
                again = Finding(test, Verdict.FLAKY, found[test].detail)
            found[test] = again
    return Comparison(tested, list(found.values()), seconds, stock.outside_tests.failure)


def _judge(test: str, stock: Outcome, plugin: Outcome) -> Finding:
    if stock.failure:
        return Finding(test, Verdict.FAILS_ON_STOCK, stock.failure)
    if plugin.refused_setting:
        return Finding(test, Verdict.REFUSED, plugin.refused_setting)
    if plugin.failure:
        start = f" (a broker did not start: {plugin.start_failure})" if plugin.start_failure else ""
        return Finding(test, Verdict.DIFFERS, plugin.failure + start)
    return Finding(test, Verdict.SAME if plugin.had_primary else Verdict.NO_PLUGIN)
