"""Two groups in one pipeline, with their primaries at opposite sites."""

from mqtwin.connectors.activemq.site_client import SiteClient
from mqtwin.connectors.delta.event_table import EventTable
from mqtwin.monitor.status import Verdict, status
from mqtwin.monitor.wait import wait
from tests.rig.clients import confirmed
from tests.rig.groups import more_groups
from tests.rig.stock import SHAPE
from tests.rig.waiting import eventually


def test_a_flooded_or_halted_group_does_not_hold_another_back(pair, jms, queue):
    with more_groups(pair, {queue: SHAPE}, primary=pair.standby) as brokers:
        other, table = brokers[queue][pair.standby], EventTable(pair.settings, queue)
        with jms.connect(other.url, transacted=True) as client:
            flood = client.begin("send", destination=queue, count=60_000, batch=100, detail="none")
            eventually(lambda: table.refresh().ledger.head.sequence > 1000)
            sent = jms.send(pair.url(), queue, 10)
            pair.wait()
            assert table.refresh().ledger.head.sequence < 60_000
            confirmed(flood)
        wait(pair.settings, queue, 180)

        with SiteClient(pair.settings, queue, pair.standby) as site:
            site.purge_outbox()
        eventually(lambda: table.refresh().ledger.fault)
        sent += jms.send(pair.url(), queue, 10)
        pair.wait()
        assert status(pair.settings, queue).verdict == Verdict.HALTED
        assert pair.drain_both(jms, queue) == sent
