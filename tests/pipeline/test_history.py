"""Trace, restore, audit and the notebooks, on the history of real traffic."""

import csv
import json
import time
from pathlib import Path

import nbformat
import numpy as np
import pandas as pd
import pytest
from nbclient import NotebookClient

from mqtwin.history import History
from mqtwin.jobs.upkeep.auditing import audit_group
from mqtwin.sandbox.client import StompClient
from mqtwin.sandbox.layout import GROUP
from mqtwin.schemas.durations import describe_time
from mqtwin.schemas.records import now_ms
from tests.rig.clients import id_of
from tests.rig.pair import mqtwin
from tests.rig.waiting import eventually

NOTEBOOKS = Path(__file__).parents[2] / "notebooks"


def this_moment(pair):
    """A time after all that has been committed, and before all that will be."""
    pair.state(pair.primary)  # an ack is stored a moment after its client has gone on
    moment = now_ms() + 1
    eventually(lambda: now_ms() > moment)
    return describe_time(moment)


def test_restore_undoes_a_purge_and_the_new_queue_replicates(pair, jms, queue):
    sent = jms.send(pair.url(), queue, 300, ttl=3_600_000)
    sent += jms.send(pair.url(), queue, 1, size=700_000)
    jms.receive(pair.url(), queue, 100)
    topic = f"topic://{queue}"
    for name in ("early", "late"):
        jms.subscribe(pair.url(), topic, f"{queue}.{name}")
    published = jms.send(pair.url(), topic, 10)
    jms.rest(pair.url(), topic, f"{queue}.early", least=4, count=4)
    before = this_moment(pair)
    jms.administer(pair.process(), queue, "purge")

    def restore(source, into, *flags):
        return pair.cli("restore", source, "--at", before, "--into", into, "--yes", *flags)

    done = restore(queue, f"{queue}.back", "--json")

    assert json.loads(done.stdout)["messages"] == 201, done.stderr
    assert restore(queue, f"{queue}.back").returncode == 4
    assert restore(queue, f"{queue}.back", "--resume").returncode == 0
    pair.await_delta()  # a restore waits only for its own time, and not for the whole purge
    history = History(pair.layout.folder)
    assert list(history.pending(queue, before).message_id) == [id_of(m) for m in sent[100:]]
    assert history.pending(queue).empty
    holders = history.pending(topic, before).subscription.value_counts()
    assert list(holders) == [10, 6]
    assert restore(topic, f"{queue}.early", "--subscription", holders.index[1]).returncode == 0
    assert restore(topic, f"{queue}.none", "--subscription", "mistyped").returncode == 2
    assert pair.drain_both(jms, f"{queue}.back") == sent[100:]
    assert pair.drain_both(jms, f"{queue}.early") == published[4:]


def test_pending_gives_no_expiry_for_never_whatever_unset_memory_holds(
    pair, jms, queue, monkeypatch
):
    hour, millennium = 3_600_000, 1000 * 365 * 24 * 3_600_000
    before = now_ms()
    for ttl in (0, hour, millennium):
        jms.send(pair.url(), queue, 1, ttl=ttl)
    after = now_ms()
    pair.await_delta()
    empty = np.empty

    def littered(*arguments, **named):
        array = empty(*arguments, **named)
        if array.dtype == np.float64:
            array.fill(1e308)
        return array

    monkeypatch.setattr(np, "empty", littered)
    expiry = History(pair.layout.folder).pending(queue).expiry

    assert (str(expiry.dtype), list(expiry.isna())) == ("datetime64[ns, UTC]", [True, False, True])
    assert before <= (expiry[1] - pd.Timedelta(hours=1)).value // 1_000_000 <= after


def test_trace_tells_a_life_and_users_text_stays_text(pair, jms, queue):
    name, correlation = f"<script>'{queue}", f"=cmd|' or ''='{queue}"
    with StompClient(pair.stomp()) as client:
        client.send(f"/queue/{name}", [b"x"], **{"correlation-id": correlation})
    (message,) = jms.receive(pair.url(), name, 1, detail="full")
    pair.wait()

    steps = json.loads(pair.cli("trace", message["id"], "--json").stdout)["steps"]
    rows = list(csv.DictReader(pair.cli("trace", correlation, "--csv").stdout.splitlines()))

    assert [(each["event"], each["destination"]) for each in steps] == [
        ("stored", f"queue://{name}"),
        ("removed", f"queue://{name}"),
    ]
    assert [row["correlation_id"] for row in rows] == [f"'{correlation}"] * 2


@pytest.mark.parametrize(
    ("command", "changes", "code", "cause"),
    [
        ("trace nobody", {}, 1, "no message has the id"),
        ("restore a --into b --yes --at 2001-01-01", {}, 2, "choose a later time"),
        ("restore a --into b --yes --at yesterday", {}, 2, "is not a time"),
        ("restore absent --into b --yes --at now", {}, 2, "has no queue://absent"),
        ("restore a --into b --at now", {}, 4, "not confirmed"),
        ("trace x", {"storage": "absent"}, 5, "there is no history at"),
        ("audit", {"storage": "absent"}, 5, "there is no history at"),
        ("maintain", {"storage": "absent"}, 5, "there is no history at"),
    ],
)
def test_a_bad_question_gets_one_plain_line(pair, command, changes, code, cause):
    done = pair.cli(*command.split(), config=pair.settings_plus(**changes))
    assert (done.returncode, done.stderr.count("\n")) == (code, 1), done.stderr
    assert cause in done.stderr


def test_audit_passes_under_traffic_and_exits_3_past_the_objective(pair, jms, queue, tmp_path):
    lenient = pair.settings.model_copy(update={"objective": 3600})
    with jms.connect(pair.url()) as client:
        sending = client.begin("send", destination=queue, count=400, rate=100)
        first = audit_group(lenient, GROUP)
        sending.result(60)
    assert ([each for each in first.outcomes if not each.passed], first.unchecked) == ([], None)
    jms.receive(pair.url(), queue, 100)

    report = tmp_path / "report.html"
    done = pair.cli(
        "audit", "--json", "--report", report, config=pair.settings_plus(objective="1ms")
    )

    second = json.loads(done.stdout)["groups"][GROUP]
    failed = [each["expectation"] for each in second["outcomes"] if not each["passed"]]
    assert (done.returncode, failed) == (3, ["lag within its objective"])
    assert second["after"] == first.until
    assert 100 <= second["events"] <= 501
    assert "lag within its objective: the first failed rows" in report.read_text()


def test_the_notebooks_run_and_draw(pair, jms, queue, monkeypatch):
    name, started = f"$x^{{$ {queue}", time.time()
    jms.send(pair.url(), name, 50)
    jms.receive(pair.url(), name, 20)
    assert mqtwin("sandbox", "traffic", pair.layout.folder, "--for", "1s").returncode == 0
    pair.wait()
    history = History(pair.layout.settings_file)

    def own_stages():
        progress = history.progress()
        own = progress[progress.destination == f"queue://{name}"]
        stages = own.groupby("stage").agg({"events": "sum", "max_seconds": "max"})
        return list(stages.events) == [71] * 3 and stages.to_dict()

    assert 0 < max(eventually(own_stages)["max_seconds"].values()) < time.time() - started
    monkeypatch.setenv("MQTWIN_CONFIG", str(pair.layout.settings_file))
    for notebook, plots in (("lag", 3), ("history", 1)):
        ran = NotebookClient(
            nbformat.read(NOTEBOOKS / f"{notebook}.ipynb", 4), timeout=120
        ).execute()
        outputs = [output for cell in ran.cells for output in cell.get("outputs", [])]
        assert sum("image/png" in output.get("data", {}) for output in outputs) == plots


def test_trace_names_every_subscription_that_held_a_message(pair, jms, queue):
    """So many letters that the event is cut into pieces."""
    topic, names = f"topic://{queue}", [f"{queue}{letter * 5000}" for letter in "abc"]
    for name in names:
        jms.subscribe(pair.url(), topic, name)
    (sent,) = jms.send(pair.url(), topic, 1)
    pair.await_delta()

    (step,) = json.loads(pair.cli("trace", id_of(sent), "--json").stdout)["steps"]

    assert len(step["subscriptions"]) == len(names)
    for name in names:
        with jms.connect(pair.url(), client_id=name) as client:
            client.call("unsubscribe", subscription=name)
