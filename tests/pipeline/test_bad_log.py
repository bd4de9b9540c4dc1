"""Records out of order, repeated, unreadable, missing or forked."""

import hashlib
import shutil

import pytest
from confluent_kafka import TopicPartition

from mqtwin.monitor import survey, wait
from mqtwin.protocol.faults import FaultKind
from mqtwin.sandbox.layout import GROUP
from mqtwin.schemas import records, tables
from mqtwin.schemas.errors import IntegrityError, StillBehindError
from mqtwin.schemas.records import Header, read_header
from tests.rig.pair import STOPPED
from tests.rig.stock import Broker
from tests.rig.waiting import eventually


def frames_of_single_sends(pair, jms, queue, count):
    """Stops capture, and gives the messages with one frame each, for the test to deliver."""
    sent = jms.send(pair.url(), queue, 1)
    pair.wait()
    pair.kill("capture")
    sent += jms.send(pair.url(), queue, count, batch=0)
    frames = pair.uncaptured_frames()
    assert len(frames) == count
    return sent, frames


def deliver(pair, records):
    with pair.log() as log:
        end = log.append(records)[-1] + 1
    eventually(lambda: pair.ledger().offset >= end)


def depth(pair, queue):
    with pair.site(pair.standby) as site:
        return site.depths()[f"queue://{queue}"]


def assert_halted(pair, cause):
    eventually(lambda: cause in str(pair.ledger().fault))
    code, report = pair.status()
    assert (code, report["health"]) == (3, "halted")
    assert cause in report["problems"][0]
    assert "mqtwin reseed" in report["problems"][0]
    waited = pair.cli("wait", "--timeout", "60s")
    assert waited.returncode == 1
    assert cause in waited.stderr
    eventually(lambda: cause in pair.layout.log_of("compact").read_text())  # after its commit
    refused = pair.cli("failover", "--to", pair.standby, "--yes")
    assert refused.returncode == 4
    assert "--accept-data-loss" in refused.stderr
    assert pair.state(pair.primary).serving


def test_frames_4_and_5_wait_for_3_and_then_all_apply_once(pair, jms, queue):
    sent, (one, two, three, four, five) = frames_of_single_sends(pair, jms, queue, 5)

    deliver(pair, [one, two, four, five, two])
    eventually(lambda: depth(pair, queue) == 3)
    assert pair.ledger().head.sequence == read_header(two).last
    assert pair.ledger().fault.kind == FaultKind.HOLE

    deliver(pair, [three])
    pair.start("capture")  # which sends all five again
    pair.wait()
    pair.await_capture()
    history = f"{tables.VIEWS['history']} and destination = 'queue://{queue}' and kind = 'add'"
    assert pair.table().count(history) == 6
    assert pair.drain_both(jms, queue) == sent


def test_unreadable_records_are_set_aside_and_only_what_needs_them_waits(
    pair, jms, queue, monkeypatch
):
    sent, (one, two, three, four) = frames_of_single_sends(pair, jms, queue, 4)
    before = pair.ledger()
    junk = {
        b"": records.FOREIGN,
        b"\0\0\0": records.FOREIGN,
        records.MAGIC + bytes(32) + b"\xfe\xff\xff\xff\x0f": records.DAMAGED,
        records.MAGIC + hashlib.sha256(b"\x08a").digest() + b"\x08a": records.MALFORMED,
        records.encode(Header("frame", "other", "x", 1, 1, 1)): "it belongs to group 'other'",
    }

    deliver(pair, [one, *junk, two])
    eventually(lambda: depth(pair, queue) == 3)
    assert pair.ledger().fault is None

    deliver(pair, [three[:-9] + b"\xaa" + three[-8:-1] + b"\x01", four])
    assert pair.ledger().fault.kind == FaultKind.HOLE
    assert depth(pair, queue) == 3

    with monkeypatch.context() as patch, pair.suspended("compact"):
        patch.setattr(wait, "_FAULT_SECONDS", 0)
        with pytest.raises(IntegrityError, match="reseed"):
            pair.wait(30)
        pair.start("capture")
        pair.await_capture()
        with pytest.raises(StillBehindError):  # only Delta still has the hole
            pair.wait(1)
    pair.wait()
    rows = pair.table().scan("log_offset, note", tables.VIEWS["rejects"])
    rejects = sorted(tuple(row.values()) for batch in rows for row in batch.to_pylist())
    assert [why for at, why in rejects if at >= before.offset] == [*junk.values(), records.DAMAGED]
    code, report = pair.status()
    assert (code, report["rejects"]) == (0, before.rejected + 6)
    assert "rejects" in report["problems"][0]
    assert pair.drain_both(jms, queue) == sent


def test_unread_records_deleted_halt_the_group_until_it_is_reseeded(pair, jms, queue):
    sent = jms.send(pair.url(), queue, 10)
    pair.wait()
    with pair.suspended("compact"):
        for _ in range(2):  # Spark's consumer may have asked for the first already
            sent += jms.send(pair.url(), queue, 10)
            pair.await_capture()
        with pair.log() as log:
            everything = TopicPartition(log.topic, 0, log.extent().high)
        admin = pair.kafka_admin()
        admin.delete_records([everything])[everything].result(30)
        sent += jms.send(pair.url(), queue, 10)

    assert_halted(pair, "deleted before they were read")
    assert depth(pair, queue) == 10

    assert pair.cli("reseed", "--yes").returncode == 0
    assert pair.drain_both(jms, queue) == sent


def test_a_topic_made_again_and_filled_past_the_old_offset_halts(
    pair, jms, queue, tmp_path, monkeypatch
):
    def fault_at_a_glance():
        """With no table, and no time for more than the log's first and last records."""
        with monkeypatch.context() as patch:
            patch.setattr(survey, "_TAIL_SECONDS", 0)
            settings = pair.settings.model_copy(update={"storage": str(tmp_path)})
            return survey.survey(settings, GROUP, 5).fault

    sent, (_, *frames) = frames_of_single_sends(pair, jms, queue, 3)
    old = pair.ledger()
    # Spark must never see the topic absent, or short; and its first record must be a frame.
    with pair.suspended("compact"), pair.suspended("replay"), pair.log() as log:
        admin = pair.kafka_admin()
        admin.delete_topics([log.topic])[log.topic].result(30)
        eventually(log.create)
        eventually(lambda: log.append(frames * old.offset))

    assert_halted(pair, "the topic was made again")
    eventually(lambda: f"lacks the events after {old.head}" in str(pair.ledger().fault))
    assert depth(pair, queue) == 1
    assert fault_at_a_glance().kind == FaultKind.HOLE

    pair.kill(pair.primary)
    done = pair.cli("failover", "--to", pair.standby, "--yes", "--accept-data-loss", STOPPED)
    assert done.returncode == 0, done.stderr
    assert f"Data after {old.head} was given up" in done.stdout
    pair.swap()
    assert jms.drain(pair.url(), queue) == sent[:1]
    pair.heal()
    assert fault_at_a_glance() is None


def test_a_restored_primary_halts_as_a_fork_and_the_standby_is_untouched(
    pair, jms, queue, tmp_path
):
    sent = jms.send(pair.url(), queue, 10)
    store = pair.store_of(pair.primary)
    pair.kill(pair.primary)
    shutil.copytree(store, tmp_path / "backup")
    pair.start(pair.primary)
    sent += jms.send(pair.url(), queue, 50, batch=0)
    reached = pair.wait()
    pair.kill(pair.primary)
    shutil.rmtree(store)
    shutil.copytree(tmp_path / "backup", store)
    pair.start(pair.primary)

    code, report = pair.status()
    assert (code, report["problems"][0][:4]) == (3, "fork")
    assert pair.cli("wait").returncode == 1

    jms.send(pair.url(), queue, 100, batch=0)
    assert_halted(pair, "fork")
    assert pair.state(pair.standby).position == reached
    assert pair.cli("reseed", "--yes").returncode == 4

    pair.fail_over(accept_data_loss=True)
    assert jms.drain(pair.url(), queue) == sent


def test_a_primary_that_ran_without_the_plugin_is_a_loud_break(pair, jms, queue):
    sent = jms.send(pair.url(), queue, 5)
    pair.wait()
    pair.kill(pair.primary)
    store = pair.store_of(pair.primary)
    with Broker(pair.layout.folder / queue, store=store).running() as stock:
        sent += jms.send(stock.url, queue, 5)
    shutil.rmtree(store)
    shutil.copytree(stock.home / "data", store)
    pair.start(pair.primary)

    assert_halted(pair, "without the plugin")

    assert pair.cli("reseed", "--yes").returncode == 0
    assert pair.drain_both(jms, queue) == sent
