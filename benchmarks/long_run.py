"""Whether all levels off under steady traffic, on a compressed clock, with only the three jobs.

The trigger is 0, so batches follow each other at once, and each retention is a minute or two.
"""

import json
import os
import sys
import time
import uuid
from collections.abc import Iterator
from pathlib import Path

import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import yaml
from deltalake import DeltaTable

from benchmarks.load import batch_totals
from mqtwin.connectors.delta.table import Table
from mqtwin.schemas.records import now_ms
from tests.rig.clients import Jms
from tests.rig.jvm import committed_bytes, jvms, live_bytes
from tests.rig.pair import Pair

BATCHES = 20_000
STRETCHES = 10
MAINTAIN = {"every": "30s", "keep_files": "30s", "keep_log": "1m", "keep_history": "2m"}
MONTH_OF_COMMITS = 30 * 86400
TOMBSTONES = 1_500_000
"""Delta's default keeps a week of them."""


def measure(pair: Pair, jms: Jms) -> dict[str, object]:
    """Each figure is the peak of a stretch. The ratio is of the last two to two early ones."""
    _restart_compact(pair, MAINTAIN)
    jms.subscribe(pair.url(), "topic://news", "slow")
    jms.send(pair.url(), "topic://news", 5)  # so that the subscription is never empty
    jms.send(pair.url(), "stuck", 1)
    pair.wait()
    stretches = []
    for _ in range(STRETCHES):
        stretches.append(_stretch(pair, jms, BATCHES // STRETCHES, backlog=150))
        print(json.dumps(stretches[-1]), file=sys.stderr, flush=True)
    if pair.cli("verify").returncode:
        raise AssertionError("a standby differs")
    figures = {name: [each[name] for each in stretches] for name in stretches[0]}
    ratios = {name: round(max(v[-2:]) / max(v[1:3]), 2) for name, v in figures.items()}
    return {**figures, "ratio": ratios}


def measure_aged_table(pair: Pair, jms: Jms) -> dict[str, object]:
    """On a table as a month of one commit a second leaves it with Delta's own retention."""
    _restart_compact(pair, {})
    _stretch(pair, jms, 300)
    young = _stretch(pair, jms, 300)
    pair.kill("compact", "replay")
    _age(Path(Table(pair.settings).location))
    started = time.monotonic()
    _start_tracked(pair, "compact", "replay")
    jms.send(pair.url(), "stuck", 1)
    pair.wait(600)
    seconds = round(time.monotonic() - started, 1)
    _stretch(pair, jms, 300)
    aged = _stretch(pair, jms, 300)
    ratio = round(aged["batch_ms"] / young["batch_ms"], 2)
    return {"young": young, "aged": aged, "first_batch_seconds": seconds, "ratio": ratio}


def _restart_compact(pair: Pair, maintain: dict[str, str]) -> None:
    values = yaml.safe_load(pair.layout.settings_file.read_text())
    values["compact"]["trigger"] = "0s"
    pair.layout.settings_file.write_text(yaml.safe_dump(values | {"maintain": maintain}))
    pair.kill("compact")
    _start_tracked(pair, "compact")


def _start_tracked(pair: Pair, *parts: str) -> None:
    """So that compact's JVM can say what its memory is for."""
    os.environ["SPARK_SUBMIT_OPTS"] = "-XX:NativeMemoryTracking=summary"
    pair.start(*parts)
    del os.environ["SPARK_SUBMIT_OPTS"]


def _stretch(pair: Pair, jms: Jms, batches: int, backlog: int = 15) -> dict[str, int]:
    """Sends 15 messages a second. A subscriber takes them whenever `backlog` wait."""
    count, seconds = batch_totals(pair)
    peaks: dict[str, int] = {}
    deadline = time.monotonic() + 1800
    news = {"destination": "topic://news", "count": backlog, "detail": "none"}
    jms.subscribe(pair.url(), "topic://news", "slow")
    with jms.connect(pair.url()) as writer, jms.connect(pair.url(), client_id="slow") as reader:
        while (now := batch_totals(pair))[0] < count + batches:
            if time.monotonic() > deadline:
                raise TimeoutError("compact has stopped")
            passing = f"passing.{uuid.uuid4().hex}"
            writer.call("send", destination=passing, count=1, detail="none")
            for _ in range(max(1, 75 // backlog)):
                writer.call("send", size=12_000, rate=15, **news)
                reader.call("receive", subscription="slow", **news)
            writer.call("delete", destination=passing)
            peaks |= {name: max(value, peaks.get(name, 0)) for name, value in _figures(pair)}
    driver = next(jvms(pair.process("compact")))
    committed = committed_bytes(driver.pid)
    return {
        "batch_ms": round((now[1] - seconds) / (now[0] - count) * 1000),
        **peaks,
        "compact_live_heap_mib": live_bytes(driver.pid) >> 20,
        "compact_heap_mib": committed.pop("Java Heap") >> 20,
        "compact_compiled_code_mib": committed.pop("Code") >> 20,
        "compact_classes_mib": (committed.pop("Metaspace") + committed.pop("Class")) >> 20,
        "compact_other_native_mib": sum(committed.values()) >> 20,
    }


def _figures(pair: Pair) -> Iterator[tuple[str, int]]:
    table = Path(Table(pair.settings).location)
    yield "data_files", sum(1 for _ in table.glob("fate=*/*"))
    yield "log_files", sum(1 for _ in table.glob("_delta_log/*"))
    pointer = table / "_delta_log" / "_last_checkpoint"
    yield "state_rows", json.loads(pointer.read_text())["size"] if pointer.exists() else 0
    yield "storage_mib", _size_of(table.parent) >> 20
    with pair.log() as log:
        extent = log.extent()
    yield "kafka_records", extent.high - extent.low
    for site in (pair.primary, pair.standby):
        yield f"{site}_disk_mib", _size_of(pair.store_of(site)) >> 20
    for part in (pair.primary, pair.standby, "kafka", "capture", "compact", "replay"):
        yield f"{part}_mib", pair.process(part).leader().memory_info().rss >> 20
    driver: psutil.Process = next(jvms(pair.process("compact")))
    yield "compact_jvm_mib", driver.memory_info().rss >> 20


def _size_of(folder: Path) -> int:
    total = 0
    for path in folder.rglob("*"):
        try:
            total += path.stat().st_size
        except FileNotFoundError:
            continue
    return total


def _age(table: Path) -> None:
    """Its newest checkpoint becomes that of a far later version, with a week's removed files."""
    version, log = DeltaTable(table), table / "_delta_log"
    week = {"delta.deletedFileRetentionDuration": "interval 7 days"}
    version.alter.set_table_properties(week)
    version = DeltaTable(table)
    version.create_checkpoint()
    state = pq.read_table(log / f"{version.version():020}.checkpoint.parquet")
    entry = (log / f"{version.version():020}.json").read_bytes()
    now, step = now_ms(), 7 * 86_400_000 // TOMBSTONES
    removes = [
        {
            "path": f"fate=kept/part-00000-{uuid.uuid4()}.c000.snappy.parquet",
            "deletionTimestamp": now - index * step,
            "dataChange": False,
        }
        for index in range(TOMBSTONES)
    ]
    columns = {name: pa.nulls(TOMBSTONES, state[name].type) for name in state.column_names}
    columns["remove"] = pa.array(removes, state["remove"].type)
    for each in log.iterdir():
        each.unlink()
    aged = pa.concat_tables([state, pa.table(columns, state.schema)])
    pq.write_table(aged, log / f"{MONTH_OF_COMMITS:020}.checkpoint.parquet")
    (log / f"{MONTH_OF_COMMITS:020}.json").write_bytes(entry)
    (log / "_last_checkpoint").write_text(
        json.dumps({"version": MONTH_OF_COMMITS, "size": len(aged)})
    )
