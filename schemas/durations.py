"""Durations and times as users write them: 500ms, 30s, 5m, 2h, 7d; 10m ago."""

import re
from datetime import UTC, datetime

_SECONDS = {"ms": 0.001, "s": 1.0, "m": 60.0, "h": 3600.0, "d": 86400.0}
_WRITTEN = re.compile(r"([0-9]{1,9}(?:\.[0-9]{1,9})?) ?(ms|s|m|h|d)")


def parse_seconds(written: object) -> float:
    text = str(written).strip().lower()
    if text == "0":
        return 0.0
    match = _WRITTEN.fullmatch(text)
    if match is None:
        raise ValueError(f"{written!r} is not a duration; write it like 500ms, 30s or 5m")
    return float(match[1]) * _SECONDS[match[2]]


def describe_seconds(seconds: float) -> str:
    for unit in ("d", "h", "m", "s"):
        if seconds >= _SECONDS[unit]:
            return f"{seconds / _SECONDS[unit]:.1f}".removesuffix(".0") + unit
    return f"{seconds * 1000:.0f}ms"


def parse_time(written: str | datetime, now_ms: int) -> int:
    """Milliseconds since 1970, from `now`, `10m ago` or ISO 8601. A time with no zone is local."""
    text = str(written).strip()
    if text.lower() == "now":
        return now_ms
    try:
        if text.lower().endswith(" ago"):
            return max(now_ms - round(parse_seconds(text[:-4]) * 1000), 0)
        return max(round(datetime.fromisoformat(text).timestamp() * 1000), 0)
    except (ValueError, OverflowError, OSError) as cause:
        raise ValueError(
            f"{text!r} is not a time; write it like '10m ago' or 2026-03-01T09:30:00Z"
        ) from cause


def describe_time(time_ms: int) -> str:
    moment = datetime.fromtimestamp(time_ms / 1000, UTC)
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")
