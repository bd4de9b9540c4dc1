"""A group's Delta table, written as compact would write it, with no Spark."""

import json

import pyarrow as pa
from deltalake import write_deltalake

from mqtwin.connectors.delta.event_table import EventTable, arrow_schema
from mqtwin.connectors.delta.storage import Folder
from mqtwin.protocol.ledger import Epoch, Ledger
from mqtwin.schemas import tables
from mqtwin.schemas.settings import Settings


class WrittenTable:
    """Its sites and its Kafka are at a port where nothing listens."""

    def __init__(self, folder, **more):
        site = {"endpoints": ["127.0.0.1:1"], "password": "p"}
        self.values = {
            "kafka": {"bootstrap": "127.0.0.1:1"},
            "storage": str(folder),
            "groups": {"g": {"topic": "t", "sites": {"a": site, "b": site}}},
            **more,
        }
        self.settings = Settings(**self.values)
        self.table = EventTable(self.settings, "g")
        self._writer, _ = self.table.claim()
        self._batch = 0

    def sight(self, site, role, position, time=1):
        """As replay notes a site that it has seen."""
        sighting = json.dumps([role, position, time]).encode()
        Folder(self.settings, "g").write(f"sites/{site}.json", sighting)

    def append(self, events, head=None, time=1, epochs=None):
        """One batch of epoch 1. Its ledger ends at `head`, or else at its last event."""
        self._batch += 1
        head = head or events[-1]["sequence"]
        ledger = Ledger("g", epochs=epochs or [Epoch(1, "a", False, "", 0, head, head)])
        ledger.topic_id = "first"
        note = {"fate": "aside", "kind": "batch", "time": time, "note": ledger.to_json()}
        note |= ledger.head._asdict()
        own = {"fate": "kept", "batch": self._batch, "writer": self._writer, "epoch": 1}
        rows = pa.Table.from_pylist(
            [own | each for each in [*events, note]], arrow_schema(tables.COLUMNS)
        )
        write_deltalake(self.table.location, rows, mode="append")
        self.table.refresh()


def numbered(events, first=1, time=1):
    """Each as a commit of its own, with plain values for the fields that it lacks."""
    plain = {"destination": "", "key": "", "subscription": "", "holders": [], "time": time}
    plain |= {"commit_end": True, "piece": 0, "pieces": 1}
    plain |= dict.fromkeys(("fresh", "gone", "retroactive"), False)
    return [{**plain, **each, "sequence": first + index} for index, each in enumerate(events)]
