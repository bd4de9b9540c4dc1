"""Clients work for long with no fault but maintenance, while what each part holds is watched."""

import contextlib
import time

import psutil

from benchmarks.peaks import total

STRETCHES = 6
_MAINTAIN_SECONDS = 60


def soaking(stage, seconds, figures):
    """Gives `figures` each part's peaks in every stretch."""

    def meanwhile(faults):
        for _ in range(STRETCHES):
            end, peaks = time.monotonic() + seconds / STRETCHES, {}
            while (left := end - time.monotonic()) > 0:
                time.sleep(min(left, _MAINTAIN_SECONDS))
                for key, value in _sample(stage):
                    peaks[key] = max(peaks.get(key, 0), value)
                faults.maintain()
            for (part, figure), value in peaks.items():
                figures.setdefault(part, {}).setdefault(figure, []).append(value)

    return meanwhile


def _sample(stage):
    layout = stage.pair.layout
    for part in stage.parts:
        process = stage.process(part)
        assert process.family(), f"{part} has ended"
        yield (part, "MiB"), total(process, lambda each: each.memory_info().rss >> 20)
        yield (part, "threads"), total(process, psutil.Process.num_threads)
        yield (part, "open files"), total(process, psutil.Process.num_fds)
        yield (part, "disk MiB"), _bytes_in(stage.home_of(part)) >> 20
    yield ("delta", "disk MiB"), _bytes_in(layout.folder / "delta") >> 20
    yield ("delta", "files"), sum(1 for _ in (layout.folder / "delta").rglob("*"))


def _bytes_in(folder):
    found = 0
    for path in folder.rglob("*"):
        with contextlib.suppress(OSError):
            found += path.stat().st_blocks * 512
    return found
