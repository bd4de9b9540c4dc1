"""Scheduled messages fire on the promoted standby at their time, once."""

import time

import pytest

from mqtwin.schemas.control import INTERNAL
from tests.rig.waiting import eventually

DELAY_MS = 12_000
MANAGEMENT = "topic://ActiveMQ.Scheduler.Management"


def schedule(pair, jms, destination, **properties):
    return jms.send(pair.url(), destination, 1, batch=0, properties=properties)[0]


def jobs_of(pair, jms):
    return jms.administer(pair.process(), "", "scheduled")


def cancel(pair, jms, job):
    schedule(pair, jms, MANAGEMENT, AMQ_SCHEDULER_ACTION="REMOVE", scheduledJobId=job["id"])


def test_delayed_cancelled_repeating_and_cron_jobs_go_on_where_they_were(pair, jms, queue):
    schedule(pair, jms, f"{queue}.cron", AMQ_SCHEDULED_CRON="0 3 1 1 *")
    (cron,) = jobs_of(pair, jms)
    started = time.time()
    sent = [schedule(pair, jms, queue, AMQ_SCHEDULED_DELAY=DELAY_MS if n else 1) for n in range(10)]
    schedule(pair, jms, f"{queue}.repeat", AMQ_SCHEDULED_PERIOD=2000, AMQ_SCHEDULED_REPEAT=6)
    assert jms.receive(pair.url(), queue, 1) == sent[:1]
    for job in [each for each in jobs_of(pair, jms) if each["delay"] == DELAY_MS][:2]:
        cancel(pair, jms, job)
    repeats = jms.receive(pair.url(), f"{queue}.repeat", 2)
    pair.fail_over()  # from a living primary, whose scheduler must fire no more
    assert pair.depths(pair.primary)[f"queue://{queue}"] == 0

    assert jms.receive(pair.url(), queue, 7) == sent[3:]
    assert 0 <= time.time() - started - DELAY_MS / 1000 < 8
    repeats += jms.receive(pair.url(), f"{queue}.repeat", 5)
    assert len(set(repeats)) == 7
    eventually(lambda: jobs_of(pair, jms) == [cron])
    assert jms.drain(pair.url(), queue) == jms.drain(pair.url(), f"{queue}.repeat") == []
    assert pair.depths(pair.standby)[f"queue://{queue}"] == 0
    cancel(pair, jms, cron)
    assert pair.depths(pair.primary)[f"{INTERNAL}scheduled"] == 0


def test_a_message_that_falls_due_with_no_primary_reaches_every_consumer_queue(pair, jms, queue):
    queues = [f"Consumer.{number}.VirtualTopic.{queue}" for number in range(40)]
    with jms.connect(pair.url()) as client:
        for each in queues:
            client.call("subscribe", destination=each)
    due = time.monotonic() + 4
    schedule(pair, jms, f"topic://VirtualTopic.{queue}", AMQ_SCHEDULED_DELAY=3000)
    pair.await_capture()
    pair.kill(pair.primary)
    eventually(lambda: time.monotonic() > due)

    pair.fail_over()

    eventually(lambda: jobs_of(pair, jms) == [])
    depths = pair.depths(pair.primary)
    assert [depths[f"queue://{each}"] for each in queues] == [1] * 40


@pytest.mark.campaign
def test_a_cron_job_fires_on_the_minute_after_a_failover(pair, jms, queue):
    schedule(pair, jms, queue, AMQ_SCHEDULED_CRON="* * * * *")
    pair.fail_over()
    jms.drain(pair.url(), queue)

    jms.receive(pair.url(), queue, 1, timeout_ms=70_000)

    assert time.time() % 60 < 5
    cancel(pair, jms, *jobs_of(pair, jms))
