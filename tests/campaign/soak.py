"""Clients work for long with no fault but maintenance, while what each part holds is watched."""

import contextlib
import time

import psutil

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
        family = stage.process(part).family()
        assert family, f"{part} has ended"
        own = [(0, 0, 0)]
        for process in family:
            with contextlib.suppress(psutil.Error):
                own.append(
                    (process.memory_info().rss >> 20, process.num_threads(), process.num_fds())
                )
        for figure, values in zip(
            ("MiB", "threads", "open files"), zip(*own, strict=True), strict=True
        ):
            yield (part, figure), sum(values)
        yield (part, "disk MiB"), _bytes_in(layout.home_of(part)) >> 20
    yield ("delta", "disk MiB"), _bytes_in(layout.folder / "delta") >> 20
    yield ("delta", "files"), sum(1 for _ in (layout.folder / "delta").rglob("*"))


def _bytes_in(folder):
    total = 0
    for path in folder.rglob("*"):
        with contextlib.suppress(OSError):
            total += path.stat().st_blocks * 512
    return total
