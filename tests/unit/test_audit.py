"""Each fault is planted in a real Delta table, and fails its own expectation."""

import subprocess
import sys

import pytest
import yaml

from mqtwin.jobs.upkeep import auditing
from mqtwin.protocol.ledger import Epoch
from mqtwin.schemas.positions import Position
from tests.rig.model import event
from tests.rig.pair import mqtwin
from tests.rig.written import WrittenTable

pytestmark = pytest.mark.slow

QUEUE = "queue://<script>'"


def at(sequence, kind, key, **fields):
    whole = {"fresh": kind == "add", "gone": kind == "remove", "commit_end": True}
    return event(kind, QUEUE, key, **{**whole, "sequence": sequence, "time": 1, **fields})


OLD = [at(1, "add", "p:1"), at(2, "add", "p:2"), at(3, "remove", "p:1")]
NEW = [at(4, "add", "p:3"), at(5, "remove", "p:2"), at(6, "add", "p:4")]


def failures(written, monkeypatch, head, depth):
    monkeypatch.setattr(auditing, "_census", lambda *_: (Position(1, head), {QUEUE: depth}))
    done = auditing.audit_group(written.settings, "g")
    return done, [each.expectation for each in done.outcomes if not each.passed]


@pytest.mark.parametrize(
    ("events", "time", "depth", "failed"),
    [
        (NEW, 1, 2, None),
        (NEW[1:], 1, 1, "no hole"),
        (NEW[:2], 1, 1, "no hole"),
        ([*NEW, NEW[2]], 1, 2, "no repeat"),
        ([OLD[1], *NEW], 1, 2, "no repeat"),
        ([NEW[0], at(5, "remove", "p:1"), NEW[2]], 1, 3, "every remove has its add"),
        ([*NEW[:2], at(6, "add", "p:4", commit_end=False)], 1, 2, "whole commits"),
        ([*NEW[:2], at(6, "add", "p:4", pieces=2)], 1, 2, "whole commits"),
        (NEW, 1, 3, "pending agrees with the broker's depths"),
        (NEW, 62_000, 2, "lag within its objective"),
    ],
)
def test_a_fault_in_what_is_new_fails_its_expectation(
    tmp_path, monkeypatch, events, time, depth, failed
):
    written = WrittenTable(tmp_path)
    written.append(OLD)
    assert failures(written, monkeypatch, 3, 1)[1] == []
    written.append(events, head=6, time=time)

    done, found = failures(written, monkeypatch, 6, depth)

    assert (done.after, done.events) == ("1:3", len(events))
    assert (found, done.exit_code) == (([failed], 3) if failed else ([], 0))
    page = (tmp_path / "g" / "audit" / "report.html").read_text()
    assert "<script>" not in page
    assert ("&lt;script&gt;" in page) == ("depths" in str(failed))


def test_a_hole_fails_every_audit_even_with_no_broker_to_ask(tmp_path):
    written = WrittenTable(tmp_path)
    written.append(OLD[1:2], head=2)
    assert auditing.audit_group(written.settings, "g").exit_code == 3
    (tmp_path / "mqtwin.yaml").write_text(yaml.safe_dump(written.values))

    again = mqtwin("audit", cwd=tmp_path)

    assert again.returncode == 3
    assert "FAILED  no hole" in again.stdout
    assert "depths were not compared: cannot reach site a" in again.stdout


def test_a_remove_that_a_failover_tore_off_is_no_fault(tmp_path):
    written = WrittenTable(tmp_path)
    torn, again = at(4, "remove", "p:2", commit_end=False), at(1, "remove", "p:2", epoch=2)
    epochs = [Epoch(1, "a", False, "", 0, head=4, cut=3), Epoch(2, "b", False, "", 0, 1, 1)]
    written.append([*OLD, torn, again], epochs=epochs)

    assert auditing.audit_group(written.settings, "g").passed


def test_many_batches_with_a_long_line_of_epochs_fit_the_audits_memory(tmp_path):
    written = WrittenTable(tmp_path)
    later = [Epoch(number, "a", False, "0" * 64, 0) for number in range(2, 100)]
    written.append(OLD, epochs=[Epoch(1, "a", False, "", 0, head=3, cut=3), *later], idle=3000)

    assert auditing.audit_group(written.settings, "g").passed


def test_a_standby_that_is_stuck_fails_the_objective(tmp_path, monkeypatch):
    written = WrittenTable(tmp_path)
    written.append(OLD)
    monkeypatch.setattr(auditing, "_standbys", lambda *_: {"b": Position(1, 1)})

    assert failures(written, monkeypatch, 3, 1)[1] == ["lag within its objective"]


def test_an_audit_does_not_end_a_program_that_has_no_file():
    program = (
        "import pandas; from mqtwin.connectors.expectations import validate;"
        "frame = pandas.DataFrame({'destination': ['q'], 'pending': [1], 'on_broker': [2]});"
        "print([each.passed for each in validate({'depths': frame}, {})])"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stdout == "[False]\n", done.stderr
