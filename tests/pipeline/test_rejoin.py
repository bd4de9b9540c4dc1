"""An old primary returns: what it had stranded is merged once, or parked with the reason."""

import json
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import pytest

from mqtwin.connectors.activemq.site_client import SiteClient
from mqtwin.connectors.settings_file import load_settings
from mqtwin.operations.rejoin import rejoin
from mqtwin.report.gather import gather
from mqtwin.sandbox.layout import GROUP
from mqtwin.schemas import records, tables
from mqtwin.schemas.control import Role
from tests.rig.clients import JmsError, id_of
from tests.rig.failovers import failover
from tests.rig.waiting import eventually
from tests.rig.written import maintain_group

KEEP_NOTHING = {"keep_history": "0s", "keep_log": "0s", "keep_files": "0s"}


def cut_off(pair):
    """What the primary commits from now on is stranded."""
    pair.await_capture()
    pair.kill("capture")


def lose_primary(pair):
    pair.kill(pair.primary)
    pair.fail_over()
    pair.start("capture")


def rejoined(pair):
    pair.start(pair.standby)
    done = pair.cli("rejoin", pair.standby, "--yes", "--json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_30_unsent_commits_are_delivered_once_after_a_trim_and_a_killed_rejoin(
    pair, jms, queue, monkeypatch
):
    sent = jms.send(pair.url(), queue, 1)
    cut_off(pair)
    sent += jms.send(pair.url(), queue, 29, batch=0)
    sent += jms.send(pair.url(), queue, 3, size=2_000_000)
    lose_primary(pair)
    sealed_at = eventually(
        lambda: (e := pair.ledger().epoch).site == pair.primary and e
    ).seal_offset
    jms.send(pair.url(), f"{queue}.other", 1)
    pair.await_delta()
    settings = load_settings(pair.settings_plus(maintain=KEEP_NOTHING))
    with pair.log() as log:
        eventually(lambda: maintain_group(settings, GROUP) and log.extent().low > sealed_at)
    pair.start(pair.standby)
    eventually(lambda: pair.state(pair.standby).role == Role.FENCED)
    with pytest.raises(JmsError, match="Could not connect"):
        jms.connect(pair.url(pair.standby))

    merge, calls = SiteClient.merge, []

    def merge_and_die(*arguments):
        calls.append(merge(*arguments))
        if len(calls) == 12:
            raise KeyboardInterrupt
        return calls[-1]

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(SiteClient, "merge", merge_and_die)
        rejoin(pair.settings, GROUP, pair.standby)
    taken = jms.receive(pair.url(), queue, 5)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("mqtwin.operations.rejoin.add_members", Mock(side_effect=KeyboardInterrupt))
        rejoin(pair.settings, GROUP, pair.standby)  # the site's outbox has gone by then
    done = rejoined(pair)

    change = gather(pair.settings, GROUP, 0, records.now_ms()).changes[-1]
    assert (change.merged_commits, change.parked_commits) == (30, 0)
    assert pair.table().count(tables.VIEWS["stranded"]) >= 30
    assert done["stranded_events"] == 0
    assert taken + pair.drain_both(jms, queue) == sent


def test_both_sites_end_with_6_to_10_and_16_to_20(pair, jms, queue):
    first = jms.send(pair.url(), queue, 5, batch=0)
    cut_off(pair)
    stranded = jms.send(pair.url(), queue, 5, batch=0)
    lose_primary(pair)
    later = jms.send(pair.url(), queue, 10, batch=0)
    assert jms.receive(pair.url(), queue, 10) == first + later[:5]

    epoch = pair.state(pair.primary).position.epoch

    assert rejoined(pair)["reseeded"] is False

    assert pair.state(pair.standby).position.epoch == epoch
    with jms.connect(pair.url()) as browser:
        assert browser.call("browse", destination=queue) == later[5:] + stranded
    pair.switch_over()
    assert jms.drain(pair.url(), queue) == later[5:] + stranded


def test_what_was_done_again_is_parked_and_the_rest_is_merged_whole(pair, jms, queue):
    def move(source, target):
        with jms.connect(f"{pair.url()}?jms.prefetchPolicy.all=0", transacted=True) as client:
            client.call("receive", destination=source, count=1)
            return client.call("send", destination=target, count=1, batch=1)

    jms.drain(pair.url(), "mqtwin.parked")
    topic = f"topic://{queue}"
    inputs = {name: jms.send(pair.url(), f"{queue}.{name}", 3) for name in ("again", "once")}
    jms.subscribe(pair.url(), topic, queue)
    published = jms.send(pair.url(), topic, 2)
    with jms.connect(pair.both()) as producer:
        cut_off(pair)
        resent = producer.call("send", destination=f"{queue}.resent", count=1)
        doubled = move(f"{queue}.again", f"{queue}.out")
        merged = move(f"{queue}.once", f"{queue}.out")
        jms.send(pair.url(), f"{queue}.passing", 4)
        jms.receive(pair.url(), f"{queue}.passing", 4)
        published += jms.send(pair.url(), topic, 1)
        assert jms.rest(pair.url(), topic, queue, least=1, count=1) == published[:1]
        pair.state(pair.primary)
        lose_primary(pair)
        producer.call("resend")
    assert jms.drain(pair.url(), f"{queue}.resent") == resent
    redone = move(f"{queue}.again", f"{queue}.out")

    done = rejoined(pair)

    assert done["reasons"] == {
        "a message that it added was sent again": 1,
        "a message that it removed was consumed again": 1,
    }
    assert done["compacted_commits"] == 2
    assert pair.cli("verify").returncode == 0
    parked = [each["properties"] for each in jms.drain(pair.url(), "mqtwin.parked", detail="full")]
    assert [each["mqtwinMessageId"] for each in parked] == [
        f"String:{id_of(each)}" for each in resent + doubled
    ]
    assert "consumed again" in parked[1]["mqtwinReason"]
    assert jms.drain(pair.url(), f"{queue}.out") == redone + merged
    for name, messages in inputs.items():
        assert jms.drain(pair.url(), f"{queue}.{name}") == messages[1:]
    assert (
        jms.drain(pair.url(), f"{queue}.resent") == jms.drain(pair.url(), f"{queue}.passing") == []
    )
    jms.expect_rest(published[1:], pair.url(), topic, queue)


def test_a_destination_whose_stranded_changes_cannot_be_undone_is_rebuilt_without_a_seed(
    pair, jms, queue, monkeypatch
):
    topic, untouched = f"topic://{queue}", f"{queue}.untouched"
    jms.send(pair.url(), untouched, 500)
    sent = jms.send(pair.url(), queue, 1, size=600_000) + jms.send(pair.url(), queue, 9)
    for name in ("fast", "slow"):
        jms.subscribe(pair.url(), topic, f"{queue}-{name}")
    published = jms.send(pair.url(), topic, 4)
    jms.rest(pair.url(), topic, f"{queue}-fast", least=2, count=2)
    cut_off(pair)
    jms.receive(pair.url(), queue, 6)
    jms.subscribe(pair.url(), topic, f"{queue}-stranded")
    pair.state(pair.primary)
    lose_primary(pair)
    pair.start(pair.standby)
    with jms.connect(f"{pair.url()}?jms.prefetchPolicy.all=0", transacted=True) as client:
        assert client.call("receive", destination=queue, count=1, batch=1) == sent[:1]
    rewind = SiteClient.rewind

    def die_in_the_middle(site, at, cut, until, parts, resumes):
        def halved():
            part = next(parts)
            yield records.encode(records.read_header(part), records.read_events(part)[:3])
            raise KeyboardInterrupt

        rewind(site, at, cut, until, halved(), resumes=resumes)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(SiteClient, "rewind", die_in_the_middle)
        rejoin(pair.settings, GROUP, pair.standby)
    assert pair.depths(pair.standby)[f"queue://{queue}"] == 0  # emptied, and not yet refilled
    done = rejoined(pair)

    assert (done["parked_commits"], done["reseeded"]) == (2, False)
    assert pair.cli("verify").returncode == 0
    with pair.site(pair.standby) as site:
        assert site.state().applied_events < 500
    pair.switch_over()
    assert jms.drain(pair.url(), queue) == sent[1:]
    jms.expect_rest(published[2:], pair.url(), topic, f"{queue}-fast")
    jms.expect_rest(published, pair.url(), topic, f"{queue}-slow")
    jms.drain(pair.url(), "mqtwin.parked")
    jms.drain(pair.url(), untouched)


def test_an_old_primary_that_has_never_stopped_is_rewound_too(pair, jms, queue):
    sent = jms.send(pair.url(), queue, 5)
    cut_off(pair)
    sent += jms.send(pair.url(), queue, 3)
    unreachable = load_settings(pair.settings_with(pair.primary, endpoints=["127.0.0.1:1"]))
    failover(unreachable, GROUP, pair.standby, old_primary_is_stopped=True)
    pair.swap()
    pair.start("capture")

    done = rejoined(pair)

    assert (done["merged_commits"], done["reseeded"]) == (1, False)
    assert pair.drain_both(jms, queue) == sent


def test_with_nothing_stranded_it_needs_no_seed_and_it_waits_for_a_site_that_starts(
    pair, jms, queue, caplog
):
    sent = jms.send(pair.url(), queue, 10)
    pair.disaster()
    sent += jms.send(pair.url(), queue, 10)
    assert pair.cli("rejoin", pair.primary, "--yes").returncode == 4

    with caplog.at_level("INFO", "mqtwin"), ThreadPoolExecutor(1) as pool:
        rejoining = pool.submit(rejoin, pair.settings, GROUP, pair.standby)
        eventually(lambda: "does not answer; waiting" in caplog.text, 30)
        pair.start(pair.standby)
    assert rejoining.result().reseeded is False

    pair.disaster()
    assert jms.drain(pair.url(), queue) == sent
