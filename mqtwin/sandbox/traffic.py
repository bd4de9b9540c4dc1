"""Sends and consumes messages in a sandbox, so that `status` and the history have data to show."""

import contextlib
import json
import time

from mqtwin.monitor.survey import survey
from mqtwin.sandbox.client import StompClient
from mqtwin.sandbox.layout import GROUP
from mqtwin.sandbox.sandbox import Sandbox
from mqtwin.schemas.errors import UnavailableError

_TICK_SECONDS = 0.2
_CONSUMED_SHARES = {"payments": 1.0, "orders": 0.7, "invoices": 0.0}


def make_traffic(sandbox: Sandbox, seconds: float, per_second: int) -> int:
    """Returns the number of messages sent."""
    primary = survey(sandbox.settings, GROUP).primary
    if primary is None:
        raise UnavailableError("the sandbox has no primary", next_step="see `mqtwin status`")
    address = sandbox.addresses(primary)["stomp"]
    batch = max(round(per_second * _TICK_SECONDS / len(_CONSUMED_SHARES)), 1)
    started, sent = time.monotonic(), 0
    with contextlib.ExitStack() as stack:
        clients = {name: stack.enter_context(StompClient(address)) for name in _CONSUMED_SHARES}
        for name in filter(_CONSUMED_SHARES.get, clients):
            clients[name].subscribe(f"/queue/{name}")
        while time.monotonic() - started < seconds:
            for name, client in clients.items():
                bodies = [json.dumps({"number": sent + each}).encode() for each in range(batch)]
                client.send(f"/queue/{name}", bodies, **{"correlation-id": f"batch-{sent}"})
                client.receive(int(batch * _CONSUMED_SHARES[name]))
                sent += batch
            time.sleep(max(started + sent / per_second - time.monotonic(), 0))
    return sent
