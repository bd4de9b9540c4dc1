"""Clients that stay with one site each, and a checker of what they saw. Neither knows mqtwin."""

import contextlib
import threading
import time
from collections import defaultdict
from typing import NamedTuple

from tests.rig.clients import JmsError

_PAUSE_SECONDS = 0.1


class Answer(NamedTuple):
    site: str
    at: float
    """When the client had it."""
    delivered: str | None = None
    """The message, if the answer was a delivery and not a confirmation."""


class Witnesses:
    """At each site, one client sends and takes messages, and one waits to take the payments.

    Replication is asynchronous, so a message whose ack is stranded comes again after any disaster.
    That is no split brain. So each site has a queue of its own to trade on, and the payments, which
    both sites hold, are asked for only once the test releases them.
    """

    def __init__(self, jms, urls, queue):
        self._jms, self._queue = jms, queue
        self._urls = {site: f"{url}?jms.prefetchPolicy.all=0" for site, url in urls.items()}
        self._leaving, self._paying = threading.Event(), threading.Event()
        self.answers = []

    @property
    def payments(self):
        return f"{self._queue}.payments"

    def release_payments(self):
        self._paying.set()

    def by(self, site):
        return [each for each in self.answers if each.site == site]

    def delivered(self, site):
        return [each.delivered for each in self.by(site) if each.delivered]

    def delivered_by_two_sites(self):
        sites = defaultdict(set)
        for each in self.answers:
            sites[each.delivered].add(each.site)
        return [message for message, own in sites.items() if message and len(own) > 1]

    def late_answers(self, old, new):
        """What the old site answered once the new one had begun to."""
        opened_at = min(each.at for each in self.by(new))
        return [each for each in self.by(old) if each.at >= opened_at]

    def longest_silence(self, site, since):
        times = sorted([since, *(each.at for each in self.by(site) if each.at > since)])
        return max(b - a for a, b in zip(times, [*times[1:], time.monotonic()], strict=True))

    @contextlib.contextmanager
    def watching(self):
        self._leaving.clear()
        threads = [
            threading.Thread(target=self._persist, args=(site, work), daemon=True)
            for site in self._urls
            for work in (self._trade, self._pay)
        ]
        for thread in threads:
            thread.start()
        try:
            yield self
        finally:
            self._leaving.set()
            for thread in threads:
                thread.join(30)

    def _persist(self, site, work):
        while not self._leaving.wait(_PAUSE_SECONDS):
            with contextlib.suppress(JmsError), self._jms.connect(self._urls[site], True) as client:
                while not self._leaving.wait(_PAUSE_SECONDS):
                    work(site, client)

    def _trade(self, site, client):
        own = f"{self._queue}.{site}"
        client.call("send", destination=own, count=1, batch=1)
        self.answers.append(Answer(site, time.monotonic()))
        self._take(site, client, own)

    def _pay(self, site, client):
        if self._paying.is_set():
            self._take(site, client, self.payments)

    def _take(self, site, client, queue):
        reply = client.begin("receive", destination=queue, count=1, timeout_ms=500).result(240)
        for message in reply["unconfirmed"]:
            self.answers.append(Answer(site, time.monotonic(), message))
        client.call("commit")
        if reply["unconfirmed"]:
            self.answers.append(Answer(site, time.monotonic()))
