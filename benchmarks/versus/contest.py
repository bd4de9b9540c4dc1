"""mqtwin beside Artemis mirroring, a network bridge, and both brokers alone.

All are warmed up first. In each round the systems take turns at every row, in the reverse order of
the round before.
"""

import contextlib
import sys
from collections.abc import Callable, Mapping
from pathlib import Path

from benchmarks.figures import Samples
from benchmarks.versus import chart, delays, rows
from benchmarks.versus.artemis import sync_seconds
from benchmarks.versus.chart import FOLLOWING
from benchmarks.versus.contenders import Alone, Field, Mirror, Twin, field, mirrored
from benchmarks.versus.rows import Figures
from tests.rig.clients import Jms
from tests.rig.distant import distant_kafka
from tests.rig.pair import Pair
from tests.rig.proxy import Proxy

ROUNDS = 2
MESSAGES = 200_000
BRIDGED_MESSAGES = 8000
LONG_MESSAGES = 1_000_000
ORDERS = 8000
CHART = Path("build", "artemis.png")


def measure(pair: Pair, jms: Jms) -> dict[str, object]:
    samples = Samples()
    synchronous = {"destinations": f"{rows.SYNCHRONOUS}.>"}
    with field(pair, jms) as systems, pair.configured(synchronous=synchronous):
        _warm_up(systems)
        for number in range(ROUNDS):
            _round(systems, samples, backwards=number % 2 == 0)
        _count_bytes(systems.mqtwin, samples)
        for system in (systems.mirror, systems.synchronous_mirror, systems.mqtwin):
            rows.check_content(system, consumed=400)
        rows.check_content(systems.bridge, consumed=0)
    report = samples.report()
    chart.draw(report, CHART)
    sync_ms = round(sync_seconds(pair.layout.folder) * 1000, 3)
    return {"sync_ms": sync_ms, "chart": str(CHART), **report}


def measure_long_catch_up(pair: Pair, jms: Jms) -> dict[str, object]:
    with mirrored(jms, pair.layout.folder / "mirror") as mirror:
        systems: dict[str, Twin | Mirror] = {"mqtwin": Twin(jms, pair), "Artemis": mirror}
        seconds = {}
        for name, system in systems.items():
            rows.warm_up(system)
            seconds[name] = round(rows.catch_up(system, LONG_MESSAGES), 1)
    return {"seconds": seconds, "ratio": round(seconds["Artemis"] / seconds["mqtwin"], 1)}


def measure_until_standby(pair: Pair, jms: Jms) -> dict[str, object]:
    """Sends that return when the standby has stored them, as those to a synchronous mirror do."""
    samples, twin = Samples(), Twin(jms, pair)

    def until(where: str, *, pauses_spark: bool = False) -> Figures:
        with pair.configured(synchronous={"destinations": f"{rows.SYNCHRONOUS}.>", "until": where}):
            pair.wait()
            during = twin.spark_paused if pauses_spark else contextlib.nullcontext
            return rows.synchronous_rates(twin, during)

    with mirrored(jms, pair.layout.folder / "synchronous", sync=True) as mirror:
        turns: dict[str, Callable[[], Figures]] = {
            "until standby": lambda: until("standby"),
            "until standby, Spark paused": lambda: until("standby", pauses_spark=True),
            "until log": lambda: until("log"),
            "Artemis": lambda: rows.synchronous_rates(mirror),
        }
        rows.warm_up(twin)
        for name in ("Artemis", "until standby") * 3:
            turns[name]()
        for number in range(ROUNDS + 1):
            taken = {name: turns[name]() for name in (turns if number % 2 else reversed(turns))}
            for name, rates in taken.items():
                samples.add(name, rates, "")
                samples.add(name, {k: v / taken["Artemis"][k] for k, v in rates.items()}, "ratio: ")
        rows.check_content(mirror, consumed=400)
    return dict(samples.report())


def _warm_up(systems: Field) -> None:
    """On both cores, where compiling is quickest. Artemis needs several hundred thousand."""
    for system in (systems.stock, systems.artemis, systems.mirror, systems.mqtwin):
        for _ in range(2):
            rows.warm_up(system)
    for system in (systems.artemis, systems.mirror):
        rows.sustained(system, MESSAGES)
    for _ in range(3):
        rows.synchronous_rates(systems.synchronous_mirror)
    rows.sustained(systems.bridge, BRIDGED_MESSAGES)
    delays.of_twin(systems.mqtwin)


def _round(systems: Field, samples: Samples, backwards: bool) -> None:
    def take(row: str, turns: Mapping[str, Callable[[], Figures]]) -> dict[str, Figures]:
        taken = {}
        for name in reversed(list(turns)) if backwards else turns:
            taken[name] = turns[name]()
            samples.add(name, taken[name], f"{row}: ")
            print(row, name, {k: round(v, 1) for k, v in taken[name].items()}, file=sys.stderr)
        return taken

    def sustained(system: Alone, count: int = MESSAGES) -> Callable[[], Figures]:
        return lambda: {"per second": rows.sustained(system, count)}

    def following_log(row: Callable[[], Figures]) -> Callable[[], Figures]:
        def run() -> Figures:
            with twin.following_log():
                return row()

        return run

    twin, mirror = systems.mqtwin, systems.mirror
    rates = take(
        "primary",
        {
            "ActiveMQ alone": lambda: rows.primary_rates(systems.stock),
            "mqtwin": lambda: rows.primary_rates(twin),
            "Artemis alone": lambda: rows.primary_rates(systems.artemis),
            "Artemis": lambda: rows.primary_rates(mirror),
        },
    )
    for name, alone in (("mqtwin", "ActiveMQ alone"), ("Artemis", "Artemis alone")):
        samples.add(name, {k: v / rates[alone][k] for k, v in rates[name].items()}, "share: ")
    take(
        "catch-up",
        {
            "mqtwin": lambda: {"seconds": rows.catch_up(twin, MESSAGES)},
            "Artemis": lambda: {"seconds": rows.catch_up(mirror, MESSAGES)},
        },
    )
    take(
        "sustained",
        {
            "mqtwin": sustained(twin),
            FOLLOWING: following_log(sustained(twin)),
            "Artemis": sustained(mirror),
            "bridge": sustained(systems.bridge, BRIDGED_MESSAGES),
        },
    )
    take(
        "synchronous",
        {
            "mqtwin": lambda: rows.synchronous_rates(twin),
            "mqtwin, Spark paused": lambda: rows.synchronous_rates(twin, twin.spark_paused),
            "Artemis": lambda: rows.synchronous_rates(systems.synchronous_mirror),
        },
    )
    take(
        "delay",
        {
            "mqtwin": lambda: delays.of_twin(twin),
            FOLLOWING: following_log(lambda: delays.of_twin(twin)),
            "Artemis": lambda: delays.of_mirror(mirror),
        },
    )


def _count_bytes(twin: Twin, samples: Samples) -> None:
    """On the link out of the primary's region, in both directions."""
    with contextlib.ExitStack() as stack:
        links = {"mqtwin": stack.enter_context(distant_kafka(twin.pair))}

        def through(address: str) -> str:
            links["Artemis"] = stack.enter_context(Proxy(address))
            return str(links["Artemis"].address)

        folder = twin.pair.layout.folder / "counted"
        mirror = stack.enter_context(mirrored(twin.jms, folder, through=through))
        for _ in range(ROUNDS):
            for name, system in (("mqtwin", twin), ("Artemis", mirror)):
                for kind, batch, count in (("transactions", 100, ORDERS), ("single", 0, 2000)):
                    before = links[name].bytes_passed
                    rows.sustained(system, count, batch=batch, json=True)
                    each = (links[name].bytes_passed - before) / count
                    samples.add(name, {kind: each}, "bytes: ")
