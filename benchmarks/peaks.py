"""The highest resident memory of each part of a sandbox, and of all together."""

import contextlib
import threading
from collections import Counter
from typing import Self

import psutil

from mqtwin.sandbox.sandbox import Sandbox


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
                with contextlib.suppress(psutil.Error):
                    now[part] = sum(each.memory_info().rss for each in process.family()) >> 20
            now["all"] = now.total()
            self.mebibytes |= now
