"""A primary on a database, against a stock broker on the same server. TEST_DATABASES names it."""

import tempfile
from pathlib import Path

from benchmarks.figures import Samples
from benchmarks.load import traffic
from benchmarks.versus.rows import new_queue
from tests.rig.clients import Jms
from tests.rig.jvm import live_bytes
from tests.rig.pair import Pair
from tests.rig.stock import Broker, without_plugin

WARM_UPS = 2
ROUNDS = 3
LOADS = {
    "1 producer": (4000, 1, 0),
    "8 producers": (12_000, 8, 0),
    "transactions": (16_000, 8, 100),
}
"""Messages, clients, and messages in a transaction."""
BACKLOGS = (100_000, 1_000_000)
_OWN_TABLES = '<statements><statements tablePrefix="STOCK_"/></statements></jdbcPersistenceAdapter>'


def measure(pair: Pair, jms: Jms) -> dict[str, object]:
    """Messages a second. The jobs are paused meanwhile, as they would have their own processors."""

    def rates(url: str) -> dict[str, float]:
        queue, found = new_queue(), {}
        for name, (count, clients, batch) in LOADS.items():
            found[name] = count / traffic(jms, url, "send", queue, count, clients, batch=batch)
        sent = sum(count for count, _, _ in LOADS.values())
        return found | {"1 consumer": sent / traffic(jms, url, "receive", queue, sent, 1, batch=0)}

    def on_own_tables(xml: str) -> str:
        return without_plugin(xml).replace("</jdbcPersistenceAdapter>", _OWN_TABLES)

    samples, database = Samples(), pair.layout.database_of(pair.primary)
    with (
        tempfile.TemporaryDirectory() as scratch,
        Broker(Path(scratch, "stock"), on_own_tables, database=database).running() as stock,
    ):
        for number in range(WARM_UPS + ROUNDS):
            with pair.suspended("capture"), pair.suspended("compact"), pair.suspended("replay"):
                alone, twin = rates(stock.url), rates(pair.url())
            pair.wait(600)
            if number >= WARM_UPS:
                samples.add("stock", alone)
                samples.add("mqtwin", twin)
                samples.add("ratio", {name: twin[name] / alone[name] for name in alone})
    return dict(samples.report())


def measure_memory(pair: Pair, jms: Jms) -> dict[str, object]:
    """Each broker's live heap in MiB. The primary restarts first, which empties its cache."""
    report: dict[str, object] = {}
    held = 0
    for backlog in BACKLOGS:
        while held < backlog:
            traffic(jms, pair.url(), "send", "pending", BACKLOGS[0])
            held += BACKLOGS[0]
        pair.wait(3600)
        pair.kill(pair.primary)
        pair.start(pair.primary)
        sites = {"primary": pair.primary, "standby": pair.standby}
        report[f"{backlog} pending"] = {
            role: round(live_bytes(pair.process(site).leader().pid) / 2**20, 1)
            for role, site in sites.items()
        }
    return report
