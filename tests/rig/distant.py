"""A sandbox whose jobs reach Kafka and the standby over links that can be slow, and are counted."""

import contextlib
import re

import yaml

from mqtwin.sandbox.layout import GROUP, free_ports
from tests.rig.proxy import Proxy


@contextlib.contextmanager
def distant_kafka(pair, round_trip_seconds=0):
    """Gives capture's link to Kafka."""
    with (
        link_to_kafka(pair, round_trip_seconds) as link,
        _restarted(pair, "capture", lambda v: v["kafka"].update(bootstrap=link.address)),
    ):
        yield link


@contextlib.contextmanager
def link_to_kafka(pair, round_trip_seconds=0):
    """It leads to a listener that is advertised as the link. Capture is left stopped."""
    (port,) = free_ports(1)
    near = pair.layout.endpoints()["kafka"]
    with Proxy(f"127.0.0.1:{port}", 1 << 20, round_trip_seconds=round_trip_seconds) as link:

        def listen(text):
            return re.sub("(?m)^listeners=.*", rf"\g<0>,FAR://127.0.0.1:{port}", text) + (
                f"advertised.listeners=PLAINTEXT://{near},FAR://{link.address}\n"
                "listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,"
                "FAR:PLAINTEXT\n"
            )

        with pair.editing("kafka", "kafka.properties", listen):
            pair.kill("capture", "kafka")
            pair.start("kafka")
        yield link


@contextlib.contextmanager
def distant_standby(pair, round_trip_seconds=0):
    """Gives replay's link to the standby."""
    target = pair.endpoint(pair.standby)
    with Proxy(target, 1 << 20, round_trip_seconds=round_trip_seconds) as link:

        def change(values):
            values["groups"][GROUP]["sites"][pair.standby]["endpoints"] = [link.address]

        with _restarted(pair, "replay", change):
            yield link


@contextlib.contextmanager
def _restarted(pair, job, change):
    """Only that job has the changed settings."""

    def edit(text):
        values = yaml.safe_load(text)
        change(values)
        return yaml.safe_dump(values)

    pair.kill(job)
    with pair.editing(".", "mqtwin.yaml", edit):
        pair.start(job)
    try:
        yield
    finally:
        pair.kill(job)
        pair.start(job)
