"""Runs a call that may hang on a daemon thread, so that the call cannot delay the exit."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import TypeVar

from mqtwin.runtime.logs import ABANDONED
from mqtwin.schemas.durations import describe_seconds

T = TypeVar("T")


def in_background(work: Callable[[], T]) -> Future[T]:
    outcome: Future[T] = Future()

    def run() -> None:
        try:
            outcome.set_result(work())
        except Exception as failure:
            outcome.set_exception(failure)
        except BaseException as panic:  # a panic in a library written in Rust is no Exception
            outcome.set_exception(RuntimeError(repr(panic)))

    threading.Thread(target=run, name=ABANDONED, daemon=True).start()
    return outcome


def within(seconds: float, work: Callable[[], T]) -> T:
    """Return the result of `work`, or raise TimeoutError and leave `work` running."""
    outcome = in_background(work)
    if not wait([outcome], seconds).done:
        raise TimeoutError(f"no answer within {describe_seconds(seconds)}")
    return outcome.result()
