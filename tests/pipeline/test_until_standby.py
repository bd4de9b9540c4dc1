"""`synchronous: {until: standby}`."""

import pytest

from mqtwin.sandbox.layout import GROUP
from tests.rig.clients import JmsError, id_of
from tests.rig.pair import STOPPED
from tests.rig.waiting import eventually


@pytest.mark.breaks_the_group
def test_every_confirmed_send_outlives_the_primary_and_kafka_together(pair, jms, queue):
    """Spark stands still throughout, so the standby has only what it confirmed from the log."""
    rule = {"destinations": f"{queue}.>", "until": "standby", "timeout": "3s"}
    batches = (0, 0, 0, 10)
    pair.wait()
    with pair.suspended("compact"), pair.configured(synchronous=rule):
        jms.send(pair.url(), f"{queue}.early", 1, batch=0)  # only the primary can tell replay
    with pair.configured(synchronous=rule):
        pair.wait()
        pair.kill("replay")
        with pytest.raises(JmsError, match="the standby has not confirmed"):
            jms.send(pair.url(), f"{queue}.late", 1, batch=0)
        assert "`mqtwin run replay`" in " ".join(pair.status()[1]["problems"])
        pair.start("replay")
        eventually(lambda: not pair.full_state(pair.primary).vitals.stalled)

        with pair.suspended("compact"):
            clients = [jms.connect(pair.url(), transacted=batch > 0) for batch in batches]
            sending = [
                client.begin("send", destination=f"{queue}.{number}", count=10**6, batch=batch)
                for number, (client, batch) in enumerate(zip(clients, batches, strict=True))
            ]
            pair.await_events(2000)
            with pair.suspended("replay"):  # so that a send which did not wait would be lost
                eventually(lambda: pair.full_state(pair.primary).vitals.stalled)
                pair.kill(pair.primary, "kafka")
            flags = "--yes", "--without-log", "--accept-data-loss", STOPPED
            done = pair.cli("failover", "--to", pair.standby, *flags)
        assert done.returncode == 0, done.stderr
        pair.swap()

        for number, future in enumerate(sending):
            sent = future.result(60)["confirmed"]
            held = [key for key, _ in pair.stored(pair.primary, f"{queue}.{number}")]
            assert held[: len(sent)] == [id_of(each) for each in sent] != []

        pair.start("kafka")
        eventually(lambda: (now := pair.state(pair.primary)).confirmed and not now.seeding)
        pair.await_capture()  # the next sends have only 3 s, and wait for the whole seed
        jms.send(pair.url(), f"{queue}.survivor", 3, batch=0)
        assert "wait only for Kafka" in " ".join(pair.status()[1]["problems"])
        pair.start(pair.standby)
        rejoined = pair.cli("rejoin", pair.standby, "--yes")
        assert rejoined.returncode == 0, rejoined.stderr
        eventually(lambda: not pair.full_state(pair.primary).vitals.lacks_standby, 30)
        assert pair.state(pair.primary).rules == pair.settings.groups[GROUP].rules
        jms.send(pair.url(), f"{queue}.again", 1, batch=0)
        assert pair.depths(pair.standby)[f"queue://{queue}.again"] == 1
