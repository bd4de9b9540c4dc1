"""Durations as users write them: 500ms, 30s, 5m, 2h, 7d."""

import re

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
