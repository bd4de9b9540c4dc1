"""Each part's time and peak memory on a backlog, and on one that is ten times as long."""

import time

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
        **{
            kind: {part: (a[part], b[part], round(b[part] / a[part], 2)) for part in a}
            for kind, a, b in zip(("peak_mebibytes", "seconds"), short, long, strict=True)
        },
    }


def _work_off(pair: Pair, jms: Jms, backlog: int) -> tuple[dict[str, float], dict[str, float]]:
    """Every process is new, and each stage starts when the one before it has finished."""
    pair.kill(*JOBS)
    traffic(jms, pair.url(), "send", "backlog", backlog)
    pair.kill(*SITES)
    ends = {"capture": pair.await_capture, "compact": pair.await_delta}
    seconds = {}
    with Peaks(pair.sandbox) as peaks:
        pair.start(*SITES)
        for job in JOBS:
            pair.start(job)
            started = time.monotonic()
            ends.get(job, lambda: pair.wait(900))()
            seconds[job] = round(time.monotonic() - started, 1)
    return dict(peaks.mebibytes), seconds
