"""No site opens on a timer or on missing evidence, and two that serve are told of."""

import shutil
import time

import pytest
from confluent_kafka import TopicPartition

from mqtwin.sandbox.layout import GROUP, SITES
from mqtwin.schemas.control import Role
from mqtwin.schemas.records import applied_in
from tests.rig.clients import JmsError
from tests.rig.pair import STOPPED
from tests.rig.waiting import eventually


def check_stays_closed(pair, site, seconds):
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        assert not pair.state(site).loaded
        time.sleep(0.1)


def start_blank(pair, site):
    pair.kill(site)
    shutil.rmtree(pair.store_of(site))
    pair.start(site)


@pytest.mark.parametrize("seconds", [3, pytest.param(65, marks=pytest.mark.campaign)])
def test_an_old_primary_stays_closed_and_whoever_knows_better_fences_it(
    pair, jms, queue, tmp_path, seconds
):
    old, sent = pair.primary, jms.send(pair.url(), queue, 1)
    pair.disaster()
    assert jms.drain(pair.url(), queue) == sent
    assert pair.status()[1]["next_step"] == f"once site {old} answers, run `mqtwin rejoin {old}`"
    pair.await_delta()
    shutil.copytree(pair.store_of(old), tmp_path / "old")
    pair.kill("capture", "replay")

    with pair.suspended(pair.primary):
        pair.start(old)
        check_stays_closed(pair, old, seconds)
        assert pair.state(old).role == Role.PRIMARY
        pair.start("replay")  # which has only the history to go by
        eventually(lambda: pair.state(old).role == Role.FENCED, 30)

    pair.kill("replay", old)
    shutil.rmtree(pair.store_of(old))
    shutil.copytree(tmp_path / "old", pair.store_of(old))
    pair.start(old)  # with no job to tell it, it asks the new primary for a promise
    eventually(lambda: pair.state(old).role == Role.FENCED, 30)
    assert not pair.state(old).loaded
    assert pair.cli("open", old, "--alone", "--yes").returncode == 4


def test_an_old_primary_stays_closed_when_the_log_has_lost_its_seal(pair, jms, queue):
    old = pair.primary
    jms.send(pair.url(), queue, 1)
    pair.disaster()
    jms.drain(pair.url(), queue)
    pair.await_delta()
    pair.kill("replay", pair.primary)  # each would fence it
    with pair.log() as log:
        everything = TopicPartition(log.topic, 0, log.extent().high)
    admin = pair.kafka_admin()
    admin.delete_records([everything])[everything].result(30)

    pair.process(old).start(pair.sandbox.command(old))
    eventually(lambda: f"cannot show that site {old} was not" in pair.log_of("capture"))
    check_stays_closed(pair, old, 2)

    pair.process().start(pair.sandbox.command(pair.primary))
    pair.start("replay")
    eventually(lambda: pair.state(old).role == Role.FENCED)
    assert not pair.state(old).loaded
    eventually(lambda: pair.state(pair.primary))
    # The lost records may also have held a seal of the new primary's epoch.
    assert pair.cli("open", pair.primary, "--alone", "--yes").returncode == 0


def test_a_primary_that_restarts_opens_on_either_source_or_at_a_command(pair, jms, queue):
    name = pair.primary
    pair.kill("capture", name)
    pair.start(name)
    eventually(lambda: pair.state(name).serving, 10)

    pair.kill(name, pair.standby)
    pair.start(name)
    check_stays_closed(pair, name, 1)
    assert pair.cli("open", name, "--yes").returncode == 0
    assert not pair.state(name).alone
    jms.send(pair.url(), queue, 1)
    pair.start(pair.standby)
    assert pair.cli("open", pair.standby, "--alone", "--yes").returncode == 4


def test_a_site_with_a_blank_store_stays_closed(pair, jms, queue):
    name = pair.standby
    start_blank(pair, name)
    sent = [each for _ in range(12) for each in jms.send(pair.both(), queue, 1)]

    assert pair.depths(pair.primary)[f"queue://{queue}"] == 12
    assert f"mqtwin open {name} --alone" in pair.log_of(name)
    assert f"mqtwin open {name} --alone" in " ".join(pair.status()[1]["problems"])
    assert pair.cli("open", name, "--alone", "--yes").returncode == 4
    assert pair.cli("enable", "--yes").returncode == 0

    start_blank(pair, pair.primary)
    with pytest.raises(JmsError, match="Could not connect"):
        jms.connect(pair.url())
    assert f"mqtwin failover --to {name}" in pair.status()[1]["next_step"]
    assert "Wait about" in pair.cli("failover", "--to", name, "--dry-run").stdout
    pair.fail_over(old_primary_is_stopped=True)
    assert jms.drain(pair.url(), queue) == sent


def test_two_sites_that_serve_are_a_split_brain_in_status_and_in_the_metrics(pair):
    def serving(job):
        found = pair.metrics(job).items()
        return sum(value for key, value in found if key[0] == "mqtwin_site_serving")

    def epochs():
        found = pair.metrics("replay")
        return sorted(found.get(("mqtwin_primary_epoch", GROUP, each), -1) for each in SITES)

    eventually(lambda: serving("capture") == serving("replay") == 1, 10)
    epoch = pair.state(pair.primary).position.epoch
    eventually(lambda: epochs() == [0, epoch], 10)
    assert pair.metrics("replay")["mqtwin_outbox_fill_ratio", GROUP, pair.primary] < 0.01

    assert pair.cli("disable", pair.standby, "--yes").returncode == 0

    eventually(lambda: serving("capture") == serving("replay") == 2, 10)
    code, report = pair.status()
    assert (code, report["problems"][0][:11]) == (3, "split brain")
    assert report["next_step"].startswith(f"stop the broker of site {pair.standby}")
    assert report["lease"]["members"] == []


def test_with_no_lease_a_failover_from_a_silent_primary_needs_the_operators_word(pair, jms, queue):
    with pair.leased("off"):
        sent = jms.send(pair.url(), queue, 5)
        epoch = pair.await_capture().epoch
        pair.kill(pair.primary)

        refused = pair.cli("failover", "--to", pair.standby, "--yes", "--accept-data-loss")
        assert (refused.returncode, STOPPED in refused.stderr) == (4, True)
        report = pair.status()[1]
        assert (report["sites"][pair.standby]["failover_safe"], STOPPED in report["next_step"]) == (
            False,
            True,
        )
        assert report["log_position"].startswith(f"{epoch}:")

        done = pair.cli("failover", "--to", pair.standby, "--yes", STOPPED)
        pair.swap()
    assert done.returncode == 0, done.stderr
    assert jms.drain(pair.url(), queue) == sent


@pytest.mark.parametrize("seconds", [7, pytest.param(60, marks=pytest.mark.campaign)])
def test_an_idle_group_writes_nothing_to_kafka(pair, seconds):
    """A primary that lacks promises would write every 5 s."""
    eventually(lambda: pair.state(pair.primary).promised, 10)
    with pair.log() as log:
        start, deadline = log.extent().high, time.monotonic() + seconds
        while time.monotonic() < deadline:
            assert pair.state(pair.primary).serving
            time.sleep(0.5)
        written = [entry.header for entry in log.read(start, log.extent().high)]

    # Replay's note of what each site has applied, as a standby, may still be on its way.
    assert all(applied_in(each) for each in written)
    assert len(written) == len({each.site for each in written})
