"""Work on a thread that cannot hold up the exit."""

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
        except BaseException as panic:  # as a library written in Rust raises
            outcome.set_exception(RuntimeError(repr(panic)))

    threading.Thread(target=run, name=ABANDONED, daemon=True).start()
    return outcome


def within(seconds: float, work: Callable[[], T]) -> T:
    """Raises TimeoutError, and leaves the work behind, if it takes longer."""
    outcome = in_background(work)
    if not wait([outcome], seconds).done:
        raise TimeoutError(f"no answer within {describe_seconds(seconds)}")
    return outcome.result()
