"""Scheduled messages fire on the promoted standby at their time, once."""

import time

from mqtwin.sandbox.client import StompClient
from mqtwin.schemas.control import INTERNAL
from tests.rig.waiting import eventually

DELAY_MS = 20_000
MANAGEMENT = "topic://ActiveMQ.Scheduler.Management"


def pending_jobs(pair, jms, queue):
    """Each job's id, by the number that its message carries."""
    with StompClient(pair.stomp()) as client:
        client.subscribe(f"/queue/{queue}.jobs")
        browse = {"AMQ_SCHEDULER_ACTION": "BROWSE", "reply-to": f"/queue/{queue}.jobs"}
        client.send("/topic/ActiveMQ.Scheduler.Management", [b"."], **browse)
        count = pair.depths(pair.primary)[f"{INTERNAL}scheduled"]
        return {
            each.headers.get("n"): each.headers["scheduledJobId"] for each in client.receive(count)
        }


def cancel(pair, jms, job):
    action = {"AMQ_SCHEDULER_ACTION": "REMOVE", "scheduledJobId": job}
    jms.send(pair.url(), MANAGEMENT, 1, batch=0, properties=action)


def test_delayed_cancelled_repeating_and_cron_jobs_go_on_where_they_were(pair, jms, queue):
    def schedule(destination, **properties):
        return jms.send(pair.url(), destination, 1, batch=0, properties=properties)[0]

    started = time.time()
    sent = [schedule(queue, n=n, AMQ_SCHEDULED_DELAY=DELAY_MS if n else 1) for n in range(10)]
    schedule(f"{queue}.repeat", AMQ_SCHEDULED_PERIOD=3000, AMQ_SCHEDULED_REPEAT=6)
    schedule(f"{queue}.cron", n="cron", AMQ_SCHEDULED_CRON="* * * * *")
    assert jms.receive(pair.url(), queue, 1) == sent[:1]
    jobs = pending_jobs(pair, jms, queue)
    for number in ("1", "2"):
        cancel(pair, jms, jobs[number])
    repeats = jms.receive(pair.url(), f"{queue}.repeat", 2)
    pair.fail_over()  # from a living primary, whose scheduler must fire no more
    assert time.time() < started + DELAY_MS / 1000, "the failover came too late to show anything"
    assert pair.depths(pair.primary)[f"queue://{queue}"] == 0

    assert jms.receive(pair.url(), queue, 7) == sent[3:]
    assert 0 <= time.time() - started - DELAY_MS / 1000 < 5
    repeats += jms.receive(pair.url(), f"{queue}.repeat", 5)
    assert len(set(repeats)) == 7
    eventually(lambda: pair.depths(pair.primary)[f"{INTERNAL}scheduled"] == 1)
    assert jms.drain(pair.url(), queue) == jms.drain(pair.url(), f"{queue}.repeat") == []

    jms.drain(pair.url(), f"{queue}.cron")
    assert pending_jobs(pair, jms, queue) == {"cron": jobs["cron"]}
    jms.receive(pair.url(), f"{queue}.cron", 1, timeout_ms=70_000)
    assert time.time() % 60 < 5
    cancel(pair, jms, jobs["cron"])
    assert pair.depths(pair.primary)[f"{INTERNAL}scheduled"] == 0
