"""The log of every job and command, on standard error: lines of text, or of JSON."""

import json
import logging
import os
import sys
import threading
import time
from enum import StrEnum
from typing import NoReturn

from mqtwin.schemas.durations import describe_time
from mqtwin.schemas.errors import MqtwinError

ABANDONED = "mqtwin-abandoned"
"""The name of a thread that may be left waiting."""
_REPEAT_SECONDS = 60.0

log = logging.getLogger("mqtwin")


class LogFormat(StrEnum):
    TEXT = "text"
    JSON = "json"


class _JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        when = describe_time(round(record.created * 1000))
        line = {"time": when, "level": record.levelname, "message": record.getMessage()}
        if record.exc_info:
            line["exception"] = self.formatException(record.exc_info)
        return json.dumps(line)


def log_to_stderr(form: LogFormat | None = None) -> None:
    """Without a format, MQTWIN_LOG_FORMAT decides."""
    if not log.handlers:
        log.addHandler(logging.StreamHandler())
        log.setLevel(logging.INFO)
    is_json = (form or os.environ.get("MQTWIN_LOG_FORMAT", "").lower()) == LogFormat.JSON
    text = logging.Formatter("%(asctime)s %(levelname)s %(message)s")
    log.handlers[0].setFormatter(_JsonLines() if is_json else text)


def exit_with(error: MqtwinError) -> NoReturn:
    if log.handlers and isinstance(log.handlers[0].formatter, _JsonLines):
        log.error("%s", error)
    else:
        print(f"mqtwin: {error}", file=sys.stderr)
    leave(error.exit_code)


def leave(code: int) -> NoReturn:
    """Python's own exit would crash a thread that is still inside a native library."""
    if any(thread.name == ABANDONED for thread in threading.enumerate()):
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(code)
    sys.exit(code)


class Reminder:
    """Logs a lasting trouble when it starts or changes, and then once a minute."""

    def __init__(self, subject: str) -> None:
        self._subject = subject
        self._trouble = ""
        self._logged_at = 0.0

    def report(self, trouble: str) -> None:
        is_due = time.monotonic() - self._logged_at > _REPEAT_SECONDS
        if trouble and (trouble != self._trouble or is_due):
            log.error("%s: %s", self._subject, trouble)
            self._logged_at = time.monotonic()
        self._trouble = trouble
