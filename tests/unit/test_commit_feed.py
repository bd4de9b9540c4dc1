"""What replay takes from the feed of new batches equals what a query of the table gives."""

import contextlib
import math
import shutil
import threading

import pytest
from deltalake import DeltaTable

from mqtwin.connectors.delta.commit_feed import CommitFeed
from mqtwin.jobs.applying.from_delta import FromDelta, recent_events
from mqtwin.jobs.applying.segments import PART_BYTES, Planner
from mqtwin.jobs.upkeep.maintenance import maintain_groups
from mqtwin.schemas.positions import EpochRange, Position
from mqtwin.schemas.records import now_ms, read_events
from tests.rig.model import event
from tests.rig.waiting import eventually
from tests.rig.written import WrittenTable, numbered


def adds(first, count):
    return numbered([event("add", "d", f"p:{first + n}", fresh=True) for n in range(count)], first)


@pytest.fixture
def written(tmp_path):
    return WrittenTable(tmp_path / "delta", "gh")


@pytest.fixture
def feed(written):
    with CommitFeed(written.settings) as feed:
        eventually(lambda: feed.run)
        yield feed


def test_a_short_range_is_the_same_part_from_the_feed_also_across_a_merge(
    written, feed, monkeypatch
):
    # At its next check, the feed would notice that the table is gone, and forget its rows.
    monkeypatch.setattr("mqtwin.connectors.delta.commit_feed._RECHECK_SECONDS", math.inf)
    written.append(adds(1, 3), time=now_ms())
    maintain_groups(written.settings, ["g", "h"])
    written.append(adds(4, 2), groups="g")
    source, span = FromDelta(written.settings, "g", feed), EpochRange(1, 1, 5)
    eventually(lambda: feed.newest("g") and feed.newest("g").batch == 2)

    assert (source.ledger().head, feed.newest("h").batch) == ((1, 5), 1)
    assert recent_events(feed, "h", span) is None
    with contextlib.closing(Planner(PART_BYTES)) as planner:
        planned = list(planner.parts(written.table, span))
    shutil.rmtree(written.settings.storage)  # so that only the feed can answer
    assert source.next_delivery("b", Position(1, 1), lambda: False).parts == planned


def test_a_dropped_lifetime_leaves_its_id_unless_the_standby_has_its_start(written, feed):
    add, remove = numbered([event("add", "d", "p:1", fresh=True), event("remove", "d", "p:1")])
    lifetime = {"born": 1, "died": 2}
    written.append([add | lifetime | {"audit": True}, remove | lifetime | {"fate": "dropped"}])
    eventually(lambda: feed.newest("g"))
    source = FromDelta(written.settings, "g", feed)

    def kinds(after):
        source.ledger()
        (part,) = source.next_delivery("b", Position(1, after), lambda: False).parts
        return [each["kind"] for each in read_events(part.records[0])]

    assert (kinds(0), kinds(1)) == (["audit"], ["remove"])
    source.close()


@pytest.mark.parametrize("how", ["restored", "replaced"])
def test_a_table_that_goes_back_takes_the_ledger_with_it(written, feed, tmp_path, how):
    source, location = FromDelta(written.settings, "g", feed), written.table.location
    written.append(adds(1, 1))
    version = written.table.stored.version
    shutil.copytree(location, tmp_path / "copy")
    written.append(adds(2, 1))
    eventually(lambda: source.ledger().head == (1, 2))

    if how == "restored":
        DeltaTable(location).restore(version)
    else:
        shutil.rmtree(location)
        shutil.move(tmp_path / "copy", location)

    eventually(lambda: source.ledger().head == (1, 1), 10)


def test_so_does_one_whose_last_batch_the_feed_never_saw(written, feed, tmp_path, monkeypatch):
    is_held, goes_on, read_next = threading.Event(), threading.Event(), feed._read_next

    def held():
        is_held.set()
        goes_on.wait()
        return read_next()

    source, location = FromDelta(written.settings, "g", feed), written.table.location
    written.append(adds(1, 1))
    shutil.copytree(location, tmp_path / "copy")
    monkeypatch.setattr(feed, "_read_next", held)
    assert is_held.wait(30)
    written.append(adds(2, 1))
    assert source.ledger().head == (1, 2)

    shutil.rmtree(location)
    shutil.move(tmp_path / "copy", location)
    goes_on.set()

    eventually(lambda: source.ledger().head == (1, 1), 10)
