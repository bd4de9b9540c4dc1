"""Maintenance under traffic, and tables that are written or restored from outside."""

import shutil
from concurrent.futures import wait
from datetime import UTC, datetime

import pytest
from deltalake import DeltaTable

from mqtwin.connectors.delta.table import Table
from mqtwin.connectors.delta.table_lock import TableLock
from mqtwin.connectors.settings_file import load_settings
from mqtwin.history import History
from mqtwin.jobs.upkeep.auditing import audit_group
from mqtwin.sandbox.layout import GROUP
from mqtwin.schemas import tables
from tests.rig.clients import confirmed
from tests.rig.written import maintain_group

KEEP_NOTHING = {"keep_history": "0s", "keep_log": "0s", "keep_files": "0s"}


@pytest.mark.campaign
def test_maintenance_again_and_again_under_load_strands_no_standby(pair, jms, queue):
    config = pair.settings_plus(maintain=KEEP_NOTHING, objective="1h")
    settings, rounds, before = load_settings(config), [], datetime.now(UTC).isoformat()
    with (
        jms.connect(pair.url(), transacted=True) as producer,
        jms.connect(pair.url(), transacted=True) as consumer,
    ):
        sending = producer.begin("send", destination=queue, count=6000, batch=20, rate=300)
        taking = consumer.begin("receive", destination=queue, count=3000, batch=20, rate=150)
        while not sending.done() or len(rounds) < 6:
            if len(rounds) == 3:
                pair.kill("replay")
                jms.send(pair.url(), f"{queue}.late", 10)  # so that the standby is behind
            rounds.append(maintain_group(settings, GROUP))
            wait([sending], timeout=0.5)
        sent, consumed = confirmed(sending), confirmed(taking)
    assert pair.table().floor.position <= pair.state(pair.standby).position
    assert sum(each.merged_files > 0 for each in rounds) >= 3
    pair.start("replay")
    pair.wait()

    last = maintain_group(settings, GROUP)

    assert last.trimmed_records > 0
    assert last.files <= 8
    own = f"{tables.VIEWS['history']} and destination = 'queue://{queue}' and kind != 'create'"
    assert pair.table().count(own) == len(History(config).pending(queue)) == 3000
    assert audit_group(settings, GROUP).exit_code == 0
    refused = pair.cli("restore", queue, "--at", before, "--into", "x", "--yes")
    assert (refused.returncode, "is trimmed up to" in refused.stderr) == (2, True)
    pair.kill(pair.standby)
    stopped_at = pair.table().floor.position
    sent += jms.send(pair.url(), queue, 10)
    pair.await_delta()
    assert pair.cli("maintain", config=config).returncode == 0
    assert pair.table().floor.position == stopped_at
    pair.start(pair.standby)
    assert consumed + pair.drain_both(jms, queue) == sent


@pytest.mark.campaign
def test_a_restored_table_and_deleted_rows_skip_and_double_nothing(pair, jms, queue, tmp_path):
    location = Table(pair.settings).location
    pair.kill("replay")
    sent = jms.send(pair.url(), queue, 50)
    pair.await_delta()
    version = DeltaTable(location).version()
    sent += jms.send(pair.url(), queue, 50)
    pair.await_delta()

    DeltaTable(location).restore(version)

    sent += jms.send(pair.url(), queue, 50)
    pair.await_delta()
    lock = TableLock(pair.settings)
    with lock.maintaining(), lock.committing():
        shutil.copytree(location, tmp_path / "copy")
    for _ in range(2):
        sent += jms.send(pair.url(), queue, 50)
        pair.await_delta()
        DeltaTable(location).create_checkpoint()

    with lock.maintaining(), lock.committing():
        shutil.move(location, tmp_path / "newer")
        shutil.move(tmp_path / "copy", location)

    sent += jms.send(pair.url(), queue, 50)
    pair.await_delta()
    own = f"{tables.VIEWS['history']} and destination = 'queue://{queue}' and kind = 'add'"
    assert pair.table().count(own) == len(sent)

    DeltaTable(location).alter.drop_constraint("one_writer")  # which refuses outside writers
    DeltaTable(location).delete(f"{own} and sequence % 2 = 0")
    assert "changed from outside" in pair.cli("run", "replay", "--once").stderr
    pair.disaster()  # which takes from Kafka what Delta lacks
    assert jms.drain(pair.url(), queue) == sent
