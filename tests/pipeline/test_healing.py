"""A table or a log that has lost some of what it held."""

import shutil

import pytest

from mqtwin.jobs.upkeep.auditing import audit_group
from mqtwin.sandbox.layout import GROUP, JOBS
from mqtwin.schemas import tables
from tests.rig.waiting import eventually


def adds_to(queue):
    return f"{tables.VIEWS['history']} and destination = 'queue://{queue}' and kind = 'add'"


def newest(pair, pattern):
    files = (pair.layout.folder / "delta" / "events").glob(pattern)
    return max(files, key=lambda each: each.stat().st_mtime)


def test_an_emptied_file_and_a_torn_commit_heal_from_kafka(pair, jms, queue):
    pair.kill("replay")
    sent = jms.send(pair.url(), queue, 50)
    pair.await_delta()

    with pair.suspended("compact"):
        newest(pair, "fate=kept/*.parquet").write_bytes(b"")
        entry = newest(pair, "_delta_log/*.json")
        entry.with_name(f"{int(entry.stem) + 1:020}.json").write_bytes(bytes(100))

    sent += jms.send(pair.url(), queue, 50)
    eventually(lambda: "is damaged; reading Kafka again" in pair.log_of("compact"))
    pair.start("replay")
    pair.wait()
    assert pair.table().count(adds_to(queue)) == 100
    assert pair.depths(pair.standby)[f"queue://{queue}"] == len(sent)
    assert pair.status()[1]["verdict"] == "replicating"


@pytest.mark.campaign
def test_a_log_that_is_cut_short_and_grows_again_unseen_leaves_no_hole(pair, jms, queue, tmp_path):
    data = pair.layout.home_of("kafka") / "data"
    pair.kill("kafka")
    shutil.copytree(data, tmp_path / "older")
    pair.start("kafka")
    sent = jms.send(pair.url(), queue, 5, batch=0, rate=5)
    pair.wait()
    pair.kill(*JOBS, "kafka")
    read = pair.ledger().offset
    shutil.rmtree(data)
    shutil.move(tmp_path / "older", data)
    pair.start("kafka", "capture")
    with pair.log() as log:
        while log.extent().high < read + 5:
            sent += jms.send(pair.url(), queue, 5, batch=0, rate=10)

    pair.start("compact", "replay")

    pair.wait(90)
    assert pair.table().count(adds_to(queue)) == len(sent)
    lenient = pair.settings.model_copy(update={"objective": 3600})
    assert audit_group(lenient, GROUP).exit_code == 0
