"""Deletes one group's rows from the Delta table, and leaves the other groups' as they are."""

import uuid

import pyarrow as pa
import pyarrow.compute as pc

from mqtwin.connectors.delta.claim import claim
from mqtwin.connectors.delta.table import Table, is_unmoved
from mqtwin.connectors.delta.table_files import TableFiles
from mqtwin.connectors.delta.table_lock import TableLock
from mqtwin.schemas import tables
from mqtwin.schemas.errors import CannotTellError, RefusedError
from mqtwin.schemas.settings import Settings
from mqtwin.schemas.tables import Moment, Rewrite


def discard(settings: Settings, group: str) -> None:
    """A damaged file that other groups share is left for compact, which can then heal it."""

    def others(rows: pa.RecordBatch) -> pa.RecordBatch:
        return rows.filter(pc.not_equal(rows[tables.GROUP], group))

    table, own, lock = Table(settings), Table(settings, group), TableLock(settings)
    if is_unmoved(own):
        raise RefusedError(
            f"group {group} still has its history in {own.location}",
            next_step="stop compact, and delete that folder",
        )
    if not table.open():
        raise CannotTellError(f"there is no history at {table.location}", "check `storage`")
    files = TableFiles(table, lock)
    with lock.maintaining():
        with lock.committing():
            claim(table, uuid.uuid4().hex, [group])
        damaged = files.damaged()
        held = [file for file in table.files() if file.may_hold(group)]
        mixed = [file for file in held if file.group is None and file not in damaged]
        new = [
            add
            for fate in {file.fate for file in mixed}
            for add in files.rewrite([file for file in mixed if file.fate == fate], others)
        ]
        if old := [*mixed, *(file for file in held if file.group)]:
            files.swap(old, new, Rewrite.TAKE_BACK)
        files.set_floor(group, Moment())
        files.set_erased_epoch(group, 0)
