"""A seed and a verify of many pending messages, and of ten times as many, beside a busy client.

Each seed goes to an empty standby, as in `mqtwin enable`. The client, which works beside a reseed,
sends and consumes transactions of 100 as fast as it can, on a queue of its own.
"""

import shutil
import threading
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from benchmarks.load import traffic
from benchmarks.peaks import Peaks, cpu_seconds
from mqtwin.connectors.settings_file import load_settings
from mqtwin.monitor.verify import verify
from mqtwin.operations.reseed import reseed
from mqtwin.sandbox.layout import GROUP, SITES
from tests.rig.clients import Jms
from tests.rig.pair import Pair
from tests.rig.written import maintain_group

SIZES = (100_000, 1_000_000)
BUSY_SECONDS = 15


def measure(pair: Pair, jms: Jms) -> dict[str, object]:
    def seed() -> None:
        reseed(pair.settings, GROUP)
        pair.wait(3600)

    def compare() -> None:
        if not all(each.is_equal for each in verify(pair.settings, GROUP, 3600)):
            raise AssertionError("the standby differs")

    results: dict[str, object] = {}
    held = 0
    for size in SIZES:
        maintain_group(load_settings(pair.settings_plus(maintain={"keep_history": "0s"})), GROUP)
        pair.kill("capture")  # the seed gives up what it would have shipped
        traffic(jms, pair.url(), "send", "pending", size - held)
        held = size
        pair.kill(*SITES)
        shutil.rmtree(pair.store_of(pair.standby))
        pair.start(*SITES)
        reseed(pair.settings, GROUP)
        with Peaks(pair.sandbox) as peaks:
            started, before = time.monotonic(), _processor_seconds(pair)
            pair.start("capture")
            pair.wait(3600)
            seeded, used = time.monotonic(), _processor_seconds(pair) - before
            compare()
        results[str(size)] = {
            "seed_seconds": round(seeded - started, 1),
            "verify_seconds": round(time.monotonic() - seeded, 1),
            "seed_processor_seconds": dict(used),
            "peak_mebibytes": dict(peaks.mebibytes),
        }
        if size == SIZES[0]:
            _rate_beside(pair, jms, lambda: time.sleep(BUSY_SECONDS))
            alone = _rate_beside(pair, jms, lambda: time.sleep(BUSY_SECONDS))
            results["client_per_second"] = round(alone)
            results["client_ratio_in_seed"] = round(_rate_beside(pair, jms, seed) / alone, 2)
            results["client_ratio_in_verify"] = round(_rate_beside(pair, jms, compare) / alone, 2)
    return results


def _processor_seconds(pair: Pair) -> Counter[str]:
    parts = pair.sandbox.processes.items()
    return Counter({name: round(cpu_seconds(process)) for name, process in parts})


def _rate_beside(pair: Pair, jms: Jms, work: Callable[[], None]) -> float:
    done = threading.Event()

    def client() -> float:
        started, count = time.monotonic(), 0
        with jms.connect(pair.url(), transacted=True) as connection:
            while not done.is_set():
                for op in ("send", "receive"):
                    connection.call(op, destination="busy", count=100, batch=100, detail="none")
                count += 100
        return count / (time.monotonic() - started)

    with ThreadPoolExecutor(1) as pool:
        rate = pool.submit(client)
        try:
            work()
        finally:
            done.set()
    pair.wait(3600)
    return rate.result()
