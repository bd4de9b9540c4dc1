"""A database for working sets of any size. Past a fixed amount of memory, it uses disk."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path

import duckdb

_MEMORY_LIMIT = "128MB"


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
