"""Keeps a recent ledger, from which a failover can read Kafka if `storage` is lost with the region.

Without one, a failover has to read the whole Kafka log, which by default holds a day of traffic.
"""

from mqtwin.monitor.survey import STORAGE_SECONDS, survey
from mqtwin.protocol.ledger import Ledger
from mqtwin.runtime.lifecycle import Run
from mqtwin.schemas.control import Role
from mqtwin.watcher.contacts import Contacts

_EVERY_SECONDS = 15.0
_RETRY_SECONDS = 2.0


class RecentLedger:
    def __init__(self, run: Run, contacts: Contacts) -> None:
        self._run, self._contacts = run, contacts
        self.ledger: Ledger | None = None
        """If possible one that every standby has passed, so that each can catch up from it."""

    def keep_current(self) -> None:
        newest = None
        while not self._run.stopping.is_set():
            standbys = [s for s in self._contacts.states().values() if s.role == Role.STANDBY]
            if newest is not None and all(each.position >= newest.head for each in standbys):
                self.ledger = newest
            if self.ledger is newest:
                logged = survey(
                    self._run.settings,
                    self._contacts.group,
                    storage_seconds=STORAGE_SECONDS,
                    known_ledger=newest,
                ).logged
                newest = newest if logged is None or logged.fault else logged
                self.ledger = self.ledger or newest
            self._run.stopping.wait(_RETRY_SECONDS if newest is None else _EVERY_SECONDS)
