"""What was pending, from seeded histories, against a model; also after any trimming."""

import random

import pyarrow as pa
import pytest

from mqtwin.connectors.delta.table import arrow_schema
from mqtwin.connectors.delta.table_files import TableFiles
from mqtwin.connectors.delta.table_lock import TableLock
from mqtwin.connectors.scratch import load, scratch_database
from mqtwin.jobs.applying.segments import PART_BYTES, Planner
from mqtwin.jobs.upkeep.trimming import trim_history
from mqtwin.queries import lifetimes
from mqtwin.queries.past import state_at
from mqtwin.schemas.errors import IntegrityError
from mqtwin.schemas.positions import EpochRange, Position
from tests.rig.model import history, state_after
from tests.rig.written import WrittenTable

KEYS = arrow_schema(lifetimes.KEYS)


def found_in(database):
    return database.execute("""
        select destination, key, list(subscription order by subscription)
        from living left join holdings using (born) group by born, destination, key order by born
    """).fetchall()


def pending_after(events):
    messages = state_after(events).messages
    return [(*where, sorted(holders) or [None]) for where, (_, holders) in messages.items()]


def commit_ends(events):
    return [each["sequence"] for each in events if each["piece"] == each["pieces"] - 1]


def test_pending_is_the_models_and_the_needed_rows_give_the_same_later():
    with scratch_database() as database:
        for seed in range(60):
            events = [{**each, "epoch": 1} for each in history(seed)]
            floor, end = sorted(random.Random(seed).sample(commit_ends(events), 2))
            load(database, "events", KEYS, [pa.RecordBatch.from_pylist(events, KEYS)])

            lifetimes.settle(database, f"from events where sequence <= {floor}")
            assert found_in(database) == pending_after(events[:floor]), f"seed {seed}"

            database.execute(f"""delete from events where sequence <= {floor}
                and sequence not in (select sequence from ({lifetimes.NEEDED}))""")
            lifetimes.settle(database, f"from events where sequence <= {end}")
            assert found_in(database) == pending_after(events[:end]), f"seed {seed}"


def test_a_trimmed_table_answers_the_same_and_refuses_a_standby_below_its_floor(tmp_path):
    written = WrittenTable(tmp_path, maintain={"keep_history": "0s"})
    events, table = history(7, length=400), written.table
    ends = commit_ends(events)
    for start, end in ((0, ends[100]), (ends[100], ends[200]), (ends[200], ends[-1])):
        written.append(
            [{**each, "commit_end": each["sequence"] in ends} for each in events[start:end]]
        )

    lock = TableLock(written.settings)
    for floor in (ends[50], ends[250]):
        files = TableFiles(table.stored, lock)
        assert trim_history(written.settings, table, files, Position(1, floor)) > 20
        with state_at(written.settings, table, None) as (_, database):
            assert found_in(database) == pending_after(events)

    assert (
        list(Planner(PART_BYTES).parts(table, EpochRange(1, ends[250], ends[-1])))[-1].last
        == ends[-1]
    )
    with pytest.raises(IntegrityError, match="trimmed up to"):
        list(Planner(PART_BYTES).parts(table, EpochRange(1, ends[249], ends[-1])))
