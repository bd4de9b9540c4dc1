"""A Delta table's log on a disk, where neither Spark nor deltalake syncs what it writes.

Whoever relies on a version syncs it first. What a power cut has torn was relied on by nobody, so
it is taken off the log, and compact reads those records from Kafka again.
"""

import contextlib
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa

_NUMBERED = re.compile(r"\.?([0-9]{20})\.(.+)")


class DamagedLogError(Exception):
    """It names an entry that cannot be done without. Nothing has been deleted."""


def version_in(name: str) -> int | None:
    """Of a log entry, a checkpoint, or a checksum of either."""
    found = _NUMBERED.fullmatch(name)
    return None if found is None else int(found[1])


class LocalLog:
    def __init__(self, folder: Path) -> None:
        self._table = folder / "events"
        self._log = self._table / "_delta_log"
        self._mark = folder / "synced"
        """The newest version that is on disk. It is written after the syncs, so never too early."""

    def sync(self, version: int) -> None:
        """Put every commit up to a version on disk, with the files that it adds."""
        marked = self._marked()
        if marked == version:
            return
        if 0 <= marked < version:
            entries = [self._log / f"{each:020}.json" for each in range(marked + 1, version + 1)]
        elif marked > version and (self._log / f"{marked:020}.json").exists():
            return
        else:
            entries = [each for each in self._named("json") if int(each.stem) <= version]
        added = [self._table / path for entry in entries for path in _added_by(entry)]
        folders = {each.parent for each in added}
        _sync([*added, *folders, *entries, self._log, self._table, *self._table.parents[:2]])
        with contextlib.suppress(OSError):  # a reader may not be allowed to write
            handle = os.open(self._mark, os.O_WRONLY | os.O_CREAT, 0o666)
            os.write(handle, f"{version:020}".encode())
            os.close(handle)

    def sync_checkpoints(self) -> None:
        """Call before older entries are deleted."""
        _sync([*self._named("checkpoint.parquet"), self._log / "_last_checkpoint", self._log])

    def mend(self, can_go_back_to: Callable[[int], bool]) -> list[str]:
        """Delete what is torn, and every commit after it. Returns those names.

        A commit that was synced was not torn by a power cut, so Kafka may be trimmed for it. It
        goes only if the version before it passes the test.
        """
        import pyarrow.parquet as pq

        torn, start = [], 0
        for checkpoint in reversed(self._named("checkpoint.parquet")):
            with contextlib.suppress(OSError, pa.ArrowException):
                with pq.ParquetFile(checkpoint) as parquet:
                    parquet.scan_contents(["protocol", "add"])
                if _is_json(checkpoint.with_name(f"{checkpoint.name[:20]}.json")):
                    start = int(checkpoint.name[:20])
                    break
            torn.append(checkpoint)
        entries = {int(each.stem): each for each in self._named("json")}
        end = start + bool(start)
        while end in entries and _is_json(entries[end]):
            end += 1
        last, marked = max(entries, default=-1), self._marked()
        if (end == 0 and last > 1) or (
            min(marked, last) >= end > 0 and not can_go_back_to(end - 1)
        ):
            raise DamagedLogError(f"_delta_log/{end:020}.json")
        if marked >= end:
            self._mark.unlink()
        for path in list(self._log.glob("*")):
            version = version_in(path.name)
            if version is not None and version >= end:
                torn.append(path)
            elif path.name.startswith(".") and path.suffix == ".crc":
                path.unlink()  # Hadoop's checksums may be torn too, and it does without them
            elif version is not None and version >= start and path.suffix == ".crc":
                torn += [] if _is_json(path) else [path]
        pointer = self._log / "_last_checkpoint"
        if pointer.exists() and (torn or not _is_json(pointer)):
            torn.append(pointer)
        for path in sorted(set(torn), reverse=True):
            path.unlink()
        return sorted({path.name for path in torn})

    def _marked(self) -> int:
        try:
            return int(self._mark.read_bytes())
        except (OSError, ValueError):
            return -1

    def _named(self, ending: str) -> list[Path]:
        return sorted(self._log.glob(f"{'[0-9]' * 20}.{ending}"))


def _added_by(entry: Path) -> Iterator[str]:
    with contextlib.suppress(FileNotFoundError, ValueError):  # it lies behind a checkpoint
        for line in entry.read_bytes().splitlines():
            if add := json.loads(line).get("add"):
                yield unquote(add["path"])


def _is_json(path: Path) -> bool:
    try:
        return bool([json.loads(line) for line in path.read_bytes().splitlines()])
    except (FileNotFoundError, ValueError):
        return False


def _sync(paths: Iterable[Path]) -> None:
    for path in paths:
        with contextlib.suppress(FileNotFoundError):  # merged away; or lost, which healing finds
            handle = os.open(path, os.O_RDONLY)
            try:
                os.fsync(handle)
            finally:
                os.close(handle)
