"""Compact's processor time for one total rate, in a job with one group and in a job with 200.

400 brokers do not fit on one machine, so this writes each group's frames to Kafka itself.
Both jobs write one table, and each is paused while the other has its turn.
"""

import contextlib
import itertools
import os
import re
import signal
import time
from collections.abc import Iterator

import yaml
from confluent_kafka import Producer
from confluent_kafka.cimpl import NewTopic

from benchmarks.figures import Samples
from benchmarks.peaks import cpu_seconds, total
from mqtwin.connectors.delta.event_table import EventTable
from mqtwin.runtime.lifecycle import RUNNING
from mqtwin.sandbox.layout import JOBS, SITES
from mqtwin.sandbox.process import Process
from mqtwin.schemas import records
from mqtwin.schemas.records import Header
from tests.rig.clients import Jms
from tests.rig.model import event
from tests.rig.pair import MQTWIN, Pair
from tests.rig.platform import running
from tests.rig.waiting import eventually

GROUPS = 200
RATE = 1000
FRAME_EVENTS = 10
SECONDS = 20
WARM_UP_SECONDS = 60
ROUNDS = 3


class Chain:
    """The records of one group's primary."""

    def __init__(self, group: str, producer: Producer) -> None:
        self.group, self.last, self._producer = group, 0, producer
        self._append(records.seal(group, 0, "east", seeded=False))

    def commit(self) -> None:
        first, self.last, now = self.last + 1, self.last + FRAME_EVENTS, records.now_ms()
        events = [
            event("add", "queue://orders", f"ID:producer:{number}", fresh=True)
            | {"sequence": number, "time": now, "body": os.urandom(1024), "size": 1024}
            for number in range(first, self.last + 1)
        ]
        header = Header("frame", self.group, "east", 1, first, self.last, True, now, self._hash)
        self._append(records.encode(header, events))

    def _append(self, record: bytes) -> None:
        self._hash = record[len(records.MAGIC) : records.PAYLOAD_AT]
        self._producer.produce(self.group, record, partition=0)
        self._producer.poll(0)


def measure(pair: Pair, _: Jms) -> dict[str, object]:
    pair.kill(*JOBS, *SITES)
    samples = Samples()
    producer = Producer({"bootstrap.servers": pair.layout.endpoints()["kafka"]})
    with _job(pair, producer, "one", 1) as one, _job(pair, producer, "many", GROUPS) as many:
        for _round in range(ROUNDS):
            costs = {"one": _cost(pair, *one, SECONDS), "many": _cost(pair, *many, SECONDS)}
            costs["ratio"] = {key: costs["many"][key] / costs["one"][key] for key in costs["one"]}
            for name, figures in costs.items():
                samples.add(name, figures)
    producer.flush(60)
    return dict(samples.report())


@contextlib.contextmanager
def _job(
    pair: Pair, producer: Producer, name: str, count: int
) -> Iterator[tuple[Process, list[Chain]]]:
    names, admin = [f"{name}-{number:03}" for number in range(count)], pair.kafka_admin()
    for made in admin.create_topics([NewTopic(each, 1, 1) for each in names]).values():
        made.result(120)
    (own,) = yaml.safe_load(pair.layout.settings_file.read_text())["groups"].values()
    config = pair.settings_plus(groups={each: own | {"topic": each} for each in names})
    chains = [Chain(each, producer) for each in names]
    command = [*MQTWIN, "run", "compact", "--config", config, "--log-level", "debug"]
    with running(pair.layout.folder / name, command, f"compact {RUNNING}") as job:
        eventually(lambda: job.output().count("compacting group") >= count, 240)
        _cost(pair, job, chains, WARM_UP_SECONDS)
        yield job, chains


def _cost(pair: Pair, job: Process, chains: list[Chain], seconds: int) -> dict[str, float]:
    def batches() -> int:
        return len(re.findall(r"batch \d+ has", job.output()))

    os.killpg(job.family()[0].pid, signal.SIGCONT)
    count, cpu, started = batches(), cpu_seconds(job), time.monotonic()
    frames = RATE * seconds // FRAME_EVENTS
    for number, chain in zip(range(frames), itertools.cycle(chains)):
        time.sleep(max(started + number * seconds / frames - time.monotonic(), 0))
        chain.commit()
    table = EventTable(pair.settings, chain.group)
    eventually(lambda: table.refresh().ledger.head.sequence == chain.last, 240)
    count, cpu = batches() - count, cpu_seconds(job) - cpu
    os.killpg(job.family()[0].pid, signal.SIGSTOP)
    return {
        "processor seconds a batch": cpu / count,
        "processor seconds for 1,000 events": cpu * 1000 / (RATE * seconds),
        "seconds between batches": (time.monotonic() - started) / count,
        "resident MiB": total(job, lambda each: each.memory_info().rss) / 2**20,
    }
