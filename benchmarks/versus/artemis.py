"""An Artemis broker, with syncs on and a heap in which it never has to page."""

import contextlib
import functools
import json
import os
import statistics
import time
from collections.abc import Iterator
from pathlib import Path
from string import Template
from typing import Any, Self

from mqtwin.connectors.jvm.jars import find_jars
from mqtwin.connectors.jvm.java import class_path, java_tool
from mqtwin.sandbox.layout import free_ports
from mqtwin.sandbox.process import Process
from tests.rig.clients import Jms
from tests.rig.waiting import eventually

MIRROR = "mirror"
# Artemis's distribution turns its audit log off. Embedded, it would write lines for each message.
OPTIONS = ["-Xms1g", "-Xmx3g", "-Dorg.slf4j.simpleLogger.log.org.apache.activemq.audit=off"]
_MAX_LOG_BYTES = 1 << 20
_CONNECTIONS = """
<broker-connections>
  <amqp-connection uri="tcp://{address}" name="{name}" retry-interval="100">
    <mirror sync="{sync}"/>
  </amqp-connection>
</broker-connections>"""


class Artemis:
    def __init__(self, jms: Jms, home: Path, mirror_to: str = "", sync: bool = False) -> None:
        (home / "etc").mkdir(parents=True)
        (port,) = free_ports(1)
        mirror = _CONNECTIONS.format(address=mirror_to, name=MIRROR, sync=str(sync).lower())
        xml = Template(Path(__file__).with_name("artemis.xml").read_text()).substitute(
            name=home.name,
            port=port,
            # As its installer does. Left at the default, each send would wait over 3 ms.
            sync_nanoseconds=round(sync_seconds(home.parent) * 1e9),
            connections=mirror if mirror_to else "",
        )
        (home / "etc" / "broker.xml").write_text(xml)
        self.address = f"127.0.0.1:{port}"
        self.url = f"artemis:tcp://{self.address}"
        self.process = Process(home, home / "log")
        self._home, self._jms = home, jms

    @contextlib.contextmanager
    def running(self) -> Iterator[Self]:
        java = [java_tool("java"), *OPTIONS, "-cp", class_path(find_jars("artemis"))]
        main = "org.apache.activemq.artemis.core.server.embedded.Main"
        self.process.start([*java, main, str(self._home)])
        try:
            eventually(lambda: "AMQ221007" in self.process.output())  # "Server is now active"
            with self._jms.connect(self.url) as self._manager:
                yield self
            if (self._home / "log").stat().st_size > _MAX_LOG_BYTES:
                raise AssertionError(f"Artemis has spent its time on {self._home / 'log'}")
        finally:
            self.process.end()

    def depth(self, queue: str) -> int | None:
        """None if there is no such queue."""
        count = self._ask(f"queue.{queue}", [], _AMQ_Attribute="messageCount")
        return count if isinstance(count, int) else None

    def call(self, operation: str, *arguments: object) -> None:
        if failure := self._ask("broker", arguments, _AMQ_OperationName=operation):
            raise AssertionError(f"Artemis did not {operation}: {failure}")

    def purge(self, queue: str) -> None:
        self._ask(f"queue.{queue}", [], _AMQ_OperationName="removeAllMessages")

    def _ask(self, resource: str, arguments: object, **properties: str) -> Any:
        (reply,) = self._manager.call(
            "ask",
            destination="activemq.management",
            text=json.dumps(arguments),
            properties={"_AMQ_ResourceName": resource, **properties},
        )
        return json.loads(reply)[0] if reply else None


@functools.cache
def sync_seconds(folder: Path) -> float:
    """The time to write and sync a block, as the quickest tenth of the tries take it."""
    times = []
    with (folder / "sync").open("wb", buffering=0) as file:
        file.write(bytes(4096 * 500))
        file.seek(0)
        for _ in range(500):
            started = time.perf_counter()
            file.write(bytes(4096))
            os.fdatasync(file.fileno())
            times.append(time.perf_counter() - started)
    return statistics.quantiles(times, n=10)[0]
