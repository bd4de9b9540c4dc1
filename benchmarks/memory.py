"""Each part's peak memory while it works off a backlog, and one that is ten times as long."""

from benchmarks.load import traffic
from benchmarks.peaks import Peaks
from mqtwin.sandbox.layout import JOBS, SITES
from tests.rig.clients import Jms
from tests.rig.pair import Pair

BACKLOGS = (50_000, 500_000)


def measure(pair: Pair, jms: Jms) -> dict[str, object]:
    short, long = (_work_off(pair, jms, backlog) for backlog in BACKLOGS)
    return {
        "backlogs": BACKLOGS,
        "peak_mebibytes": {part: (short[part], long[part]) for part in short},
        "ratio": {part: round(long[part] / short[part], 2) for part in short},
    }


def _work_off(pair: Pair, jms: Jms, backlog: int) -> dict[str, int]:
    """Every process is new, and each stage starts when the one before it has finished."""
    pair.kill(*JOBS)
    traffic(jms, pair.url(), "send", "backlog", backlog)
    pair.kill(*SITES)
    with Peaks(pair.sandbox) as peaks:
        pair.start(*SITES, "capture")
        pair.await_capture()
        pair.start("compact")
        pair.await_delta()
        pair.start("replay")
        pair.wait(900)
    return dict(peaks.mebibytes)
