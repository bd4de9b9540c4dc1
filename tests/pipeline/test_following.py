"""With `replay.follow: log`, a standby is ahead of Delta until it falls behind."""

import pytest

from mqtwin.schemas import records
from mqtwin.schemas.terms import Terms
from tests.rig.waiting import eventually


@pytest.fixture
def pair(pair):
    with pair.following("log"):
        yield pair


def depth(pair, queue):
    return pair.depths(pair.standby).get(f"queue://{queue}")


def test_a_standby_needs_no_spark_and_each_command_allows_for_that(pair, jms, queue):
    def counted():
        """`status` leaves out the destinations if it is slow to read the log."""
        own = pair.status()[1]["sites"][pair.standby]
        return own["destinations"] is not None and own

    with pair.suspended("compact"):
        sent = jms.send(pair.url(), queue, 300, batch=7)
        jms.receive(pair.url(), queue, 100)
        pair.wait(20)
        assert (depth(pair, queue), pair.ledger().head < pair.wait()) == (200, True)
        own = eventually(counted, 30)
        assert (own["lag"], own["destinations"]) == ({"events": 0, "seconds": 0}, {})
        assert pair.metrics("replay")["mqtwin_standby_lag_seconds", "sandbox", pair.standby] == 0

        pair.kill("replay")  # which must find its place beyond Delta again
        sent += jms.send(pair.url(), queue, 10)
        pair.start("replay")
        pair.wait(20)
        pair.switch_over()
        sent += jms.send(pair.url(), queue, 10)
        pair.wait(20)
    assert pair.cli("verify").returncode == 0
    assert pair.cli("maintain").returncode == 0
    assert pair.drain_both(jms, queue) == sent[100:]


def test_a_big_commit_and_a_backlog_come_from_delta(pair, jms, queue):
    with pair.suspended("compact"):
        sent = jms.send(pair.url(), queue, 1)
        eventually(lambda: depth(pair, queue) == 1)
        sent += jms.send(pair.url(), queue, 20, size=1_000_000)
        pair.await_capture()
    pair.wait()

    before = pair.state(pair.standby).applied_events
    pair.kill("replay")
    jms.send(pair.url(), f"{queue}.gone", 500)
    jms.receive(pair.url(), f"{queue}.gone", 500)
    pair.await_delta()
    pair.start("replay")
    pair.wait()
    assert pair.state(pair.standby).applied_events - before < 10  # of 1,001
    assert pair.drain_both(jms, queue, batch=5) == sent


@pytest.mark.breaks_the_group
def test_neither_a_frame_beyond_a_hole_nor_one_after_a_seal_is_applied(pair, jms, queue):
    jms.send(pair.url(), queue, 1)
    pair.wait()
    pair.kill("capture")
    jms.send(pair.url(), queue, 4, batch=0)
    one, two, three, four = pair.uncaptured_frames()

    with pair.log() as log:
        log.append([one, three])
        eventually(lambda: pair.ledger().fault)
        assert eventually(lambda: (found := depth(pair, queue)) > 1 and found) == 2
        log.append([two])
        eventually(lambda: depth(pair, queue) == 4 and not pair.ledger().fault)
        ledger, terms = pair.ledger(), Terms(pair.ledger().epoch.lease_ms, (pair.primary,))
        seal = records.seal(
            log.group,
            ledger.head.epoch,
            pair.standby,
            seeded=False,
            cut=ledger.epoch.cut,
            terms=terms,
        )
        log.append([seal, four])
    eventually(lambda: pair.ledger().stranded > ledger.stranded)

    assert depth(pair, queue) == 4
    pair.kill(pair.primary)
    pair.fail_over()
