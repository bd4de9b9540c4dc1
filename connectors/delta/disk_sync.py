"""Makes a Delta table on a disk survive a power cut. Neither Spark nor deltalake calls fsync.

A job syncs a version of the table before it relies on that version. So no job has relied on a
commit that a power cut tore. `repair` removes such a commit from Delta's transaction log, and
compact reads its records from Kafka again. When in doubt, `repair` deletes nothing and raises.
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


class DamagedTransactionLogError(Exception):
    """An entry that the table cannot do without is damaged. Nothing has been deleted."""

    def __init__(self, entry: str) -> None:
        super().__init__(entry)
        self.entry = entry
        """The entry's path inside the table's folder."""


def version_in(name: str) -> int | None:
    """The version in the file name of a commit, a checkpoint, or a checksum of either."""
    found = _NUMBERED.fullmatch(name)
    return None if found is None else int(found[1])


def entry_of(version: int) -> str:
    """The path of a version's commit, from the folder that holds the table."""
    return f"events/_delta_log/{version:020}.json"


class LocalTransactionLog:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._table = folder / "events"
        self._log = self._table / "_delta_log"
        self._synced_file = folder / "_synced"
        """Holds the newest synced version. It is written after the syncs, so it is never ahead."""

    def sync(self, version: int) -> None:
        """Put every commit up to a version on disk, with the files that it adds."""
        synced = self._synced_version()
        if synced == version:
            return
        if 0 <= synced < version:
            entries = [self._folder / entry_of(each) for each in range(synced + 1, version + 1)]
        elif synced > version and (self._folder / entry_of(synced)).exists():
            return
        else:
            entries = [each for each in self._named("json") if int(each.stem) <= version]
        added = [self._table / path for entry in entries for path in _added_by(entry)]
        folders = {each.parent for each in added}
        _sync([*added, *folders, *entries, self._log, self._table, *self._table.parents[:2]])
        with contextlib.suppress(OSError):  # a reader may not be allowed to write
            handle = os.open(self._synced_file, os.O_WRONLY | os.O_CREAT, 0o666)
            os.write(handle, f"{version:020}".encode())
            os.close(handle)

    def ends_at(self, version: int) -> bool:
        """True if the log has this version and no next one. Old entries are deleted in order."""
        this, following = (self._folder / entry_of(each) for each in (version, version + 1))
        return not following.exists() and this.exists()

    def sync_checkpoints(self) -> None:
        """Call before older entries are deleted."""
        _sync([*self._named("checkpoint.parquet"), self._log / "_last_checkpoint", self._log])

    def repair(
        self, can_go_back_to: Callable[[int], bool], *, is_all_synced: bool = False
    ) -> list[str]:
        """Delete what is torn, and every commit after it. Returns those names.

        A damaged commit that was synced was not torn by a power cut, and its records may have
        been trimmed from Kafka. It is deleted only if `can_go_back_to` accepts the version before.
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
        end = start + 1 if start else 0  # the first version whose entry is missing or damaged
        while end in entries and _is_json(entries[end]):
            end += 1
        last = max(entries, default=-1)
        synced = last if is_all_synced else self._synced_version()
        if (end == 0 and last > 1) or (
            min(synced, last) >= end > 0 and not can_go_back_to(end - 1)
        ):
            raise DamagedTransactionLogError(f"_delta_log/{end:020}.json")
        if synced >= end:
            self._synced_file.unlink(missing_ok=True)
        for path in list(self._log.glob("*")):
            version = version_in(path.name)
            if version is not None and version >= end:
                torn.append(path)
            elif path.name.startswith(".") and path.suffix == ".crc":
                path.unlink()  # Hadoop's checksums may be torn too, and it does without them
            elif (
                version is not None
                and version >= start
                and path.suffix == ".crc"
                and not _is_json(path)
            ):
                torn.append(path)
        pointer = self._log / "_last_checkpoint"
        if pointer.exists() and (torn or not _is_json(pointer)):
            torn.append(pointer)
        for path in sorted(set(torn), reverse=True):
            path.unlink()
        return sorted({path.name for path in torn})

    def _synced_version(self) -> int:
        try:
            return int(self._synced_file.read_bytes())
        except (OSError, ValueError):
            return -1

    def _named(self, ending: str) -> list[Path]:
        return sorted(self._log.glob(f"{'[0-9]' * 20}.{ending}"))


def _added_by(entry: Path) -> Iterator[str]:
    with contextlib.suppress(FileNotFoundError, ValueError):  # a checkpoint has replaced it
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
