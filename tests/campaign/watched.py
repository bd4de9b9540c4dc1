"""More faults, for a stage whose watcher is armed.

The watcher must sit out some, and answer others with a failover. Any other fault that keeps the
primary down for long may make it fail over too.
"""

import contextlib
import itertools
import time

import psutil

from mqtwin.monitor.survey import survey
from mqtwin.sandbox.layout import GROUP, SITES
from mqtwin.schemas.control import PEER_USER
from tests.campaign.checker import Change, Disaster
from tests.campaign.faults import COMMANDS, Faults
from tests.campaign.stage import AFTER_SECONDS, LEASE_SECONDS
from tests.rig.waiting import eventually

TO_SIT_OUT = {"partition": 3, "flap": 3}
TO_ANSWER = {"lose_region": 1.5, "isolate": 1.5, "freeze": 1.5}
_LONG_SECONDS = AFTER_SECONDS + 6


class WatchedFaults(Faults):
    def __init__(self, stage, record, dice):
        super().__init__(stage, record, dice)
        self._all |= TO_SIT_OUT | TO_ANSWER
        self._epoch = self._newest_epoch().number

    def strike(self, name=None):
        name, begun, old = name or self._draw(self._all), time.time(), self._pair.primary
        if name in TO_SIT_OUT | TO_ANSWER:
            eventually(lambda: self._pair.status()[1]["auto_failover"]["armed"], 180)
            getattr(self, name)()
            self._stage.revive()
        else:
            super().strike(name)
        eventually(lambda: self._stage.revive() or self._serving(), 180)
        self._note_automatic_changes()
        if self._serving() not in (None, self._pair.primary):
            assert name not in TO_SIT_OUT | COMMANDS, f"the watcher has failed over after {name}"
            self._note("automatic", old)
            disaster = Disaster(old, begun)
            self._record.disasters.append(disaster)
            self._pair.swap()
            self.command("rejoin", old, "--yes")
            disaster.ended = time.time()

    def partition(self):
        """One source of the lease is cut for long, so the primary goes on serving."""
        with self._cutting(self._dice.choice([self._pair.primary, "kafka", "peers"])):
            time.sleep(_LONG_SECONDS)

    def flap(self):
        """Every link of the primary comes and goes, and is never away for as long as `after`."""
        self._note("flap")
        deadline = time.monotonic() + _LONG_SECONDS
        while time.monotonic() < deadline:
            with self._severed(self._pair.primary), self._severed("peers"):
                self._linger(1, LEASE_SECONDS + 1)
            self._linger(1.5, 3)

    def lose_region(self):
        with self._losing_the_primary("lose_region") as old:
            with self._severed(old):
                self._linger()
                for broker in reversed(self._stage.brokers_of(old)):
                    self._stage.process(broker).end()
            self._await_watcher()

    def isolate(self):
        """The primary lives and keeps its clients, while nothing else reaches it or hears it."""
        with self._losing_the_primary("isolate") as old, self._severed(old), self._severed("peers"):
            self._await_watcher()

    def freeze(self):
        """The primary stands still until it has been replaced, and then wakes among its clients."""
        with self._losing_the_primary("freeze") as old, contextlib.ExitStack() as stack:
            for broker in self._stage.brokers_of(old):
                suspend, resume = psutil.Process.suspend, psutil.Process.resume
                stack.enter_context(self._affecting("pause", broker, suspend, resume))
            self._await_watcher()

    def _await_watcher(self):
        eventually(lambda: self._pair.state(self._pair.standby).serving, 60)
        self._pair.swap()
        self._linger(1, 4)

    def _cutting(self, name):
        self._note("partition", name)
        return self._severed(name)

    @contextlib.contextmanager
    def _severed(self, name):
        """`peers` are the connections by which a primary asks for promises."""
        marker, names = (PEER_USER.encode(), SITES) if name == "peers" else (None, [name])
        with contextlib.ExitStack() as stack:
            for link in itertools.chain.from_iterable(map(self._stage.links.get, names)):
                stack.enter_context(link.severed_after(marker) if marker else link.severed())
            yield

    def _newest_epoch(self):
        return eventually(lambda: survey(self._pair.settings, GROUP).logged).epoch

    def _serving(self):
        seen = survey(self._pair.settings, GROUP)
        state = seen.logged and seen.sites.get(seen.primary)
        return seen.primary if state and state.serving else None

    def _note_automatic_changes(self):
        epochs = eventually(lambda: survey(self._pair.settings, GROUP).logged).epochs
        for old, new in itertools.pairwise(epochs):
            if new.number > self._epoch and new.cause == "watcher":
                silence = AFTER_SECONDS - LEASE_SECONDS
                self._record.changes.append(Change(new.site, new.began / 1000, silence, old.site))
        self._epoch = epochs[-1].number
