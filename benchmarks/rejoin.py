"""A rejoin with 100 stranded commits, beside few and many pending messages, against a reseed."""

import time
from collections.abc import Callable

from benchmarks.load import traffic
from mqtwin.operations.rejoin import rejoin
from mqtwin.operations.reseed import reseed
from mqtwin.sandbox.layout import GROUP
from tests.rig.clients import Jms
from tests.rig.pair import Pair

PENDING = (0, 2000, 200_000)
"""The first warms up."""
STRANDED = 50


def measure(pair: Pair, jms: Jms) -> dict[str, object]:
    def until_caught_up(command: Callable[[], object]) -> float:
        started = time.monotonic()
        command()
        pair.wait(3600)
        return round(time.monotonic() - started, 1)

    seconds: dict[str, float] = {}
    held = 0
    for size in PENDING:
        traffic(jms, pair.url(), "send", "pending", size - held)
        held = size
        _strand(pair, jms)
        seconds[f"rejoin, {size} pending"] = until_caught_up(
            lambda: rejoin(pair.settings, GROUP, pair.standby)
        )
    seconds["reseed"] = until_caught_up(lambda: reseed(pair.settings, GROUP))
    _, few, many, seed = seconds.values()
    return {"seconds": seconds, "many to few": many / few, "many to reseed": many / seed}


def _strand(pair: Pair, jms: Jms) -> None:
    """Half of the stranded commits consume a message, and half send one."""
    jms.send(pair.url(), "pending", STRANDED)
    pair.wait(3600)
    pair.kill("capture")
    jms.receive(pair.url(), "pending", STRANDED, batch=1)
    jms.send(pair.url(), "pending", STRANDED, batch=1)
    pair.kill(pair.primary)
    pair.fail_over()
    pair.start("capture", pair.standby)
