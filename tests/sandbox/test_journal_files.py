"""A primary's own records among KahaDB's files. The test confirms frames in capture's place."""

import time

import pytest

from mqtwin.connectors.broker import Site
from mqtwin.sandbox.shape import Shape
from mqtwin.schemas.control import CANARY, Bookmark, Role
from mqtwin.schemas.ledger import Epoch
from mqtwin.schemas.positions import Position
from mqtwin.schemas.settings import Settings
from tests.rig.stock import Broker
from tests.rig.waiting import eventually

BRISK = '<kahaDB journalMaxFileLength="1mb" checkpointInterval="200" cleanupInterval="200" '
NO_GRACE = '<property name="graceSeconds" value="0"/>'
QUIET_SECONDS = 3
"""KahaDB copies a file's acks about every second, while it has any to copy."""


@pytest.fixture
def primary(request, tmp_path):
    def brisk(xml):
        xml = xml.replace("<kahaDB ", f"{BRISK}{request.param} ")
        return xml.replace('<property name="site"', f'{NO_GRACE}<property name="site"')

    broker = Broker(tmp_path / "broker", brisk, shape=Shape())
    own = {"endpoints": [broker.replication], "password": "secret"}
    groups = {"g": {"topic": "t", "sites": {"east": own, "west": own}}}
    settings = Settings(kafka={"bootstrap": "127.0.0.1:1"}, storage=str(tmp_path), groups=groups)
    with broker.running(), Site(settings, "g", "east") as site:
        epoch = Epoch(1, "east", True, "00" * 32, 0, scope=settings.groups["g"].scope)
        site.promote(epoch, "topic", Position(0, 0))
        yield broker, site


def pass_through(jms, broker, site):
    """Fills several files with what is then all consumed and confirmed."""

    def is_all_confirmed():
        state, _ = site.fetch(site.barrier().position, confirm=Bookmark("topic", 1))
        return not state.vitals.outbox_bytes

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
        after = site.state()
        assert (after.role, after.broken) == (Role.PRIMARY, "")
        assert after.position == before.position
        assert site.depths()[CANARY] == 1
        assert jms.drain(broker.url, "stuck") == stuck
