"""The highest resident memory of each part of a sandbox, and of all together."""

import contextlib
import threading
from collections import Counter
from collections.abc import Callable
from typing import Self

import psutil

from mqtwin.sandbox.process import Process
from mqtwin.sandbox.sandbox import Sandbox


def total(process: Process, figure: Callable[[psutil.Process], int]) -> int:
    """Over a process and its children, some of which may end meanwhile."""
    found = 0
    for each in process.family():
        with contextlib.suppress(psutil.Error):
            if not _is_starting(each):
                found += figure(each)
    return found


def _is_starting(process: psutil.Process) -> bool:
    """Until a child runs its own program, it shows its parent's memory as its own."""
    parent = process.parent()
    return parent is not None and parent.cmdline() == process.cmdline()


def cpu_seconds(process: Process) -> float:
    return total(process, lambda each: round(sum(each.cpu_times()[:4]) * 1000)) / 1000


class Peaks:
    def __init__(self, sandbox: Sandbox) -> None:
        self.mebibytes: Counter[str] = Counter()
        self._sandbox = sandbox
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._sample)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._thread.join()

    def _sample(self) -> None:
        while not self._done.wait(1):
            now: Counter[str] = Counter()
            for part, process in self._sandbox.processes.items():
                now[part] = total(process, lambda each: each.memory_info().rss) // 2**20
            now["all"] = now.total()
            self.mebibytes |= now
