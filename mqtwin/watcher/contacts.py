"""A watcher's contact with each site of a group, which goes on while it is busy with a change."""

import time

from mqtwin.connectors.activemq.site_client import SiteClient
from mqtwin.monitor.survey import ANSWER_SECONDS
from mqtwin.protocol.watching import leader_among, risk_of
from mqtwin.runtime.lifecycle import Run
from mqtwin.schemas.control import SiteState
from mqtwin.schemas.control_requests import Watch

_EVERY_SECONDS = 0.5
_FRESH_SECONDS = 3.0


class Contacts:
    def __init__(self, run: Run, group: str) -> None:
        self.group = group
        self.trouble: str | None = "it has not reached Kafka yet"
        """Why this watcher could not fail over. The sites pass that on to `status`."""
        self._run = run
        self._answers: dict[str, tuple[SiteState, float]] = {}
        self._risk: str | None = None
        """As of the last time that the primary answered."""

    def states(self) -> dict[str, SiteState]:
        """Of the sites that have answered a moment ago."""
        since = time.monotonic() - _FRESH_SECONDS
        return {name: state for name, (state, at) in self._answers.copy().items() if at > since}

    def keep_in_touch(self, name: str) -> None:
        is_target = name in self._run.settings.groups[self.group].automatic_targets
        with SiteClient(self._run.settings, self.group, name, ANSWER_SECONDS) as site:
            risk = self._risk  # the site may have been away when that arose
            while not self._run.stopping.is_set():
                states, trouble = self.states(), self.trouble
                if leader := leader_among(states):
                    self._risk = risk_of(states[leader], self._run.settings.objective)
                    risk = self._risk or ""
                request = Watch(
                    armed=is_target and trouble is None,
                    trouble=trouble if is_target else None,
                    risk=risk if is_target else None,
                )
                risk = None
                self._answers[name] = site.watch(request), time.monotonic()
                self._run.stopping.wait(_EVERY_SECONDS)
