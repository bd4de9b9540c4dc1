"""Traffic of persistent 1 KiB messages with random bodies."""

from tests.rig.clients import Jms, confirmed


def traffic(
    jms: Jms, url: str, op: str, queue: str, count: int, clients: int = 8, **options: float
) -> None:
    """Share `count` sends or receives among some clients, in transactions of 100 by default."""
    options = {"batch": 100, **options}
    connected = [jms.connect(url, transacted=options["batch"] > 0) for _ in range(clients)]
    work = {"destination": queue, "count": count // clients, "detail": "none", **options}
    for future in [client.begin(op, **work) for client in connected]:
        confirmed(future)
    for client in connected:
        client.call("close")
