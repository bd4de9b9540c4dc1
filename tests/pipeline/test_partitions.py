"""Outages and partitions between real processes, with clients on both sites.

CI runs the quick ones with a short lease. `-m campaign` runs all with the sandbox's default lease.
"""

import contextlib
import json
import subprocess
import time

import pytest
import yaml

from mqtwin.connectors.activemq.site_client import SiteClient
from mqtwin.connectors.settings_file import load_settings
from mqtwin.sandbox.layout import GROUP, SITES
from mqtwin.schemas.control import Role
from tests.rig.distant import link_to_kafka
from tests.rig.pair import MQTWIN
from tests.rig.proxy import Proxy
from tests.rig.waiting import eventually
from tests.rig.witnesses import Witnesses

PAYMENTS = 20
HICCUP_SECONDS = 3
"""The longest that a client of a serving primary waits on a busy machine."""


@pytest.fixture(params=["4s", pytest.param(None, marks=pytest.mark.campaign, id="default")])
def lease(request, pair):
    """In seconds."""
    with pair.leased(request.param):
        yield pair.settings.groups[GROUP].lease


@pytest.fixture
def witnesses(pair, jms, queue):
    return Witnesses(jms, {site: pair.url(site) for site in SITES}, queue)


class Regions:
    """The primary and its capture are in one region, which has three links to everything else."""

    def __init__(self, pair, stack, *, with_kafka_link):
        old, new = pair.primary, pair.standby
        self.inward = stack.enter_context(Proxy(pair.endpoint(old)))
        self.to_standby = stack.enter_context(Proxy(pair.endpoint(new)))
        self.outside = pair.settings_with(old, endpoints=[self.inward.address])
        inside = pair.settings_with(new, endpoints=[self.to_standby.address])
        if with_kafka_link:
            self.to_kafka = stack.enter_context(link_to_kafka(pair))
            values = yaml.safe_load(inside.read_text())
            values["kafka"]["bootstrap"] = self.to_kafka.address
            inside.write_text(yaml.safe_dump(values))
        pair.kill("capture", "replay")
        with SiteClient(load_settings(inside), GROUP, old) as site:
            site.introduce(site.state().position.epoch, [new])
        jobs = [
            ("capture", old, inside),
            ("capture", new, self.outside),
            ("replay", new, self.outside),
        ]
        for job, name, config in jobs:
            command = [*MQTWIN, "run", job, "--site", name, "--config", config]
            stack.callback(stack.enter_context(subprocess.Popen(command)).kill)
        eventually(lambda: self.to_standby.connections and pair.state(old).promised)


def fail_over_and_check(pair, witnesses, sent, config, before_payments=lambda: None):
    old, new = pair.primary, pair.standby
    done = pair.cli("failover", "--to", new, "--yes", "--json", config=config)
    assert (done.returncode, json.loads(done.stdout)["fenced"]) == (0, True), done.stderr
    pair.swap()
    witnesses.release_payments()
    eventually(lambda: witnesses.by(new), 30)
    before_payments()
    eventually(lambda: set(sent) <= set(witnesses.delivered(new)), 60)
    assert not eventually(lambda: pair.state(old)).serving
    assert witnesses.by(old)
    assert witnesses.late_answers(old, new) == []
    assert witnesses.delivered_by_two_sites() == []


def pay_in(pair, jms, witnesses):
    sent = jms.send(pair.url(), witnesses.payments, PAYMENTS)
    pair.await_capture()
    return sent


def check_that_it_serves(pair, witnesses, seconds):
    since, run = time.monotonic(), pair.state(pair.primary).run
    eventually(lambda: witnesses.by(pair.primary), 30)
    eventually(lambda: witnesses.by(pair.primary)[-1].at > since + seconds, seconds + 30)
    assert witnesses.longest_silence(pair.primary, since) < HICCUP_SECONDS
    assert pair.state(pair.primary).run == run


def test_a_primary_that_is_cut_off_from_all_has_closed_before_the_standby_opens(
    pair, jms, witnesses, lease
):
    with contextlib.ExitStack() as stack:
        regions = Regions(pair, stack, with_kafka_link=True)
        sent = pay_in(pair, jms, witnesses)
        for link in (regions.inward, regions.to_standby, regions.to_kafka):
            link.go_dark()
        with witnesses.watching():
            fail_over_and_check(pair, witnesses, sent, regions.outside)
        assert "has lapsed" in pair.layout.log_of(pair.standby).read_text()
        assert pair.state(pair.standby).role == Role.PRIMARY  # nothing has reached it


@pytest.mark.campaign
@pytest.mark.parametrize("lost", ["to_kafka", "to_standby"])
def test_a_primary_that_is_cut_off_from_one_serves_until_it_is_replaced(
    pair, jms, witnesses, lease, lost
):
    with contextlib.ExitStack() as stack:
        regions = Regions(pair, stack, with_kafka_link=lost == "to_kafka")
        sent = pay_in(pair, jms, witnesses)
        getattr(regions, lost).go_dark()
        with witnesses.watching():
            check_that_it_serves(pair, witnesses, lease * 1.5)
            regions.inward.cut()  # so the command cannot fence it
            fail_over_and_check(pair, witnesses, sent, regions.outside)
        eventually(lambda: pair.state(pair.standby).role == Role.FENCED)


def test_a_paused_primary_wakes_to_answer_nothing(pair, jms, witnesses, lease):
    sent = pay_in(pair, jms, witnesses)
    old = pair.primary
    with witnesses.watching(), contextlib.ExitStack() as paused:
        eventually(lambda: witnesses.by(old), 30)
        paused.enter_context(pair.suspended(old))
        fail_over_and_check(pair, witnesses, sent, None, before_payments=paused.close)


@pytest.mark.campaign
def test_no_single_outage_stops_the_primary_and_two_do_until_it_is_opened_alone(
    pair, jms, queue, witnesses, lease
):
    seconds = lease * 2 if lease < 20 else 150
    name = pair.primary

    def sources(job):
        found = pair.metrics(job).items()
        return {key[3]: up for key, up in found if key[0] == "mqtwin_lease_source_up"}

    with witnesses.watching():
        pair.kill("capture", "kafka")
        check_that_it_serves(pair, witnesses, seconds)
        eventually(lambda: sources("replay") == {"log": 0, "promises": 1}, 30)
        pair.start("kafka", "capture")
        pair.await_capture()
    pair.kill(pair.standby)
    run = pair.state(name).run
    eventually(lambda: sources("capture") == {"log": 1, "promises": 0}, 30)  # while it is idle
    with witnesses.watching():
        check_that_it_serves(pair, witnesses, seconds)
    assert pair.state(name).run == run
    assert f"gets no promise from site {pair.standby}" in " ".join(pair.status()[1]["problems"])

    pair.kill("kafka")
    eventually(lambda: (state := pair.state(name)).run != run and not state.serving, lease + 30)
    assert f"mqtwin open {name} --alone" in pair.status()[1]["next_step"]
    assert f"mqtwin open {name} --alone" in pair.layout.log_of(name).read_text()
    assert pair.cli("open", name, "--yes").returncode == 4
    assert pair.cli("open", name, "--alone", "--yes").returncode == 0
    jms.send(pair.url(), queue, 5, rate=5 / (lease * 1.5), batch=0)
    pair.start(pair.standby)
    eventually(lambda: (state := pair.state(name)).serving and not state.alone, 30)


def test_a_primary_that_has_long_been_silent_is_not_waited_for_again(pair, jms, queue, lease):
    def plan():
        return pair.cli("failover", "--to", pair.standby, "--dry-run").stdout

    sent = jms.send(pair.url(), queue, 5)
    pair.wait()
    pair.kill(pair.primary)
    eventually(lambda: "has ended already" in plan(), lease + 30)

    done = pair.cli("failover", "--to", pair.standby, "--yes")
    pair.swap()

    assert (done.returncode, "waiting" in done.stderr) == (0, False), done.stderr
    assert "Its lease has ended, so it is fenced" in done.stdout
    assert jms.drain(pair.url(), queue) == sent
