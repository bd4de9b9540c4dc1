"""Replay talks to every site and reads the history, so it fences a primary that was replaced."""

import contextlib
import time

from mqtwin.connectors.activemq.site_client import SiteClient
from mqtwin.connectors.delta.event_table import EventTable
from mqtwin.protocol.failover_steps import was_replaced
from mqtwin.runtime.logs import log
from mqtwin.schemas.control import Role, SiteState
from mqtwin.schemas.errors import MqtwinError, RefusedError

# An older answer may be from before the group was disabled, and enabled anew from epoch 1.
_FRESH_SECONDS = 3.0
_HISTORY_SECONDS = 5.0


class Succession:
    """What the workers of one group have seen. Each calls it from its own thread."""

    def __init__(self) -> None:
        self._epochs: dict[str, tuple[int, float]] = {}
        self._read_at: dict[str, float] = {}

    def check(self, site: SiteClient, state: SiteState, table: EventTable) -> None:
        now, epoch = time.monotonic(), state.position.epoch
        self._epochs[site.name] = max(epoch, state.newest_epoch), now
        if state.role != Role.PRIMARY:
            return
        seen = list(self._epochs.values())
        is_passed = any(other > epoch and now - at < _FRESH_SECONDS for other, at in seen)
        if is_passed or self._history_shows_replaced(site.name, state, table):
            with contextlib.suppress(RefusedError):  # it has begun that later epoch itself
                site.fence(epoch, sealed=True)
                log.warning("site %s is fenced, as a later epoch has begun", site.name)

    def _history_shows_replaced(self, name: str, state: SiteState, table: EventTable) -> bool:
        if time.monotonic() - self._read_at.get(name, -_HISTORY_SECONDS) < _HISTORY_SECONDS:
            return False
        self._read_at[name] = time.monotonic()
        try:
            table.reopen_if_replaced()
            ledger = table.refresh().ledger
        except MqtwinError:
            return False  # a standby's worker reports that
        is_its_log = ledger.topic_id == state.bookmark.topic_id
        return is_its_log and ledger.epoch.site != name and was_replaced(name, state, ledger)
