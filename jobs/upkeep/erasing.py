"""Takes the bodies of consumed messages out of the history. Their rows stay, with a null body.

A body goes only if its message had ended at a position that every site has passed. So no standby
and no rejoin needs it again.

Compact can read records from Kafka again, to heal the table. So each erasure by name is stored in
`GROUP/erasures`, and maintenance repeats it until Kafka no longer has those records.
"""

import json
import uuid
from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc
from duckdb import DuckDBPyConnection

from mqtwin.connectors.delta.event_table import EventTable, places_of
from mqtwin.connectors.delta.storage import Folder
from mqtwin.connectors.delta.table_files import TableFiles
from mqtwin.connectors.kafka.kafka_log import KafkaLog
from mqtwin.connectors.scratch import scratch_database
from mqtwin.jobs.upkeep.trimming import doomed_in
from mqtwin.queries import lifetimes
from mqtwin.runtime.logs import log
from mqtwin.schemas import tables
from mqtwin.schemas.control import HOLDING_MESSAGES
from mqtwin.schemas.errors import IntegrityError
from mqtwin.schemas.positions import PLACE, Position
from mqtwin.schemas.settings import Settings
from mqtwin.schemas.tables import Rewrite

HAS_BODY = "kind in ('add', 'update') and body is not null"
_ERASURES = "erasures"


@dataclass(frozen=True)
class Erasure:
    keys: list[str]
    """The keys of the messages."""
    until: str
    """The position by which they had ended."""
    log_offset: int
    """The last of Kafka's records that may have one of their bodies."""

    def store(self, folder: Folder) -> None:
        folder.write(f"{_ERASURES}/{uuid.uuid4().hex}.json", json.dumps(asdict(self)).encode())


def having(keys: Collection[str]) -> str:
    """The condition for some messages' events."""
    return f'"key" in ({", ".join(map(tables.text, keys))})' if keys else "false"


def rows_of(keys: Collection[str]) -> str:
    """The condition for some messages' events, and for the internal records that may copy them.

    A scheduled, prepared or retained message lies inside such a record, where no query can find it.
    """
    return f"{having(keys)} or destination in ({', '.join(map(tables.text, HOLDING_MESSAGES))})"


def passed_by_all(table: EventTable, needs: Mapping[str, Position]) -> tuple[Position, str | None]:
    """The position that every site has passed, and the site that has come no further.

    A site that is behind the floor needs only the newest seed, if the history has one for it.
    """
    ledger, floor = table.refresh().ledger, table.floor.position
    passed: list[tuple[Position, str | None]] = [(ledger.cut, None)]
    for site, position in needs.items():
        if position >= floor:
            passed.append((position, site))
        elif ledger.newest_seed > floor.epoch:
            passed.append((Position(ledger.newest_seed, 0), site))
    return min(passed, key=lambda each: each[0])


def settle_at(
    database: DuckDBPyConnection, table: EventTable, position: Position, rows: str
) -> bool:
    """Make `living` for the messages that meet a condition. False inside a seed."""
    lineage = lifetimes.lineage(table, table.refresh().ledger, position)
    if lineage is None:
        return False
    lifetimes.load_keys(database, "known", table, f"{lineage} and (\"key\" = '' or {rows})")
    lifetimes.settle(database, "from known")
    return True


def erase_ended(table: EventTable, files: TableFiles, position: Position, rows: str) -> int:
    """Erase the messages that meet a condition and had ended at a position. Returns the bodies."""
    stored = f"{tables.VIEWS['history']} and {tables.up_to(position)} and ({rows}) and {HAS_BODY}"
    with scratch_database() as database:
        if not settle_at(database, table, position, rows):
            log.debug("group %s: nothing is erased inside the seed at %s", table.group, position)
            return 0
        lifetimes.load_keys(database, "stored", table, stored)
        database.execute(f"""
            create table doomed as select fate, batch, piece, {PLACE} as place
            from stored left join living using (destination, key)
            where born is null or {PLACE} < born
        """)
        old, new = [], []
        for file in (each for each in table.stored.files() if each.may_hold(table.group)):
            places = doomed_in(database, file)
            if len(places):
                log.debug("group %s: rewriting %s without some bodies", table.group, file.path)
                old.append(file)
                new += files.rewrite([file], partial(_emptied, table.group, places))
        ((count,),) = database.execute("select count(*) from doomed where piece = 0").fetchall()
    if old:
        if position.epoch > table.erased_epoch:
            files.set_erased_epoch(table.group, position.epoch)
        files.swap(old, new, Rewrite.ERASE)
    return int(count)


def _emptied(group: str, places: pa.Array, rows: pa.RecordBatch) -> pa.RecordBatch:
    is_doomed = pc.and_(pc.equal(rows[tables.GROUP], group), pc.is_in(places_of(rows), places))
    index = rows.schema.get_field_index("body")
    return rows.set_column(
        index, rows.schema.field(index), pc.if_else(is_doomed, None, rows[index])
    )


def is_in_flight(files: TableFiles, group: str, position: Position, rows: str) -> bool:
    """Whether a file that cannot be deleted yet has a body of such a message, up to a position."""
    bodies = f"{tables.GROUP} = {tables.text(group)} and {HAS_BODY} and {tables.up_to(position)}"
    query = f"select 1 from in_flight where {bodies} and ({rows}) limit 1"
    with scratch_database() as database:
        return any(
            database.register("in_flight", batch).execute(query).fetchall()
            for batch in files.rows_in_flight()
        )


def erase_consumed(table: EventTable, files: TableFiles, needs: Mapping[str, Position]) -> int:
    """For `keep_bodies: false`: erase every message that had ended where all sites are now."""
    last = lifetimes.last_commit(table, tables.up_to(passed_by_all(table, needs)[0]))
    if last is None:
        return 0
    oldest = table.first(
        f"select min(batch) as batch from events where {tables.VIEWS['history']} and {HAS_BODY}"
    )
    if oldest is None or oldest["batch"] is None:
        return 0
    held = f'select "key" from events where {tables.VIEWS["history"]} and {HAS_BODY}'
    rows = f'(batch >= {oldest["batch"]:d} and "key" in ({held}))'
    return erase_ended(table, files, last.position, rows)


def repeat_erasures(settings: Settings, table: EventTable, files: TableFiles) -> None:
    """Finish the erasures that were interrupted or undone, and forget those that cannot be."""
    folder = Folder(settings, table.group)
    names = [f"{_ERASURES}/{name}" for name in folder.listing(_ERASURES) if name.endswith(".json")]
    if not names:
        return
    erasures = {name: _read(folder, name) for name in names}
    with KafkaLog(settings, table.group) as kafka:
        oldest_offset = kafka.extent().low
    keys = {key for erasure in erasures.values() for key in erasure.keys}
    until = max(Position.parse(erasure.until) for erasure in erasures.values())
    if table.refresh().ledger.cut < until:
        return
    if erase_ended(table, files, until, rows_of(keys)):
        files.delete_replaced()
    for name, erasure in erasures.items():
        if erasure.log_offset < oldest_offset:
            folder.delete(name)


def _read(folder: Folder, name: str) -> Erasure:
    try:
        return Erasure(**json.loads(folder.read(name) or b""))
    except (ValueError, TypeError) as damage:
        raise IntegrityError(
            f"{folder.location}/{name} is damaged", next_step="delete it, and repeat that erasure"
        ) from damage
