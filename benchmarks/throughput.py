"""The rate at which messages reach the standby, against a stock broker that only takes them."""

import time

from benchmarks.load import traffic
from benchmarks.peaks import Peaks
from tests.rig.clients import Jms
from tests.rig.pair import Pair
from tests.rig.stock import Broker

WARM_UP = 80_000
MESSAGES = 200_000


def measure(pair: Pair, jms: Jms) -> dict[str, object]:
    with Broker(pair.layout.folder / "stock").running() as stock:
        traffic(jms, stock.url, "send", "orders", WARM_UP)
        started = time.monotonic()
        traffic(jms, stock.url, "send", "orders", MESSAGES)
        alone = MESSAGES / (time.monotonic() - started)
    with Peaks(pair.sandbox) as peaks:
        traffic(jms, pair.url(), "send", "orders", WARM_UP)
        pair.wait()
        started = time.monotonic()
        traffic(jms, pair.url(), "send", "orders", MESSAGES)
        sent = time.monotonic()
        pair.wait()
        whole_way = MESSAGES / (time.monotonic() - started)
    return {
        "stock_per_second": round(alone),
        "whole_way_per_second": round(whole_way),
        "ratio": round(whole_way / alone, 3),
        "primary_per_second": round(MESSAGES / (sent - started)),
        "peak_mebibytes": dict(peaks.mebibytes),
    }
