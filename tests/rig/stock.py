"""A lone broker. With no plugin, it is the oracle of tests and the baseline of benchmarks."""

import contextlib
import os
import re
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

from mqtwin.connectors.activemq.site_client import SiteClient
from mqtwin.connectors.jvm.jars import find_jars
from mqtwin.connectors.jvm.java import class_path, java_tool, plugin_jar
from mqtwin.protocol.ledger import Epoch
from mqtwin.sandbox.launcher import LAUNCHER_CLASS, launcher_jar
from mqtwin.sandbox.layout import BROKER_OPTIONS, free_ports
from mqtwin.sandbox.process import Process
from mqtwin.sandbox.shape import JAR_SETS, Shape, Store, stores_in
from mqtwin.schemas.control import Bookmark
from mqtwin.schemas.positions import Position
from mqtwin.schemas.settings import Settings
from mqtwin.schemas.versions import ActiveMq
from tests.rig.jvm import dump_classes
from tests.rig.waiting import eventually

SHAPE = Shape(
    ActiveMq(os.environ.get("TEST_ACTIVEMQ", Shape().activemq)),
    stores_in(os.environ.get("TEST_STORE", Store.KAHADB)),
)
"""Of the shared sandbox and of lone brokers. scripts/test-matrix varies it."""
_ARCHIVES = tempfile.TemporaryDirectory(prefix="mqtwin-classes-")


def without_plugin(xml):
    return re.sub(r"<plugins>.*</plugins>", "", xml, flags=re.S)


def with_plugins(xml, before="", after=""):
    """Listed around mqtwin's, if the XML has that."""
    return xml.replace("<plugins>", f"<plugins>{before}").replace(
        "</plugins>", f"{after}</plugins>"
    )


def with_policies(xml, entries):
    policies = f"<policyMap><policyEntries>{entries}</policyEntries></policyMap>"
    return with_elements(xml, f"<destinationPolicy>{policies}</destinationPolicy>")


def with_greeter(xml, wait_millis=60_000):
    """A bean that sends one message through vm://. The broker needs the jar `jms.agent`."""
    greeter = f"""<bean class="Embedded" factory-method="greet">
      <constructor-arg value="vm://east?create=false&amp;waitForStart={wait_millis}"/>
      <constructor-arg value="greetings"/>
    </bean>"""
    return xml.replace("</beans>", f"{greeter}</beans>")


def with_elements(xml, elements):
    return xml.replace("<managementContext>", f"{elements}<managementContext>", 1)


class Broker:
    """The sandbox's broker XML, changed by `edit`, on ports of its own.

    Without a `database` it keeps its messages in files, whatever the shape says.
    """

    def __init__(
        self, home, edit=without_plugin, store=None, shape=SHAPE, site="east", database=None
    ):
        if database or shape.stores[0].is_database:
            shape = replace(shape, stores=(database.store if database else Store.KAHADB,))
        self.home, self._shape = home, shape
        home.mkdir(parents=True)
        (home / "password").write_text("secret")
        if store is not None:
            shutil.copytree(store, home / "data")
        ports = dict(zip(("openwire", "stomp", "replication"), free_ports(3), strict=True))
        xml = shape.broker_xml(
            site, ports, data_source=database.data_source_xml() if database else ""
        )
        (home / "activemq.xml").write_text(edit(xml.replace("../password", "password")))
        self.url = f"tcp://127.0.0.1:{ports['openwire']}"
        self.stomp = f"127.0.0.1:{ports['stomp']}"
        self.replication = f"127.0.0.1:{ports['replication']}"
        self.process = Process(home, home / "log")

    def launch(self, *first_jars):
        activemq = find_jars(*JAR_SETS[self._shape.activemq], *self._shape.stores[0].jar_sets)
        jars = class_path([*first_jars, launcher_jar(), plugin_jar(), *activemq])
        main = [LAUNCHER_CLASS, "activemq.xml"]
        archive = "-".join([self._shape.activemq, *self._shape.stores[0].jar_sets])
        self._archive = None if first_jars else Path(_ARCHIVES.name, archive)
        shared = [f"-XX:SharedArchiveFile={self._archive}"] if self._has_archive() else []
        self.process.start([java_tool("java"), *BROKER_OPTIONS, *shared, "-cp", jars, *main])

    def _has_archive(self):
        return self._archive is not None and self._archive.exists()

    def _share_classes(self):
        """Each later broker with the same jars starts a third faster."""
        if self._archive is not None and not self._has_archive() and self._has_plugin():
            shutil.move(dump_classes(self.process, self.home), self._archive)

    def _has_plugin(self):
        return "ReplicationPlugin" in (self.home / "activemq.xml").read_text()

    def refusal(self, *first_jars):
        """Its last words, as it does not start."""
        self.launch(*first_jars)
        try:
            eventually(lambda: self.process.leader() is None, 60)
        finally:
            self.process.end()
        last_line = self.process.output().splitlines()[-1]
        assert last_line.startswith("the broker did not start")
        return last_line

    def _has_started(self):
        assert self.process.leader(), self.process.output()[-1000:]
        return "For help or more information" in self.process.output()

    def _has_plugins_port(self):
        return not self._has_plugin() or "Connector mqtwin started" in self.process.output()

    @contextlib.contextmanager
    def running(self, *first_jars):
        self.launch(*first_jars)
        try:
            eventually(self._has_started)
            eventually(self._has_plugins_port)
            self._share_classes()
            yield self
        finally:
            self.process.end()


def settings_of(broker, *slaves):
    """Of a group `g` with no pipeline."""
    own = {"endpoints": [each.replication for each in (broker, *slaves)], "password": "secret"}
    groups = {"g": {"topic": "t", "sites": {"east": own, "west": own}}}
    return Settings(kafka={"bootstrap": "127.0.0.1:1"}, storage=str(broker.home), groups=groups)


def promote(broker, site):
    epoch = Epoch(1, "east", True, "00" * 32, 0, scope=settings_of(broker).groups["g"].scope)
    site.promote(epoch, "topic", Position(0, 0))


def confirm_all(site):
    """Tell a lone primary, as capture would, that Kafka has its whole seed and all since."""

    def has_all():
        state = site.barrier()
        site.fetch(state.position, confirm=Bookmark("topic", 1))
        return not state.seeding and state.position

    return eventually(has_all)


def reopen(site, seconds=30):
    """A lone primary that has restarted has no evidence that it may serve."""
    eventually(lambda: site.open_alone(1).serving, seconds)


@contextlib.contextmanager
def lone_primary(folder, edit=str):
    broker = Broker(folder / "broker", edit, shape=Shape())
    with broker.running(), SiteClient(settings_of(broker), "g", "east") as site:
        promote(broker, site)
        yield broker, site
