"""Persistent sends that ask for no answer, on a primary and on a stock broker."""

import tempfile
import time
from pathlib import Path

from benchmarks.figures import Samples
from benchmarks.versus.rows import new_queue
from tests.rig.clients import Jms
from tests.rig.pair import Pair
from tests.rig.stock import Broker

WARM_UPS = 3
ROUNDS = 5
MESSAGES = 30_000


def measure(pair: Pair, jms: Jms) -> dict[str, object]:
    """Messages a second from one producer, until a last, answered send has made all durable.

    The jobs are paused meanwhile, as in production they have processors of their own.
    """

    def rate(url: str, kind: str) -> float:
        name = f"{kind}://{new_queue()}".removeprefix("queue://")
        if kind == "topic":
            jms.subscribe(url, name, name)
        work = {"destination": name, "detail": "none"}
        with jms.connect(f"{url}?jms.useAsyncSend=true") as client:
            started = time.monotonic()
            client.call("send", count=MESSAGES, **work)
            client.call("send_answered", **work)
            seconds = time.monotonic() - started
            if kind == "queue":
                client.call("delete", destination=name)
        if kind == "topic":
            with jms.connect(url, client_id=name) as client:
                client.call("unsubscribe", subscription=name)
        return MESSAGES / seconds

    samples = Samples()
    with (
        tempfile.TemporaryDirectory() as scratch,
        Broker(Path(scratch, "stock")).running() as stock,
    ):
        for number in range(WARM_UPS + ROUNDS):
            for kind in ("queue", "topic"):
                with pair.suspended("capture"), pair.suspended("compact"), pair.suspended("replay"):
                    alone, twin = rate(stock.url, kind), rate(pair.url(), kind)
                pair.wait()
                if number >= WARM_UPS:
                    samples.add(kind, {"stock": alone, "mqtwin": twin, "ratio": twin / alone})
    return dict(samples.report())
