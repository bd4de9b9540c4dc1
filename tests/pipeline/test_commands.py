"""What status, wait and failover say and do."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from mqtwin.schemas import records
from mqtwin.schemas.control import Role
from tests.rig.clients import JmsError
from tests.rig.pair import STOPPED
from tests.rig.waiting import eventually


def test_status_names_the_stage_that_is_behind_and_wait_times_out(pair, jms, queue):
    code, idle = pair.status("--max-lag", "1s")
    assert (code, idle["primary"], idle["exposure"]["events"]) == (0, pair.primary, 0)

    pair.kill("capture", "replay")
    jms.send(pair.url(), queue, 9)
    assert pair.cli("wait", "--timeout", "1s").returncode == 3
    code, report = pair.status("--max-lag", "500ms")
    assert (code, report["exposure"]["events"]) == (3, 10)
    assert report["sites"][pair.standby]["lag"]["events"] == 0
    assert report["problems"][-1].startswith("capture is")

    pair.start("capture")
    pair.await_delta()
    code, report = pair.status("--max-lag", "500ms")
    assert (code, report["exposure"]["events"]) == (3, 0)
    assert report["sites"][pair.standby]["lag"]["events"] == 10
    assert report["problems"][-1].startswith(f"replay to {pair.standby} is")
    assert "10 events" in pair.cli("status").stdout


def test_a_standby_takes_no_clients(pair, jms):
    with pytest.raises(JmsError, match="Could not connect"):
        jms.connect(pair.url(pair.standby))


def test_a_failover_that_is_not_confirmed_or_has_no_log_changes_nothing(pair):
    before = pair.state(pair.primary).position
    assert pair.cli("failover", "--to", pair.standby).returncode == 4
    assert pair.cli("failover", "--to", "north", "--yes").returncode == 2
    pair.kill("kafka")
    with ThreadPoolExecutor() as pool:  # each waits for Kafka first
        failover = pool.submit(pair.cli, "failover", "--to", pair.standby, "--yes")
        disable = pool.submit(pair.cli, "disable", pair.standby, "--yes")
    assert failover.result().returncode == 4
    assert disable.result().returncode == 4  # the primary would close
    state = pair.state(pair.primary)
    assert (state.role, state.serving, state.position) == (Role.PRIMARY, True, before)


def test_a_failover_from_a_living_primary_fences_it_and_loses_nothing(pair, jms, queue):
    pair.kill("capture", "replay")
    sent = jms.send(pair.url(), queue, 250)

    done = pair.cli("failover", "--to", pair.standby, "--yes", "--json")
    pair.swap()

    report = json.loads(done.stdout)
    assert (report["fenced"], report["stranded_events"]) == (True, 0)
    with pytest.raises(JmsError, match="Could not connect"):
        jms.connect(pair.url(pair.standby))
    again = pair.cli("failover", "--to", pair.primary, "--yes", "--json")
    assert json.loads(again.stdout) == report
    assert pair.cli("failover", "--to", pair.standby, "--yes").returncode == 4
    assert jms.drain(pair.url(), queue) == sent


def test_an_old_primary_that_returns_is_fenced_and_keeps_what_was_stranded(pair, jms, queue):
    sent = jms.send(pair.url(), queue, 5)
    pair.await_capture()
    pair.kill("capture")
    jms.send(pair.url(), queue, 30)
    pair.kill(pair.primary)
    pair.fail_over()

    pair.start(pair.standby)
    assert not pair.state(pair.standby).serving
    pair.start("capture")
    eventually(lambda: pair.state(pair.standby).role == Role.FENCED)

    with pair.site(pair.standby) as old:
        assert not old.state().serving
        assert old.depths()[f"queue://{queue}"] == 35
    assert pair.cli("reseed", "--yes").returncode == 4
    assert jms.drain(pair.url(), queue) == sent


def test_a_failover_killed_after_its_seal_is_finished_by_running_it_again(pair, jms, queue):
    sent = jms.send(pair.url(), queue, 50)
    epoch = pair.await_capture().epoch
    with pair.log() as log:
        log.append([records.seal(log.group, epoch, pair.standby, seeded=False)])
    eventually(lambda: pair.state(pair.primary).role == Role.FENCED)
    code, report = pair.status()
    assert (code, report["verdict"]) == (3, "halted")
    assert f"mqtwin failover --to {pair.standby}" in " ".join(report["problems"])

    assert pair.fail_over().epoch == epoch + 1
    assert jms.drain(pair.url(), queue) == sent


def test_a_failover_works_from_kafka_alone_when_delta_is_gone(pair, jms, queue):
    pair.kill("replay")
    sent = jms.send(pair.url(), queue, 50)
    pair.await_capture()
    pair.kill(pair.primary)
    elsewhere = pair.layout.folder / "no-delta.yaml"
    text = pair.layout.settings_file.read_text()
    elsewhere.write_text(text.replace("storage: delta", "storage: nowhere"))

    done = pair.cli("failover", "--to", pair.standby, "--yes", STOPPED, config=elsewhere)

    assert done.returncode == 0, done.stderr
    pair.swap()
    assert jms.drain(pair.url(), queue) == sent
