"""A group's own table, as an earlier release wrote it, moves into the table of all groups."""

import itertools
import json
import os
import shutil
import tarfile
from pathlib import Path

import pytest
from deltalake import DeltaTable

from mqtwin.connectors.delta.event_table import EventTable
from mqtwin.connectors.delta.storage import Folder
from mqtwin.connectors.delta.table import Table
from mqtwin.connectors.delta.table_files import TableFiles
from mqtwin.connectors.delta.table_lock import TableLock
from mqtwin.connectors.kafka.kafka_log import Extent, KafkaLog
from mqtwin.jobs.compaction import moving
from mqtwin.schemas import tables
from mqtwin.schemas.errors import IntegrityError
from tests.rig.written import WrittenTable, maintain_group, numbered

GROUP = "sandbox"
FLOOR = "1:1@5"


class Killed(BaseException):
    pass


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    with tarfile.open(Path(__file__).parents[1] / "compatibility" / "format-1.tar.xz") as sample:
        own = [each for each in sample if each.name.startswith("delta/")]
        sample.extractall(folder, own, filter="data")
    table = DeltaTable(folder / "delta" / GROUP / "events")
    table.alter.set_table_properties({tables.FLOOR_PROPERTY: FLOOR}, raise_if_not_exists=False)
    return folder / "delta"


@pytest.fixture
def written(released, tmp_path):
    shutil.copytree(released, tmp_path, dirs_exist_ok=True)
    written = WrittenTable(tmp_path, ["other", GROUP])
    written.append(numbered([{"kind": "create"}]), groups=["other"])
    return written


def answers(table):
    checkpoint = table.refresh()
    names = [name for name in tables.COLUMNS if name != tables.GROUP]
    rows = [repr(row) for each in table.read(names, "true") for row in each.to_pylist()]
    return checkpoint, str(table.floor), sorted(rows)


def move(written):
    while not moving.move_own_table(written.settings, GROUP, TableLock(written.settings)):
        pass


def test_every_row_the_ledger_and_the_floor_move_and_the_old_table_is_refused(written, tmp_path):
    reader = EventTable(written.settings, GROUP)
    before = answers(reader)
    assert (reader.is_unmoved, before[1], len(before[2]) > 30) == (True, FLOOR, True)
    assert "yet to be moved" in maintain_group(written.settings, GROUP).not_trimmed

    move(written)

    assert (answers(reader), reader.is_unmoved) == (before, False)
    assert (written.sequences("other"), moving.needs_move(written.settings, GROUP)) == ([1], False)
    old = Table(written.settings, GROUP)
    old.open()
    (found,) = old.query(f"select note from stored where {tables.VIEWS['batches']}")
    assert json.loads(found["note"][0].as_py())["format"] > 2
    assert len(list(tmp_path.glob(f"{GROUP}/events/fate=*/*"))) == 1


@pytest.mark.slow
def test_a_kill_at_any_step_changes_no_answer_and_the_next_move_finishes(written, monkeypatch):
    """Each move is killed one step later, so that it also goes on from every earlier kill."""
    before, steps = answers(EventTable(written.settings, GROUP)), []
    monkeypatch.setattr(moving, "_COMMIT_BYTES", 1)

    def mortal(step):
        def run(*arguments, **options):
            result = step(*arguments, **options)
            steps.append(step.__name__)
            if len(steps) == last_step:
                raise Killed
            return result

        return run

    for owner, name in (
        (Table, "set_properties"),
        (Folder, "upload"),
        (TableFiles, "swap"),
        (moving, "_leave_note"),
        (Folder, "delete"),
    ):
        monkeypatch.setattr(owner, name, mortal(getattr(owner, name)))
    storage, killed_at = Path(written.settings.storage), set()
    start = shutil.copytree(storage, f"{storage}.start")
    for last_step in itertools.count(1):
        steps.clear()
        try:
            move(written)
            break
        except Killed:
            killed_at.add(steps[-1])
        assert answers(EventTable(written.settings, GROUP)) == before, steps
        if last_step % 4 == 0 or steps[-1] != "upload":
            move(written)
            assert answers(EventTable(written.settings, GROUP)) == before, steps
            assert not moving.needs_move(written.settings, GROUP)
        shutil.rmtree(storage)
        shutil.copytree(start, storage)
    assert killed_at == {"set_properties", "upload", "swap", "_leave_note", "delete"}


def test_a_damaged_old_table_is_named_and_left(written, tmp_path):
    file = next(tmp_path.glob(f"{GROUP}/events/fate=kept/*.parquet"))
    os.truncate(file, 10)

    with pytest.raises(IntegrityError, match=file.name):
        move(written)
    assert moving.needs_move(written.settings, GROUP)


def test_a_damaged_commit_whose_records_kafka_lacks_is_not_deleted(written, tmp_path, monkeypatch):
    monkeypatch.setattr(KafkaLog, "extent", lambda _: Extent("made again", 0, 0))
    entries = sorted(tmp_path.glob(f"{GROUP}/events/_delta_log/*.json"))
    entries[-2].write_bytes(bytes(10))

    with pytest.raises(IntegrityError, match=entries[-2].name):
        move(written)
    assert all(each.exists() for each in entries)


def test_a_group_with_two_histories_is_refused(written):
    written.append(numbered([{"kind": "create"}]))

    with pytest.raises(IntegrityError, match="another in its own folder"):
        move(written)
