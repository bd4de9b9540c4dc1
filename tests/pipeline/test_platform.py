"""The jobs as a data team runs them: on a Spark cluster, on S3, and under Airflow."""

import contextlib
import json
import os
import shlex
import subprocess
import sys
import uuid
from functools import partial
from pathlib import Path

import pytest
import yaml

from mqtwin.connectors.delta.storage import Folder
from mqtwin.connectors.delta.table_files import TableFiles
from mqtwin.connectors.delta.table_lock import TableLock
from mqtwin.operations.erase import erase
from mqtwin.operations.reseed import reseed
from mqtwin.runtime.lifecycle import RUNNING
from mqtwin.sandbox.layout import GROUP
from mqtwin.schemas import tables
from mqtwin.schemas.errors import UnavailableError
from tests.rig.clients import confirmed, id_of
from tests.rig.jvm import jvms, live_objects
from tests.rig.leaks import files_with
from tests.rig.platform import CONF, S3_LOGIN, LoopDisk, program, running, s3_server, spark_cluster
from tests.rig.waiting import eventually
from tests.rig.written import maintain_group

pytestmark = [pytest.mark.platform, pytest.mark.timeout(1200)]


def submitted(pair, home, *flags):
    line = pair.cli("submit-line", "compact", *flags).stdout
    return running(home, shlex.split(line), f"compact {RUNNING}")


def test_on_a_cluster_it_survives_a_killed_executor_and_a_killed_driver(pair, jms, queue, tmp_path):
    def executors():
        return [each for worker in workers for each in jvms(worker) if each != worker.leader()]

    pair.kill("compact")
    with spark_cluster(tmp_path) as (url, workers), jms.connect(pair.url(), True) as producer:
        flags = ("--master", url, "--properties-file", CONF / "spark" / "standalone.properties")
        with submitted(pair, tmp_path / "driver", *flags) as driver:
            sent = jms.send(pair.url(), queue, 1000)
            pair.wait()
            for victim in eventually(lambda: len(found := executors()) == 2 and found):
                assert live_objects(victim.pid, "org.apache.avro.io.FastReaderBuilder$") == 0
                sending = producer.begin("send", destination=queue, count=2000, batch=20, rate=300)
                consumed = jms.receive(pair.url(), queue, 500)
                victim.kill()
                sent = sent[len(consumed) :] + confirmed(sending)
                pair.wait()
            sent += jms.send(pair.url(), queue, 1000)
            driver.end()
        sent += jms.send(pair.url(), queue, 1000)
        with submitted(pair, tmp_path / "driver", *flags):
            pair.wait()
    assert "Lost executor" in (tmp_path / "driver" / "log").read_text()
    adds = f"{tables.VIEWS['history']} and destination = 'queue://{queue}' and kind = 'add'"
    assert pair.table().count(adds) == 7000
    pair.disaster()
    assert jms.drain(pair.url(), queue) == sent


def test_on_s3_a_second_process_maintains_beside_compact(
    pair, jms, queue, tmp_path, monkeypatch, request
):
    for name, value in S3_LOGIN.items():
        monkeypatch.setenv(name, value)
    nothing = {"keep_history": "0s", "keep_files": "0s"}

    def on_s3(text):
        sections = {"storage": "s3://lake/mqtwin", "s3": {"endpoint": endpoint, "region": "local"}}
        maintain = {"every": "5s", **nothing}
        values = yaml.safe_load(text) | sections | {"maintain": maintain, "objective": "10m"}
        return yaml.safe_dump(values)

    request.addfinalizer(partial(pair.kill, "compact", "replay"))
    pair.kill("compact", "replay")
    with s3_server(tmp_path / "s3") as endpoint, pair.editing(".", "mqtwin.yaml", on_s3):
        local = ("--properties-file", CONF / "spark" / "local.properties")
        with submitted(pair, tmp_path / "driver", *local) as driver:
            reseed(pair.settings, GROUP)
            pair.start("replay")
            pair.wait(90)
            sent = jms.send(pair.url(), queue, 3000, batch=20, rate=100)
            jms.receive(pair.url(), queue, 1000)
            pair.wait()
            own = f"destination = 'queue://{queue}' and kind != 'create'"
            eventually(lambda: pair.table().count(own) == 2000)
            assert list(tmp_path.glob("s3/data/lake/mqtwin/_checkpoints/sandbox/*/commits"))
            assert pair.status()[1]["verdict"] == "replicating"
            assert pair.cli("audit").returncode == 0
            with jms.connect(pair.url(), True) as producer:
                sending = producer.begin("send", destination=queue, count=3000, batch=5, rate=100)
                while not sending.done():
                    with contextlib.suppress(UnavailableError):  # it has lost to compact's own
                        maintain_group(pair.settings, GROUP)
                sent += confirmed(sending)
            pair.wait()
            assert pair.cli("audit", "--full").returncode == 0
            assert S3_LOGIN["AWS_SECRET_ACCESS_KEY"] not in driver.output()
            driver.end()
        assert pair.cli("maintain").returncode == 0
        sent += jms.send(pair.url(), queue, 10)
        pair.start("compact")
        pair.wait()
        _erases_every_copy(pair, jms, f"{queue}.cards", monkeypatch)
        pair.disaster()
    assert jms.drain(pair.url(), queue) == sent[1000:]


def _erases_every_copy(pair, jms, queue, monkeypatch):
    secret, folder = uuid.uuid4().hex, Folder(pair.settings)
    kept = {"every": "1h", "keep_history": "1d", "keep_files": "1h"}
    with pair.editing(
        ".", "mqtwin.yaml", lambda text: yaml.safe_dump(yaml.safe_load(text) | {"maintain": kept})
    ):
        pair.kill("compact")
        pair.start("compact")
        (sent,) = jms.send(pair.url(), queue, 1, properties={"card": secret})
        pair.wait()
        jms.receive(pair.url(), queue, 1)
        pair.wait()
        first, *_ = holders = files_with(pair.settings, secret)
        table = pair.table().stored
        files = TableFiles(table, TableLock(pair.settings))
        merged = [next(each for each in table.files() if f"events/{each.path}" in holders)]
        late = files.rewrite(merged)
        orphan = first.replace(".parquet", "-of-a-failed-commit.parquet")
        folder.write(orphan, folder.read(first))

        (other,) = jms.send(pair.url(), queue, 1)
        jms.receive(pair.url(), queue, 1)

        assert pair.cli("erase", id_of(other), "--yes").returncode == 0
        early = pair.cli("erase", id_of(sent), "--yes")
        assert (early.returncode, early.stdout.split()[0]) == (3, "copied")
        with pytest.raises(UnavailableError, match="changed meanwhile"):
            files.swap(merged, late, tables.Rewrite.MERGE)
        assert files_with(pair.settings, secret) == [orphan]
        monkeypatch.setattr("mqtwin.connectors.delta.table_files.IN_FLIGHT_SECONDS", 0)
        assert erase(pair.settings, GROUP, [id_of(sent)], 60).exit_code == 0
        assert files_with(pair.settings, secret) == []
        assert pair.cli("audit", "--full").returncode == 0


@pytest.mark.parametrize("home", os.environ.get("TEST_SPARK_HOMES", "").split(os.pathsep))
def test_compact_runs_on_each_spark_where_hadoop_has_another_default(
    pair, jms, queue, tmp_path, monkeypatch, home
):
    assert home, "scripts/test-platform names them in TEST_SPARK_HOMES"
    elsewhere = {
        "fs.defaultFS": "viewfs://x",
        "fs.viewfs.mounttable.x.linkFallback": tmp_path.as_uri(),
    }
    properties = tmp_path / "spark.properties"
    properties.write_text("".join(f"spark.hadoop.{k}={v}\n" for k, v in elsewhere.items()))
    pair.kill("compact")
    monkeypatch.setenv("SPARK_HOME", home)
    assert "submit-line" in pair.cli("run", "compact", "--once").stderr

    config = pair.settings_plus(compact={})  # none of the sandbox's tuning
    line = pair.cli("submit-line", "compact", "--properties-file", properties, config=config).stdout
    with running(tmp_path / "driver", shlex.split(line), f"compact {RUNNING}") as driver:
        sent = jms.send(pair.url(), queue, 500)
        jms.receive(pair.url(), queue, 200)
        pair.wait()
        sockets = [each for own in driver.family() for each in own.net_connections()]
        listening = {each.laddr.ip for each in sockets if each.status == "LISTEN"}
        assert listening <= {"127.0.0.1", "::ffff:127.0.0.1"}
        assert 4040 not in {each.laddr.port for each in sockets}
    monkeypatch.delenv("SPARK_HOME")
    pair.disaster()
    assert jms.drain(pair.url(), queue) == sent[200:]


@pytest.mark.breaks_the_group
def test_a_power_cut_loses_no_batch_that_kafka_was_trimmed_for(pair, jms, queue, tmp_path, request):
    def on_that_disk(text):
        brief = {"every": "2s", "keep_log": "0s", "keep_files": "0s"}
        values = {"storage": str(disk.folder / "delta"), "maintain": brief, "objective": "1h"}
        return yaml.safe_dump(yaml.safe_load(text) | values)

    def kafka_start():
        with pair.log() as log:
            return log.extent().low

    request.addfinalizer(partial(pair.kill, "compact", "replay"))
    pair.kill("compact", "replay")
    sent, disk = [], LoopDisk(tmp_path)
    with (
        disk,
        pair.editing(".", "mqtwin.yaml", on_that_disk),
        jms.connect(pair.url(), True) as client,
    ):
        pair.start("compact", "replay")
        reseed(pair.settings, GROUP)
        for _ in range(3):
            sending = client.begin("send", destination=queue, count=1500, batch=5, rate=100)
            low = kafka_start()
            eventually(lambda low=low: kafka_start() > low + 50)
            disk.cut_power()
            pair.kill("compact", "replay")
            disk.mount_again()
            pair.start("compact", "replay")
            sent += confirmed(sending)
            pair.wait()
        assert pair.cli("audit", "--full").returncode == 0
        pair.kill("compact", "replay")
        pair.disaster()
    assert jms.drain(pair.url(), queue) == sent


def test_airflow_runs_each_dag(pair, jms, queue, tmp_path):
    environment = {
        **os.environ,
        "AIRFLOW_HOME": str(tmp_path),
        "AIRFLOW__CORE__DAGS_FOLDER": str(CONF / "airflow"),
        "AIRFLOW__CORE__LOAD_EXAMPLES": "false",
        "AIRFLOW_CONN_SPARK_DEFAULT": json.dumps({"conn_type": "spark", "host": "local[2]"}),
        "MQTWIN_COMMAND": str(Path(sys.executable).with_name("mqtwin")),
        "MQTWIN_CONFIG": str(pair.settings_plus(objective="1h")),
        "MQTWIN_MAX_LAG": "20s",
        "MQTWIN_LAG_PATIENCE_SECONDS": "2",
    }

    def airflow(*arguments):
        command = [os.environ.get("AIRFLOW_COMMAND") or program("airflow"), *arguments]
        done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=400)
        print(done.stdout[-6000:], done.stderr[-2000:])
        return done.returncode

    assert airflow("db", "migrate") == 0
    pair.kill("compact", "replay")
    sent = jms.send(pair.url(), queue, 500)
    eventually(lambda: pair.status("--max-lag", "20s")[0] == 3)
    assert airflow("dags", "test", "mqtwin_lag") != 0

    assert airflow("dags", "test", "mqtwin_catch_up") == 0
    assert pair.depths(pair.standby)[f"queue://{queue}"] == len(sent)

    pair.start("compact", "replay")
    for dag in ("lag", "audit", "rehearse", "drill", "maintain"):
        assert airflow("dags", "test", f"mqtwin_{dag}") == 0
    assert len(pair.table().stored.files()) < 10
    assert (pair.layout.folder / "delta" / GROUP / "audit" / "report.html").exists()
