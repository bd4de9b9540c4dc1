"""When each site had each position, for the lag in `audit` and in the notebooks."""

from duckdb import DuckDBPyConnection

from mqtwin.protocol.ledger import Ledger
from mqtwin.schemas.positions import PLACE


def load_arrivals(database: DuckDBPyConnection, ledger: Ledger) -> None:
    """From the table `notes`, make `applied`, and `leaders`, which has each epoch's primary.

    A site has no lag in an epoch that it leads, and has all before that epoch as it begins.
    """
    database.execute("create table leaders (epoch bigint, site text, began bigint)")
    rows = [(epoch.number, epoch.site, epoch.began) for epoch in ledger.epochs]
    database.executemany("insert into leaders values (?, ?, ?)", rows)
    database.execute(f"""
        create view applied as select site, {PLACE} as place, min(time) as time from (
            select note as site, epoch, sequence, time from notes where kind = 'applied'
            union all
            select site, epoch, 0, began from leaders where began > 0
        ) group by all
    """)
