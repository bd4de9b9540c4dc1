"""What maintenance keeps, on tables that are written with no Spark. No site answers."""

import pytest

from mqtwin.connectors.delta.last_maintenance import read_last_maintenance
from mqtwin.connectors.delta.storage import Folder
from mqtwin.connectors.delta.table_lock import TableLock
from mqtwin.jobs.upkeep import trimming
from mqtwin.jobs.upkeep.maintenance import maintain_groups, maintaining
from mqtwin.runtime.lifecycle import Run
from mqtwin.schemas import tables
from mqtwin.schemas.records import now_ms
from tests.rig.waiting import eventually
from tests.rig.written import WrittenTable, maintain_group, numbered

DAY = 86_400_000
NO_KAFKA = {"keep_log": "1000d", "keep_files": "0s"}


def passing(key):
    add = {"kind": "add", "destination": "queue://q", "key": key, "fresh": True}
    return [add, {**add, "kind": "remove", "fresh": False, "gone": True}]


def left_in(written, columns):
    written.table.refresh()
    query = f"select {columns} from events where {tables.VIEWS['history']} order by sequence"
    return [tuple(row.values()) for each in written.table.query(query) for row in each.to_pylist()]


@pytest.mark.parametrize("was_seen", [True, False])
def test_a_dead_standby_holds_trimming_for_a_time_and_is_named(tmp_path, was_seen):
    written = WrittenTable(tmp_path, maintain={**NO_KAFKA, "keep_history": "1d"})
    times = {"old": now_ms() - 8 * DAY, "held": now_ms() - 5 * DAY}
    written.sight("a", "primary", "1:4")
    if was_seen:
        written.sight("b", "standby", "1:0")
    for index, (key, time) in enumerate(times.items()):
        written.append(numbered(passing(key), 2 * index + 1, time), time=time)

    done = maintain_group(written.settings, "g")

    assert left_in(written, '"key"') == [("held",), ("held",)]
    assert read_last_maintenance(Folder(written.settings, "g")).reseed_deadlines == {
        "b": times["old"] + 7 * DAY
    }
    assert "site b holds trimming back, and needs a reseed after" in str(done)


def test_a_standby_is_not_charged_for_the_time_that_compact_was_down(tmp_path):
    written = WrittenTable(tmp_path, maintain={**NO_KAFKA, "keep_history": "0s"})
    written.sight("a", "primary", "1:2")
    written.sight("b", "standby", "1:0")
    stored = now_ms() - 1000
    written.append(numbered(passing("late"), 1, now_ms() - 8 * DAY), time=stored)

    maintain_group(written.settings, "g")

    assert left_in(written, '"key"') == [("late",), ("late",)]
    assert read_last_maintenance(Folder(written.settings, "g")).reseed_deadlines == {
        "b": stored + 7 * DAY
    }


def test_a_short_history_keeps_the_ledgers_by_which_the_log_is_trimmed(tmp_path):
    written = WrittenTable(tmp_path, maintain={**NO_KAFKA, "keep_history": "0s"})
    written.sight("a", "primary", "1:4")
    written.sight("b", "standby", "1:4")
    for first in (1, 3):
        written.append(numbered(passing(str(first)), first), time=now_ms() - DAY)

    maintain_group(written.settings, "g")

    assert (left_in(written, "kind"), written.table.count(tables.VIEWS["batches"])) == ([], 2)


def test_destinations_and_subscriptions_that_come_and_go_leave_nothing(tmp_path, monkeypatch):
    written = WrittenTable(tmp_path, maintain={**NO_KAFKA, "keep_history": "0s", "keep_log": "0s"})
    monkeypatch.setattr(trimming, "trim_log", lambda *_: 0)
    topic = {"destination": "topic://t"}
    events = [
        {"kind": "create", **topic},
        {"kind": "subscribe", **topic, "subscription": "stays"},
        {"kind": "subscribe", **topic, "subscription": "leaves"},
        {"kind": "add", **topic, "key": "k", "fresh": True, "holders": ["stays", "leaves"]},
        {"kind": "unsubscribe", **topic, "subscription": "leaves"},
    ]
    for number in range(50):
        events += [
            {"kind": kind, "destination": f"queue://{number}"} for kind in ("create", "delete")
        ]
        events += [
            {"kind": k, **topic, "subscription": str(number)} for k in ("subscribe", "unsubscribe")
        ]
    written.append(numbered(events))
    for _ in range(5):  # an idle group's heartbeats
        written.append([], head=len(events))

    first, again = maintain_group(written.settings, "g"), maintain_group(written.settings, "g")

    assert left_in(written, "kind, subscription") == [
        *(("create", ""), ("subscribe", "stays"), ("add", ""), ("unsubscribe", "leaves"))
    ]
    assert written.table.count(tables.VIEWS["batches"]) == 1
    assert (first.deleted_files > 0, again.deleted_files) == (True, 0)
    assert len(list(tmp_path.glob("events/fate=*/*"))) == again.files == 2


def test_a_damaged_file_stops_trimming_and_nothing_else(tmp_path):
    written = WrittenTable(tmp_path, maintain={**NO_KAFKA, "keep_history": "0s"})
    written.append(numbered(passing("a")))
    (file,) = tmp_path.glob("events/fate=kept/*")
    for index in (3, 5):
        written.append(numbered(passing(str(index)), index))
    file.write_bytes(bytes(file.stat().st_size))

    done = maintain_group(written.settings, "g")

    assert (file.name in done.not_trimmed, done.merged_files, done.floor) == (True, 5, None)
    assert str(read_last_maintenance(Folder(written.settings, "g")).trouble) == done.not_trimmed


def test_trimming_one_group_leaves_the_rows_and_the_floor_of_another(tmp_path):
    written = WrittenTable(tmp_path, "gh", maintain={**NO_KAFKA, "keep_history": "0s"})
    written.sight("a", "primary", "1:2")
    written.sight("b", "standby", "1:2")
    written.append(numbered(passing("same")), time=now_ms())

    done = maintain_groups(written.settings, ["g", "h"])

    assert (done["g"].floor, done["h"].floor) == ("1:2", None)
    assert (written.sequences("g"), written.sequences("h")) == ([], [1, 2])


def test_a_running_job_maintains_again_and_again_by_itself(tmp_path):
    written = WrittenTable(tmp_path, maintain={"keep_history": "0s", "every": "100ms"})
    for site, role in (("a", "primary"), ("b", "standby")):
        written.sight(site, role, "1:4")
    lock = TableLock(written.settings)

    with maintaining(Run(written.settings, ["g"]), lock):
        for first in (1, 3):
            with lock.maintaining(), lock.committing():
                written.append(numbered(passing(f"key {first}"), first), time=now_ms())
            eventually(lambda: not left_in(written, '"key"'))
