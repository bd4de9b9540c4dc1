"""Reads the messages in one site's store, in any role, and changes nothing."""

from collections.abc import Iterator
from dataclasses import replace

from mqtwin.connectors.activemq.site_client import Page, SiteClient
from mqtwin.schemas.control import INTERNAL, BriefState
from mqtwin.schemas.control_requests import Browse
from mqtwin.schemas.errors import RefusedError, SettingsError
from mqtwin.schemas.settings import nearest


def depths(site: SiteClient) -> tuple[BriefState, dict[str, int]]:
    """Of every destination that clients can use, whether or not it is replicated."""
    state, counts = site.census()
    return state, {name: count for name, count in counts.items() if not name.startswith(INTERNAL)}


def find_destination(site: SiteClient, name: str) -> str:
    """The qualified name. A plain name stands for the queue, or else for the topic."""
    known = list(depths(site)[1])
    for qualified in (name, f"queue://{name}", f"topic://{name}"):
        if qualified in known:
            return qualified
    plain = [each if "://" in name else each.partition("://")[2] for each in known]
    raise SettingsError(f"site {site.name} has no destination {name!r}", nearest(name, plain))


def pages(site: SiteClient, request: Browse) -> Iterator[Page]:
    """Until they have `request.limit` messages together, or the destination ends."""
    while request.limit > 0:
        try:
            page = site.browse(request)
        except RefusedError as refusal:
            raise SettingsError(
                refusal.reason, next_step="check the destination, --selector and --subscription"
            ) from refusal
        yield page
        if page.next_after is None:
            return
        request = replace(request, after=page.next_after, limit=request.limit - len(page.messages))
