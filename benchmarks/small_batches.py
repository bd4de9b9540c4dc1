"""The time of a batch, the table's files and compact's memory over 5,000 tiny micro-batches.

The trigger is 0, so batches follow each other at once. Maintenance runs as often, counted in
batches, as it does by default.
"""

import time

import yaml

from benchmarks.load import batch_totals
from benchmarks.peaks import total
from tests.rig.clients import Jms
from tests.rig.jvm import jvms, live_bytes
from tests.rig.pair import Pair

BATCHES = 5000
STRETCHES = 5
MAINTAIN = {"every": "1m", "keep_files": "0s"}


def measure(pair: Pair, jms: Jms) -> dict[str, object]:
    values = yaml.safe_load(pair.layout.settings_file.read_text())
    values["compact"]["trigger"] = "0s"
    pair.layout.settings_file.write_text(yaml.safe_dump(values | {"maintain": MAINTAIN}))
    pair.kill("compact")
    pair.start("compact")
    jms.send(pair.url(), "tiny", 1)
    pair.wait()
    stretches = [_stretch(pair, jms) for _ in range(STRETCHES)]
    if pair.depths(pair.standby)["queue://tiny"] != pair.depths(pair.primary)["queue://tiny"]:
        raise AssertionError("the standby differs")
    figures = {name: [each[name] for each in stretches] for name in stretches[0]}
    # The first stretch is the JVM's warm-up.
    return {**figures, "ratio": {name: round(v[-1] / v[1], 2) for name, v in figures.items()}}


def _stretch(pair: Pair, jms: Jms) -> dict[str, int]:
    count, seconds = batch_totals(pair)
    table, files, memory, deadline = pair.table(), 0, 0, time.monotonic() + 1800
    with jms.connect(pair.url()) as client:
        while (now := batch_totals(pair))[0] < count + BATCHES / STRETCHES:
            if time.monotonic() > deadline:
                raise TimeoutError("compact has stopped")
            client.call("send", destination="tiny", count=40, rate=20, size=50, detail="none")
            table.refresh()
            files = max(files, len(table.version.file_uris()))
            resident = total(pair.process("compact"), lambda each: each.memory_info().rss)
            memory = max(memory, resident >> 20)
    batch_ms = round((now[1] - seconds) / (now[0] - count) * 1000)
    pair.wait()
    driver = next(jvms(pair.process("compact")))
    return {
        "batch_ms": batch_ms,
        "most_files": files,
        "peak_mebibytes": memory,
        "live_heap_mebibytes": live_bytes(driver.pid) >> 20,
    }
