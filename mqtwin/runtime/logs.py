"""The log output of every job and command, on standard error: lines of text, or of JSON."""

import json
import logging
import os
import sys
import threading
import time
from enum import StrEnum
from typing import NoReturn, TypeVar

from mqtwin.schemas.durations import describe_time
from mqtwin.schemas.errors import MqtwinError, Problem, SettingsError

ABANDONED = "mqtwin-abandoned"
"""The name of a thread that may still be waiting for an answer when the process exits."""
_REPEAT_SECONDS = 60.0

log = logging.getLogger("mqtwin")

Choice = TypeVar("Choice", bound=StrEnum)


class LogFormat(StrEnum):
    TEXT = "text"
    JSON = "json"


class LogLevel(StrEnum):
    DEBUG = "debug"
    INFO = "info"
    WARNING = "warning"
    ERROR = "error"


class _JsonLines(logging.Formatter):
    """Adds the key `next_step` if one of the line's arguments is an error or a problem with one."""

    def format(self, record: logging.LogRecord) -> str:
        when = describe_time(round(record.created * 1000))
        line = {"time": when, "level": record.levelname, "message": record.getMessage()}
        for argument in record.args or ():
            if isinstance(argument, MqtwinError | Problem) and argument.next_step is not None:
                line["next_step"] = argument.next_step
        if record.exc_info:
            line["exception"] = self.formatException(record.exc_info)
        return json.dumps(line)


def log_to_stderr(log_format: LogFormat | None, log_level: LogLevel | None) -> None:
    """MQTWIN_LOG_FORMAT and MQTWIN_LOG_LEVEL decide what the flags leave as None."""
    if not log.handlers:
        log.addHandler(logging.StreamHandler())
    log_format = log_format or _from_environment("MQTWIN_LOG_FORMAT", LogFormat.TEXT, "log format")
    text = logging.Formatter("%(asctime)s %(levelname)s %(message)s")
    log.handlers[0].setFormatter(_JsonLines() if log_format == LogFormat.JSON else text)
    log_level = log_level or _from_environment("MQTWIN_LOG_LEVEL", LogLevel.INFO, "log level")
    log.setLevel(log_level.name)


def _from_environment(variable: str, default: Choice, noun: str) -> Choice:
    given, choices = os.environ.get(variable, "").strip(), type(default)
    try:
        return choices(given.lower() or default)
    except ValueError as unknown:
        raise SettingsError(
            f"{variable} is {given!r}, which is not a {noun}",
            next_step=f"choose from {', '.join(choices)}",
        ) from unknown


def log_causes(error: BaseException) -> None:
    """At the debug level, log where an error was raised, and each error that led to it."""
    log.debug("the error and its causes:", exc_info=error)


def exit_with(error: MqtwinError) -> NoReturn:
    """Make the error the last line on standard error, and exit with the error's code."""
    log_causes(error)
    if log.handlers and isinstance(log.handlers[0].formatter, _JsonLines):
        log.error("%s", error)
    else:
        print(f"mqtwin: {error}", file=sys.stderr)
    exit_process(error.exit_code)


def exit_process(code: int) -> NoReturn:
    """Skips Python's own shutdown if that would crash a thread still inside a native library."""
    if any(thread.name == ABANDONED for thread in threading.enumerate()):
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(code)
    sys.exit(code)


class Reminder:
    """Logs a lasting problem when the problem starts or changes, and then once a minute."""

    def __init__(self, subject: str) -> None:
        self._subject = subject
        self._last_text: str | None = None
        self._logged_at = 0.0

    def report(self, problem: MqtwinError | Problem | str | None) -> None:
        """Pass None when the problem has gone, so that its return is logged at once."""
        text = str(problem) if problem else None
        is_due = time.monotonic() - self._logged_at > _REPEAT_SECONDS
        if text is not None and (text != self._last_text or is_due):
            log.error("%s: %s", self._subject, problem)
            if isinstance(problem, MqtwinError):
                log_causes(problem)
            self._logged_at = time.monotonic()
        self._last_text = text
