"""A master and a slave on one database lose and double nothing, whatever happens to their link."""

import contextlib
import os
import re
import signal

import pytest

from mqtwin.connectors.activemq.site_client import SiteClient
from mqtwin.sandbox.shape import Shape, Store
from mqtwin.schemas.errors import MqtwinError
from tests.rig.clients import confirmed
from tests.rig.databases import DATABASES, database_server
from tests.rig.proxy import Proxy
from tests.rig.stock import Broker, promote, settings_of, with_greeter
from tests.rig.waiting import eventually

LOCKER = r"(?s)<locker>.*</locker>"
DEFAULT_LOCKER = '<locker><database-locker lockAcquireSleepInterval="500"/></locker>'
LATER = {"AMQ_SCHEDULED_DELAY": 3_600_000}
SCHEDULER = "org.apache.activemq:service=JobScheduler,*"


class Site:
    """A primary with no pipeline. Each broker has a link for its store, and one for its lock."""

    def __init__(self, folder, server, locker, stack):
        self.server, self.links, self.lock_links, self.brokers = server, [], [], []
        self._address = f"127.0.0.1:{server.database.port}"
        for name in ("first", "second"):
            self.links.append(stack.enter_context(Proxy(self._address)))
            self.lock_links.append(stack.enter_context(Proxy(self._address)))
            edit, shape = lambda xml: self._edit(xml, locker), Shape(slaves=True)
            self.brokers.append(Broker(folder / name, edit, shape=shape, database=server.database))
        first, second = self.brokers
        stack.enter_context(first.running())
        second.launch()
        stack.callback(second.process.end)
        with SiteClient(settings_of(first), "g", "east") as site:
            promote(first, site)
        self.url = f"failover:({first.url},{second.url})?maxReconnectDelay=100"

    def _edit(self, xml, locker):
        source = re.search(r'(?s)<bean id="database".*?</bean>', xml)[0]
        for_lock = source.replace('"database"', '"lock"').replace(
            self._address, self.lock_links[-1].address
        )
        xml = xml.replace(source, source.replace(self._address, self.links[-1].address) + for_lock)
        xml = xml.replace('dataSource="#database"', 'dataSource="#database" lockDataSource="#lock"')
        if locker == "lease":
            return xml.replace('Interval="5000"', 'Interval="2500"')
        # So rare a check leaves it to the plugin to notice that the lock is lost.
        return re.sub(LOCKER, DEFAULT_LOCKER, xml).replace('Period="1000"', 'Period="600000"')

    def open(self, among=(0, 1)):
        """Returns the index of the broker that has become the master."""

        def serving():
            for index in among:
                settings = settings_of(self.brokers[index])
                with (
                    contextlib.suppress(MqtwinError),
                    SiteClient(settings, "g", "east", timeout_seconds=2) as site,
                ):
                    if site.open_alone(1).serving:
                        return [index]
            return None

        return eventually(serving, 90)[0]

    def await_output(self, index, text, count=1):
        eventually(lambda: self.brokers[index].process.output().count(text) >= count, 90)

    @contextlib.contextmanager
    def frozen(self, index):
        pid = self.brokers[index].process.leader().pid
        os.kill(pid, signal.SIGSTOP)
        try:
            yield
        finally:
            os.kill(pid, signal.SIGCONT)


@pytest.fixture(params=DATABASES)
def site_under(request, tmp_path):
    with contextlib.ExitStack() as stack:
        server = stack.enter_context(database_server(tmp_path / "database", request.param))
        yield lambda locker: Site(tmp_path, server, locker, stack)


@pytest.mark.parametrize("locker", ["lease", "default"])
def test_a_commit_that_is_cut_and_a_restart_of_the_database(site_under, jms, locker):
    site, sent, master = site_under(locker), [], 0
    is_in_hex = site.server.database.store == Store.MYSQL  # as its driver sends a body
    marker = b"victim".hex().encode() if is_in_hex else b"victim"
    with jms.connect(site.url) as producer:
        for is_delivered in (True, False):  # the commit is the second request after the rows
            sent += producer.call("send", destination="orders", count=3)
            restarts = site.brokers[master].process.output().count("restarting the broker")
            is_cut = site.links[master].cut_after(marker, 2, is_delivered=is_delivered)
            victim = {"count": 1, "properties": {"name": "victim"}}
            sending = producer.begin("send", destination="orders", **victim)
            assert is_cut.wait(30)
            site.await_output(master, "restarting the broker", restarts + 1)
            master = site.open()
            sent += confirmed(sending)

        sending = producer.begin("send", destination="orders", count=300, rate=100)
        eventually(lambda: jms.administer(site.brokers[master].process, "orders", "QueueSize") > 20)
        site.server.process.end()
        site.await_output(master, "the broker restarts once")
        site.server.start()
        site.open()
        sent += confirmed(sending)

    assert jms.drain(site.url, "orders") == sent


def test_a_frozen_master_wakes_to_write_nothing_and_its_schedules_pass_on(site_under, jms):
    site = site_under("lease")
    first, second = site.brokers
    sent = jms.send(first.url, "orders", 10)
    jms.send(first.url, "later", 2, properties=LATER)
    with jms.connect(first.url) as stranded:
        stranded.call("send", destination="other", count=1)
        with site.frozen(0):
            late = stranded.begin("send", destination="orders", count=1)
            site.open(among=[1])
            sent += jms.send(second.url, "orders", 10)
        assert "error" in late.result(90)
    cancelled, kept = jms.administer(second.process, "", "scheduled")
    jms.administer(second.process, SCHEDULER, "removeJob", cancelled["id"])

    second.process.end()
    site.await_output(0, "restarting the broker")  # while it stops, it still says that it serves
    site.open(among=[0])

    assert jms.drain(first.url, "orders") == sent
    assert jms.administer(first.process, "", "scheduled") == [kept]


def test_a_master_that_has_lost_only_its_lock_stops_as_the_slave_takes_over(site_under, jms):
    site = site_under("default")
    first, second = site.brokers
    sent = jms.send(first.url, "orders", 10)

    with site.lock_links[0].severed():
        site.open(among=[1])
    site.await_output(0, "another broker has become the master")

    sent += jms.send(second.url, "orders", 10)
    assert jms.drain(site.url, "orders") == sent


@pytest.mark.parametrize("store", DATABASES)
def test_a_client_inside_a_slave_does_not_depose_the_master(tmp_path, jms, store):
    def with_client(xml):
        xml = xml.replace("<broker ", '<broker startAsync="true" ')
        return with_greeter(xml, wait_millis=0)

    with database_server(tmp_path / "database", store) as server, contextlib.ExitStack() as stack:
        both = {"shape": Shape(slaves=True), "database": server.database}
        master = stack.enter_context(Broker(tmp_path / "master", str, **both).running())
        with SiteClient(settings_of(master), "g", "east") as site:
            promote(master, site)
        slave = Broker(tmp_path / "slave", with_client, **both)
        slave.launch(jms.agent)
        stack.callback(slave.process.end)
        eventually(lambda: "a vm:// client waits" in slave.process.output())

        sent = jms.send(master.url, "orders", 3)

        assert jms.drain(master.url, "orders") == sent
        assert "another broker has become the master" not in master.process.output()


@pytest.mark.parametrize("store", DATABASES)
def test_a_lease_that_is_shorter_than_its_renewal_is_refused(tmp_path, store):
    def with_defaults(xml):
        return re.sub(r'lock(KeepAlivePeriod|AcquireSleepInterval)="\d+"', "", xml)

    with database_server(tmp_path / "database", store) as server:
        shape = Shape(slaves=True)
        broker = Broker(tmp_path / "broker", with_defaults, shape=shape, database=server.database)
        assert 'set lockKeepAlivePeriod="5000"' in broker.refusal()
