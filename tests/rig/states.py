"""The state of a site, for tests that have no broker."""

from dataclasses import replace

from mqtwin.schemas.control import Bookmark, Role, SiteState, Vitals
from mqtwin.schemas.positions import Position

_BLANK = SiteState(
    role=Role.UNASSIGNED,
    group="",
    position=Position(0, 0),
    hash=b"",
    dirty_until=Position(0, 0),
    confirmed=0,
    bookmark=Bookmark("", 0),
    broken=None,
    sealed=False,
    seeding=False,
    scope="",
    serving=False,
    loaded=False,
    mixed_commits=0,
    applied_events=0,
    unknown_removes=0,
    clock="",
    lease_ms=0,
    rules={},
    terms_version=0,
    terms_logged=0,
    promised=False,
    alone=False,
    newest_epoch=0,
    promised_epoch=0,
    last_promise_seconds=0,
    owed_seal=b"",
    blob_destination="",
    peers={},
    vitals=Vitals(
        capture_silent_seconds=0,
        replay_silent_seconds=0,
        log_silent_seconds=0,
        outbox_seconds=0,
        outbox_bytes=0,
        outbox_max_bytes=0,
        free_bytes=1 << 30,
        paced=False,
        blocking=False,
        stalled=False,
        bridge_wait_seconds=0,
        shortage=None,
        obstacle=None,
        policy_trouble=None,
        log_mark=None,
        log_mark_seconds=0,
    ),
)


def site_state(role, **attributes):
    """A site with no trouble, but for what the attributes say."""
    return replace(_BLANK, role=role, **attributes)
