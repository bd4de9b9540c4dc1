"""A quiet queue beside a flood of large messages, which shares its way to the replica."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

from benchmarks.figures import Samples
from benchmarks.versus import delays, rows
from benchmarks.versus.contenders import Mirror, Twin, mirrored
from benchmarks.versus.rows import Figures
from tests.rig.clients import Jms
from tests.rig.pair import Pair

ROUNDS = 2
QUIET = delays.Load(rate=100, seconds=6)
SYNCHRONOUS_SENDS = 1000
FLOOD_BYTES = 1_000_000
FLOOD_RATE = 15


def measure(pair: Pair, jms: Jms) -> dict[str, object]:
    """The first round warms up."""
    samples, twin, folder = Samples(), Twin(jms, pair), pair.layout.folder
    with (
        pair.configured(synchronous={"destinations": f"{rows.SYNCHRONOUS}.>"}),
        pair.following("log"),
        mirrored(jms, folder / "mirror") as mirror,
        mirrored(jms, folder / "synchronous", sync=True) as waiting,
    ):
        turns: list[tuple[str, Twin | Mirror, Callable[[], Figures]]] = [
            ("mqtwin", twin, lambda: delays.of_twin(twin, QUIET)),
            ("Artemis", mirror, lambda: delays.of_mirror(mirror, QUIET)),
            ("mqtwin", twin, lambda: _synchronous(twin)),
            ("Artemis", waiting, lambda: _synchronous(waiting)),
        ]
        for system in (twin, waiting):
            rows.synchronous_rates(system)
        for number in range(1 + ROUNDS):
            for name, system, row in turns:
                with _flooded(system) as flood:
                    figures = row()
                if number:
                    samples.add(name, figures | flood)
    return dict(samples.report())


def _synchronous(system: Twin | Mirror) -> Figures:
    queue = rows.new_queue(rows.SYNCHRONOUS)
    return {"synchronous per second": rows.rate(system, "send", queue, SYNCHRONOUS_SENDS, 1, 0)}


@contextlib.contextmanager
def _flooded(system: Twin | Mirror) -> Iterator[Figures]:
    """Afterwards, the result has the rate that the flood reached."""
    queue, done, reached = rows.new_queue("flood"), threading.Event(), Figures()

    def flood() -> int:
        count, started = 0, time.monotonic()
        with system.jms.connect(system.url) as client:
            while not done.wait(max(started + count / FLOOD_RATE - time.monotonic(), 0)):
                client.call("send", destination=queue, count=1, size=FLOOD_BYTES, detail="none")
                count += 1
        reached["flood MB per second"] = count * FLOOD_BYTES / 1e6 / (time.monotonic() - started)
        return count

    with ThreadPoolExecutor(1) as pool:
        flooding = pool.submit(flood)
        try:
            yield reached
        finally:
            done.set()
    system.await_replica(queue, flooding.result())
    system.drop(queue)
