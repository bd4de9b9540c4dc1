"""Fences a primary that was replaced, which guards against split brain.

Replay does this because it talks to every site and reads the history. So it can see a later epoch
even if the old primary's capture is down, or cannot reach Kafka.
"""

import contextlib
import time
from collections.abc import Callable, Mapping

from mqtwin.connectors.activemq.site_client import SiteClient
from mqtwin.protocol.failover_steps import was_replaced
from mqtwin.protocol.ledger import Ledger
from mqtwin.runtime.logs import log
from mqtwin.schemas.control import Role, SiteState
from mqtwin.schemas.errors import MqtwinError, RefusedError

# An older answer may be from before the group was disabled, and enabled anew from epoch 1.
_FRESH_SECONDS = 3.0
_READ_HISTORY_EVERY_SECONDS = 5.0


class Succession:
    """What a group's sites last reported of who leads it. All its sites' threads share it."""

    def __init__(self) -> None:
        self.primary_rules: Mapping[str, str] = {}
        """The safeguards on the newest primary, which Delta has only once compact has run."""
        self._epochs: dict[str, tuple[int, float]] = {}
        self._history_read_at: dict[str, float] = {}

    def check(self, site: SiteClient, state: SiteState, stored: Callable[[], Ledger]) -> None:
        now, epoch = time.monotonic(), state.position.epoch
        self._epochs[site.name] = max(epoch, state.newest_epoch), now
        if state.role != Role.PRIMARY:
            return
        reported = list(self._epochs.values())
        is_overtaken = any(other > epoch and now - at < _FRESH_SECONDS for other, at in reported)
        if is_overtaken or self._history_shows_replaced(site.name, state, stored):
            with contextlib.suppress(RefusedError):  # the site has begun the later epoch itself
                site.fence(epoch, sealed=True)
                log.warning("site %s is fenced, as a later epoch has begun", site.name)
        else:
            self.primary_rules = state.rules

    def _history_shows_replaced(
        self, name: str, state: SiteState, stored: Callable[[], Ledger]
    ) -> bool:
        if (
            time.monotonic() - self._history_read_at.get(name, -_READ_HISTORY_EVERY_SECONDS)
            < _READ_HISTORY_EVERY_SECONDS
        ):
            return False
        self._history_read_at[name] = time.monotonic()
        try:
            ledger = stored()
        except MqtwinError:
            return False  # a standby's worker reports that
        is_same_topic = ledger.topic_id == state.bookmark.topic_id
        return is_same_topic and ledger.epoch.site != name and was_replaced(name, state, ledger)
