"""A table on a disk, of which a power cut keeps only what was synced, and some of the rest."""

import os
import random
from pathlib import Path

import pytest

from mqtwin.connectors.delta.claim import claim
from mqtwin.connectors.delta.event_table import EventTable
from mqtwin.connectors.delta.last_maintenance import read_last_maintenance
from mqtwin.connectors.delta.storage import Folder
from mqtwin.connectors.delta.table import Table
from mqtwin.connectors.delta.table_lock import TableLock
from mqtwin.connectors.kafka.kafka_log import Extent
from mqtwin.jobs.compaction.healing import Healer
from mqtwin.jobs.upkeep.discarding import discard
from mqtwin.jobs.upkeep.maintenance import maintain_groups
from mqtwin.runtime.lifecycle import Run
from mqtwin.schemas import tables
from mqtwin.schemas.errors import UnavailableError
from mqtwin.schemas.records import now_ms
from tests.rig.written import WrittenTable, maintain_group, numbered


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


def heal(written, low, topic_id="first", groups=None, **lows):
    """With a Kafka that has each group's records from `low` on, unless `lows` says otherwise."""
    run = Run(written.settings, list(groups or written.settings.groups))
    healer = Healer(
        run, TableLock(run.settings), lambda group: Extent(topic_id, lows.get(group, low), 100)
    )
    try:
        healer.heal_log()
        return healer.heal_files()
    finally:
        written.table.reopen()


def damage_of(written, group="g"):
    return read_last_maintenance(Folder(written.settings, group)).damage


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
        written.table.stored.delta.create_checkpoint()
        maintain_group(written.settings, "g")
    add_batches(written, [4])
    written.table.make_durable()
    add_batches(written, range(5, 8))
    if seed % 3:
        written.table.stored.delta.create_checkpoint()

    disk.cut(tmp_path, chance)

    table = EventTable(written.settings, "g")
    assert heal(written, 0) == set()
    batch = table.refresh().batch
    found = [
        each["sequence"]
        for rows in table.scan("sequence", tables.VIEWS["history"])
        for each in rows.to_pylist()
    ]
    assert (batch >= 4, sorted(found)) == (True, list(range(1, batch + 1)))
    claim(Table(written.settings), "next", ["g"])
    assert table.refresh().batch == batch


def test_a_file_whose_events_kafka_no_longer_has_is_told_of_until_it_is_back(tmp_path):
    written = WrittenTable(tmp_path)
    add_batches(written, [1])
    (file,) = tmp_path.glob("events/fate=kept/*")
    add_batches(written, [2])
    content = file.read_bytes()
    file.unlink()

    assert heal(written, 5) == {f"fate=kept/{file.name}"}
    assert "Kafka no longer has its events" in damage_of(written).reason

    file.write_bytes(content)
    assert heal(written, 5) == set()
    assert (damage_of(written), written.table.refresh().batch) == (None, 2)


def test_a_topic_that_was_made_again_heals_nothing(tmp_path):
    written = WrittenTable(tmp_path)
    add_batches(written, [1])
    (file,) = tmp_path.glob("events/fate=kept/*")
    add_batches(written, [2])
    file.unlink()

    assert heal(written, 0, "second") == {f"fate=kept/{file.name}"}
    assert written.table.refresh().batch == 2


def test_a_synced_entry_of_the_log_goes_only_if_kafka_has_what_follows(tmp_path):
    written = WrittenTable(tmp_path)
    add_batches(written, range(1, 5))
    written.table.make_durable()
    entries = tmp_path / "events/_delta_log"
    (entries / f"{3:020}.json").write_bytes(b"\0\0")
    before = sorted(entries.iterdir())

    with pytest.raises(UnavailableError):
        heal(written, 5)
    assert sorted(entries.iterdir()) == before
    assert "3.json is damaged" in damage_of(written).reason

    assert heal(written, 0) == set()
    assert (damage_of(written), written.table.refresh().batch) == (None, 1)


def test_a_file_that_is_damaged_inside_heals_once_a_merge_has_failed_on_it(tmp_path):
    written = WrittenTable(tmp_path)
    add_batches(written, [1])
    older = set(tmp_path.glob("events/fate=kept/*"))
    add_batches(written, [2])
    (file,) = set(tmp_path.glob("events/fate=kept/*")) - older
    file.write_bytes(bytes(1000) + file.read_bytes()[1000:])

    with pytest.raises(UnavailableError):
        maintain_group(written.settings, "g")

    assert heal(written, 0) == set()
    assert written.table.refresh().batch == 1


def lose_the_second_batch(written, tmp_path):
    add_batches(written, [1])
    older = set(tmp_path.glob("events/fate=kept/*"))
    add_batches(written, [2])
    (file,) = set(tmp_path.glob("events/fate=kept/*")) - older
    add_batches(written, [3])
    file.unlink()


def test_a_file_of_several_groups_takes_each_back_and_no_other(tmp_path):
    written = WrittenTable(tmp_path, "gh")
    lose_the_second_batch(written, tmp_path)
    claim(Table(written.settings), "another", ["gg"])
    written.append(numbered([{"kind": "create"}]), groups=["gg"], writer="another")

    assert heal(written, 0) == set()
    assert [written.sequences(group) for group in ("g", "gg", "h")] == [[1], [1], [1]]


def test_a_file_that_has_a_group_of_another_job_stays(tmp_path):
    written = WrittenTable(tmp_path, "gh")
    lose_the_second_batch(written, tmp_path)

    assert (len(heal(written, 0, groups="g")), written.table.refresh().batch) == (1, 3)


def test_a_group_that_kafka_lacks_keeps_a_shared_file_until_its_history_is_discarded(tmp_path):
    written = WrittenTable(tmp_path, "gh")
    lose_the_second_batch(written, tmp_path)

    assert len(heal(written, 0, h=5)) == 1
    assert "discard-history --group h" in damage_of(written, "h").next_step
    assert written.table.refresh().batch == 3

    discard(written.settings, "h")
    assert heal(written, 0, h=5) == set()
    assert (written.sequences("g"), written.sequences("h"), damage_of(written)) == ([1], [], None)


def test_damage_after_a_merge_is_one_groups_alone(tmp_path):
    written = WrittenTable(tmp_path, "gh", maintain={"keep_log": "1000000d"})
    written.append(numbered([{"kind": "create"}] * 2), time=now_ms())
    maintain_groups(written.settings, ["g", "h"])
    table = Table(written.settings)
    table.open()
    (file,) = (each for each in table.files() if (each.group, each.fate) == ("h", "kept"))
    (tmp_path / "events" / file.path).unlink()

    assert heal(written, 5) == {file.path}
    assert (written.sequences("g"), damage_of(written)) == ([1, 2], None)
    assert maintain_groups(written.settings, ["g", "h"])["g"].not_trimmed is None
