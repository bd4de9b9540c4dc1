"""Reduces what is new in a history to the small DataFrames that the audit validates.

An audit stores in `audit/memory.parquet` the batch and position that it reached, and the keys of
what was pending there. So the next audit reads no older row, and its cost does not grow with the
history.
"""

import json
import tempfile
from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from duckdb import DuckDBPyConnection

from mqtwin.connectors.delta.event_table import EventTable, quoted
from mqtwin.connectors.delta.storage import Folder
from mqtwin.connectors.delta.table import arrow_schema
from mqtwin.connectors.scratch import load
from mqtwin.protocol.ledger import Ledger
from mqtwin.protocol.route import next_range
from mqtwin.queries import lifetimes
from mqtwin.queries.arrivals import load_arrivals
from mqtwin.runtime.logs import log
from mqtwin.schemas import tables
from mqtwin.schemas.positions import PLACE, Position
from mqtwin.schemas.records import age_of

_SQL = files("mqtwin.schemas").joinpath("audit.sql").read_text(encoding="utf-8")
_MEMORY = "audit/memory.parquet"
_HISTORY = tables.VIEWS["history"]
_CUTS = arrow_schema(("epoch", "sequence"))


class Mark(NamedTuple):
    """How far an audit came, in which table."""

    table_id: str = ""
    batch: int = 0
    head: Position = Position(0, 0)


class AuditData:
    """The data of one audit, from the version of the table that is newest when this is made."""

    def __init__(self, database: DuckDBPyConnection, table: EventTable, folder: Folder) -> None:
        self._database = database
        self._table = table
        self._folder = folder
        checkpoint = table.refresh()
        self._ledger: Ledger = checkpoint.ledger
        self.end = Mark(str(table.stored.delta.metadata().id), checkpoint.batch, self._ledger.head)
        self.start = Mark()
        self.events = 0

    def gather(self, standbys: Mapping[str, Position], *, full: bool) -> dict[str, pd.DataFrame]:
        table, database, floor = self._table, self._database, self._table.floor.position
        self.start = Mark() if full else self._recall(floor)
        if self.start == Mark():
            load(database, "carried", arrow_schema(lifetimes.KEYS), [])
        new = f"batch > {self.start.batch:d}"
        lifetimes.load_keys(database, "new", table, f"{_HISTORY} and {new}")
        # A whole seed replaces all before it, with its faults.
        ((seeded,),) = database.execute(
            "select max(epoch) from new where kind = 'seeded'"
        ).fetchall()
        first_epoch = seeded or 0
        database.execute(f"""
            delete from carried where epoch < {first_epoch};
            delete from new where epoch < {first_epoch};
            insert into carried from new where {PLACE} <= {floor.place};
            create view arrived as from new where {PLACE} > {floor.place};
        """)
        self._load_spans(max(self.start.head, floor, Position(first_epoch, 0)))
        self._load_progress(new)
        database.execute(_SQL.format(place=PLACE, floor=floor.place))
        for name, applied in standbys.items():  # a stuck standby has no row of progress yet
            epoch_range = next_range(self._ledger, name, applied)
            if oldest := epoch_range and table.time_of(
                Position(epoch_range.epoch, epoch_range.after + 1)
            ):
                database.execute("insert into lag values (null, ?, ?)", [name, age_of(oldest)])
        ((self.events,),) = database.execute("select count(*) from arrived").fetchall()
        return {name: database.table(name).df() for name in ("events", "lag")}

    def depths(self, at: Position, on_broker: Mapping[str, int]) -> pd.DataFrame:
        """Queues only: a store may count a topic's message that no subscription holds."""
        self._settle(at)
        counted = self._database.execute("select destination, count(*) from living group by all")
        pending = dict(counted.fetchall())
        queues = sorted(name for name in {*pending, *on_broker} if name.startswith("queue://"))
        rows = [(name, pending.get(name, 0), on_broker.get(name, 0)) for name in queues]
        return pd.DataFrame(rows, columns=["destination", "pending", "on_broker"])

    def remember(self) -> None:
        """Store where this audit ended, unless in a seed: its first rows would pass for all."""
        if self._ledger.epoch.is_seeding:
            return
        cut, columns = self._ledger.cut, quoted(lifetimes.KEYS)
        self._settle(cut)
        mark = json.dumps([self.end.table_id, self.end.batch, str(self.end.head)])
        with tempfile.TemporaryDirectory(prefix="mqtwin-") as scratch:
            path = Path(scratch, "memory.parquet")
            self._database.execute(
                f"""copy (
                    select {columns} from ({lifetimes.NEEDED})
                    union all select {columns} from known where {PLACE} > {cut.place}
                ) to $path (format parquet, kv_metadata {{mark: '{mark}'}})""",
                {"path": str(path)},
            )
            self._folder.upload(path, _MEMORY)

    def _settle(self, at: Position) -> None:
        self._database.execute(
            "create or replace view known as from carried union all from arrived"
        )
        lifetimes.settle(
            self._database, f"from known where {lifetimes.within(self._ledger, 0, at)}"
        )

    def _recall(self, floor: Position) -> Mark:
        """Where the last audit ended, with its keys as `carried`. An empty mark starts afresh."""
        if Path(_MEMORY).name not in self._folder.listing("audit"):
            return Mark()
        with tempfile.TemporaryDirectory(prefix="mqtwin-") as scratch:
            path = Path(scratch, "memory.parquet")
            self._folder.download(_MEMORY, path)
            try:
                table_id, batch, head = json.loads(pq.read_metadata(path).metadata[b"mark"])
            except (pa.ArrowException, KeyError, TypeError, ValueError):
                return Mark()
            mark = Mark(table_id, batch, Position.parse(head))
            stored = self._table.checkpoint_where(f"batch = {batch:d}")
            is_there = stored is not None and stored.ledger.head == mark.head
            if table_id != self.end.table_id or mark.head < floor or not is_there:
                log.debug("auditing in full: the table no longer fits the mark %s", mark.head)
                return Mark()
            self._database.read_parquet(str(path)).create("carried")
        return mark

    def _load_spans(self, start: Position) -> None:
        self._database.execute(
            "create table spans (epoch bigint, low bigint, high bigint, effect bigint)"
        )
        for epoch in self._ledger.epochs:
            if epoch.number >= start.epoch:
                low = start.sequence if epoch.number == start.epoch else 0
                effect = epoch.head if epoch is self._ledger.epoch else epoch.cut
                values = [epoch.number, low, epoch.head, effect]
                self._database.execute("insert into spans values (?, ?, ?, ?)", values)

    def _load_progress(self, new: str) -> None:
        load_arrivals(self._database, self._table, self._ledger, new)
        self._database.execute(
            "create view batches as select batch, time from aside where kind = 'batch'"
        )
        ledgers = self._table.read(["note"], f"{tables.VIEWS['batches']} and {new}")
        load(self._database, "cuts", _CUTS, map(_cuts_of, ledgers))


def _cuts_of(ledgers: pa.RecordBatch) -> pa.RecordBatch:
    """One ledger at a time: DuckDB would parse thousands at once, and run out of memory."""
    newest = (each for note in ledgers["note"] for each in json.loads(note.as_py())["epochs"][-1:])
    cuts = [{"epoch": epoch["number"], "sequence": epoch["cut"]} for epoch in newest]
    return pa.RecordBatch.from_pylist(cuts, _CUTS)
