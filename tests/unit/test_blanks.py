"""Each reader of the history answers only for times of which it knows all. No site answers."""

from datetime import UTC, datetime

import pytest
import yaml

from mqtwin.history import History
from mqtwin.protocol.faults import Fault, FaultKind
from mqtwin.protocol.ledger import Epoch
from mqtwin.queries import blanks
from mqtwin.schemas.errors import CannotTellError
from mqtwin.schemas.records import now_ms
from tests.rig.written import WrittenTable, numbered

START = now_ms() - 600_000
ADD = {"kind": "add", "destination": "queue://q", "key": "k", "message_id": "m", "fresh": True}


def at(seconds):
    return datetime.fromtimestamp(START / 1000 + seconds, UTC)


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(blanks, "_LAST_SEEN_TIMEOUT_SECONDS", 0.1)
    monkeypatch.setattr(blanks, "_CATCH_UP_SECONDS", 0.1)


def history_of(folder, fault=None, **successor):
    """A message at 10 s. The next epoch is sealed at 30 s; a seed of it ends at 40 s."""
    written, first = WrittenTable(folder), Epoch(1, "a", False, "", 0, 1, 1, fault, began=START)
    written.append(numbered([ADD], time=START + 10_000), epochs=[first])
    kinds = ["seed", "seeded"] if successor.get("seeded") else ["create"]
    events = numbered([{"kind": kind, "epoch": 2} for kind in kinds], time=START + 40_000)
    second = Epoch(2, "b", False, "", 0, len(events), len(events), began=START + 30_000)
    vars(second).update(successor)
    written.append(events, epochs=[Epoch(0, "", False, "", -1), first, second])
    (folder / "mqtwin.yaml").write_text(yaml.safe_dump(written.values))
    return History(folder), written


def test_a_switchover_leaves_no_blank(tmp_path):
    history, _ = history_of(tmp_path, drained=True)
    assert list(history.pending("q", at(20)).message_id) == ["m"]


def test_a_lost_primary_leaves_one_until_its_successor_is_named(tmp_path):
    history, _ = history_of(tmp_path)
    with pytest.raises(CannotTellError, match="site a may have had more"):
        history.pending("q", at(20))
    assert [len(history.pending("q", at(seconds))) for seconds in (10, 35)] == [1, 1]
    assert len(history.events(at(0))) == 1


@pytest.mark.parametrize("fault", [Fault(FaultKind.BREAK, "purged"), None])
def test_a_break_or_a_reseed_leaves_one_until_the_end_of_the_next_seed(tmp_path, fault):
    history, _ = history_of(tmp_path, fault, seeded=True)
    for question in (history.depths, history.events, history.savings, history.progress):
        with pytest.raises(CannotTellError, match=f"not whole .*{fault or 'seeded anew'}"):
            question(at(20))
    assert list(history.trace("m").event) == ["stored", "unknown"]
    assert history.depths().empty
    assert history.events().empty, "by default it starts after the blank"


def test_a_time_after_the_last_commit_needs_a_later_look_at_the_primary(tmp_path):
    history, written = history_of(tmp_path, drained=True)
    written.sight("b", "primary", "2:1", START + 60_000)

    assert len(history.pending("q", at(50))) == 1
    with pytest.raises(CannotTellError, match="may not be whole after"):
        history.pending("q", at(70))
    assert list(history.trace("m").event) == ["stored", "unknown"]
    with pytest.raises(CannotTellError, match="does not reach the present"):
        history.trace("another")


@pytest.mark.parametrize("role", ["standby", "fenced"])
def test_a_primary_that_was_replaced_since_vouches_for_no_later_time(tmp_path, role):
    history, written = history_of(tmp_path, drained=True)
    written.sight("b", role, "2:1", START + 60_000)
    with pytest.raises(CannotTellError, match="does not reach that time"):
        history.pending("q", at(50))


def test_trace_leaves_out_a_commit_that_a_failover_tore(tmp_path):
    history, written = history_of(tmp_path)
    epochs = written.table.refresh().ledger.epochs
    epochs[1].head = 2
    torn = {**ADD, "kind": "remove", "gone": True, "commit_end": False}
    written.append(numbered([torn], 2, START + 20_000), epochs=epochs)
    written.sight("b", "primary", "2:1", now_ms() + 600_000)
    assert list(history.trace("m").event) == ["stored"]
