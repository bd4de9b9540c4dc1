"""A temporary DuckDB database for working sets of any size. Past its memory limit it uses disk."""

import contextlib
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import duckdb
import pyarrow as pa

from mqtwin.connectors.delta.event_table import gathered
from mqtwin.schemas.errors import UnavailableError

_MEMORY_LIMIT = "128MB"
_LOAD_BYTES = 4 << 20


@contextlib.contextmanager
def scratch_failures() -> Iterator[None]:
    """Turns a failure of DuckDB, or of its temporary disk, into an error that may be retried."""
    try:
        yield
    except (duckdb.Error, pa.ArrowException, OSError) as failure:
        raise UnavailableError(
            f"the scratch database has failed ({' '.join(str(failure).split())[:300]})",
            next_step="check the space in the temporary folder, or name another in TMPDIR",
        ) from failure


@contextlib.contextmanager
def scratch_database() -> Iterator[duckdb.DuckDBPyConnection]:
    with (
        tempfile.TemporaryDirectory(prefix="mqtwin-") as folder,
        duckdb.connect(
            config={
                "memory_limit": _MEMORY_LIMIT,
                "threads": 1,
                "temp_directory": str(Path(folder, "spill")),
            }
        ) as database,
    ):
        yield database


def load(
    database: duckdb.DuckDBPyConnection,
    name: str,
    schema: pa.Schema,
    batches: Iterable[pa.RecordBatch],
) -> None:
    """Create or replace a table. `batches` is read on this thread, so its errors pass through."""
    database.register("arriving", schema.empty_table())
    database.execute(f"create or replace table {name} as from arriving")
    for rows in gathered(batches, _LOAD_BYTES):
        database.register("arriving", rows)
        database.execute(f"insert into {name} from arriving")
    database.unregister("arriving")
