"""A primary's own records among KahaDB's files. The test confirms frames in capture's place."""

import time

import pytest

from mqtwin.schemas.control import CANARY, Bookmark, Role
from tests.rig.stock import lone_primary, reopen
from tests.rig.waiting import eventually

BRISK = '<kahaDB journalMaxFileLength="1mb" checkpointInterval="200" cleanupInterval="200" '
QUIET_SECONDS = 3
"""KahaDB copies a file's acks about every second, while it has any to copy."""


@pytest.fixture
def primary(request, tmp_path):
    brisk = f"{BRISK}{request.param} "
    with lone_primary(tmp_path, lambda xml: xml.replace("<kahaDB ", brisk)) as both:
        yield both


def pass_through(jms, broker, site):
    """Fills several files with what is then all consumed and confirmed."""

    def is_all_confirmed():
        site.fetch(site.barrier().position, confirm=Bookmark("topic", 1))
        return not site.state().vitals.outbox_bytes

    for _ in range(8):
        jms.send(broker.url, "passing", 10, size=30_000)
        jms.receive(broker.url, "passing", 10)
        eventually(lambda: not site.depths()["queue://passing"], 20)
        site.send_canary("token")
        eventually(is_all_confirmed, 20)


def files_of(broker):
    return sorted(broker.home.glob("data/kahadb/db-*.log"), key=lambda each: int(each.stem[3:]))


@pytest.mark.parametrize("primary", ['enableAckCompaction="false"'], indirect=True)
def test_the_notes_of_policies_and_jobs_keep_no_old_file(primary, jms):
    broker, site = primary
    jms.send(broker.url, "later", 1, properties={"AMQ_SCHEDULED_DELAY": 3_600_000})
    pass_through(jms, broker, site)

    eventually(lambda: len(files_of(broker)) <= 2, 20)
    assert site.depths()["queue://mqtwin.internal.scheduled"] == 1


@pytest.mark.parametrize("primary", ['compactAcksAfterNoGC="2"'], indirect=True)
def test_acks_that_kahadb_copies_forward_remove_no_note_at_the_next_start(primary, jms):
    broker, site = primary
    stuck = jms.send(broker.url, "stuck", 1)
    pass_through(jms, broker, site)
    # The second file has acks for the first, so only copying them lets it go.
    eventually(lambda: files_of(broker)[1].name != "db-2.log", 30)
    eventually(lambda: time.time() - files_of(broker)[-1].stat().st_mtime > QUIET_SECONDS, 30)
    before = site.barrier()

    broker.process.end(15)
    with broker.running():
        reopen(site)
        after = site.state()
        assert (after.role, after.broken) == (Role.PRIMARY, None)
        assert after.position == before.position
        assert site.depths()[CANARY] == 1
        assert jms.drain(broker.url, "stuck") == stuck


@pytest.mark.campaign
@pytest.mark.parametrize("primary", [""], indirect=True)
def test_a_subscription_that_is_never_empty_holds_no_chain_of_files(primary, jms):
    broker, site = primary
    jms.subscribe(broker.url, "topic://news", "slow")
    jms.send(broker.url, "topic://news", 20, size=30_000)
    counts = []
    with jms.connect(broker.url) as writer, jms.connect(broker.url, client_id="slow") as reader:
        for _ in range(150):  # about a file in every second of KahaDB's clean-ups
            writer.call("send", destination="topic://news", count=10, size=30_000, rate=60)
            reader.call("receive", destination="topic://news", subscription="slow", count=10)
            site.fetch(site.barrier().position, confirm=Bookmark("topic", 1))
            counts.append(sum(each.stat().st_size for each in files_of(broker)) >> 20)
    assert max(counts) < 45, "of about 100 MiB that were written"


@pytest.mark.parametrize("primary", ['compactAcksAfterNoGC="2"'], indirect=True)
def test_a_backlog_that_grows_slowly_takes_no_more_files_than_it_fills(primary, jms):
    broker, site = primary

    def written_to():
        """KahaDB gives these their full length at once, and not those with copied acks."""
        return [each for each in files_of(broker) if each.stat().st_size >= 1 << 20]

    sent = jms.send(broker.url, "stuck", 50, batch=1, size=30_000)
    before = written_to()
    sent += jms.send(broker.url, "stuck", 30, batch=1, rate=5, size=10)
    eventually(lambda: files_of(broker)[-1] not in before, 30)  # a file of copied acks
    assert written_to() == before

    broker.process.end()
    with broker.running():
        reopen(site)
        sent += jms.send(broker.url, "stuck", 1, size=10)
        assert (site.state().broken, b"stuck" in written_to()[-1].read_bytes()) == (None, True)
        assert written_to()[-1] not in before
        assert jms.drain(broker.url, "stuck") == sent
