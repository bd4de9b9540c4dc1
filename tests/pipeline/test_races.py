"""Commands and jobs that overlap, or that meet a log which has lost something."""

import pytest

from mqtwin.jobs.shipping.shipment import Shipment
from mqtwin.sandbox.layout import GROUP
from mqtwin.schemas import records
from mqtwin.schemas.control import Bookmark, Role
from mqtwin.schemas.errors import RefusedError
from tests.rig.proxy import Proxy
from tests.rig.waiting import eventually


def test_a_drain_ends_when_another_capture_has_shipped_its_frames(pair, jms, queue):
    pair.kill("capture")
    jms.send(pair.url(), queue, 10)
    with pair.site(pair.primary) as site, pair.log() as log:
        late = Shipment(site, log, site.state())
        assert pair.cli("run", "capture", "--once").returncode == 0
        late.drain()
        assert late.confirmed == site.state().position


@pytest.mark.parametrize("between", ["heartbeat", "seal"])
def test_frames_in_flight_are_confirmed_once_kafka_has_them_with_no_seal_before(
    pair, jms, queue, between
):
    pair.kill("capture")
    sent, late = jms.send(pair.url(), queue, 1), []
    with pair.site(pair.primary) as site, pair.log() as log, jms.connect(pair.url()) as client:
        shipment = Shipment(site, log, site.state())
        shipment.begin()
        shipment.drain()
        safe = shipment.confirmed
        foreign = {
            "heartbeat": records.heartbeat(GROUP, pair.standby, []),
            "seal": records.seal(GROUP, safe.epoch, pair.standby, seeded=False),
        }
        (offset,) = log.append([foreign[between]])
        with pair.suspended("kafka"):
            for _ in range(3):
                late += client.call("send", destination=queue, count=1)
                shipment.flow()
            shipment.flow()
            assert site.state().confirmed == safe.sequence

        def has_landed():
            shipment.flow()
            return shipment.is_over or site.state().confirmed == safe.sequence + 3

        eventually(has_landed)
        state = site.state()
        log.await_appends([])
        headers = [entry.header for entry in log.read(offset, log.extent().high)]

    frames = [each.last - safe.sequence for each in headers if each.kind == "frame"]
    assert frames == [1, 2, 3]
    is_sealed = between == "seal"
    assert (state.role == Role.FENCED) == is_sealed
    assert state.confirmed == safe.sequence + 3 * (not is_sealed)
    pair.kill(pair.primary)
    pair.fail_over(accept_data_loss=is_sealed)
    assert jms.drain(pair.url(), queue) == sent + late * (not is_sealed)


def test_a_failover_whose_drain_fails_strands_nothing_unasked(pair, jms, queue):
    pair.kill("capture")
    sent = jms.send(pair.url(), queue, 10)
    target = pair.settings.groups[GROUP].sites[pair.primary].endpoints[0]
    with Proxy(target, mute_after=b"fetch") as proxy:
        config = pair.settings_with(pair.primary, endpoints=[proxy.address], timeout="2s")
        refused = pair.cli("failover", "--to", pair.standby, "--yes", config=config)
    assert refused.returncode == 4
    assert "; run this again" in refused.stderr

    assert pair.fail_over().stranded_events == 0
    assert jms.drain(pair.url(), queue) == sent


@pytest.mark.breaks_the_group
def test_confirmed_frames_that_the_log_lacks_are_a_hole_while_the_primary_is_idle(pair, jms, queue):
    pair.kill("capture")
    jms.send(pair.url(), queue, 10)
    with pair.site(pair.primary) as site:
        site.fetch(site.state().position, confirm=Bookmark("", 0))

    code, report = pair.status()
    assert (code, report["problems"][0][:21]) == (3, "hole: Kafka confirmed")
    with pytest.raises(RefusedError, match="--accept-data-loss"):
        pair.fail_over()
    assert pair.state(pair.primary).serving


def test_capture_does_not_finish_a_reseed_that_a_failover_has_overtaken(pair, jms, queue):
    sent = jms.send(pair.url(), queue, 10)
    reached = pair.wait()
    pair.kill("capture", pair.primary)
    with pair.log() as log:
        log.append([records.seal(GROUP, reached.epoch, pair.primary, seeded=True)])
    assert pair.fail_over(accept_data_loss=True).cut == str(reached)

    pair.start(pair.standby, "capture")
    old = eventually(lambda: (state := pair.state(pair.standby)).role == Role.FENCED and state)

    assert (old.position, old.serving) == (reached, False)
    assert jms.drain(pair.url(), queue) == sent
