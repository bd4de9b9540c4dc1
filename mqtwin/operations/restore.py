"""Copies the messages that were pending in a destination at a past time to a new queue.

The messages keep their ids, order and content. They are sent to the primary in many transactions,
and a message that is already in the queue is skipped, so `resume` finishes the work after a crash.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from duckdb import DuckDBPyConnection

from mqtwin.connectors.activemq.site_client import SiteClient
from mqtwin.connectors.delta.event_table import EventTable
from mqtwin.monitor.survey import survey
from mqtwin.queries.contents import bodies
from mqtwin.queries.past import qualified, state_at
from mqtwin.runtime.logs import log
from mqtwin.schemas.control import INTERNAL, Role
from mqtwin.schemas.durations import describe_time
from mqtwin.schemas.errors import CannotTellError, RefusedError, SettingsError
from mqtwin.schemas.settings import Settings, nearest

_REQUEST_BYTES = 4 << 20
_PAGE_MESSAGES = 2000


@dataclass(frozen=True)
class Restored:
    messages: int
    queue: str
    position: str
    time: str
    """The time of the last commit at or before the time that was asked for."""
    erased: int
    """How many more were pending then, and have been erased since."""


def restore(
    settings: Settings,
    group: str,
    destination: str,
    time_ms: int,
    into: str,
    *,
    subscription: str | None = None,
    resume: bool = False,
) -> Restored:
    source, target = qualified(destination), qualified(into)
    _check_request(source, target, subscription)
    table, observed = EventTable(settings, group).existing(), survey(settings, group)
    name = observed.primary or ""
    if error := observed.errors.get(name):
        raise CannotTellError(f"{error.reason}. Nothing was changed", error.next_step) from error
    if name not in observed.sites or observed.sites[name].role != Role.PRIMARY:
        raise RefusedError(
            f"group {group} has no primary to restore to", next_step="see `mqtwin status`"
        )
    with SiteClient(settings, group, name) as site:
        _, depths = site.census()
        if depths.get(target) and not resume:
            raise RefusedError(
                f"{target} holds messages",
                next_step="name a new queue, or add --resume to finish a restore",
            )
        with state_at(settings, table, time_ms, source) as (moment, database):
            if not database.execute("from chosen limit 1").fetchall():
                raise SettingsError(
                    f"the history has no {source} at that time", next_step="check its name"
                )
            _check_subscription(database, subscription)
            log.debug("restoring %s at %s into %s on %s", source, moment.position, target, name)
            count = erased = 0
            for page in _requests(bodies(table, database, source, subscription)):
                if messages := [body for body in page if body is not None]:
                    site.restore(target.removeprefix("queue://"), messages)
                count, erased = count + len(messages), erased + page.count(None)
    return Restored(count, target, str(moment.position), describe_time(moment.time), erased)


def _check_request(source: str, target: str, subscription: str | None) -> None:
    if target.startswith("topic://") or target in (source, "queue://"):
        raise SettingsError(
            f"cannot restore into {target}", next_step="--into must name another queue"
        )
    if source.startswith(INTERNAL) or target.startswith(INTERNAL):
        raise SettingsError("the plugin's own queues cannot be restored", next_step="name another")
    if subscription is not None and not source.startswith("topic://"):
        raise SettingsError(
            "a queue has no subscription", next_step="write a topic as topic://NAME"
        )


def _check_subscription(database: DuckDBPyConnection, subscription: str | None) -> None:
    rows = database.execute("select distinct subscription from chosen where kind = 'subscribe'")
    known = sorted(name for (name,) in rows.fetchall())
    if subscription is not None and subscription not in known:
        raise SettingsError(
            f"the topic had no subscription {subscription!r}",
            next_step=f"{nearest(subscription, known)}",
        )


def _requests(messages: Iterator[bytes | None]) -> Iterator[list[bytes | None]]:
    request, size = [], 0
    for message in messages:
        request.append(message)
        size += len(message or b"")
        if size >= _REQUEST_BYTES or len(request) >= _PAGE_MESSAGES:
            yield request
            request, size = [], 0
    if request:
        yield request
