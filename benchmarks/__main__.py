"""Runs the benchmarks, each on a new sandbox, and prints one JSON line for each."""

import argparse
import json
import tempfile
from pathlib import Path

from benchmarks import (
    catch_up,
    destinations,
    encryption,
    executors,
    fleet,
    growth,
    history,
    idle,
    jdbc,
    long_run,
    memory,
    rejoin,
    roles,
    seed,
    shapes,
    synchronous,
    unanswered,
)
from benchmarks.versus import contest, noisy
from mqtwin.sandbox.reaper import reaping
from mqtwin.sandbox.shape import Shape
from tests.rig.clients import Jms
from tests.rig.databases import DATABASES
from tests.rig.pair import Pair

AGAINST_ARTEMIS = {
    "artemis": contest.measure,
    "long-catch-up": contest.measure_long_catch_up,
    "until-standby": contest.measure_until_standby,
    "noisy": noisy.measure,
}
ON_A_DATABASE = {"jdbc": jdbc.measure, "jdbc-memory": jdbc.measure_memory}
BENCHMARKS = {
    **AGAINST_ARTEMIS,
    **ON_A_DATABASE,
    "bodies": growth.measure_bodies,
    "cores": executors.measure,
    "distance": growth.measure_distance,
    "encryption": encryption.measure,
    "idle": idle.measure,
    "catch-up": catch_up.measure,
    "memory": memory.measure,
    "seed": seed.measure,
    "destinations": destinations.measure,
    "journals": shapes.measure_journals,
    "standbys": shapes.measure_standbys,
    "groups": shapes.measure_groups,
    "fleet": fleet.measure,
    "roles": roles.measure,
    "rejoin": rejoin.measure,
    "synchronous": synchronous.measure,
    "unanswered": unanswered.measure,
    "history": history.measure,
    "long-run": long_run.measure,
    "aged-table": long_run.measure_aged_table,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(BENCHMARKS))
    names = parser.parse_args().names or list(BENCHMARKS)
    if unknown := set(names) - set(BENCHMARKS):
        parser.error(f"there is no benchmark {unknown.pop()!r}")
    jms = Jms("artemis") if AGAINST_ARTEMIS.keys() & names else Jms()
    for name in names:
        folder = Path(tempfile.mkdtemp(prefix="mqtwin-benchmark-"))
        with reaping(folder, temporary=True):
            pair = Pair(folder)
            pair.sandbox.up(shape=Shape(stores=DATABASES) if name in ON_A_DATABASE else None)
            print(json.dumps({"benchmark": name, **BENCHMARKS[name](pair, jms)}), flush=True)
    jms.close()


if __name__ == "__main__":
    main()
