"""Switchover, failover and fencing: one winner, and what each command says of it."""

import contextlib
import json
import os
import pty
import shutil
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor, wait

import pytest
import yaml

from mqtwin.connectors.settings_file import load_settings
from mqtwin.monitor.verify import verify
from mqtwin.operations.failover import carry_out, plan
from mqtwin.operations.reseed import reseed
from mqtwin.protocol.failover_steps import Action
from mqtwin.sandbox.layout import GROUP, SITES
from mqtwin.sandbox.sandbox import Sandbox
from mqtwin.schemas.control import Role
from mqtwin.schemas.errors import RefusedError
from tests.rig.clients import JmsError
from tests.rig.failovers import carry_out_with_hook, failover
from tests.rig.pair import MQTWIN, STOPPED, Pair, mqtwin
from tests.rig.proxy import Proxy
from tests.rig.waiting import eventually

NOWHERE = ["127.0.0.1:1"]


class KilledError(Exception):
    pass


def open_sites(pair):
    return [site for site in SITES if pair.state(site).serving]


def await_last_seen(pair):
    """Until replay has stored the primary's present position."""
    last_seen = pair.layout.folder / "delta" / GROUP / "sites" / f"{pair.primary}.json"
    eventually(lambda: f'"{pair.state(pair.primary).position}"' in last_seen.read_text())


def test_there_and_back_under_traffic_every_confirmed_send_is_consumed_once(pair, jms, queue):
    def produce():
        while not switched.is_set():
            sent.extend(producer.call("send", destination=queue, count=100, rate=200))

    def consume():
        taken = []
        while not sending.done() or len(taken) < len(sent):
            if len(taken) == len(sent):
                wait([sending], timeout=0.01)
                continue
            reply = consumer.begin("receive", destination=queue, count=10, batch=10).result(90)
            assert "TransactionRolledBack" in reply.get("error", "TransactionRolledBack"), reply
            taken += reply["confirmed"]
        return taken

    first = pair.state(pair.primary).position.epoch
    sent, switched = jms.send(pair.url(), queue, 100), threading.Event()
    with (
        jms.connect(pair.both()) as producer,
        jms.connect(pair.both(), transacted=True) as consumer,
        ThreadPoolExecutor(2) as pool,
        contextlib.ExitStack() as stack,
    ):
        stack.callback(switched.set)
        sending = pool.submit(produce)
        taking = pool.submit(consume)
        done = pair.cli("switchover", "--to", pair.standby, "--yes")
        assert (done.returncode, "Nothing was lost." in done.stdout) == (0, True), done.stderr
        pair.swap()
        pair.kill("replay")  # so that the way back begins with a backlog
        waiting = jms.send(pair.url(), f"{queue}.backlog", 5000)
        assert not sending.done()
        pair.switch_over()
        switched.set()
        sending.result(120)
        assert taking.result(120) == sent

    pair.start("replay")
    pair.wait()
    code, report = pair.status()
    assert (code, [each["epoch"] for each in report["role_changes"][-2:]]) == (
        0,
        [first + 1, first + 2],
    )
    assert not any(epoch.seeded for epoch in pair.ledger().epochs[-2:])
    assert pair.cli("verify").returncode == 0
    assert jms.drain(pair.url(), f"{queue}.backlog") == waiting
    assert jms.drain(pair.url(), queue) == []


def test_what_was_prepared_before_a_switchover_ends_after_it_on_both_sites(pair, jms, queue):
    with jms.connect(pair.url(), xa=True) as client:
        client.call("xa", step="start", name=queue)
        made = client.begin("send", destination=queue, count=3).result(60)["unconfirmed"]
        client.call("xa", step="prepare", name=queue)
    pair.switch_over()
    with jms.connect(pair.url(), xa=True) as manager:
        assert manager.call("xa", step="recover") == [queue]
        manager.call("xa", step="commit", name=queue)
    pair.switch_over()

    reached = pair.wait()
    assert [pair.depths(site)[f"queue://{queue}"] for site in SITES] == [3, 3]
    with jms.connect(pair.url(), xa=True) as manager:
        assert manager.call("xa", step="recover") == []
    assert pair.wait() == reached
    assert jms.drain(pair.url(), queue) == made


def test_a_failover_reports_the_exposure_of_an_epoch_of_which_kafka_has_no_event(pair, jms, queue):
    jms.send(pair.url(), queue, 1)
    pair.switch_over()
    epoch = pair.switch_over().epoch
    pair.kill("capture")
    jms.send(pair.url(), queue, 7)
    await_last_seen(pair)
    pair.kill(pair.primary)

    done = pair.fail_over()

    assert (done.cut, done.last_exposure.events) == (f"{epoch}:0", 7)


def test_a_switchover_that_is_killed_at_each_step_finishes_or_goes_back(pair, jms, queue):
    def one_step(to):
        taken = []

        def kill_at_the_second(step):
            if taken:
                raise KilledError
            taken.append(step.action)

        with contextlib.suppress(KilledError):
            carry_out_with_hook(
                pair.settings, plan(pair.settings, GROUP, to, planned=True), kill_at_the_second
            )
        return taken

    pair.kill("capture", "replay")
    sent, steps = jms.send(pair.url(), queue, 20), []
    while taken := one_step(pair.standby):
        steps += taken
        assert open_sites(pair) == [pair.standby] * (Action.PROMOTE in steps)
    assert steps == ["fence", "drain", "seal", "notify", "catch up", "promote", "stand down"]
    pair.swap()

    sent += jms.send(pair.url(), queue, 20)
    with Proxy(pair.endpoint(pair.primary), mute_after=b"fence") as link:
        config = pair.settings_with(pair.primary, endpoints=[link.address])
        verb = ["switchover", "--to", pair.standby, "--yes", "--config", config]
        with subprocess.Popen([*MQTWIN, *verb]) as command:
            try:
                eventually(lambda: pair.state(pair.primary).role == Role.FENCED)
            finally:
                command.kill()
    pair.kill(pair.standby)
    back = pair.cli("switchover", "--to", pair.primary, "--yes")
    assert back.returncode == 0, back.stderr
    pair.start(pair.standby, "capture", "replay")
    pair.wait()
    eventually(lambda: pair.state(pair.primary).terms.members == (pair.standby,))
    assert open_sites(pair) == [pair.primary]
    pair.disaster()
    assert jms.drain(pair.url(), queue) == sent


def test_a_failover_shows_its_plan_takes_the_sites_name_and_refuses_a_stale_intent(
    pair, jms, queue
):
    def typed(answer):
        keyboard, terminal = pty.openpty()
        os.write(keyboard, f"{answer}\n".encode())
        try:
            arguments = ("--to", pair.standby, STOPPED, "--config", pair.layout.settings_file)
            return mqtwin("failover", *arguments, input=None, stdin=terminal)
        finally:
            os.close(keyboard)
            os.close(terminal)

    stale = plan(pair.settings, GROUP, pair.standby)
    reseed(pair.settings, GROUP)
    with pytest.raises(RefusedError, match="was given epoch"):
        carry_out(pair.settings, stale)
    pair.wait()
    pair.kill("capture")
    jms.send(pair.url(), queue, 29)
    await_last_seen(pair)
    pair.kill(pair.primary)

    dry = pair.cli("failover", "--to", pair.standby, "--dry-run")
    assert (dry.returncode, "last known exposure is 30 events" in dry.stdout) == (0, True)
    assert f"until the lease of site {pair.primary} has ended" in dry.stdout
    assert pair.cli("switchover", "--to", pair.standby, "--yes").returncode == 4
    assert typed("y").returncode == 4
    assert pair.state(pair.standby).role == Role.STANDBY

    done = typed(pair.standby)
    pair.swap()
    assert done.returncode == 0, done.stderr
    assert "NOT known to be fenced" in done.stdout
    assert "Its last known exposure is 30 events, seen " in done.stdout


def test_a_living_primary_fences_itself_also_against_its_timers_and_jmx(pair, jms, queue):
    old, process = pair.primary, pair.process()
    sent = jms.send(pair.url(), queue, 5)
    jms.send(pair.url(), f"{queue}.later", 1, properties={"AMQ_SCHEDULED_DELAY": 4000})
    jms.send(pair.url(), f"{queue}.dying", 1, ttl=4000)
    pair.await_capture()
    unreachable = load_settings(pair.settings_with(old, endpoints=NOWHERE))

    # An operator's word that is false: only the jobs and the standby can tell it now.
    assert failover(unreachable, GROUP, pair.standby, old_primary_is_stopped=True).fenced is False
    pair.swap()

    eventually(lambda: pair.state(old).role == Role.FENCED)
    before = pair.state(old).position, pair.depths(old)
    with pytest.raises(JmsError, match="Could not connect"):
        jms.connect(pair.url(old))
    assert len(jms.receive(pair.url(), f"{queue}.later", 1)) == 1
    for name, call in ((f"{queue}.dying", "browse"), (queue, "purge"), ("", "removeQueue")):
        with contextlib.suppress(JmsError):
            jms.administer(process, name, call, *[queue] * (not name))
    with pytest.raises(JmsError, match=r"closed to clients|takes no client work"):
        jms.administer(process, f"{queue}.dying", "sendTextMessage", "x")
    assert (pair.state(old).position, pair.depths(old)) == before
    assert jms.drain(pair.url(), queue) == sent


@pytest.fixture
def short_lease(pair):
    """For a test that waits for the lease to end."""
    with pair.leased("4s"):
        yield


@pytest.mark.usefixtures("short_lease")
def test_with_kafka_gone_too_a_clean_standby_is_promoted_and_its_seal_follows(pair, jms, queue):
    command = ("failover", "--to", pair.standby, "--yes")
    forced = (*command, "--without-log", "--accept-data-loss")
    sent = jms.send(pair.url(), queue, 10)
    pair.wait()
    assert pair.cli(*forced).returncode == 4
    compact = pair.sandbox.processes["compact"].family()
    for process in compact:
        process.suspend()
    try:
        only_in_kafka = jms.send(pair.url(), queue, 5)
        epoch = pair.await_capture().epoch
        pair.kill(pair.primary, "kafka")
        with ThreadPoolExecutor() as pool:  # each waits for Kafka first
            refused = list(pool.map(lambda words: pair.cli(*words), [command, forced[:-1]]))
        assert [each.returncode for each in refused] == [4, 4]
        done = pair.cli(*forced)
    finally:
        for process in compact:
            process.resume()
    assert (done.returncode, "NOT known to be fenced" in done.stdout) == (0, True), done.stderr
    pair.swap()
    sent += jms.send(pair.url(), queue, 10)

    pair.start("kafka")
    eventually(lambda: pair.ledger().epoch.number == epoch + 1, 120)
    pair.start(pair.standby)
    eventually(lambda: pair.state(pair.standby).role == Role.FENCED)
    assert pair.cli("reseed", "--yes").returncode == 4
    rejoined = pair.cli("rejoin", pair.standby, "--yes")
    assert rejoined.returncode == 0, rejoined.stderr
    pair.disaster()
    assert jms.drain(pair.url(), queue) == sent + only_in_kafka


def test_a_drill_goes_there_and_back_and_leaves_a_report(pair):
    done = pair.cli("drill", "--yes", "--json")

    result = json.loads(done.stdout)
    assert (done.returncode, [each["passed"] for each in result["stages"]]) == (0, [True] * 5)
    assert open_sites(pair) == [pair.primary]
    (report,) = (pair.layout.folder / "delta" / GROUP / "drills").glob(f"{result['time'][:10]}*")
    assert f"switch back to {pair.primary}" in report.read_text()


def test_a_drill_that_cannot_store_its_report_still_tells_its_stages(pair):
    config = pair.settings_plus(storage=str(pair.layout.settings_file))

    done = pair.cli("drill", "--yes", "--json", "--timeout", "1s", config=config)

    stages = [(each["name"], each["passed"]) for each in json.loads(done.stdout)["stages"]]
    assert (done.returncode != 0, stages) == (
        True,
        [("verify", False), ("store the report", False)],
    )


@pytest.fixture
def trio(pair):
    """The sandbox with a third site, which is taken away again."""
    with pair.editing(".", "mqtwin.yaml", str), pair.editing(".", "endpoints.json", str):
        assert mqtwin("sandbox", "up", pair.layout.folder, "--standbys", 2).returncode == 0
        try:
            yield pair
        finally:
            sandbox = Sandbox(pair.layout.folder)
            for part in (part for part in sandbox.layout.parts if part.startswith("north")):
                sandbox.kill(part)
                shutil.rmtree(pair.layout.home_of(part))
            pair.kill("capture", "replay", *SITES)
            for site in SITES:
                pair.wipe(site)
            pair.primary, pair.standby = SITES


@pytest.mark.breaks_the_group
def test_of_two_operators_one_wins_and_the_other_standby_follows(trio, short_lease, jms, queue):
    pair, standbys = trio, [trio.standby, "north"]
    sent = jms.send(pair.url(), queue, 100)
    pair.await_capture()
    pair.kill(pair.primary)

    with ThreadPoolExecutor(2) as pool:
        done = list(pool.map(lambda to: pair.cli("failover", "--to", to, "--yes"), standbys))

    assert sorted(each.returncode for each in done) == [0, 4], [each.stderr for each in done]
    winner, loser = standbys if done[0].returncode == 0 else reversed(standbys)
    sent += jms.send(pair.url(winner), queue, 10)
    eventually(lambda: pair.depths(loser).get(f"queue://{queue}") == 110)
    assert (pair.state(loser).role, pair.ledger().epoch.seeded) == (Role.STANDBY, False)
    assert jms.drain(pair.url(winner), queue) == sent


@pytest.mark.campaign
@pytest.mark.breaks_the_group
def test_a_standby_is_added_left_behind_and_removed_and_the_other_is_undisturbed(trio, jms, queue):
    pair, settings = trio, trio.layout.settings_file
    sandbox = Sandbox(pair.layout.folder)
    reseed(pair.settings, GROUP)  # the shared history may have been trimmed
    sent = jms.send(pair.url(), queue, 100)
    pair.wait()
    pair.switch_over()
    pair.wait()
    before = pair.state(pair.standby)

    sandbox.kill("north")
    Pair(pair.layout.folder).wipe("north")
    sandbox.start("north")
    assert pair.cli("enable", "--yes", "--primary", pair.primary).returncode == 0
    assert pair.depths("north")[f"queue://{queue}"] == 100
    assert all(each.is_equal for each in verify(pair.settings, GROUP))

    sandbox.kill("north")
    sent += jms.send(pair.url(), queue, 10)
    eventually(lambda: pair.depths(pair.standby)[f"queue://{queue}"] == 110)
    values = yaml.safe_load(settings.read_text())
    del values["groups"][GROUP]["sites"]["north"]
    settings.write_text(yaml.safe_dump(values))
    assert pair.status()[0] == 0
    assert pair.state(pair.standby).position.epoch == before.position.epoch
    pair.disaster()
    assert jms.drain(pair.url(), queue) == sent
