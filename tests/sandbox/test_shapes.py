"""One sandbox of ActiveMQ 5.19 on mKahaDB, with a slave at each site. Its tests run in order."""

import random
import re
import shutil

import pytest

from mqtwin.monitor.verify import verify
from mqtwin.sandbox.layout import GROUP, SITES, SLAVE
from mqtwin.sandbox.reaper import reaping
from mqtwin.sandbox.shape import Shape, Store
from mqtwin.schemas.versions import ActiveMq
from tests.rig.forks import forked_mqtwin
from tests.rig.pair import Pair, mqtwin
from tests.rig.stock import Broker
from tests.rig.waiting import eventually

SHAPE = Shape(ActiveMq.V5_19, (Store.MKAHADB,), slaves=True)
SMALL_FILES = '<kahaDB journalMaxFileLength="1mb" checkpointInterval="500" cleanupInterval="500" '


class Shared(Pair):
    def url(self, site=None):
        return self.sandbox.addresses(site or self.primary)["openwire"]

    def brokers(self, site):
        """Its master, then its slave."""
        master = self.sandbox.addresses(site)
        return [site, site + SLAVE][:: 1 if "slave" in master else -1]

    def replace_master(self, site):
        master, slave = self.brokers(site)
        self.kill(master)
        self.start(master)
        assert self.brokers(site) == [slave, master]

    def check_equal(self):
        (result,) = verify(self.settings, GROUP)
        assert result.is_equal, result
        assert self.state(self.standby).unknown_removes == 0


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shapes")
    pair = Shared(folder)
    pair.layout.write(SHAPE)
    for xml in folder.glob("*/activemq.xml"):
        xml.write_text(xml.read_text().replace("<kahaDB ", SMALL_FILES))
    with reaping(folder, temporary=True):
        flags = ("--activemq", "5.19", "--store", "mkahadb", "--slaves")
        done = mqtwin("sandbox", "up", folder, *flags)
        assert done.returncode == 0, done.stderr
        yield Shared(folder, forked_mqtwin)


def test_a_sandbox_keeps_its_shape(pair):
    done = mqtwin("sandbox", "up", pair.layout.folder, "--store", "kahadb")
    assert (done.returncode, "name a new folder" in done.stderr) == (2, True)


def test_every_journal_frees_its_files(pair, jms):
    jms.subscribe(pair.url(), "topic://big.news", "reader")
    for name in ("big", "big.orders", "topic://big.news"):
        jms.send(pair.url(), name, 100, size=60_000)
    pair.wait()
    for name in ("big", "big.orders"):
        jms.receive(pair.url(), name, 100)
    assert len(jms.rest(pair.url(), "topic://big.news", "reader", least=100)) == 100

    def files():
        journals = pair.layout.folder.glob("*/data/mkahadb/*/db.data")
        return [sorted(each.parent.glob("db-*.log")) for each in journals]

    def unfilled():
        return [each[0].parts[-5] for each in files() if each[0].name == "db-1.log"]

    assert len(files()) == 8
    eventually(lambda: max(map(len, files())) <= 2, 30)
    eventually(lambda: unfilled() == [pair.standby], 30)  # which has no outbox


def test_a_rehearsal_copies_every_journal_and_leaves_the_slave_waiting(pair, jms):
    for name in ("rehearsed", "rehearsed.orders"):
        jms.send(pair.url(), name, 10)
    pair.wait()
    brokers = pair.brokers(pair.standby)

    done = pair.cli("rehearse", pair.standby)

    assert (done.returncode, " 20 messages" in done.stdout) == (0, True), done.stdout
    assert pair.brokers(pair.standby) == brokers
    pair.check_equal()


def test_a_standby_that_has_lost_the_journal_of_its_state_does_not_open(pair, tmp_path):
    with pair.suspended(pair.brokers(pair.standby)[0]):
        copy = Broker(tmp_path / "copy", str, pair.store_of(pair.standby), SHAPE, pair.standby)
    (own,) = copy.home.glob("data/mkahadb/*mqtwin*")
    shutil.rmtree(own)
    assert "lacks the site's state" in copy.refusal()


def test_one_journal_restored_from_an_older_copy_is_a_break(pair, jms, tmp_path):
    def copy_to(name):
        with pair.suspended(pair.brokers(pair.standby)[0]):
            return Broker(tmp_path / name, str, pair.store_of(pair.standby), SHAPE, pair.standby)

    older = copy_to("older")
    jms.send(pair.url(), "restored", 1)
    pair.wait()
    mixed, rest = copy_to("mixed"), "data/mkahadb/#210"  # the journal that no filter names
    shutil.rmtree(mixed.home / rest)
    shutil.move(older.home / rest, mixed.home / rest)

    with mixed.running():
        assert "#210 is older than the others" in mixed.process.output()


def test_masters_killed_inside_commits_that_span_journals_leave_each_whole(pair, jms):
    """Until a start has completed a prepared branch, and another has undone one."""
    chance, confirmed, doubtful = random.Random(8), set(), set()
    for _ in range(60):
        clients = [jms.connect(pair.url(), transacted=True) for _ in range(2)]
        work = {"destination": "one,the.other", "count": 1_000_000, "batch": 20, "size": 100}
        sending = [client.begin("send", **work) for client in clients]
        pair.await_events(chance.randrange(100, 400))
        pair.replace_master(pair.primary)
        for reply in (future.result(90) for future in sending):
            confirmed.update(reply["confirmed"])
            doubtful.update(reply["unconfirmed"])
        logs = "".join(pair.layout.log_of(each).read_text() for each in pair.brokers(pair.primary))
        if "is completed" in logs and "is undone" in logs:
            break
    else:
        pytest.fail("no kill fell inside a commit")
    pair.replace_master(pair.standby)
    pair.check_equal()

    found = jms.drain(pair.url(), "one")
    assert confirmed <= set(found) <= confirmed | doubtful
    assert len(found) == len(set(found)) == pair.depths(pair.standby)["queue://the.other"]


def on_the_copy(xml):
    return re.sub(r'irectory="[\w./]*data', 'irectory="../unlocked', xml)


def test_status_names_each_master_and_two_at_once_are_a_fork(pair):
    code, report = pair.status()
    for site in SITES:
        endpoints = pair.settings.groups[GROUP].sites[site].endpoints
        assert report["sites"][site]["master"] == endpoints[pair.brokers(site)[0] != site]
    assert code == 0

    master, slave = pair.brokers(pair.standby)
    with pair.suspended(master):
        shutil.copytree(pair.store_of(pair.standby), pair.layout.folder / "unlocked")
    pair.kill(slave)
    with pair.editing(slave, "activemq.xml", on_the_copy):
        pair.start(slave)
        code, report = pair.status()
        failover = ["failover", "--to", pair.standby]
        blind = [*failover, "--without-log", "--accept-data-loss"]
        refused = [pair.cli(*verb, "--yes") for verb in (["reseed"], failover, blind)]
        pair.kill(slave)
    pair.start(slave)

    assert (code, report["verdict"]) == (3, "halted")
    assert report["problems"][0].startswith(f"fork: site {pair.standby} has masters at")
    assert [(each.returncode, "stop one" in each.stderr) for each in refused] == [(4, True)] * 3
    eventually(lambda: pair.status()[0] == 0, 30)


@pytest.mark.campaign
def test_an_upgrade_of_the_standby_a_switchover_and_then_the_other_site(pair, jms):
    sent = []
    for version in (ActiveMq.V6_3, ActiveMq.V6_1):
        master, slave = pair.brokers(pair.standby)
        for broker in (slave, master):
            pair.kill(broker)
            (pair.layout.home_of(broker) / "activemq.version").write_text(version)
            pair.start(broker)
        sent += jms.send(pair.url(), "kept.orders", 50)
        pair.switch_over()
        with pair.site(pair.primary) as site:
            assert site.facts("").configuration.version.startswith(version)
    pair.check_equal()

    assert not pair.ledger().epoch.seeded
    assert jms.drain(pair.url(), "kept.orders") == sent


@pytest.mark.campaign
def test_all_stopped_at_once_and_started_in_any_order_keeps_roles_and_state(pair, jms):
    sent = jms.send(pair.url(), "stopped.orders", 200)
    parts = list(pair.layout.parts)
    pair.kill(*parts)
    random.Random(2).shuffle(parts)
    pair.start(*parts)
    eventually(lambda: pair.state(pair.primary).serving)
    pair.check_equal()

    assert jms.drain(pair.url(), "stopped.orders") == sent
