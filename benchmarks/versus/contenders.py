"""The systems that are compared. Each takes the same JMS clients, and can check its replica."""

import contextlib
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from benchmarks.cores import give_way
from benchmarks.versus.artemis import MIRROR, Artemis
from mqtwin.sandbox.process import Process
from tests.rig.clients import Jms
from tests.rig.pair import Pair
from tests.rig.stock import Broker, without_plugin

_DEADLINE_SECONDS = 900
_BRIDGE = """
<networkConnectors>
  <networkConnector uri="static:({url})" staticBridge="true">
    <staticallyIncludedDestinations><queue physicalName="&gt;"/></staticallyIncludedDestinations>
  </networkConnector>
</networkConnectors>
<persistenceAdapter>"""


class Alone:
    """A broker with no replica."""

    def __init__(self, jms: Jms, url: str, primary: Process) -> None:
        self.jms, self.url, self.primary = jms, url, primary

    def await_replica(self, queue: str, depth: int) -> None:
        """Returns when the replica has caught up, and holds that many."""

    def drop(self, queue: str) -> None:
        """Left in place, the caches of several queues fill a broker's memory and stop producers."""
        with self.jms.connect(self.url) as client:
            client.call("delete", destination=queue)

    def read_replica(self, queue: str) -> list[str]:
        """Each message's id and checksum, as a client gets them there. It may end replication."""
        return list(self.jms.rest(self.url, queue, quiet_ms=2000))


class Twin(Alone):
    def __init__(self, jms: Jms, pair: Pair) -> None:
        super().__init__(jms, pair.url(), pair.process())
        self.pair = pair
        give_way(pair.process("compact").leader())

    def await_replica(self, queue: str, depth: int) -> None:
        self.pair.wait(_DEADLINE_SECONDS)
        if (found := self.pair.depths(self.pair.standby)[f"queue://{queue}"]) != depth:
            raise AssertionError(f"the standby holds {found} in {queue}, not {depth}")

    def drop(self, queue: str) -> None:
        super().drop(queue)
        self.pair.wait(_DEADLINE_SECONDS)

    def spark_paused(self) -> contextlib.AbstractContextManager[None]:
        return self.pair.suspended("compact")

    def following_log(self) -> contextlib.AbstractContextManager[None]:
        return self.pair.following("log")

    def stop_replicating(self) -> None:
        self.pair.kill("replay")

    def await_backlog(self) -> None:
        self.pair.await_delta()

    def resume(self) -> None:
        self.pair.start("replay")

    def read_replica(self, queue: str) -> list[str]:
        self.pair.disaster()
        return list(self.jms.rest(self.pair.url(), queue, quiet_ms=2000))


class ArtemisAlone(Alone):
    def __init__(self, jms: Jms, source: Artemis) -> None:
        super().__init__(jms, source.url, source.process)
        self.source = source

    def drop(self, queue: str) -> None:
        self.source.call("destroyQueue", queue)


class Mirror(ArtemisAlone):
    def __init__(self, jms: Jms, source: Artemis, target: Artemis) -> None:
        super().__init__(jms, source)
        self.target = target

    def await_replica(self, queue: str, depth: int | None) -> None:
        _poll(lambda: self.target.depth(queue) == depth)
        _poll(lambda: not self.source.depth(f"$ACTIVEMQ_ARTEMIS_MIRROR_{MIRROR}"))
        _poll(lambda: self.target.depth(queue) == depth)  # a backlog passes that depth on its way

    def drop(self, queue: str) -> None:
        """The target would log a warning for each message of a queue that is destroyed full."""
        self.source.purge(queue)
        self.await_replica(queue, 0)
        super().drop(queue)
        self.await_replica(queue, None)

    def stop_replicating(self) -> None:
        self.source.call("stopBrokerConnection", MIRROR)

    def await_backlog(self) -> None:
        """It is in the source's own journal as soon as the clients are done."""

    def resume(self) -> None:
        self.source.call("startBrokerConnection", MIRROR)

    def read_replica(self, queue: str) -> list[str]:
        return list(self.jms.rest(self.target.url, queue, quiet_ms=2000))


class Bridge(Alone):
    """It moves messages, and keeps no copy behind."""

    def __init__(self, jms: Jms, source: Broker, target: Broker) -> None:
        super().__init__(jms, source.url, source.process)
        self._source, self._target = source, target

    def await_replica(self, queue: str, depth: int) -> None:
        _poll(lambda: self.jms.administer(self.primary, queue, "QueueSize") == 0, 0.2)
        if (found := self.jms.administer(self._target.process, queue, "QueueSize")) != depth:
            raise AssertionError(f"the far broker holds {found} in {queue}, not {depth}")

    def drop(self, queue: str) -> None:
        self.jms.administer(self._target.process, queue, "purge")

    def read_replica(self, queue: str) -> list[str]:
        return list(self.jms.rest(self._target.url, queue, quiet_ms=2000))


@dataclass(frozen=True)
class Field:
    stock: Alone
    mqtwin: Twin
    artemis: Alone
    mirror: Mirror
    synchronous_mirror: Mirror
    bridge: Bridge


@contextlib.contextmanager
def field(pair: Pair, jms: Jms) -> Iterator[Field]:
    """All run at once, so that they can take turns and stay warm."""
    folder = pair.layout.folder
    with contextlib.ExitStack() as stack:
        stock = stack.enter_context(Broker(folder / "stock").running())
        artemis = stack.enter_context(Artemis(jms, folder / "artemis").running())
        yield Field(
            Alone(jms, stock.url, stock.process),
            Twin(jms, pair),
            ArtemisAlone(jms, artemis),
            stack.enter_context(mirrored(jms, folder / "mirror")),
            stack.enter_context(mirrored(jms, folder / "synchronous", sync=True)),
            stack.enter_context(_bridged(jms, folder / "bridge")),
        )


@contextlib.contextmanager
def mirrored(
    jms: Jms, folder: Path, sync: bool = False, through: Callable[[str], str] = str
) -> Iterator[Mirror]:
    """`through` gives the address at which the source reaches the target's."""
    with (
        Artemis(jms, folder / "target").running() as target,
        Artemis(jms, folder / "source", through(target.address), sync).running() as source,
    ):
        yield Mirror(jms, source, target)


@contextlib.contextmanager
def _bridged(jms: Jms, folder: Path) -> Iterator[Bridge]:
    def named_west(xml: str) -> str:
        return str(without_plugin(xml).replace('brokerName="east"', 'brokerName="west"'))

    with Broker(folder / "target", named_west).running() as target:

        def bridging(xml: str) -> str:
            bridge = _BRIDGE.format(url=target.url)
            return str(without_plugin(xml).replace("<persistenceAdapter>", bridge))

        with Broker(folder / "source", bridging).running() as source:
            yield Bridge(jms, source, target)


def _poll(condition: Callable[[], bool], pause_seconds: float = 0.05) -> None:
    deadline = time.monotonic() + _DEADLINE_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError("the replica has not caught up")
        time.sleep(pause_seconds)
