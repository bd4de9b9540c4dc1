"""Waits for something outside the process, for a bounded time."""

from collections.abc import Callable
from typing import TypeVar

import tenacity

Result = TypeVar("Result")


def poll(
    check: Callable[[], Result | None], timeout_seconds: float, every_seconds: float = 0.05
) -> Result | None:
    """Call `check` until its result is true, and return that result; None if the time runs out.

    `check` is called at least once, also with a timeout of 0. Its errors pass through.
    """
    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_result(lambda result: not result),
        stop=tenacity.stop_after_delay(timeout_seconds),
        wait=tenacity.wait_fixed(every_seconds),
        retry_error_callback=lambda _: None,
    )
    return retrying(check)
