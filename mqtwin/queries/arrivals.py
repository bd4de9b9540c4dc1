"""When each site reached each position, for the lag in `audit` and in the notebooks."""

from duckdb import DuckDBPyConnection

from mqtwin.connectors.delta.event_table import EventTable
from mqtwin.connectors.delta.table import arrow_schema
from mqtwin.connectors.scratch import load
from mqtwin.protocol.ledger import Ledger
from mqtwin.schemas.positions import PLACE

_ASIDE = ("kind", "batch", "epoch", "sequence", "time", "note")
_WITHOUT_LEDGERS = (
    "kind, batch, epoch, sequence, time, case when kind = 'applied' then note end as note"
)


def load_arrivals(
    database: DuckDBPyConnection, table: EventTable, ledger: Ledger, condition: str
) -> None:
    """Load the batches and arrivals that meet a condition as `aside`, and make the view `applied`.

    Also make `leaders`: each epoch's primary.
    A site has no lag in an epoch of which it is the primary. When that epoch begins, the site
    counts as having reached every earlier position.
    """
    wanted = f"fate = 'aside' and kind in ('batch', 'applied') and {condition}"
    schema, found = arrow_schema(_ASIDE), table.scan(_WITHOUT_LEDGERS, wanted)
    load(database, "aside", schema, (batch.cast(schema) for batch in found))
    database.execute("create table leaders (epoch bigint, site text, began bigint)")
    rows = [(epoch.number, epoch.site, epoch.began) for epoch in ledger.epochs]
    database.executemany("insert into leaders values (?, ?, ?)", rows)
    database.execute(f"""
        create view applied as select site, {PLACE} as place, min(time) as time from (
            select note as site, epoch, sequence, time from aside where kind = 'applied'
            union all
            select site, epoch, 0, began from leaders where began > 0
        ) group by all
    """)
