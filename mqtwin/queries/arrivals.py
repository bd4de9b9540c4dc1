"""When each site reached each position, for the lag in `audit` and in the notebooks."""

from duckdb import DuckDBPyConnection

from mqtwin.protocol.ledger import Ledger
from mqtwin.schemas.positions import PLACE


def load_arrivals(database: DuckDBPyConnection, ledger: Ledger) -> None:
    """From the table `aside`, make the view `applied`. Also make `leaders`: each epoch's primary.

    A site has no lag in an epoch of which it is the primary. When that epoch begins, the site
    counts as having reached every earlier position.
    """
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
