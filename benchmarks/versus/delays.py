"""How long each message is on its way, at a steady 1,000 a second with no transactions."""

import bisect
import statistics
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context

from confluent_kafka import Consumer, TopicPartition

from benchmarks.versus.contenders import Alone, Mirror, Twin
from benchmarks.versus.rows import Figures, new_queue
from mqtwin.schemas.records import Header, read_header
from tests.rig.clients import confirmed
from tests.rig.pair import Pair

RATE = 1000
PRODUCERS = 4
SECONDS = 15
COUNT = RATE * SECONDS
_LOOK_SECONDS = 0.025

Arrivals = list[tuple[Header, float]]
"""For each event, its frame and when a consumer of the log had that."""
Reached = list[tuple[int, float]]
"""Each sequence that a stage was seen at, and when."""

_listening: list[Consumer] = []


def of_mirror(system: Mirror) -> Figures:
    """Lag runs from a send's return until a consumer on the target has the message."""
    queue = new_queue()
    system.jms.send(system.url, queue, 1)
    system.await_replica(queue, 1)
    with system.jms.connect(system.target.url) as far:
        far.call("receive", destination=queue, count=1)
        receiving = far.begin("receive", destination=queue, count=COUNT, detail="time")
        sent, rate = _send(system, queue, "time")
        received = dict(confirmed(receiving))
    system.drop(queue)
    return {"per second": rate, **_spread("lag", [max(received[key] - at, 0) for key, at in sent])}


def of_twin(system: Twin) -> Figures:
    """Exposure runs from before a commit's sync until a consumer of the log has it.

    From then, Delta's part runs until a reader sees it there, and lag until the standby has it.
    """
    pair, (queue, goal) = system.pair, _prepare(system)
    with ThreadPoolExecutor(1) as pool:
        later = pool.submit(_progress, pair, goal)
        arrivals, rate = _send_watched(system, queue, goal)
        stored, applied = later.result()
    system.await_replica(queue, COUNT + 1)
    system.drop(queue)
    return {
        "per second": rate,
        **_exposure(arrivals),
        **_spread("Kafka to Delta", [_when(stored, each.last) - at for each, at in arrivals]),
        **_spread("lag", [_when(applied, each.last) - at for each, at in arrivals]),
    }


def of_twin_without_spark(system: Twin) -> Figures:
    """The exposure alone, while Spark takes none of this machine's cores."""
    queue, goal = _prepare(system)
    with system.spark_paused():
        arrivals, _ = _send_watched(system, queue, goal)
    system.await_replica(queue, COUNT + 1)
    system.drop(queue)
    return _exposure(arrivals)


def _prepare(system: Twin) -> tuple[str, int]:
    """A queue that exists, and the sequence at which it will have all its messages."""
    queue = new_queue()
    system.jms.send(system.url, queue, 1)
    return queue, system.pair.wait().sequence + COUNT


def _send_watched(system: Twin, queue: str, goal: int) -> tuple[Arrivals, float]:
    pair = system.pair
    # In a process of its own, or this one's threads would keep it waiting for the interpreter.
    with ProcessPoolExecutor(1, get_context("spawn")) as apart:
        apart.submit(_listen, pair.layout.endpoints()["kafka"], pair.log().topic).result()
        in_log = apart.submit(_arrivals, goal)
        _, rate = _send(system, queue, "none")
        return in_log.result(), rate


def _exposure(arrivals: Arrivals) -> Figures:
    return _spread("exposure", [at - frame.time / 1000 for frame, at in arrivals])


def _send(system: Alone, queue: str, detail: str) -> tuple[list[tuple[str, float]], float]:
    """Returns what was sent, and the rate that the clients reached."""
    clients = [system.jms.connect(system.url) for _ in range(PRODUCERS)]
    work = {"destination": queue, "count": COUNT // PRODUCERS, "rate": RATE / PRODUCERS}
    started = time.monotonic()
    sending = [client.begin("send", detail=detail, **work) for client in clients]
    sent = [each for future in sending for each in confirmed(future)]
    rate = COUNT / (time.monotonic() - started)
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


def _arrivals(goal: int) -> Arrivals:
    consumer = _listening.pop()
    arrivals: Arrivals = []
    while not arrivals or arrivals[-1][0].last < goal:
        message = consumer.poll(60)
        frame = read_header(message.value() or b"") if message else None
        if not isinstance(frame, Header):
            raise TimeoutError("the log has gone quiet")
        if frame.kind == "frame":
            arrivals += [(frame, time.time())] * (frame.last - frame.first + 1)
    consumer.close()
    return arrivals


def _progress(pair: Pair, goal: int) -> tuple[Reached, Reached]:
    """Of Delta, and of the standby."""
    stored, applied = [(0, 0.0)], [(0, 0.0)]
    table, deadline = pair.table(), time.monotonic() + 10 * SECONDS
    with pair.site(pair.standby) as site:
        while min(stored[-1][0], applied[-1][0]) < goal:
            if time.monotonic() > deadline:
                raise TimeoutError("the standby has not caught up")
            stored.append((table.refresh().ledger.head.sequence, time.time()))
            applied.append((site.state().position.sequence, time.time()))
            time.sleep(_LOOK_SECONDS)
    return stored, applied


def _when(reached: Reached, sequence: int) -> float:
    return reached[bisect.bisect_left(reached, (sequence, 0))][1]


def _spread(name: str, seconds: list[float]) -> Figures:
    percentiles = statistics.quantiles(seconds, n=100)
    return {f"{name} p50 ms": percentiles[49] * 1000, f"{name} p99 ms": percentiles[98] * 1000}
