"""Compact on one group's backlog, with one executor core and with two."""

import contextlib
import shutil
import time

from benchmarks.cores import apart
from benchmarks.figures import Samples
from benchmarks.load import traffic
from benchmarks.peaks import cpu_seconds
from mqtwin.connectors.delta.event_table import EventTable
from mqtwin.connectors.settings_file import load_settings
from mqtwin.runtime.lifecycle import RUNNING
from mqtwin.sandbox.layout import GROUP, SITES, SPARK_PROPERTIES
from tests.rig.clients import Jms
from tests.rig.pair import MQTWIN, Pair
from tests.rig.platform import running

ROUNDS = 2
STEPS = 16
MESSAGES = 64_000
"""In each step, of which half are then consumed."""
_LOOK_SECONDS = 0.25


def measure(pair: Pair, jms: Jms) -> dict[str, object]:
    """Each run is a new job that fills a new table. The first half of the backlog warms it up.

    A local Spark's driver and JIT compiler use any idle core, whatever `spark.master` says. So one
    executor core is measured twice: with the second core left to those, and without it.
    """
    pair.kill("compact", "replay")
    for _ in range(STEPS):
        traffic(jms, pair.url(), "send", "backlog", MESSAGES)
        traffic(jms, pair.url(), "receive", "backlog", MESSAGES // 2, clients=1)
    end = pair.await_capture().sequence
    pair.kill("capture", *SITES)
    samples = Samples()
    for _ in range(ROUNDS):
        two = _work_off(pair, end, executor_cores=2, is_confined=False)
        samples.add("local[2]", two)
        for name, is_confined in (("local[1]", False), ("local[1] on one core", True)):
            one = _work_off(pair, end, executor_cores=1, is_confined=is_confined)
            gain = two["events per second"] / one["events per second"]
            samples.add(name, one | {"gain of local[2]": gain})
    return dict(samples.report())


def _work_off(pair: Pair, end: int, executor_cores: int, is_confined: bool) -> dict[str, float]:
    folder = pair.layout.folder / "executors"
    spark = SPARK_PROPERTIES | {"spark.master": f"local[{executor_cores}]"}
    config = pair.settings_plus(storage=str(folder / "delta"), compact={"spark": spark})
    table = EventTable(load_settings(config), GROUP)

    def await_sequence(goal: int) -> tuple[int, float, float]:
        while (head := table.refresh().ledger.head.sequence) < goal:
            if job.leader() is None:
                raise RuntimeError(job.output())
            time.sleep(_LOOK_SECONDS)
        return head, time.monotonic(), cpu_seconds(job)

    command = [*MQTWIN, "run", "compact", "--config", config]
    with running(folder, command, f"compact {RUNNING}") as job:
        before = await_sequence(end // 2)
        with apart(job.family()) if is_confined else contextlib.nullcontext():
            after = await_sequence(end)
    shutil.rmtree(folder)
    events, seconds, cpu = (last - first for first, last in zip(before, after, strict=True))
    return {"events per second": events / seconds, "cores in use": cpu / seconds}
