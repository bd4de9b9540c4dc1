"""How long each message is on its way, at a steady rate with no transactions."""

import bisect
import statistics
import time
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context
from typing import NamedTuple

from confluent_kafka import Consumer, TopicPartition

from benchmarks.versus.contenders import Alone, Mirror, Twin
from benchmarks.versus.rows import Figures, new_queue
from mqtwin.schemas.positions import Position
from mqtwin.schemas.records import read_events
from mqtwin.schemas.settings import Follow
from tests.rig.clients import confirmed
from tests.rig.pair import Pair

PRODUCERS = 4
_LOOK_SECONDS = {Follow.DELTA: 0.025, Follow.LOG: 0.004}
_DEADLINE_SECONDS = 300


class Load(NamedTuple):
    rate: int
    seconds: int

    @property
    def messages(self) -> int:
        return self.rate * self.seconds


STEADY = Load(1000, 15)


class Arrival(NamedTuple):
    sequence: int
    committed: float
    in_log: float


_listening: list[Consumer] = []


def of_mirror(system: Mirror, load: Load = STEADY) -> Figures:
    """From a send's return until a consumer on the target has the message, which is then safe."""
    queue = new_queue()
    system.jms.send(system.url, queue, 1)
    system.await_replica(queue, 1)
    with system.jms.connect(system.target.url) as far:
        far.call("receive", destination=queue, count=1)
        receiving = far.begin("receive", destination=queue, count=load.messages, detail="time")
        sent, rate = _send(system, queue, load, "time")
        received = dict(confirmed(receiving))
    system.drop(queue)
    delays = [max(received[key] - at, 0) for key, at in sent]
    return {"per second": rate, **_spread("exposure", delays), **_spread("to replica", delays)}


def of_twin(system: Twin, load: Load = STEADY) -> Figures:
    """From before a commit's sync until a consumer of the log has it, and until the standby has."""
    pair, queue = system.pair, new_queue()
    system.jms.send(system.url, queue, 1)
    pair.wait(_DEADLINE_SECONDS)
    # In a process of its own, or this one's threads would keep it waiting for the interpreter.
    with ProcessPoolExecutor(1, get_context("spawn")) as apart, ThreadPoolExecutor(1) as pool:
        apart.submit(_listen, pair.layout.endpoints()["kafka"], pair.log().topic).result()
        in_log = apart.submit(_arrivals, f"queue://{queue}", load.messages)
        on_standby = pool.submit(_progress, pair, in_log)
        _, rate = _send(system, queue, load, "none")
        arrivals, reached = in_log.result(), on_standby.result()
    system.await_replica(queue, load.messages + 1)
    system.drop(queue)
    applied = [reached[bisect.bisect_left(reached, (each.sequence, 0))][1] for each in arrivals]
    return {
        "per second": rate,
        **_spread("exposure", [each.in_log - each.committed for each in arrivals]),
        **_spread(
            "to replica", [at - e.committed for at, e in zip(applied, arrivals, strict=True)]
        ),
    }


def _send(
    system: Alone, queue: str, load: Load, detail: str
) -> tuple[list[tuple[str, float]], float]:
    """Returns what was sent, and the rate that the clients reached."""
    clients = [system.jms.connect(system.url) for _ in range(PRODUCERS)]
    work = {"count": load.messages // PRODUCERS, "rate": load.rate / PRODUCERS, "detail": detail}
    started = time.monotonic()
    sending = [client.begin("send", destination=queue, **work) for client in clients]
    sent = [each for future in sending for each in confirmed(future)]
    rate = load.messages / (time.monotonic() - started)
    for client in clients:
        client.call("close")
    return sent, rate


def _listen(address: str, topic: str) -> None:
    """Returns when this process's consumer stands at the log's end."""
    quiet = {"group.id": "benchmark", "enable.auto.commit": False, "socket.nagle.disable": True}
    consumer = Consumer({"bootstrap.servers": address, **quiet})
    _, end = consumer.get_watermark_offsets(TopicPartition(topic, 0), 60)
    consumer.assign([TopicPartition(topic, 0, end - 1)])
    consumer.poll(60)
    _listening.append(consumer)


def _arrivals(destination: str, count: int) -> list[Arrival]:
    consumer, arrivals = _listening.pop(), list[Arrival]()
    while len(arrivals) < count:
        message, now = consumer.poll(60), time.time()
        if message is None:
            raise TimeoutError("the log has gone quiet")
        arrivals += [
            Arrival(each["sequence"], each["time"] / 1000, now)
            for each in read_events(message.value() or b"")
            if each["destination"] == destination
        ]
    consumer.close()
    return arrivals


def _progress(pair: Pair, in_log: Future[list[Arrival]]) -> list[tuple[int, float]]:
    """Each sequence that the standby was seen at, and when. It is seen late by up to one look."""
    reached, deadline = [(0, 0.0)], time.monotonic() + _DEADLINE_SECONDS
    look_seconds = _LOOK_SECONDS[pair.settings.replay.follow]
    with pair.site(pair.standby) as site:
        while not (in_log.done() and reached[-1][0] >= in_log.result()[-1].sequence):
            if time.monotonic() > deadline:
                raise TimeoutError("the standby has not caught up")
            state, _ = site.fetch(Position(0, 0))  # the cheapest request that gives the position
            reached.append((state.position.sequence, time.time()))
            time.sleep(look_seconds)
    return reached


def _spread(name: str, seconds: list[float]) -> Figures:
    percentiles = statistics.quantiles(seconds, n=100)
    return {f"{name} p50 ms": percentiles[49] * 1000, f"{name} p99 ms": percentiles[98] * 1000}
