"""Two groups in one pipeline, with their primaries at opposite sites."""

from mqtwin.connectors.activemq.site_client import SiteClient
from mqtwin.connectors.delta.event_table import EventTable
from mqtwin.jobs.compaction.backlog import FAR_BYTES
from mqtwin.monitor.status import Verdict, status
from mqtwin.monitor.wait import wait
from mqtwin.sandbox.layout import GROUP, JOBS
from mqtwin.schemas import tables
from tests.rig.groups import more_groups
from tests.rig.stock import SHAPE
from tests.rig.waiting import eventually

FLOOD_MEGABYTES = 100


def bytes_by_batch(table):
    table.refresh()
    sizes = "select batch, sum(length(encode(body, 'hex'))) / 2 as size from events"
    found = table.query(f"{sizes} where kind = 'add' and destination like '%.flood' group by batch")
    return {row["batch"]: row["size"] for rows in found for row in rows.to_pylist()}


def test_a_group_that_is_added_floods_halts_or_loses_its_topic_holds_no_other_back(
    pair, jms, queue
):
    jobs = [pair.process(job).leader() for job in JOBS]
    with more_groups(pair, {queue: SHAPE}, primary=pair.standby) as brokers:
        other, table = brokers[queue][pair.standby], EventTable(pair.settings, queue)
        with SiteClient(pair.settings, queue, pair.standby) as site:

            def send_to_both(name, count, **options):
                """While compact waits, so that it meets both at once."""
                with pair.suspended("compact"):
                    jms.send(other.url, f"{queue}.{name}", count, **options)
                    eventually(lambda: (at := site.barrier()).confirmed == at.position.sequence)
                    sent = jms.send(pair.url(), queue, 10)
                    pair.await_capture()
                wait(pair.settings, queue, 180)
                pair.wait()
                return sent

            sent = send_to_both("calm", 10)
            shared = pair.table().stored.query(
                f"select batch from stored where {tables.VIEWS['history']} "
                f"group by batch having count(distinct {tables.GROUP}) = 2"
            )
            assert sum(map(len, shared)) >= 1

            sent += send_to_both("flood", FLOOD_MEGABYTES, size=1_000_000, batch=5)
            flood = bytes_by_batch(table)
            own = f"select max(batch) as batch from events where destination = 'queue://{queue}'"
            assert sum(batch < pair.table().first(own)["batch"] for batch in flood) <= 2
            assert len(flood) >= 4 and max(flood.values()) <= 2 * FAR_BYTES

            site.purge_outbox()
        eventually(lambda: table.refresh().ledger.fault)
        sent += jms.send(pair.url(), queue, 10)
        pair.wait()
        assert status(pair.settings, queue).verdict == Verdict.HALTED

        admin, topic = pair.kafka_admin(), pair.settings.groups[queue].topic
        admin.delete_topics([topic])[topic].result(30)
        sent += jms.send(pair.url(), queue, 10)
        pair.wait(30)
        eventually(lambda: f"compact {queue}: cannot describe topic" in pair.log_of("compact"), 30)
        assert status(pair.settings, GROUP).verdict == Verdict.REPLICATING
        assert pair.drain_both(jms, queue) == sent
        assert [pair.process(job).leader() for job in JOBS] == jobs
