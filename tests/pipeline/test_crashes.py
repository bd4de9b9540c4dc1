"""Each part killed, stopped or stalled under traffic."""

import os
import random
import shutil
import signal
import subprocess
import sys
from concurrent.futures import wait
from pathlib import Path

import psutil
import pytest

from mqtwin import jobs
from mqtwin.connectors.spark import checkpoints_of
from mqtwin.sandbox.layout import GROUP, JOBS
from mqtwin.schemas import tables
from tests.rig.clients import confirmed
from tests.rig.disk import failing_disk
from tests.rig.pair import MQTWIN
from tests.rig.proxy import Proxy
from tests.rig.stock import Broker
from tests.rig.waiting import eventually, is_running


def history_of(pair, queue):
    rows = pair.table().scan("sequence", f"{tables.VIEWS['history']} and destination = '{queue}'")
    return sorted(number for batch in rows for number in batch["sequence"].to_pylist())


def test_a_primary_killed_again_and_again_under_sends_and_acks_is_equalled(
    pair, jms, queue, tmp_path
):
    chance, rounds = random.Random(3), {}
    for name in (f"{queue}.{number}" for number in range(5)):
        batches = (0, 0, 7, 50)
        clients = [jms.connect(pair.url(), transacted=batch > 0) for batch in (*batches, 0, 10)]
        work = {"destination": name, "count": 1_000_000}
        sending = [c.begin("send", batch=b, **work) for c, b in zip(clients, batches, strict=False)]
        lazily = clients[-2].begin("receive", rate=200, **work)
        taking = clients[-1].begin("receive", batch=10, rate=300, **work)
        pair.await_events(chance.randrange(500, 3000))
        pair.kill(pair.primary)
        rounds[name] = (
            [future.result(90) for future in sending],
            taking.result(90),
            lazily.result(90),
        )
        pair.start(pair.primary)
    pair.wait()
    assert pair.state(pair.standby).unknown_removes == 0
    old_store = pair.store_of(pair.primary)
    pair.disaster()

    with Broker(tmp_path / "stock", store=old_store).running() as recovered:
        for name, (sends, acks, lazy_acks) in rounds.items():
            found = jms.drain(pair.url(), name)
            assert found == jms.drain(recovered.url, name)
            assert len(set(found)) == len(found) > 0
            assert set(found) <= {m for r in sends for m in r["confirmed"] + r["unconfirmed"]}
            assert set(found).isdisjoint(acks["confirmed"])
            seen = {*found, *acks["confirmed"], *acks["unconfirmed"], *lazy_acks["confirmed"]}
            # An automatic ack may reach the broker and then fail in its client.
            assert len({m for each in sends for m in each["confirmed"]} - seen) <= 1


@pytest.mark.campaign
def test_capture_replay_and_the_standby_killed_at_random_under_traffic(pair, jms, queue):
    chance = random.Random(5)
    with (
        jms.connect(pair.url(), transacted=True) as producer,
        jms.connect(pair.url(), transacted=True) as consumer,
    ):
        sending = producer.begin("send", destination=queue, count=10_000, batch=20, rate=500)
        taking = consumer.begin("receive", destination=queue, count=5000, batch=20, rate=250)
        kills = 0
        while not sending.done():
            part = ("capture", "replay", pair.standby)[kills % 3]
            pair.kill(part)
            pair.start(part)
            kills += 1
            wait([sending], timeout=chance.uniform(0.2, 1.5))
        sent, consumed = confirmed(sending), confirmed(taking)
    pair.wait()
    assert pair.state(pair.standby).unknown_removes == 0

    assert kills >= 3
    assert consumed + pair.drain_both(jms, queue) == sent


def test_replay_killed_between_the_commit_and_its_receipt_doubles_nothing(pair, jms, queue):
    pair.kill("replay")
    sent = jms.send(pair.url(), queue, 200)
    goal = pair.await_delta()
    target = pair.settings.groups[GROUP].sites[pair.standby].endpoints[0]
    with Proxy(target, mute_after=b"apply") as proxy:
        config = pair.settings_with(pair.standby, endpoints=[proxy.address])
        with subprocess.Popen([*MQTWIN, "run", "replay", "--config", config]) as replay:
            try:
                eventually(lambda: pair.state(pair.standby).position == goal)
            finally:
                replay.kill()
    pair.start("replay")

    code, report = pair.status("--max-lag", "1s")
    assert (code, report["sites"][pair.standby]["lag"]) == (0, {"events": 0, "seconds": 0})
    assert pair.drain_both(jms, queue) == sent


@pytest.mark.campaign
def test_spark_killed_and_its_checkpoint_damaged_doubles_and_skips_nothing(pair, jms, queue):
    checkpoints = Path(checkpoints_of(pair.settings, GROUP))

    def delete_newest_entries():
        for kind in ("commits", "offsets"):
            entries = checkpoints.glob(f"*/{kind}/[0-9]*")
            max(entries, key=lambda entry: int(entry.name)).unlink()

    sent = []
    for damage in (delete_newest_entries, lambda: shutil.rmtree(checkpoints)):
        for _ in range(2):
            sent += jms.send(pair.url(), queue, 100)
            pair.await_delta()
        pair.kill("compact")
        damage()
        sent += jms.send(pair.url(), queue, 100)
        pair.start("compact")
    pair.wait()

    history = history_of(pair, f"queue://{queue}")
    assert history == list(range(history[0], history[0] + 601))
    assert pair.drain_both(jms, queue) == sent


@pytest.mark.campaign
def test_kafka_restarted_and_stalled_under_acks_resumes_unaided(pair, jms, queue):
    sent = jms.send(pair.url(), queue, 4000)
    ids = {part: pair.sandbox.processes[part].leader().pid for part in JOBS}
    with jms.connect(pair.url(), transacted=True) as consumer:
        acks = {"destination": queue, "count": 1500, "batch": 10, "rate": 300}
        taking = consumer.begin("receive", **acks)
        pair.await_events(200)
        pair.kill("kafka")
        pair.start("kafka")
        confirmed(taking)
        pair.wait()

        kafka, capture_log = pair.sandbox.processes["kafka"].leader(), pair.layout.log_of("capture")
        logged = capture_log.stat().st_size
        kafka.suspend()
        try:
            consumer.call("receive", **acks)  # the primary's clients go on
            eventually(lambda: b"in Kafka at" in capture_log.read_bytes()[logged:])
            code, report = pair.status()
            assert (code, report["exposure"]) == (5, {"events": None, "seconds": None})
        finally:
            kafka.resume()
    pair.wait()

    assert ids == {part: pair.sandbox.processes[part].leader().pid for part in JOBS}
    assert pair.drain_both(jms, queue) == sent[3000:]


@pytest.mark.parametrize("job", ["capture", "replay"])
def test_a_job_stops_cleanly_on_sigterm(pair, job):
    pair.kill(job)
    command = [*MQTWIN, "run", job, "--config", pair.layout.settings_file]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        next(line for line in process.stderr if "is running" in line)
        process.terminate()
        assert process.wait(30) == 0
        assert process.stderr.read().endswith(f"{job} has stopped\n")


def test_the_jobs_run_under_spark_submit(pair, jms, queue):
    compact = pair.sandbox.processes["compact"]
    family = compact.family()
    family[0].terminate()
    assert psutil.wait_procs(family, timeout=60)[1] == []
    assert pair.layout.log_of("compact").read_text().endswith("compact has stopped\n")
    pair.kill(*JOBS)
    sent = jms.send(pair.url(), queue, 300)
    jms.receive(pair.url(), queue, 100)

    def submit(job, *arguments):
        script = Path(jobs.__file__).with_name(f"{job}.py")
        launcher = Path(sys.executable).with_name("spark-submit")
        python = dict.fromkeys(("PYSPARK_PYTHON", "PYSPARK_DRIVER_PYTHON"), sys.executable)
        return subprocess.Popen(
            [launcher, script, "--config", pair.layout.settings_file, *arguments],
            env={**os.environ, **python, "SPARK_LOCAL_IP": "127.0.0.1"},
        )

    for job in JOBS:
        with submit(job, "--once") as process:
            assert process.wait(180) == 0
    pair.wait(10)  # no job runs, so the standby must be there already

    with submit("capture") as process:
        sent += jms.send(pair.url(), queue, 1)
        pair.await_capture()
        children = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(signal.SIGTERM)
    assert children
    eventually(lambda: not any(map(is_running, children)), 30)
    pair.disaster()  # with compact and replay dead, and a tail that only Kafka has
    assert jms.drain(pair.url(), queue) == sent[100:]


def test_a_standby_whose_disk_fails_comes_back_by_itself(pair, jms, queue):
    """Its scheduler's store fails to close too."""
    with pair.suspended("compact"):  # so no note of the job reaches it, and verify must not mind
        jms.send(pair.url(), queue, 1, properties={"AMQ_SCHEDULED_DELAY": 1})
        eventually(lambda: jms.drain(pair.url(), queue))
        pair.await_capture()
    pair.wait()

    with pair.site(pair.standby) as site, failing_disk(pair.process(pair.standby), site):
        jms.send(pair.url(), queue, 5)

    eventually(lambda: pair.state(pair.standby), 30)
    pair.wait()
    assert pair.cli("verify").returncode == 0
