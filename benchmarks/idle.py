"""What a pipeline with no traffic costs: each part's share of a core, and what it writes."""

import time

from benchmarks.load import traffic
from benchmarks.peaks import cpu_seconds
from tests.rig.clients import Jms
from tests.rig.pair import Pair

SETTLE_SECONDS = 30
SECONDS = 30


def measure(pair: Pair, jms: Jms) -> dict[str, object]:
    traffic(jms, pair.url(), "send", "orders", 8000)
    pair.wait()
    time.sleep(SETTLE_SECONDS)
    used, files = _cpu_seconds(pair), set(pair.layout.folder.rglob("*"))
    time.sleep(SECONDS)
    shares = {part: (now - used[part]) / SECONDS for part, now in _cpu_seconds(pair).items()}
    return {
        "percent_of_a_core": {part: round(share * 100, 1) for part, share in shares.items()},
        "new_files": len(set(pair.layout.folder.rglob("*")) - files),
    }


def _cpu_seconds(pair: Pair) -> dict[str, float]:
    return {part: cpu_seconds(process) for part, process in pair.sandbox.processes.items()}
