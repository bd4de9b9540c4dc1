"""Encrypted bodies, and erasing consumed ones."""

import contextlib
import json
import shutil
import uuid
from datetime import UTC, datetime
from pathlib import Path

import pytest

from mqtwin.connectors.delta.table_lock import TableLock
from mqtwin.connectors.settings_file import load_settings
from mqtwin.jobs.upkeep.auditing import audit_group
from mqtwin.sandbox.layout import GROUP
from mqtwin.schemas.control import Role
from mqtwin.schemas.terms import KEY, KEY_SUFFIX
from tests.rig.clients import confirmed, id_of
from tests.rig.leaks import files_with, records_with
from tests.rig.pair import STOPPED, mqtwin
from tests.rig.waiting import eventually
from tests.rig.written import maintain_group


def card():
    return f"card-{uuid.uuid4().hex}"


@contextlib.contextmanager
def encrypted(pair):
    try:
        with pair.configured(key=pair.layout.hand_out_key()):
            yield
    finally:
        pair.end_encryption()


def test_only_brokers_can_read_bodies_through_a_rotation_a_restore_and_a_failover(
    pair, jms, queue, tmp_path
):
    before, secret, without_key = card(), card(), pair.settings_with()
    labels = {"properties": {"card": secret}}
    jms.send(pair.url(), f"{queue}.plain", 1, properties={"card": before})
    with encrypted(pair):
        sent = jms.send(pair.url(), queue, 20, json=True, **labels)
        sent += jms.send(pair.url(), queue, 1, size=700_000, **labels)

        made = mqtwin("key", "--out", tmp_path)
        (key,) = tmp_path.glob(f"*{KEY_SUFFIX}")
        assert f"`key: {key.stem}`" in made.stdout
        assert key.stat().st_mode & 0o077 == 0
        rotated = pair.settings_with(key=key.stem)
        shutil.copy(key, pair.layout.home_of(pair.primary))
        lacking = f"site {pair.standby} lacks the key {key.stem}"
        checked = pair.cli("check", "--json", config=rotated)
        assert (checked.returncode, lacking in checked.stdout) == (1, True)
        refused = pair.cli("reconfigure", "--yes", config=rotated)
        assert (refused.returncode, lacking in refused.stderr) == (4, True)
        keyless = pair.cli("reconfigure", "--yes", config=without_key)
        assert (keyless.returncode, "have no `key`" in keyless.stderr) == (4, True)

        shutil.copy(key, pair.layout.home_of(pair.standby))
        with jms.connect(pair.url(), transacted=True) as producer:
            sending = producer.begin(
                "send", destination=queue, count=600, batch=10, rate=300, **labels
            )
            pair.await_events(100)
            assert pair.cli("reconfigure", "--yes", config=rotated).returncode == 0
            sent += confirmed(sending)
        pair.wait()
        assert records_with(pair, before) and files_with(pair.settings, before)
        assert (records_with(pair, secret), files_with(pair.settings, secret)) == (0, [])

        now = datetime.now(UTC).isoformat()
        restored = pair.cli("restore", queue, "--at", now, "--into", f"{queue}.copy", "--yes")
        assert restored.returncode == 0, restored.stderr
        assert jms.drain(pair.url(), f"{queue}.copy") == sent

        installed = pair.layout.home_of(pair.standby) / key.name
        installed.unlink()
        code, status = pair.status()
        assert (code, lacking in " ".join(status["problems"])) == (3, True)
        assert lacking in pair.cli("switchover", "--to", pair.standby, "--yes").stderr
        assert lacking in pair.cli("rehearse", pair.standby).stdout
        shutil.copy(key, installed)

        pair.await_capture()
        pair.kill("capture")
        stranded = jms.send(pair.url(), queue, 3, **labels)
        pair.kill(pair.primary)
        pair.fail_over()  # with settings that still name the old key
        assert pair.state(pair.primary).rules[KEY] == key.stem
        pair.start("capture", pair.standby)
        rejoined = pair.cli("rejoin", pair.standby, "--yes")
        assert rejoined.returncode == 0, rejoined.stderr
        assert pair.drain_both(jms, queue) == sent + stranded
        assert (records_with(pair, secret), files_with(pair.settings, secret)) == (0, [])


@pytest.mark.campaign
@pytest.mark.breaks_the_group
def test_a_failover_without_kafka_storage_or_the_key_in_its_settings_goes_on_encrypting(
    pair, jms, queue, tmp_path
):
    secret, stale = card(), pair.settings_plus(storage=str(tmp_path / "lost"))
    with encrypted(pair):
        sent = jms.send(pair.url(), queue, 5, properties={"card": secret})
        pair.kill("replay")  # so that the old primary gets nothing of the next epoch
        pair.switch_over()
        pair.kill(pair.primary, "kafka")
        flags = "--yes", "--without-log", "--accept-data-loss", STOPPED
        done = pair.cli("failover", "--to", pair.standby, *flags, config=stale)
        assert done.returncode == 0, done.stderr
        pair.swap()
        assert KEY in pair.state(pair.primary).rules

        pair.start("kafka", "replay", pair.standby)
        eventually(lambda: (now := pair.state(pair.primary)).confirmed and not now.seeding)
        eventually(lambda: pair.state(pair.standby).role == Role.FENCED)
        assert pair.cli("reseed", "--yes", "--accept-data-loss").returncode == 0
        assert pair.drain_both(jms, queue) == sent
        assert (records_with(pair, secret), files_with(pair.settings, secret)) == (0, [])


def test_erase_takes_out_consumed_bodies_and_no_others(pair, jms, queue, tmp_path):
    secrets = [card() for _ in range(4)]
    sent = [
        jms.send(pair.url(), queue, 1, size=size, properties={"card": secret})[0]
        for size, secret in zip((500_000, 100, 100, 100), secrets, strict=True)
    ]
    pair.wait()
    maintain_group(pair.settings, GROUP)  # so that a replaced file has the bodies too
    earlier = datetime.now(UTC).isoformat()
    assert jms.receive(pair.url(), queue, 2) == sent[:2]
    pair.wait()
    pair.kill("replay")
    assert jms.receive(pair.url(), queue, 1) == sent[2:3]
    pair.await_delta()
    assert len(files_with(pair.settings, secrets[0])) >= 2
    table, lock = Path(pair.table().location), TableLock(pair.settings)
    with lock.maintaining(), lock.committing():
        shutil.copytree(table, tmp_path / "backup")

    asked = [id_of(sent[0]), id_of(sent[2]), id_of(sent[3]), "it's no id"]
    assert pair.cli("erase", *asked).returncode == 4
    assert files_with(pair.settings, secrets[0])
    done = pair.cli("erase", *asked, "--yes", "--json", "--timeout", "1s")

    result = json.loads(done.stdout)
    assert [each["fate"] for each in result["messages"]] == [
        "erased",
        "needed",
        "pending",
        "absent",
    ]
    assert (done.returncode, result["kafka_until"] > earlier[:10]) == (4, True)
    assert [bool(files_with(pair.settings, each)) for each in secrets] == [False, True, True, True]
    pair.start("replay")
    again = pair.cli("erase", id_of(sent[2]), id_of(sent[0]), "--yes")
    assert (again.returncode, "Kafka's copy goes" in again.stdout) == (0, True)
    assert not files_with(pair.settings, secrets[2])
    assert "removed" in pair.cli("trace", id_of(sent[0])).stdout
    restored = pair.cli("restore", queue, "--at", earlier, "--into", f"{queue}.copy", "--yes")
    assert (restored.returncode, "other 2 have been erased" in restored.stdout) == (3, True)
    assert jms.drain(pair.url(), f"{queue}.copy") == [sent[1], sent[3]]
    assert audit_group(load_settings(pair.settings_plus(objective="1h")), GROUP).exit_code == 0

    with lock.maintaining(), lock.committing():
        shutil.move(table, tmp_path / "newer")
        shutil.move(tmp_path / "backup", table)
    sent += jms.send(pair.url(), queue, 1)
    pair.await_delta()
    assert files_with(pair.settings, secrets[0])
    maintain_group(pair.settings, GROUP)
    assert not files_with(pair.settings, secrets[0])
    assert pair.drain_both(jms, queue) == sent[3:]


def test_with_keep_bodies_off_a_body_stays_only_while_a_site_needs_it(pair, jms, queue):
    settings = load_settings(pair.settings_plus(maintain={"keep_bodies": False, "keep_files": 0}))
    consumed, owed, pending, scheduled = (card() for _ in range(4))
    first = jms.send(pair.url(), queue, 5, properties={"card": consumed})
    delayed = {"card": scheduled, "AMQ_SCHEDULED_DELAY": 100}
    jms.send(pair.url(), f"{queue}.later", 1, batch=0, properties=delayed)
    jms.receive(pair.url(), f"{queue}.later", 1)
    jms.receive(pair.url(), queue, 5)
    pair.wait()
    pair.kill("replay")
    jms.send(pair.url(), queue, 5, properties={"card": owed})
    jms.receive(pair.url(), queue, 5)
    sent = jms.send(pair.url(), queue, 5, properties={"card": pending})
    pair.await_delta()

    assert maintain_group(settings, GROUP).erased_bodies >= 6

    assert not files_with(settings, consumed) + files_with(settings, scheduled)
    assert files_with(settings, owed)
    assert records_with(pair, consumed) == 0
    with pair.log() as log:
        assert log.configuration()[0]["segment.ms"] == "3600000"
    pair.start("replay")
    pair.wait()
    maintain_group(settings, GROUP)
    assert (bool(files_with(settings, owed)), bool(files_with(settings, pending))) == (False, True)
    assert "removed" in pair.cli("trace", id_of(first[0])).stdout
    assert pair.drain_both(jms, queue) == sent
