"""Automatic failover, with real watchers. CI uses a short lease, and `-m campaign` the defaults."""

import contextlib
import json
import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from mqtwin.connectors.settings_file import load_settings
from mqtwin.operations.failover import plan
from mqtwin.protocol.change import Cause
from mqtwin.protocol.failover_steps import Action
from mqtwin.sandbox.layout import GROUP, SITES, free_ports
from mqtwin.schemas.control import Role
from tests.rig.failovers import carry_out_with_hook
from tests.rig.jobs import running
from tests.rig.proxy import Proxy
from tests.rig.waiting import eventually
from tests.rig.witnesses import Witnesses

SOON = {"after": "2s"}
LEASE = "3s"
LONG_ENOUGH_SECONDS = 10
"""A watcher with those settings fails over well within this time."""


def automatic(pair):
    return pair.status()[1]["auto_failover"]


def stays_as_it_is(pair, epoch):
    deadline = time.monotonic() + LONG_ENOUGH_SECONDS
    with pair.log() as log:
        while time.monotonic() < deadline:
            assert pair.state(pair.standby).role == Role.STANDBY
            time.sleep(0.5)
        assert log.advance(pair.ledger()).epoch.number == epoch


def missed_hooks(pair):
    """What a watcher first tells: the last change of primary, if it was made with no hooks."""
    if not (unannounced := pair.state(pair.primary).unannounced):
        return []
    change = json.loads(unannounced)
    return [("after", change["old_primary"], change["primary"], change["cause"])]


def test_two_watchers_replace_a_lost_primary_once_and_only_when_they_may(
    pair, jms, queue, tmp_path
):
    told = tmp_path / "told"
    note = {"command": ["sh", "-c", f'cat >> "{told}"']}
    old, new = pair.primary, pair.standby
    with pair.configured(lease=LEASE, auto_failover=SOON, hooks={"before": note, "after": note}):
        pair.begin_epoch()
        missed = missed_hooks(pair)
        code, report = pair.status()
        assert (code, report["auto_failover"]["armed"]) == (3, False)
        assert "start `mqtwin run watch`" in report["next_step"]
        sent, epoch = jms.send(pair.url(), queue, 20), pair.await_capture().epoch
        blind = pair.settings_with(old, endpoints=[f"127.0.0.1:{free_ports(1)[0]}"])

        with running(pair.layout.settings_file, "watch"), running(blind, "watch"):
            eventually(lambda: automatic(pair)["armed"])
            assert f"Automatic failover: armed, to {new}\n" in pair.cli("status").stdout

            pair.kill("capture")  # one watcher's only sign of life is now the promises
            stays_as_it_is(pair, epoch)
            pair.start("capture")
            eventually(lambda: pair.full_state(old).vitals.capture_silent_seconds < 5, 30)

            alone = pair.cli("open", old, "--alone", "--yes")
            assert (alone.returncode, "--watchers-are-stopped" in alone.stderr) == (4, True)
            assert pair.cli("watch", "--pause", "1h").returncode == 0
            code, report = pair.status()
            assert (code, "paused" in report["auto_failover"]["reason"]) == (0, True)
            pair.kill(old, new)
            pair.start(new)
            stays_as_it_is(pair, epoch)

            resumed = pair.cli("watch", "--resume")
            assert (resumed.returncode, f"resumed on {new}" in resumed.stdout) == (5, True)
            eventually(lambda: (now := pair.state(new)).serving and not now.unannounced, 30)
            pair.swap()
            assert jms.drain(pair.url(), queue) == sent

            pair.start(old)
            assert pair.cli("watch", "--resume").returncode == 0
            assert pair.cli("rejoin", old, "--yes").returncode == 0
            assert eventually(lambda: automatic(pair)["to"]) == old

    change = pair.status()[1]["role_changes"][-1]
    assert (change["epoch"], change["primary"], change["cause"]) == (epoch + 1, new, "watcher")
    events = [json.loads(line) for line in told.read_text().splitlines()]
    assert [(e["event"], e["old_primary"], e["primary"], e["cause"]) for e in events] == [
        *missed,
        ("before", old, new, "watcher"),
        ("after", old, new, "watcher"),
    ]


def test_a_watcher_finishes_what_another_has_left_half_done_and_tells_the_hooks(
    pair, jms, queue, tmp_path
):
    class Killed(BaseException):
        pass

    def die_before_the_promotion(step):
        if step.action == Action.PROMOTE:
            raise Killed

    sent = jms.send(pair.url(), queue, 5)
    chosen = plan(pair.settings, GROUP, pair.standby, planned=True, cause=Cause.JMX)
    with pytest.raises(Killed):
        carry_out_with_hook(pair.settings, chosen, die_before_the_promotion)
    told = tmp_path / "told"
    note = {"command": ["sh", "-c", f'echo ${{MQTWIN_PRIMARY}} $MQTWIN_CAUSE >> "{told}"']}

    with running(pair.settings_with(hooks={"after": note}), "watch") as watcher:
        eventually(lambda: (now := pair.state(pair.standby)).serving and not now.unannounced, 30)
        pair.swap()
        eventually(lambda: not pair.state(pair.standby).loaded, 30)
        eventually(lambda: f"Site {pair.primary} is the primary of epoch" in watcher.output(), 30)
        pair.switch_over()  # with settings that have no hooks
        eventually(lambda: not pair.state(pair.primary).unannounced, 30)

    assert told.read_text().splitlines() == [f"{pair.standby} jmx", f"{pair.primary} operator"]
    assert jms.drain(pair.url(), queue) == sent


@pytest.mark.campaign
def test_a_primary_that_only_kafka_hears_is_not_replaced(pair):
    with (
        pair.configured(lease=LEASE, auto_failover=SOON),
        Proxy(pair.endpoint(pair.standby)) as link,
    ):
        epoch = pair.begin_epoch()
        pair.kill("capture")
        through_link = pair.settings_with(pair.standby, endpoints=[link.address])
        blind = pair.settings_with(pair.primary, endpoints=[f"127.0.0.1:{free_ports(1)[0]}"])
        with running(through_link, "capture"), running(blind, "watch") as watcher:
            with pair.site(pair.primary, load_settings(through_link)) as site:
                site.introduce(epoch, [pair.standby])
            eventually(lambda: link.connections)
            link.go_dark()
            eventually(lambda: "no primary answers" in watcher.output(), 30)
            stays_as_it_is(pair, epoch)
            assert pair.state(pair.primary).serving


@pytest.mark.campaign
@pytest.mark.breaks_the_group
@pytest.mark.parametrize("loss", ["break", "exposure"])
def test_a_watcher_gives_up_no_known_data(pair, jms, queue, loss):
    with pair.configured(lease=LEASE, auto_failover=SOON):
        epoch = pair.begin_epoch()
        with running(pair.settings_plus(objective="1s"), "watch") as watcher:
            eventually(lambda: automatic(pair)["armed"])
            pair.kill("capture")
            jms.send(pair.url(), queue, 5)
            eventually(lambda: pair.full_state(pair.standby).watching.risk)
            if loss == "break":  # of which Kafka does not hear, as when the outbox is full
                with pair.site(pair.primary) as site:
                    site.purge_outbox()
                eventually(lambda: "purged" in (pair.full_state(pair.standby).watching.risk or ""))
            assert automatic(pair)["armed"] is False
            pair.kill(pair.primary, pair.standby)
            pair.start(pair.standby)
            eventually(lambda: "does not fail over" in watcher.output(), 30)
            stays_as_it_is(pair, epoch)
            assert ("purged" if loss == "break" else "`objective`") in watcher.output()


@pytest.mark.campaign
def test_with_the_defaults_clients_are_served_within_a_minute_of_a_regions_loss(pair, jms, queue):
    """The region goes dark with Spark, replay and storage in it. An operator acts as well."""
    old, new = pair.primary, pair.standby
    witnesses = Witnesses(jms, {site: pair.url(site) for site in SITES}, queue)
    with (
        pair.configured(auto_failover=True),
        running(pair.layout.settings_file, "watch") as watcher,
        ThreadPoolExecutor() as pool,
        contextlib.ExitStack() as lost,
        witnesses.watching(),
    ):
        eventually(lambda: automatic(pair)["armed"] and witnesses.by(old))
        epoch = pair.state(old).position.epoch
        lost.enter_context(pair.suspended("compact"))
        lost.enter_context(pair.suspended("replay"))
        sent = jms.send(pair.url(), queue, 50)
        pair.await_capture()
        lost.enter_context(pair.suspended("capture"))
        lost.enter_context(pair.suspended(old))
        hanging = pair.layout.folder / "delta" / GROUP / "writer.json"
        hanging.unlink()
        os.mkfifo(hanging)  # opening it never returns, as on a dead mount
        lost.callback(hanging.unlink)
        lost_at = time.monotonic()
        eventually(lambda: "has been silent for" in watcher.output())
        operator = pool.submit(pair.cli, "failover", "--to", new, "--yes")

        served_at = eventually(lambda: witnesses.by(new))[0].at

        print(f"clients were served again after {served_at - lost_at:.1f} s")
        assert served_at - lost_at < 60
        assert operator.result().returncode == 0
        pair.swap()
        lost.close()
        eventually(lambda: pair.state(old).role == Role.FENCED)
    assert pair.state(new).position.epoch == epoch + 1
    assert witnesses.late_answers(old, new) == []
    assert jms.drain(pair.url(), queue) == sent
