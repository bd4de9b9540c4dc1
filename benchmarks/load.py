"""Traffic of persistent 1 KiB messages with random bodies."""

import time

from tests.rig.clients import Jms, confirmed
from tests.rig.pair import Pair


def traffic(
    jms: Jms, url: str, op: str, queue: str, count: int, clients: int = 8, **options: float
) -> float:
    """Share `count` sends or receives among some clients, in transactions of 100 by default.

    Returns the seconds that they took. A consumer's acks count as made once it has closed.
    """
    options = {"batch": 100, **options}
    connected = [jms.connect(url, transacted=options["batch"] > 0) for _ in range(clients)]
    work = {"destination": queue, "count": count // clients, "detail": "none", **options}
    started = time.monotonic()
    for future in [client.begin(op, **work) for client in connected]:
        confirmed(future)
    done = time.monotonic()
    for client in connected:
        client.call("close")
    return (time.monotonic() if op == "receive" else done) - started


def batch_totals(pair: Pair) -> tuple[float, float]:
    """How many micro-batches compact has run for all groups, and their seconds."""
    found = pair.metrics("compact").items()
    count, seconds = (
        sum(value for key, value in found if key[0] == f"mqtwin_batch_seconds_{total}")
        for total in ("count", "sum")
    )
    return count, seconds
