"""Work on a thread that cannot hold up the exit."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

from mqtwin.jobs.logs import ABANDONED

T = TypeVar("T")


def in_background(work: Callable[[], T]) -> Future[T]:
    outcome: Future[T] = Future()

    def run() -> None:
        try:
            outcome.set_result(work())
        except Exception as failure:
            outcome.set_exception(failure)

    threading.Thread(target=run, name=ABANDONED, daemon=True).start()
    return outcome
