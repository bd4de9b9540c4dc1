"""conf/active-active.yaml and its bridges, as written but for the addresses and Kafka."""

import contextlib
import json
import re
import shutil

import pytest
import yaml

from mqtwin.connectors.activemq.site_client import SiteClient
from mqtwin.connectors.settings_file import load_settings
from mqtwin.monitor.wait import wait
from mqtwin.sandbox.layout import JOBS, SPARK_PROPERTIES
from mqtwin.schemas.control_requests import Browse
from tests.rig.forks import forked_mqtwin
from tests.rig.jobs import running
from tests.rig.pair import STOPPED
from tests.rig.platform import CONF
from tests.rig.stock import Broker, with_elements
from tests.rig.waiting import eventually

WRITTEN = (CONF / "active-active.yaml").read_text()
GROUPS = {name: list(own["sites"]) for name, own in yaml.safe_load(WRITTEN)["groups"].items()}


class Regions:
    def __init__(self, folder, stack, kafka):
        self._stack, self.config = stack, folder / "mqtwin.yaml"
        self.brokers = {s: Broker(folder / s, str) for own in GROUPS.values() for s in own}
        self.primaries = {group: sites[0] for group, sites in GROUPS.items()}
        self.cli("init")
        text = re.sub(r"bootstrap: .*\n  tls: true", f"bootstrap: {kafka}", WRITTEN)
        spark = yaml.safe_dump({"sandbox": True, "compact": {"spark": SPARK_PROPERTIES}})
        self.config.write_text(self._with_addresses(text) + spark)
        for group, sites in GROUPS.items():
            for site in sites:
                self._install(group, site)
        self.settings = load_settings(self.config)
        for job in ("compact", "replay", "watch"):
            stack.enter_context(running(self.config, job))
        self.captures = {}
        for group, sites in GROUPS.items():
            self.start_capture(group)
            for site in sites:
                stack.enter_context(self.brokers[site].running())
        for words in re.findall(r"#\s+mqtwin (enable .*)", WRITTEN):
            self.cli(*words.split(), "--yes")

    def _with_addresses(self, text):
        for site, broker in self.brokers.items():
            host = f"{site.replace('-', '.')}.example.com"
            text = text.replace(f"{host}:61620", broker.replication)
            text = text.replace(f"tcp://{host}:61616", broker.url)
        assert "example.com" not in text
        return text

    def _install(self, group, site):
        folder, home = self.config.parent, self.brokers[site].home
        bean = self.cli("plugin", "--site", site, "--out", folder).replace("${activemq.conf}/", "")
        shutil.copytree(folder / "sites" / group / site, home, dirs_exist_ok=True)
        xml = re.sub(r"(?s)<bean .*</bean>", bean, (home / "activemq.xml").read_text())
        bridge = self._with_addresses((CONF / "bridges" / f"{group}.xml").read_text())
        named = xml.replace('brokerName="east"', f'brokerName="{group}"')
        (home / "activemq.xml").write_text(with_elements(named, bridge))

    def cli(self, *words):
        done = forked_mqtwin(*words, "--config", self.config)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def start_capture(self, group):
        job = running(self.config, "capture", "--group", group)
        self.captures[group] = self._stack.enter_context(job)

    def primary(self, group):
        return self.brokers[self.primaries[group]]

    def depth(self, group, queue):
        with SiteClient(self.settings, group, self.primaries[group]) as site:
            site.barrier()
            return site.depths().get(f"queue://{queue}", 0)

    def await_capture(self, group):
        with SiteClient(self.settings, group, self.primaries[group]) as site:
            goal = site.barrier().position
            eventually(lambda: site.state().confirmed >= goal.sequence)

    def restore(self, group, source, queue):
        """Sends a queue's messages to another, as `mqtwin restore` would."""
        request = Browse(destination=f"queue://{source}", after=-1, limit=100, stored=True)
        with SiteClient(self.settings, group, self.primaries[group]) as site:
            site.restore(queue, site.browse(request).stored)

    def lose_primary(self, *groups):
        """Returns a function that rejoins the old primaries, and gives each outcome."""
        lost = {group: self.primaries[group] for group in groups}
        for group in groups:
            self.captures[group].end()
            self.primary(group).process.end()
        for group, old in lost.items():
            (self.primaries[group],) = set(GROUPS[group]) - {old}
            self.cli("failover", "--to", self.primaries[group], "--yes", STOPPED)
            self.start_capture(group)

        def rejoin():
            for old in lost.values():
                self._stack.enter_context(self.brokers[old].running())
            return [json.loads(self.cli("rejoin", old, "--yes", "--json")) for old in lost.values()]

        return rejoin


@pytest.fixture
def regions(pair, tmp_path):
    pair.kill(*JOBS)
    with contextlib.ExitStack() as stack:
        yield Regions(tmp_path, stack, pair.layout.endpoints()["kafka"])


def test_each_region_writes_locally_and_a_message_crosses_once_whichever_group_fails_over(
    regions, jms
):
    queue = "orders.new"

    def send(count):
        return jms.send(regions.primary("payments").url, queue, count)

    def take_all():
        """Once the bridge has forwarded, and got its answer for, all that it has."""
        eventually(lambda: regions.depth("payments", queue) == 0)
        return jms.drain(regions.primary("orders").url, queue)

    def cross_with_removes_that_kafka_lacks():
        receiver = regions.primary("orders").process.leader()
        receiver.suspend()
        sent = send(50)
        wait(regions.settings, "payments", 60)
        regions.captures["payments"].end()
        receiver.resume()
        assert take_all() == sent

    paid = jms.send(regions.primary("orders").url, "payments.due", 10)
    assert jms.receive(regions.primary("payments").url, "payments.due", 10) == paid
    regions.cli("check")
    assert regions.cli("status").count("Automatic failover: armed") == 2
    past = jms.send(regions.primary("payments").url, "past", 2)
    regions.restore("payments", "past", queue)
    assert take_all() == past

    cross_with_removes_that_kafka_lacks()
    stranded = send(5)
    rejoin = regions.lose_primary("payments")
    assert take_all() == []
    rejoin()
    assert take_all() == stranded

    regions.await_capture("orders")  # or the failover brings back what was just taken
    regions.captures["orders"].end()
    unanswered = send(20)
    eventually(lambda: regions.depth("orders", queue) == 20)
    rejoin = regions.lose_primary("orders")
    assert take_all() == unanswered
    (outcome,) = rejoin()
    assert (outcome["merged_commits"], outcome["parked_commits"], take_all()) == (0, 0, [])

    cross_with_removes_that_kafka_lacks()
    wait(regions.settings, "orders", 60)
    rejoin = regions.lose_primary("payments", "orders")
    later = send(5)
    assert take_all() == later
    rejoin()
    assert take_all() == []
    regions.restore("payments", "past", queue)  # on purpose, so it is no repeat
    assert take_all() == past
    regions.cli("verify")
