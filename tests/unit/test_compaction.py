"""Compaction is invisible: seeded histories through real Spark, Delta and DuckDB, against a model.

Each history is an epoch of its own, and is cut into micro-batches at random.
"""

import contextlib
import itertools
import random

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from mqtwin.connectors import spark as engine
from mqtwin.connectors.delta.claim import claim
from mqtwin.connectors.delta.event_table import EventTable
from mqtwin.connectors.delta.table import Table
from mqtwin.connectors.spark_home import find_spark
from mqtwin.jobs.applying.segments import Planner
from mqtwin.jobs.compaction import transforms
from mqtwin.jobs.compaction.transforms import Span, Stamp, Work
from mqtwin.sandbox.layout import SPARK_PROPERTIES
from mqtwin.schemas import records, tables
from mqtwin.schemas.positions import EpochRange
from mqtwin.schemas.records import Header
from mqtwin.schemas.settings import Settings
from tests.rig.jvm import live_objects
from tests.rig.model import Store, event, history, state_after
from tests.rig.waiting import eventually
from tests.rig.written import WrittenTable

pytestmark = pytest.mark.slow

SEEDS = range(1, 151)
BATCHES = 3
GROUPS = {"t": "g" * 200, "u": "g" * 199 + "h"}
"""By topic. The names are as long as a name may be, and differ only at the end."""
HISTORIES = {seed: history(seed) for seed in SEEDS}


def batches_of(seed):
    """(after, cut, end]: a batch may end with events that it must not compact."""
    chance, events = random.Random(seed), HISTORIES[seed]
    ends = [0, *sorted(chance.sample(range(1, len(events)), BATCHES - 1)), len(events)]
    return [(a, max(a, b - chance.choice((0, 0, 9))), b) for a, b in itertools.pairwise(ends)]


@pytest.fixture(scope="module")
def spark():
    session = engine.start_session(SPARK_PROPERTIES, find_spark().jar_sets(s3=False))
    yield session
    session.stop()


def as_log(spark, values, topics="t"):
    """Each topic has all the values."""
    times = pa.array([0] * len(values), pa.timestamp("ms", "UTC"))
    columns = {"offset": range(len(values)), "value": pa.array(values, pa.binary())}
    logs = [pa.table({"topic": [t] * len(values), **columns, "timestamp": times}) for t in topics]
    return transforms.decoded(spark.createDataFrame(pa.concat_tables(logs)))


@pytest.fixture(scope="module")
def table(spark, tmp_path_factory):
    site = {"endpoints": ["h:1"], "password": "p"}
    groups = {name: {"topic": t, "sites": {"a": site, "b": site}} for t, name in GROUPS.items()}
    storage = str(tmp_path_factory.mktemp("delta"))
    settings = Settings(kafka={"bootstrap": "h:1"}, storage=storage, groups=groups)
    table = EventTable(settings, GROUPS["t"])
    claim(table.stored, "writer", list(groups))
    for batch, tasks in enumerate((1, 2, 1)):
        frames, spans, stamp = [], [], Stamp(batch + 1, "writer")
        for offset, seed in enumerate(SEEDS):
            after, cut, end = batches_of(seed)[batch]
            header = Header("frame", "g", "a", seed, after + 1, end)
            frames.append(records.encode(header, HISTORIES[seed][after:end]))
            spans.append(Span(low=offset, high=offset, cut=cut))
        repeated = as_log(spark, frames + frames[:20], GROUPS)
        # The other group has the same keys at the same positions, and may compact none of them.
        both = {("t", GROUPS["t"]): spans, ("u", GROUPS["u"]): [{**s, "cut": 0} for s in spans]}
        rows = transforms.table_rows(repeated, both, [], Work(tasks, True), stamp)
        engine.append(rows, table.location)
    table.refresh()
    return table


@pytest.fixture(scope="module")
def rows(table):
    batches = table.scan("*", "true")
    return sorted(
        (row for batch in batches for row in batch.to_pylist()),
        key=lambda row: (row["epoch"], row["sequence"]),
    )


def judged_by_duckdb(events, cut):
    source = pa.Table.from_pylist([{**each, "epoch": 1, "lane": 0, "cut": cut} for each in events])
    with duckdb.cursor() as database:
        database.register("source", source.drop_columns("holders"))
        rule = tables.COMPACTION_SQL.format(events="select * from source")
        return database.sql(f"select died, audit from ({rule}) order by sequence").fetchall()


def test_history_has_every_event_once_and_unchanged(rows):
    stored = [{name: row[name] for name in tables.EVENT_COLUMNS} for row in rows]
    assert stored == [each for seed in SEEDS for each in HISTORIES[seed]]


def test_groups_with_equal_keys_are_compacted_apart(table, rows):
    other = f"{tables.GROUP} = '{GROUPS['u']}'"
    (found,) = table.stored.query(f"select count(*), count(died) from stored where {other}")

    assert list(found.to_pylist()[0].values()) == [len(rows), 0]
    kept = [file for file in table.stored.files() if file.fate == "kept"]
    assert {(file.first_group, file.last_group) for file in kept} == {tuple(GROUPS.values())}


def test_two_tasks_share_a_big_batch_about_evenly(table):
    sizes = [f.size_bytes for f in table.stored.files() if (f.fate, f.first_batch) == ("kept", 2)]
    assert len(sizes) == 2 and min(sizes) > 0.6 * max(sizes)


def test_delta_refuses_a_writer_that_was_replaced_and_no_other(spark, tmp_path):
    written = WrittenTable(tmp_path, "gh")
    table = Table(written.settings)
    for writer, groups in (("first", "g"), ("other", "h"), ("second", "g")):
        claim(table, writer, groups)

    def append(writer):
        engine.append(transforms.aside_rows(spark, [{}], Stamp(1, writer)), table.location)

    append("other")
    append("second")
    with pytest.raises(Exception, match="one_writer"):
        append("first")


def test_spark_and_duckdb_drop_the_same_events(rows):
    by_spark = {(row["epoch"], row["sequence"]): (row["died"], row["audit"]) for row in rows}
    assert sum(died is not None for died, _ in by_spark.values()) > len(rows) / 5
    for seed in SEEDS:
        for batch, (after, cut, end) in enumerate(batches_of(seed)):
            spark = [by_spark[seed, sequence] for sequence in range(after + 1, end + 1)]
            duck = judged_by_duckdb(HISTORIES[seed][after:end], cut)
            assert [died for died, _ in spark] == [died for died, _ in duck], f"seed {seed}"
            # With several lanes, each keeps its own highest id.
            assert batch == 1 or spark == duck, f"seed {seed}"


@pytest.mark.parametrize(
    "seeds", [SEEDS[:40], pytest.param(SEEDS[40:], marks=pytest.mark.campaign)], ids=str
)
def test_segments_cut_anywhere_and_resumed_anywhere_leave_the_primarys_state(table, seeds):
    for seed in seeds:
        chance, events = random.Random(-seed), HISTORIES[seed]
        ends = [end for _, _, end in batches_of(seed)]
        standby, applied, dirty_until = Store(), 0, 0
        with contextlib.closing(Planner(part_bytes=chance.choice((2000, 20_000)))) as planner:
            while applied < len(events):
                until = chance.choice([end for end in ends if end > applied])
                if chance.random() < 0.3:
                    stop = chance.randint(applied + 1, until)
                    parts, until = [(stop, events[applied:stop])], stop
                else:
                    planned = planner.parts(table, EpochRange(seed, applied, until))
                    parts = [
                        (part.last, [e for r in part.records for e in records.read_events(r)])
                        for part in itertools.islice(planned, chance.choice((1, 2, 99)))
                    ]
                for last, changes in parts:
                    for change in changes:
                        assert applied < change["sequence"] <= last
                        standby.apply(change, lenient=change["sequence"] <= dirty_until)
                    applied, dirty_until = last, max(dirty_until, until)
                if applied >= dirty_until:
                    expected = state_after(events[:applied]).visible()
                    assert standby.visible() == expected, f"seed {seed} at {applied}"
        assert standby.unknown_removes == 0, f"seed {seed}"


@pytest.mark.parametrize(
    ("kinds", "cut", "died"),
    [
        ("add remove", 9, [2, 2]),
        ("add remove", 1, [None, None]),
        ("remove add", 9, [None, None]),
        ("add update remove", 9, [None] * 3),
        ("add again remove", 9, [None] * 3),
        ("add partly", 9, [None, None]),
        ("add partly remove add", 9, [3, 3, 3, None]),
    ],
)
def test_only_a_whole_untouched_lifetime_is_dropped(kinds, cut, died):
    changes = {
        "add": event("add", "d", "p:1", fresh=True),
        "again": event("add", "d", "p:1"),
        "update": event("update", "d", "p:1"),
        "partly": event("remove", "d", "p:1"),
        "remove": event("remove", "d", "p:1", gone=True),
    }
    events = [{**changes[kind], "sequence": n + 1} for n, kind in enumerate(kinds.split())]
    assert [row[0] for row in judged_by_duckdb(events, cut)] == died


def test_spark_and_python_read_the_same_headers(spark):
    good = records.encode(Header("frame", "g", "a", 1, 1, 9, True, 5, b"h"), HISTORIES[1][:9])
    chance = random.Random(1)
    values = [good, records.seal("g", 1, "b", seeded=True), b"", good[:36], good[:-1], good + b"x"]
    for _ in range(50):
        at = chance.randrange(len(good))
        values.append(good[:at] + bytes([good[at] ^ 1 << chance.randrange(8)]) + good[at + 1 :])

    found = sorted(transforms.headers(as_log(spark, values)).collect())

    assert [transforms.header_of(row) for row in found] == list(map(records.read_header, values))
    assert sum(isinstance(records.read_header(value), Header) for value in values) == 2


def test_a_batch_leaves_no_schema_behind(spark):
    frame = records.encode(Header("frame", "g", "a", 1, 1, 9), HISTORIES[1][:9])
    pid = spark.sparkContext._jvm.ProcessHandle.current().pid()
    batches, fields = 20, len(records.HEADER_SCHEMA["fields"]) + len(tables.EVENT_COLUMNS)
    for _ in range(batches):
        assert len(transforms.headers(as_log(spark, [frame])).collect()) == 1

    # Each of Spark's threads may keep its last, and the rest may take two collections to go.
    eventually(lambda: 0 < live_objects(pid, "org.apache.avro.Schema$Field") < fields * batches / 2)


def test_big_bodies_after_small_ones_make_no_big_row_group(spark, tmp_path):
    sizes = "case when id < 2000 then 1 else 20000 end"
    body = f"array_join(transform(sequence(1, {sizes}), n -> hex(xxhash64(id, n))), '')"
    spark.range(2200, numPartitions=1).selectExpr(f"{body} as body").write.parquet(f"{tmp_path}/t")

    (written,) = map(pq.read_metadata, (tmp_path / "t").glob("*.parquet"))

    assert max(written.row_group(n).total_byte_size for n in range(written.num_row_groups)) < 32e6
