"""What the history and the metrics say, against what a client did and measured."""

import json
import signal
import subprocess
import time

import pytest

from mqtwin.history import History
from mqtwin.jobs.upkeep.auditing import audit_group
from mqtwin.operations.reseed import reseed
from mqtwin.runtime.lifecycle import RUNNING
from mqtwin.sandbox.layout import GROUP
from mqtwin.schemas.durations import describe_time
from mqtwin.schemas.records import now_ms
from tests.pipeline.test_history import this_moment
from tests.rig.clients import id_of
from tests.rig.pair import MQTWIN
from tests.rig.waiting import eventually


def restore(pair, queue, moment):
    return pair.cli("restore", queue, "--at", moment, "--into", f"{queue}.back", "--yes")


def test_restore_refuses_a_time_that_a_purged_outbox_has_hidden_and_can_be_repeated(
    pair, jms, queue
):
    sent = jms.send(pair.url(), queue, 5)
    pair.wait()
    pair.kill("capture")
    jms.receive(pair.url(), queue, 3)
    sent = sent[3:] + jms.send(pair.url(), queue, 2)
    hidden = this_moment(pair)
    assert pair.cli("purge-outbox", pair.primary, "--accept-data-loss", "--yes").returncode == 0
    assert restore(pair, queue, hidden).returncode == 5
    pair.start("capture")
    reseed(pair.settings, GROUP)
    pair.wait()

    refused = restore(pair, queue, hidden)

    assert (refused.returncode, "is not whole" in refused.stderr) == (5, True)
    traced = pair.cli("trace", id_of(sent[0]), "--json")
    events = [step["event"] for step in json.loads(traced.stdout)["steps"]]
    assert (traced.returncode, events) == (5, ["stored", "unknown", "in a seed"])
    known = this_moment(pair)
    for _ in range(2):
        assert restore(pair, queue, known).returncode == 0
        assert jms.drain(pair.url(), f"{queue}.back") == sent


def test_lag_across_changes_of_primary_is_what_a_client_measures(pair, jms, queue):
    def seconds_to_the_standby():
        started = time.time()
        jms.send(pair.url(), queue, 1)
        pair.wait()
        return time.time() - started

    since, measured = describe_time(now_ms()), []
    lenient = pair.settings.model_copy(update={"objective": 3600})
    audit_group(lenient, GROUP)
    for _ in range(2):
        measured.append(seconds_to_the_standby())
        quiet = this_moment(pair)
        pair.switch_over()
    measured.append(seconds_to_the_standby())
    history = History(pair.layout.folder)

    def replayed():
        progress = history.progress(since, "1ms")
        own = progress[(progress.destination == f"queue://{queue}") & (progress.stage == "replay")]
        return own.events.sum() >= 4 and list(zip(own.site, own.max_seconds, strict=True))

    lags = eventually(replayed)[-3:]
    assert [site for site, _ in lags] == [pair.standby, pair.primary, pair.standby]
    assert all(lag <= client for (_, lag), client in zip(lags, measured, strict=True))
    assert len(history.pending(queue, quiet)) == 2


def test_the_whole_lag_counts_what_compact_holds_up(pair, jms, queue):
    def lag():
        return pair.metrics("replay")["mqtwin_standby_lag_seconds", GROUP, pair.standby]

    eventually(lambda: lag() == 0)
    with pair.suspended("compact"):
        before = time.time()
        jms.send(pair.url(), queue, 1)
        after = time.time()
        pair.await_capture()
        eventually(lambda: time.time() > after + 1)
        assert 1 <= lag() <= time.time() - before
    eventually(lambda: lag() == 0)


def test_a_single_run_that_is_stopped_does_not_exit_0(pair):
    command = [*MQTWIN, "run", "replay", "--once", "--config", pair.layout.settings_file]
    with pair.suspended(pair.standby):
        job = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
        assert RUNNING in job.stderr.readline()
        job.send_signal(signal.SIGTERM)
        time.sleep(0.3)  # for its handler to run, which nothing shows
    assert (job.wait(60), "before it had drained" in job.communicate()[1]) == (3, True)


@pytest.mark.campaign
def test_a_message_of_100_mb_is_restored_on_a_heap_of_1_gib(pair, jms, queue, request):
    request.addfinalizer(lambda: pair.kill(pair.primary, pair.standby))
    for site in (pair.primary, pair.standby):
        with pair.editing(site, "jvm.options", lambda options: f"{options}-Xmx1g\n"):
            pair.kill(site)
            pair.start(site)
    sent = jms.send(pair.url(), queue, 1, size=100_000_000)
    moment = this_moment(pair)
    assert jms.drain(pair.url(), queue) == sent

    done = restore(pair, queue, moment)

    assert done.returncode == 0, done.stderr
    pair.wait()
    assert jms.drain(pair.url(), f"{queue}.back") == sent
