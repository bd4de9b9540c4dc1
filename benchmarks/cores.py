"""Puts this benchmark's processes on cores of their own, as if on different machines."""

import contextlib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

import psutil


@contextlib.contextmanager
def apart(near: Iterable[psutil.Process]) -> Iterator[None]:
    """Some processes get one core. This one, and all else that it has started, get another."""
    cores = os.sched_getaffinity(0)
    if len(cores) < 2:
        raise RuntimeError("this benchmark needs two cores")
    first, second, *_ = sorted(cores)
    _pin(_all(), {second})
    _pin(near, {first})
    try:
        yield
    finally:
        _pin(_all(), cores)


def give_way(leader: psutil.Process) -> None:
    """Give a part a tenth of the others' weight, as compact's systemd unit does.

    Linux shares the cores among sessions first, so `nice` on the process itself would do nothing.
    """
    Path(f"/proc/{leader.pid}/autogroup").write_text("10")


def _all() -> list[psutil.Process]:
    return [psutil.Process(), *psutil.Process().children(recursive=True)]


def _pin(processes: Iterable[psutil.Process], cores: set[int]) -> None:
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            for thread in process.threads():
                with contextlib.suppress(ProcessLookupError):
                    os.sched_setaffinity(thread.id, cores)
