"""A failover needs only Kafka and its target; and a target that could not open is known."""

import contextlib
import os
import socket
import time

import pytest
import yaml
from confluent_kafka.admin import NewPartitions

from mqtwin.connectors import scratch
from mqtwin.connectors.settings_file import load_settings
from mqtwin.jobs.applying.catch_up import catch_up
from mqtwin.jobs.replay import replay
from mqtwin.monitor import survey
from mqtwin.monitor.status import status
from mqtwin.monitor.timed_table import TimedTable
from mqtwin.operations.failover import plan
from mqtwin.protocol.failover_steps import Action
from mqtwin.runtime.lifecycle import Run
from mqtwin.sandbox.layout import GROUP
from mqtwin.schemas import records
from mqtwin.schemas.control import Role
from mqtwin.schemas.errors import RefusedError, UnavailableError
from mqtwin.schemas.settings import split_address
from tests.rig.failovers import carry_out_with_hook
from tests.rig.pair import STOPPED
from tests.rig.proxy import Proxy
from tests.rig.waiting import eventually


def taking_a_port_of(pair, site):
    return socket.create_server(split_address(pair.stomp(site)))


def check_turned_back(pair, jms, queue, sent):
    assert pair.state(pair.primary).serving
    assert pair.state(pair.standby).role == Role.STANDBY
    sent = sent + jms.send(pair.url(), queue, 5)
    pair.wait()
    assert not pair.ledger().epoch.seeded
    assert pair.depths(pair.standby)[f"queue://{queue}"] == len(sent)
    assert jms.drain(pair.url(), queue) == sent


def test_a_standby_whose_port_is_taken_is_not_safe_and_no_primary_closes_for_it(pair, jms, queue):
    sent, before = jms.send(pair.url(), queue, 5), pair.state(pair.primary)
    port = pair.stomp(pair.standby)
    with taking_a_port_of(pair, pair.standby):
        eventually(lambda: pair.full_state(pair.standby).vitals.obstacle, 30)
        code, report = pair.status()
        checked = pair.cli("check")
        refused = pair.cli("switchover", "--to", pair.standby, "--yes")

    standby = report["sites"][pair.standby]
    assert (code, standby["failover_safe"], port in standby["failover_obstacle"]) == (
        3,
        False,
        True,
    )
    assert (checked.returncode, port in checked.stdout) == (1, True)
    assert "run Kafka in a third place" in checked.stdout
    assert (refused.returncode, port in refused.stderr) == (4, True)
    after = pair.state(pair.primary)
    assert (after.run, after.serving) == (before.run, True)

    with contextlib.ExitStack() as stack, pytest.raises(RefusedError) as failure:

        def take_it_at_the_last_moment(step):
            if step.action == Action.PROMOTE:
                stack.enter_context(taking_a_port_of(pair, pair.standby))

        chosen = plan(pair.settings, GROUP, pair.standby, planned=True)
        carry_out_with_hook(pair.settings, chosen, take_it_at_the_last_moment)
    assert port in str(failure.value)
    assert f"Site {pair.primary} takes clients again, and nothing was lost" in str(failure.value)
    check_turned_back(pair, jms, queue, sent)


def test_a_switchover_whose_promotion_fails_opens_the_old_primary_and_names_the_cause(
    pair, jms, queue
):
    def undiscoverable(xml):
        return xml.replace('name="stomp"', 'name="stomp" discoveryUri="nonsense://x"')

    sent = jms.send(pair.url(), queue, 5)
    try:
        with pair.editing(pair.standby, "activemq.xml", undiscoverable):
            pair.kill(pair.standby)
            pair.start(pair.standby)
            done = pair.cli("switchover", "--to", pair.standby, "--yes")

        last_words = done.stderr.splitlines()[-1]
        assert (done.returncode, "nonsense" in last_words) == (4, True), done.stderr
        assert last_words.endswith(f"Site {pair.primary} takes clients again, and nothing was lost")
        check_turned_back(pair, jms, queue, sent)
    finally:
        pair.kill(pair.standby)


def test_a_switchover_turns_back_from_a_dead_standby_and_never_from_one_that_serves(
    pair, jms, queue
):
    sent = jms.send(pair.url(), queue, 5)
    with pair.leased("4s"):
        with Proxy(pair.endpoint(pair.standby), mute_after=b"outwait_ms") as link:
            config = pair.settings_with(pair.standby, endpoints=[link.address], timeout="1s")
            muted = pair.cli("switchover", "--to", pair.standby, "--yes", config=config)
        assert f"Site {pair.standby} may have taken over" in muted.stderr
        assert pair.state(pair.standby).serving
        pair.switch_over()  # which finishes it

        def kill_it_at_the_last_moment(step):
            if step.action == Action.PROMOTE:
                pair.kill(pair.standby)

        chosen = plan(pair.settings, GROUP, pair.standby, planned=True)
        with pytest.raises(UnavailableError, match=f"Site {pair.primary} takes clients again"):
            carry_out_with_hook(pair.settings, chosen, kill_it_at_the_last_moment)
    assert jms.drain(pair.url(), queue) == sent


def test_whatever_is_wrong_with_another_site_counts_as_its_silence(pair, tmp_path):
    (tmp_path / "changed").write_text("another password")
    faults = {
        "cannot be read": {"password_file": str(tmp_path / "gone")},
        "ca_file": {"tls": {"ca_file": str(tmp_path / "gone")}},
        "refused the login": {"password_file": str(tmp_path / "changed")},
        f"this broker is site '{pair.standby}'": {"endpoints": [pair.endpoint(pair.standby)]},
        "is not set": {"password_file": "${MQTWIN_TEST_UNSET}"},
        "is not an address": {"endpoints": ["nowhere"]},
    }
    for cause, changes in faults.items():
        config = pair.settings_with(pair.primary, **changes)
        dry = pair.cli("failover", "--to", pair.standby, "--dry-run", config=config)
        assert dry.returncode == 0, dry.stderr
        assert cause in dry.stdout
        assert f"until the lease of site {pair.primary} has ended" in dry.stdout


def test_a_variable_that_only_storage_needs_stops_no_failover(pair):
    config = pair.settings_plus(storage="${MQTWIN_TEST_UNSET}")

    dry = pair.cli("failover", "--to", pair.standby, "--dry-run", config=config)

    assert (dry.returncode, "going on without `storage`" in dry.stderr) == (0, True), dry.stderr


@pytest.mark.breaks_the_group
def test_a_failover_goes_on_past_lost_files_dead_storage_and_an_extra_partition(
    pair, jms, queue, tmp_path, monkeypatch
):
    """Opening a named pipe never returns, as on a dead mount."""
    pair.kill("replay")
    sent = jms.send(pair.url(), queue, 50)
    pair.await_delta()
    pair.copy_storage(tmp_path / "delta")
    (tmp_path / "delta" / GROUP / "writer.json").unlink()
    os.mkfifo(tmp_path / "delta" / GROUP / "writer.json")
    config = pair.settings_plus(storage=str(tmp_path / "delta"))
    admin, topic = pair.kafka_admin(), pair.settings.groups[GROUP].topic
    admin.create_partitions([NewPartitions(topic, 2)])[topic].result(30)
    try:
        pair.kill(pair.primary)
        told = pair.cli("status", config=config)
        assert told.returncode == 5
        assert "has 2 partitions" in told.stdout
        assert "no answer within 5s" in told.stdout
        assert f"Next: if site {pair.primary} is lost" in told.stdout
        with monkeypatch.context() as patch:
            patch.setattr(survey, "_TAIL_SECONDS", 0)  # as with a log too long for a glance
            hurried = status(load_settings(config), GROUP)
        assert "have not been checked" in hurried.sites[pair.standby].failover_obstacle
        assert hurried.next_step.endswith(f"run `mqtwin failover --to {pair.standby}`")

        values = yaml.safe_load(config.read_text())
        values["groups"][GROUP]["sites"][pair.primary]["password_file"] = "gone"
        config.write_text(yaml.safe_dump(values))
        done = pair.cli("failover", "--to", pair.standby, "--yes", STOPPED, config=config)
        assert done.returncode == 0, done.stderr
        pair.swap()
        assert jms.drain(pair.url(), queue) == sent
        pair.await_delta()
    finally:
        with pair.suspended("compact"), pair.log() as log:
            admin.delete_topics([topic])[topic].result(30)
            eventually(log.create)


@pytest.mark.parametrize("hung", ["_delta_log/_last_checkpoint", "fate=kept/*.parquet"])
def test_storage_that_hangs_once_it_is_open_is_left_for_kafka(pair, jms, queue, tmp_path, hung):
    pair.kill("replay")
    sent = jms.send(pair.url(), queue, 50)
    pair.await_delta()
    pair.copy_storage(tmp_path / "delta")
    table = TimedTable(load_settings(pair.settings_plus(storage=str(tmp_path / "delta"))), GROUP, 2)
    goal = table.refresh().ledger
    events = tmp_path / "delta" / "events"
    pipes = list(events.glob(hung)) or [events / hung]
    for path in pipes:
        path.unlink(missing_ok=True)
        os.mkfifo(path)
    time.sleep(1.1)  # as at the command's prompt

    with pair.site(pair.standby) as site, pair.log() as log:
        catch_up(site, log, table, goal)
        assert site.depths()[f"queue://{queue}"] == len(sent)
    with pytest.raises(UnavailableError, match="no answer within 2s"):
        table.refresh()


def test_when_duckdb_fails_replay_can_try_again_and_a_failover_goes_on_from_kafka(
    pair, jms, queue, monkeypatch, caplog
):
    pair.kill("replay")
    sent = jms.send(pair.url(), queue, 2000)
    pair.await_delta()
    monkeypatch.setattr(scratch, "_MEMORY_LIMIT", "100KB")

    # Any other kind of error would stop the workers of all groups.
    run = Run(pair.settings, [GROUP], once=True)
    with pytest.raises(UnavailableError, match="scratch database has failed"):
        replay(run)
    assert not run.stopping.is_set()

    pair.disaster()
    assert "going on with Kafka alone" in caplog.text
    assert jms.drain(pair.url(), queue) == sent


def test_a_range_that_ends_inside_a_dropped_lifetime_goes_on_to_deltas_cut(pair, jms, queue):
    pair.kill("capture", "replay")
    jms.send(pair.url(), queue, 2)
    with pair.suspended("compact"), pair.log() as log:
        log.append(pair.uncaptured_frames())
        goal = log.advance(pair.ledger())
        jms.receive(pair.url(), queue, 1)
        log.append(pair.uncaptured_frames())
    cut = pair.await_delta()
    assert pair.table().count(f"destination = 'queue://{queue}' and died is not null") == 2

    with pair.site(pair.standby) as site, pair.log() as log:
        assert catch_up(site, log, pair.table(), goal) == cut > goal.cut
        assert site.depths()[f"queue://{queue}"] == 1


def test_with_a_fault_and_a_dead_primary_the_advice_can_be_followed(pair, jms, queue):
    sent = jms.send(pair.url(), queue, 5)
    epoch = pair.await_capture().epoch
    pair.kill(pair.primary)
    with pair.log() as log:
        log.append([records.notice_of_break(GROUP, epoch, pair.primary, "its outbox was purged")])

    advice = pair.status()[1]["next_step"]

    assert advice.startswith(f"start site {pair.primary} and then run `mqtwin reseed`")
    _, *command = advice.split("`")[-2].split()
    assert pair.cli(*command, "--yes", STOPPED).returncode == 0
    pair.swap()
    assert jms.drain(pair.url(), queue) == sent
