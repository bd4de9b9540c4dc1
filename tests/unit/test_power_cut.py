"""A table on a disk, of which a power cut keeps only what was synced, and some of the rest."""

import os
import random
from pathlib import Path

import pytest

from mqtwin.connectors.delta.event_table import EventTable
from mqtwin.connectors.delta.last_maintenance import read_last_maintenance
from mqtwin.connectors.delta.table_lock import TableLock
from mqtwin.connectors.kafka.kafka_log import Extent
from mqtwin.jobs.compaction.healing import heal
from mqtwin.jobs.upkeep.maintenance import maintain_group
from mqtwin.schemas import tables
from mqtwin.schemas.errors import UnavailableError
from tests.rig.written import WrittenTable, numbered


class Disk:
    """A file survives whole only if it was synced, and its name only if its folder was since."""

    def __init__(self, monkeypatch):
        self._contents, self._names = set(), set()
        sync = os.fsync

        def noting(handle):
            path = Path(f"/proc/self/fd/{handle}").readlink()
            self._contents.add(os.fstat(handle).st_ino)
            self._names |= set(path.iterdir()) if path.is_dir() else set()
            sync(handle)

        monkeypatch.setattr(os, "fsync", noting)

    def cut(self, folder, chance):
        for path in sorted(each for each in folder.rglob("*") if each.is_file()):
            size = path.stat().st_size
            if path not in self._names and chance.random() < 0.3:
                path.unlink()
            elif path.stat().st_ino not in self._contents and chance.random() < 0.5:
                path.write_bytes(chance.choice([b"", bytes(size), path.read_bytes()[: size // 3]]))


class KafkaFrom:
    def __init__(self, low, topic_id="first"):
        self._extent = Extent(topic_id, low, 100)

    def extent(self):
        return self._extent


def add_batches(written, numbers):
    for number in numbers:
        written.append(numbered([{"kind": "create", "destination": f"queue://{number}"}], number))


@pytest.mark.parametrize("seed", range(12))
def test_what_was_relied_on_is_whole_and_the_rest_heals(tmp_path, monkeypatch, seed):
    chance, disk = random.Random(seed), Disk(monkeypatch)
    written = WrittenTable(
        tmp_path,
        maintain={
            "keep_files": "0s",
            "keep_log": "1000000d",
            "keep_history": "1000000d",
            "wait_for_site": "1000000d",
        },
    )
    add_batches(written, range(1, 4))
    if seed % 2:
        written.table.version.create_checkpoint()
        maintain_group(written.settings, "g")
    add_batches(written, [4])
    written.table.make_durable()
    add_batches(written, range(5, 8))
    if seed % 3:
        written.table.version.create_checkpoint()

    disk.cut(tmp_path / "g", chance)

    table = EventTable(written.settings, "g")
    assert heal(table, TableLock(written.settings, "g"), KafkaFrom(0)) == set()
    batch = table.refresh().batch
    found = [
        each["sequence"]
        for rows in table.scan("sequence", tables.VIEWS["history"])
        for each in rows.to_pylist()
    ]
    assert (batch >= 4, sorted(found)) == (True, list(range(1, batch + 1)))
    assert table.claim()[1].batch == batch


def test_a_file_whose_events_kafka_no_longer_has_is_told_of_until_it_is_back(tmp_path):
    written = WrittenTable(tmp_path)
    add_batches(written, [1])
    (file,) = tmp_path.glob("g/events/fate=kept/*")
    add_batches(written, [2])
    content, lock = file.read_bytes(), TableLock(written.settings, "g")
    file.unlink()

    assert heal(written.table, lock, KafkaFrom(5)) == {f"fate=kept/{file.name}"}
    assert "Kafka no longer has its events" in read_last_maintenance(lock.folder).damage.reason

    file.write_bytes(content)
    assert heal(written.table, lock, KafkaFrom(5)) == set()
    assert (read_last_maintenance(lock.folder).damage, written.table.refresh().batch) == (None, 2)


def test_a_topic_that_was_made_again_heals_nothing(tmp_path):
    written = WrittenTable(tmp_path)
    add_batches(written, [1])
    (file,) = tmp_path.glob("g/events/fate=kept/*")
    add_batches(written, [2])
    file.unlink()
    lock = TableLock(written.settings, "g")

    assert heal(written.table, lock, KafkaFrom(0, "second")) == {f"fate=kept/{file.name}"}
    assert written.table.refresh().batch == 2


def test_a_synced_entry_of_the_log_goes_only_if_kafka_has_what_follows(tmp_path):
    written = WrittenTable(tmp_path)
    add_batches(written, range(1, 5))
    written.table.make_durable()
    lock, entries = TableLock(written.settings, "g"), tmp_path / "g/events/_delta_log"
    (entries / f"{3:020}.json").write_bytes(b"\0\0")
    before = sorted(entries.iterdir())

    with pytest.raises(UnavailableError):
        heal(written.table, lock, KafkaFrom(5))
    assert sorted(entries.iterdir()) == before
    assert "3.json is damaged" in read_last_maintenance(lock.folder).damage.reason

    assert heal(written.table, lock, KafkaFrom(0)) == set()
    assert (read_last_maintenance(lock.folder).damage, written.table.refresh().batch) == (None, 1)


def test_a_file_that_is_damaged_inside_heals_once_a_merge_has_failed_on_it(tmp_path):
    written = WrittenTable(tmp_path)
    add_batches(written, [1])
    older = set(tmp_path.glob("g/events/fate=kept/*"))
    add_batches(written, [2])
    (file,) = set(tmp_path.glob("g/events/fate=kept/*")) - older
    file.write_bytes(bytes(1000) + file.read_bytes()[1000:])

    with pytest.raises(UnavailableError):
        maintain_group(written.settings, "g")

    assert heal(written.table, TableLock(written.settings, "g"), KafkaFrom(0)) == set()
    assert written.table.refresh().batch == 1
