"""What `browse` prints. Programs rely on the JSON: add keys, and change none."""

from collections.abc import Container, Iterator, Mapping
from typing import Any

from mqtwin.connectors.activemq.site_client import Page
from mqtwin.runtime.terminal import printable
from mqtwin.schemas.control import PROPERTY, BriefState, BrowsedMessage, Role
from mqtwin.schemas.durations import describe_time

Report = dict[str, Any]


def of_depths(
    site: str, state: BriefState, depths: Mapping[str, int], replicated: Container[str]
) -> Report:
    is_member = state.role != Role.UNASSIGNED
    destinations = {
        name: {"depth": depth, "replicated": is_member and name in replicated}
        for name, depth in depths.items()
    }
    return {**_heading(site, [state]), "destinations": destinations}


def of_messages(site: str, destination: str, pages: list[Page]) -> Report:
    return {
        **_heading(site, [page.state for page in pages]),
        "destination": destination,
        "messages": [_message(each) for page in pages for each in page.messages],
        "next_after": pages[-1].next_after,
    }


def lines(report: Report) -> list[str]:
    return [printable(line) for line in _lines(report)]


def _heading(site: str, states: list[BriefState]) -> Report:
    return {
        "site": site,
        "role": states[-1].role,
        "position": str(states[-1].position),
        "consistent": all(each.position >= each.dirty_until for each in states),
    }


def _message(message: BrowsedMessage) -> Report:
    return {
        "id": message.id,
        "place": message.place,
        "timestamp": message.timestamp,
        "expiry": message.expiry,
        "priority": message.priority,
        "size": message.size,
        "correlation_id": message.correlation_id,
        "subscriptions": message.subscriptions.splitlines(),
        "properties": {
            key.removeprefix(PROPERTY): text for key, text in message.properties.items()
        },
        "body": message.body,
    }


def _lines(report: Report) -> Iterator[str]:
    yield f"Site {report['site']} is {report['role']} at {report['position']}."
    if not report["consistent"]:
        yield "It is in the middle of a range, so it may show a state that the primary never had."
    for name, own in report.get("destinations", {}).items():
        yield f"{own['depth']:>12,}  {name}{'' if own['replicated'] else '  (not replicated)'}"
    for message in report.get("messages", ()):
        yield from _message_lines(message)
    if not (report.get("destinations") or report.get("messages")):
        yield "It has no such messages."
    if report.get("next_after") is not None:
        yield f"For the next page, add --after {report['next_after']}"


def _message_lines(message: Report) -> Iterator[str]:
    sent = _time(message["timestamp"]) if message["timestamp"] else "no timestamp"
    yield f"{message['id']}  {sent}  priority {message['priority']}  {message['size']:,} bytes"
    details = {
        "expires": message["expiry"] and _time(message["expiry"]),
        "correlation id": message["correlation_id"],
        "waits for": ", ".join(message["subscriptions"]),
        "properties": ", ".join(f"{key}={text}" for key, text in message["properties"].items()),
        "body": message["body"],
    }
    yield from (f"  {label}: {text}" for label, text in details.items() if text)


def _time(time_ms: int) -> str:
    """A client can set any number."""
    try:
        return describe_time(time_ms)
    except (ValueError, OverflowError, OSError):
        return f"{time_ms} ms"
