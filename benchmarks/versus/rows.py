"""The measurements. Each takes one system, leaves its replica checked, and returns figures."""

import time
import uuid
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

import psutil

from benchmarks.cores import apart
from benchmarks.load import traffic
from benchmarks.peaks import total
from benchmarks.versus.contenders import Alone, Mirror, Twin

Figures = dict[str, float]

SENDS = {
    "1 producer": (4000, 1, 0),
    "8 producers": (12_000, 8, 0),
    "transactions, 1 producer": (24_000, 1, 100),
    "transactions, 8 producers": (32_000, 8, 100),
}
"""Messages, clients, and messages in a transaction."""
CONSUMER = "1 consumer"
SYNCHRONOUS = "synchronous"


def new_queue(prefix: str = "orders") -> str:
    return f"{prefix}.{uuid.uuid4().hex[:8]}"


def rate(system: Alone, op: str, queue: str, count: int, clients: int, batch: int) -> float:
    return count / traffic(system.jms, system.url, op, queue, count, clients, batch=batch)


def warm_up(system: Alone) -> None:
    queue, singles, batched = new_queue(), 8000, 72_000
    rate(system, "send", queue, singles, 8, 0)
    rate(system, "send", queue, batched, 8, 100)
    rate(system, "receive", queue, singles + batched, 1, 0)
    system.await_replica(queue, 0)


def primary_rates(system: Alone) -> Figures:
    """With the primary and its clients on one core, and all else on the other."""
    queue, held, rates = new_queue(), 0, {}
    near = [*system.primary.family(), psutil.Process(system.jms.pid)]
    for name, (count, clients, batch) in SENDS.items():
        written = _written_bytes(system)
        with apart(near):
            rates[name] = rate(system, "send", queue, count, clients, batch)
        held += count
        system.await_replica(queue, held)
        rates[f"written bytes, {name}"] = (_written_bytes(system) - written) / count
    with apart(near):
        rates[CONSUMER] = rate(system, "receive", queue, held, 1, 0)
    system.await_replica(queue, 0)
    return rates


def _written_bytes(system: Alone) -> int:
    """What the kernel must write to the disk for the primary, in whole pages."""
    return total(system.primary, lambda each: each.io_counters().write_bytes)


def sustained(system: Alone, count: int, **options: float) -> float:
    """Messages a second, from the first send until the replica has all."""
    queue, started = new_queue(), time.monotonic()
    traffic(system.jms, system.url, "send", queue, count, **options)
    system.await_replica(queue, count)
    seconds = time.monotonic() - started
    system.drop(queue)
    return count / seconds


def catch_up(system: Twin | Mirror, count: int) -> float:
    """Seconds. All is sent before any is consumed, so no pair meets in a micro-batch."""
    queue, left = new_queue(), count // 20
    system.stop_replicating()
    traffic(system.jms, system.url, "send", queue, count)
    system.await_backlog()
    traffic(system.jms, system.url, "receive", queue, count - left, clients=1)
    system.await_backlog()
    started = time.monotonic()
    system.resume()
    system.await_replica(queue, left)
    seconds = time.monotonic() - started
    system.drop(queue)
    return seconds


def synchronous_rates(
    system: Twin | Mirror, during: Callable[[], AbstractContextManager[None]] = nullcontext
) -> Figures:
    queue, held, rates = new_queue(SYNCHRONOUS), 0, {}
    for name, count, clients in (("1 producer", 1500, 1), ("8 producers", 8000, 8)):
        with during():
            rates[name] = rate(system, "send", queue, count, clients, 0)
        held += count
        system.await_replica(queue, held)
    system.drop(queue)
    return rates


def check_content(system: Alone, consumed: int) -> None:
    """A client of the replica gets what the primary's clients left: same ids, bodies and order."""
    queue = new_queue()
    sent = system.jms.send(system.url, queue, 1000)
    system.jms.receive(system.url, queue, consumed)
    system.await_replica(queue, len(sent) - consumed)
    if system.read_replica(queue) != sent[consumed:]:
        raise AssertionError(f"the replica of {system.url} differs")
