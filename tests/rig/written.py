"""A Delta table, written as compact would write it, with no Spark."""

import json

import pyarrow as pa
from deltalake import write_deltalake

from mqtwin.connectors.delta.claim import claim
from mqtwin.connectors.delta.event_table import EventTable
from mqtwin.connectors.delta.storage import Folder
from mqtwin.connectors.delta.table import Table, arrow_schema
from mqtwin.jobs.upkeep.maintenance import maintain_groups
from mqtwin.protocol.ledger import Epoch, Ledger
from mqtwin.schemas import tables
from mqtwin.schemas.settings import Settings


class WrittenTable:
    """Its sites and its Kafka are at a port where nothing listens. `table` is the first group's."""

    def __init__(self, folder, names="g", **more):
        site = {"endpoints": ["127.0.0.1:1"], "password": "p"}
        self.values = {
            "kafka": {"bootstrap": "127.0.0.1:1"},
            "storage": str(folder),
            "groups": {name: {"topic": name, "sites": {"a": site, "b": site}} for name in names},
            **more,
        }
        self.settings = Settings(**self.values)
        self.table = EventTable(self.settings, names[0])
        claim(Table(self.settings), "writer", names)
        self._batch = 0

    def sight(self, site, role, position, time=1):
        """As replay notes a site that it has seen."""
        sighting = json.dumps([role, position, time]).encode()
        Folder(self.settings, self.table.group).write(f"sites/{site}.json", sighting)

    def append(self, events, head=None, time=1, epochs=None, groups=None, writer="writer", idle=0):
        """One batch of epoch 1, with the same events for each group.

        Its ledgers end at `head`, or else at its last event. `idle` batches with no event follow.
        """
        self._batch += 1
        head = head or events[-1]["sequence"]
        epochs = epochs or [Epoch(1, "a", False, "", 0, head, head)]
        rows = [
            {**row, tables.GROUP: group, "writer": writer}
            for group in groups or self.settings.groups
            for row in batch_rows(Ledger(group, "first", epochs=epochs), events, self._batch, time)
        ]
        rows += [rows[-1] | {"batch": self._batch + later} for later in range(1, idle + 1)]
        self._batch += idle
        rows = pa.Table.from_pylist(rows, arrow_schema(tables.COLUMNS))
        write_deltalake(Table(self.settings).location, rows, mode="append")
        self.table.refresh()

    def sequences(self, group):
        table = EventTable(self.settings, group)
        table.refresh()
        found = table.scan("sequence", tables.VIEWS["history"])
        return sorted(each for rows in found for each in rows["sequence"].to_pylist())


def batch_rows(ledger, events, batch, time=1):
    note = {"fate": "aside", "kind": "batch", "time": time, "note": ledger.to_json()}
    own = {"fate": "kept", "batch": batch, "epoch": 1}
    return [own | each for each in [*events, note | ledger.head._asdict()]]


def maintain_group(settings, group):
    return maintain_groups(settings, [group])[group]


def numbered(events, first=1, time=1):
    """Each as a commit of its own, with plain values for the fields that it lacks."""
    plain = {"destination": "", "key": "", "subscription": "", "holders": [], "time": time}
    plain |= {"commit_end": True, "piece": 0, "pieces": 1}
    plain |= dict.fromkeys(("fresh", "gone", "retroactive"), False)
    return [{**plain, **each, "sequence": first + index} for index, each in enumerate(events)]
