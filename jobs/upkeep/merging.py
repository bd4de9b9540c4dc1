"""Merges the table's small files, so that each file comes to hold one group's rows.

A micro-batch writes files with the rows of many groups. Once they are divided, trimming a group
rewrites only its own files, and a file that is damaged later affects no other group.
"""

from collections import Counter
from collections.abc import Collection, Sequence

from deltalake.transaction import AddAction

from mqtwin.connectors.delta.table import DataFile, Table
from mqtwin.connectors.delta.table_files import TableFiles
from mqtwin.runtime.logs import log
from mqtwin.schemas.errors import MqtwinError
from mqtwin.schemas.tables import Rewrite

_SMALL_BYTES = 8 << 20
_TARGET_BYTES = 32 << 20
_DIVIDED_BYTES = 256 << 20


def merge(
    table: Table, files: TableFiles, groups: Collection[str], damaged: Collection[DataFile]
) -> dict[str, int | MqtwinError]:
    """Returns for each group how many files were merged, or why some could not be."""
    counts: Counter[str] = Counter()
    errors: dict[str, MqtwinError] = {}

    def rewrite(bins: Sequence[Sequence[DataFile]]) -> None:
        old: list[DataFile] = []
        new: list[AddAction] = []
        for each in bins:
            holders = {group: sum(file.may_hold(group) for file in each) for group in groups}
            try:
                new += files.rewrite(each)
            except MqtwinError as error:
                errors.update({group: error for group, count in holders.items() if count})
            else:
                old += each
                counts.update(holders)
        if old:
            log.debug("merging %d files of %s into %d", len(old), table.location, len(new))
            files.swap(old, new, Rewrite.MERGE)
        table.update()

    mixed = [
        file
        for file in table.files()
        if file.group is None and file not in damaged and any(map(file.may_hold, groups))
    ]
    rewrite(_bins(mixed, _DIVIDED_BYTES))
    small: dict[str | None, list[DataFile]] = {group: [] for group in groups}
    for file in table.files():
        if file.group in small and file.size_bytes < _SMALL_BYTES and file not in damaged:
            small[file.group].append(file)
    rewrite([each for own in small.values() for each in _bins(own, _TARGET_BYTES) if len(each) > 1])
    return {group: errors.get(group) or counts[group] for group in groups}


def _bins(files: Sequence[DataFile], target_bytes: int) -> list[list[DataFile]]:
    """Lists of neighbouring files of one partition."""
    bins: list[list[DataFile]] = []
    for fate in sorted({file.fate for file in files}):
        size_bytes = target_bytes
        for file in (each for each in files if each.fate == fate):
            if size_bytes >= target_bytes:
                bins.append([])
                size_bytes = 0
            bins[-1].append(file)
            size_bytes += file.size_bytes
    return bins
