"""A running sandbox, whichever of its sites is the primary now."""

import contextlib
import json
import math
import os
import re
import shutil
import signal
import subprocess
import sys
import urllib.request
import uuid

import yaml
from confluent_kafka.admin import AdminClient
from prometheus_client.parser import text_string_to_metric_families

from mqtwin.connectors.activemq.site_client import SiteClient
from mqtwin.connectors.delta.event_table import EventTable
from mqtwin.connectors.kafka.kafka_log import KafkaLog
from mqtwin.monitor.status import status
from mqtwin.monitor.status_report import Health
from mqtwin.monitor.survey import survey
from mqtwin.monitor.wait import wait
from mqtwin.operations.failover import switchover
from mqtwin.operations.reconfigure import make_change, plan_change
from mqtwin.operations.reseed import enable, reseed
from mqtwin.sandbox.layout import DATABASE, GROUP, JOBS, PARTS, SITES
from mqtwin.sandbox.sandbox import Sandbox
from mqtwin.schemas.control import Role
from mqtwin.schemas.positions import Position
from mqtwin.schemas.records import read_header
from tests.rig.failovers import failover
from tests.rig.waiting import eventually

MQTWIN = [sys.executable, "-m", "mqtwin"]
STOPPED = "--old-primary-is-stopped"


def mqtwin(*arguments, **options):
    options = {"capture_output": True, "text": True, "timeout": 400, "input": "", **options}
    return subprocess.run([*MQTWIN, *map(str, arguments)], **options)


def fetch(url):
    """From a server of the tests' own, so past any proxy."""
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=30) as page:
        return page.read().decode()


class Pair:
    def __init__(self, folder, command=mqtwin):
        """`command` runs mqtwin for `cli` and `status`."""
        self._command = command
        self._killed = set()
        self.sandbox = Sandbox(folder)
        self.layout = self.sandbox.layout
        self.primary, self.standby = SITES

    @property
    def settings(self):
        return self.sandbox.settings

    def url(self, site=None):
        return self.layout.endpoints()["sites"][site or self.primary]["openwire"]

    def stomp(self, site=None):
        return self.layout.endpoints()["sites"][site or self.primary]["stomp"]

    def site(self, name, settings=None):
        return SiteClient(settings or self.settings, GROUP, name)

    def state(self, name):
        with self.site(name) as site:
            return site.barrier()

    def full_state(self, name):
        with self.site(name) as site:
            return site.state()

    def log(self):
        return KafkaLog(self.settings, GROUP)

    def kafka_admin(self):
        return AdminClient({"bootstrap.servers": self.layout.endpoints()["kafka"]})

    def table(self):
        table = EventTable(self.settings, GROUP)
        table.refresh()
        return table

    def ledger(self):
        return EventTable(self.settings, GROUP).refresh().ledger

    def process(self, site=None):
        return self.sandbox.processes[site or self.primary]

    def depths(self, site):
        with self.site(site) as connection:
            return connection.depths()

    def store_of(self, site):
        return self.layout.home_of(site) / "data"

    def wipe(self, site):
        """Give a stopped site an empty store."""
        shutil.rmtree(self.store_of(site), ignore_errors=True)
        if database := self.layout.database_of(site):
            self.kill(site + DATABASE)
            shutil.rmtree(database.home / "data")
            self.start(site + DATABASE)

    def cli(self, *arguments, config=None):
        return self._command(*arguments, "--config", config or self.layout.settings_file)

    def status(self, *arguments):
        timeout = "2s" if "kafka" in self._killed else "5s"  # a dead Kafka takes all of it
        done = self.cli("status", "--json", "--timeout", timeout, *arguments)
        return done.returncode, json.loads(done.stdout)["groups"][GROUP]

    def kill(self, *parts):
        for part in parts:
            self.sandbox.kill(part)
            self._killed.add(part)

    def start(self, *parts):
        for part in parts:
            self.sandbox.start(part)
            self._killed.discard(part)

    @contextlib.contextmanager
    def suspended(self, part):
        """With its children, which come and go."""
        group = self.sandbox.processes[part].leader().pid
        os.killpg(group, signal.SIGSTOP)
        try:
            yield
        finally:
            os.killpg(group, signal.SIGCONT)

    def copy_storage(self, target):
        """With compact held still, as it writes and deletes files after a commit can be read."""
        unfinished = shutil.ignore_patterns("*.tmp")
        with self.suspended("compact"):
            shutil.copytree(self.layout.folder / "delta", target, ignore=unfinished)

    def wait(self, seconds=180):
        return wait(self.settings, GROUP, seconds)

    def await_capture(self):
        goal = self.state(self.primary).position
        eventually(lambda: self.state(self.primary).confirmed >= goal.sequence)
        return goal

    def await_events(self, count):
        start = self.state(self.primary).position.sequence
        eventually(lambda: self.state(self.primary).position.sequence >= start + count)

    def await_delta(self):
        goal = self.state(self.primary).position
        table = self.table()
        eventually(lambda: table.refresh().ledger.head >= goal, 240)
        return goal

    def uncaptured_frames(self):
        """With capture stopped: what the log lacks."""
        with self.site(self.primary) as site, self.log() as log:
            goal, after, frames = site.barrier().position, log.advance(self.ledger()).head, []
            while after < goal:
                frames += site.fetch(after)[1]
                after = Position(after.epoch, read_header(frames[-1]).last)
            return frames

    def fail_over(self, **options):
        """A primary that the test has killed is not waited for, unless the options say so."""
        options.setdefault("old_primary_is_stopped", self.process().leader() is None)
        done = failover(self.settings, GROUP, self.standby, **options)
        self.swap()
        return done

    def swap(self):
        self.primary, self.standby = self.standby, self.primary

    def disaster(self):
        """Kill the primary once Kafka has its last commit, and fail over."""
        self.await_capture()
        self.kill(self.primary)
        return self.fail_over()

    def drain_both(self, jms, queue, **options):
        """Empty a queue on the primary, once the standby is seen to hold the very same messages.

        The sites are compared by each message's id and digest, in order. So what this returns is
        what a failover would give, without the seconds that it takes to rebuild the old primary.
        """
        self.wait()
        primary, standby = (self.stored(site, queue) for site in (self.primary, self.standby))
        assert standby == primary
        found = jms.drain(self.url(), queue, **options)
        assert len(found) == len(standby)
        return found

    def stored(self, site, queue):
        found, after = [], -1
        with self.site(site) as connection:
            while page := connection.scan(f"queue://{queue}", after):
                found += [(each["key"], each["digest"]) for each in page]
                after = page[-1]["place"]
        return found

    def settings_with(self, site=None, **changes):
        """Another settings file, with changes to one site or to the group."""
        values = yaml.safe_load(self.layout.settings_file.read_text())
        group = values["groups"][GROUP]
        (group["sites"][site] if site else group).update(changes)
        path = self.layout.folder / f"{uuid.uuid4().hex}.yaml"
        path.write_text(yaml.safe_dump(values))
        return path

    def settings_plus(self, **sections):
        """Another settings file, with whole sections replaced."""
        path = self.layout.folder / f"{uuid.uuid4().hex}.yaml"
        values = yaml.safe_load(self.layout.settings_file.read_text())
        path.write_text(yaml.safe_dump(values | sections))
        return path

    def log_of(self, part):
        """Since the part's last start."""
        return self.process(part).output()

    def metrics_url(self, job):
        return re.findall(r"metrics are at (\S+)", self.layout.log_of(job).read_text())[-1]

    def metrics(self, job):
        """Each sample of a job, by its name and its labels' values."""
        url = self.metrics_url(job)
        return {
            (sample.name, *sample.labels.values()): sample.value
            for family in text_string_to_metric_families(fetch(url))
            for sample in family.samples
        }

    @contextlib.contextmanager
    def editing(self, site, name, edit):
        """Change one of a site's files for its next start."""
        path = self.layout.home_of(site) / name
        original = path.read_text()
        path.write_text(edit(original))
        try:
            yield
        finally:
            path.write_text(original)

    @contextlib.contextmanager
    def configured(self, **changes):
        """Change the group's settings, and put them in force."""

        def edit(text):
            values = yaml.safe_load(text)
            values["groups"][GROUP].update(changes)
            return yaml.safe_dump(values)

        with self.editing(".", "mqtwin.yaml", edit):
            self.reconfigure()  # first, as a capture that starts may change the terms too
            self.start("capture")
            try:
                yield
            finally:
                self.kill("capture")

    @contextlib.contextmanager
    def leased(self, lease):
        """In a new epoch with that lease. None leaves the sandbox's settings as they are."""
        if lease is None:
            yield
            return
        with self.configured(lease=lease):
            self.begin_epoch()
            yield

    def begin_epoch(self):
        """Puts the settings' lease and scope in force, and returns the epoch's number."""
        reseed(self.settings, GROUP)
        return self.wait().epoch

    @contextlib.contextmanager
    def following(self, source):
        """With replay following "log" or "delta"."""
        before = self.settings.replay.follow
        try:
            self._follow(source)
            yield
        finally:
            self._follow(before)

    def _follow(self, source):
        if self.settings.replay.follow != source:
            self.layout.set_follow(source)
            self.kill("replay")
            self.start("replay")

    def end_encryption(self):
        """By the only way that there is. The settings must have no key."""
        self.start("capture")
        for site in (self.standby, self.primary):
            done = self.cli("disable", site, "--yes")
            assert done.returncode == 0, done.stderr
        enable(self.settings, GROUP, self.primary, accept_data_loss=True)
        self.wait()

    def reconfigure(self):
        make_change(self.settings, plan_change(self.settings, GROUP))

    def switch_over(self):
        done = switchover(self.settings, GROUP, self.standby)
        self.swap()
        return done

    def both(self):
        """The URL of a client that moves by itself."""
        return f"failover:({self.url('east')},{self.url('west')})?maxReconnectDelay=50"

    def endpoint(self, site):
        return self.settings.groups[GROUP].sites[site].endpoints[0]

    def heal(self, *, may_be_broken=False):
        """Make the group replicate again after a test, and fail if the test broke it by surprise.

        A test may leave parts killed, settings changed, and an old primary that has not rejoined.
        Anything else that needs repair is a surprise, unless the caller expects a broken group.
        """
        surprises = [
            f"{part} ended by itself; see {self.layout.log_of(part)}"
            for part in PARTS
            if part not in self._killed and self.process(part).leader() is None
        ]
        self.start(*self.layout.databases, "kafka", *JOBS, self.primary)
        if damage := self._damage(may_be_broken):
            surprises.append(damage)
        if damage or self._has_old_primary():
            self._rebuild_standby()
        wanted, terms = self.settings.groups[GROUP], self.state(self.primary).terms
        if terms.rules != wanted.rules:
            self.reconfigure()
        if terms.lease_ms != wanted.lease_ms:
            reseed(self.settings, GROUP)
        self.wait()
        self.await_capture()
        assert may_be_broken or not surprises, f"the group was left broken: {surprises}"

    def _has_old_primary(self):
        """Whether a failover has replaced the other site, and that site has not rejoined."""
        if self.standby not in (self.state(self.primary).terms.members or ()):
            return True
        self.start(self.standby)
        return self.state(self.standby).has_outbox

    def _damage(self, is_expected):
        """What is wrong with the group once its parts run again, or None."""
        if self._has_old_primary():
            with contextlib.suppress(AssertionError):  # one that restarted opens a moment later
                eventually(
                    lambda: (now := self.state(self.primary)).serving or now.role != Role.PRIMARY,
                    20,
                )
            seen = survey(self.settings, GROUP)
            if seen.primary != self.primary or not self.state(self.primary).serving:
                return f"site {self.primary} is not the serving primary"
            return seen.fault and str(seen.fault)
        report = status(self.settings, GROUP, math.inf)
        may_pass = report.health == Health.BEHIND or not is_expected  # as after a restart
        if report.health != Health.HEALTHY and may_pass:
            with contextlib.suppress(AssertionError):
                eventually(
                    lambda: status(self.settings, GROUP, math.inf).health == Health.HEALTHY, 20
                )
                return None
        return None if report.health == Health.HEALTHY else "; ".join(report.problems)

    def _rebuild_standby(self):
        self.kill(self.standby)
        self.wipe(self.standby)
        self.start(self.standby)
        if self.state(self.primary).role == Role.FENCED:  # or every later test would fail too
            self.kill(self.primary)
            self.wipe(self.primary)
            self.start(self.primary)
        reseed(self.settings, GROUP, first_primary=self.primary)
