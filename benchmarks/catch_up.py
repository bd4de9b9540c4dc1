"""A standby that has missed a long history: replay, against applying every event from Kafka.

All is sent before any is consumed, so no pair meets in one of Spark's micro-batches. Both ways
start from the same store, in a broker that has just started.
"""

import shutil
import time
from collections.abc import Callable

from benchmarks.load import traffic
from mqtwin.jobs.applying.catch_up import catch_up
from mqtwin.jobs.replay import replay
from mqtwin.runtime.lifecycle import Run
from mqtwin.sandbox.layout import GROUP
from tests.rig.clients import Jms
from tests.rig.pair import Pair

MESSAGES = 200_000
CONSUMED = 190_000


def measure(pair: Pair, jms: Jms) -> dict[str, object]:
    pair.kill("replay", pair.standby)
    store, saved = pair.store_of(pair.standby), pair.layout.folder / "saved"
    shutil.copytree(store, saved)
    traffic(jms, pair.url(), "send", "missed", MESSAGES)
    pair.await_delta()
    traffic(jms, pair.url(), "receive", "missed", CONSUMED, clients=1)
    pair.await_delta()
    ledger = pair.ledger()
    pair.kill("compact")

    def every_event() -> None:
        with pair.site(pair.standby) as site, pair.log() as log:
            catch_up(site, log, None, ledger)

    def compacted() -> None:
        replay(Run(pair.settings, [GROUP], pair.standby, once=True))

    def timed(work: Callable[[], None]) -> float:
        shutil.rmtree(store)
        shutil.copytree(saved, store)
        pair.start(pair.standby)
        started = time.monotonic()
        work()
        seconds = time.monotonic() - started
        with pair.site(pair.standby) as site:
            if site.depths()["queue://missed"] != MESSAGES - CONSUMED:
                raise AssertionError(f"the standby holds {site.depths()}")
        pair.kill(pair.standby)
        return seconds

    slow, fast = timed(every_event), timed(compacted)
    return {
        "every_event_seconds": round(slow, 2),
        "replay_seconds": round(fast, 2),
        "ratio": round(slow / fast, 1),
    }
