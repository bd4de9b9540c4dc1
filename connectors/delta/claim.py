"""The claim by which one compact job becomes the only writer of some groups.

The table has a check constraint that names the writers with a claim. So Delta itself refuses any
later batch of a writer that was replaced, such as the JVM that outlives a killed job by a moment.
"""

import json
import logging
from collections.abc import Collection

from deltalake import DeltaTable

from mqtwin.connectors.delta.table import Table, arrow_schema
from mqtwin.schemas import tables
from mqtwin.schemas.errors import UnavailableError

CONSTRAINT = "delta.constraints.one_writer"
_WRITERS = "mqtwin.writers"
_MAX_ATTEMPTS = 10

log = logging.getLogger("mqtwin")


def claim(table: Table, writer: str, groups: Collection[str]) -> None:
    """Replace every writer of any of the groups, and make the table if need be.

    `writer` is a random name of letters and digits. The caller holds the commit lock.
    """
    for _ in range(_MAX_ATTEMPTS):
        if not table.open():
            with table.trying("make"):
                DeltaTable.create(
                    table.location,
                    arrow_schema(tables.COLUMNS),
                    storage_options=table.options,
                    mode="ignore",
                    partition_by=[tables.PARTITION],
                    configuration=tables.PROPERTIES,
                )
            table.open()
        claims = {name: own for name, own in writers(table).items() if set(own).isdisjoint(groups)}
        claims[writer] = sorted(groups)
        rule = f"writer in ({', '.join(map(repr, claims))})"
        must_shrink = table.version > 0 and table.lacks_retention
        table.set_properties(
            {CONSTRAINT: rule, _WRITERS: json.dumps(claims), **table.lacks_retention}
        )
        table.open()
        if must_shrink:  # Spark would first load every removed file of the last week
            with table.trying("write"):
                table.delta.create_checkpoint()
        if writer in writers(table):
            return
        log.debug("another job wrote to %s while it was being claimed", table.location)
    raise UnavailableError(
        f"another compact job keeps writing to {table.location}", next_step="stop it"
    )


def writers(table: Table) -> dict[str, list[str]]:
    """Each writer that has a claim, and its groups."""
    return dict(json.loads(table.properties().get(_WRITERS, "{}")))
