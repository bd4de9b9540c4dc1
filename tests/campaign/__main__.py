"""Lets faults fall on a real pipeline while clients keep a ledger. Prints JSON for each seed."""

import argparse
import json
import shutil
import sys
import tempfile
from pathlib import Path

from mqtwin.sandbox.shape import Shape, stores_in
from mqtwin.schemas.settings import Follow
from mqtwin.schemas.versions import ActiveMq
from tests.campaign.faults import COMMANDS, LASTING, OF_A_FULL_STAGE, OF_DATABASES, OF_SLAVES
from tests.campaign.run import is_sound, run_seed, striking
from tests.campaign.soak import soaking
from tests.campaign.stage import full_stage
from tests.campaign.watched import TO_ANSWER, TO_SIT_OUT
from tests.rig.clients import Jms
from tests.rig.jvm import favour_short_lives


def parse():
    parser = argparse.ArgumentParser(prog="scripts/campaign", description=__doc__)
    add = parser.add_argument
    add("--seed", type=int, default=1, help="the first seed")
    add("--seeds", type=int, default=20, help="how many seeds")
    add("--faults", type=int, default=25, help="the least number of faults for each seed")
    kinds = [
        *LASTING,
        *OF_A_FULL_STAGE,
        *OF_DATABASES,
        *OF_SLAVES,
        *COMMANDS,
        *TO_SIT_OUT,
        *TO_ANSWER,
    ]
    add("--only", nargs="+", default=(), choices=kinds)
    add("--soak", type=float, metavar="MINUTES", help="one seed, with no fault but maintenance")
    add("--activemq", type=ActiveMq, choices=list(ActiveMq), default=Shape().activemq)
    add("--store", type=stores_in, default=Shape().stores, help="as for `sandbox up`")
    add("--slaves", action="store_true", help="a master and a slave at each site")
    add("--watcher", action="store_true", help="with automatic failover, and the relay")
    add("--follow", type=Follow, choices=list(Follow), help="what replay follows")
    add("--encrypt", action="store_true", help="with encrypted bodies")
    asked = parser.parse_args()
    if not asked.watcher and (needing := set(asked.only) & {*TO_SIT_OUT, *TO_ANSWER}):
        parser.error(f"the fault {needing.pop()} needs --watcher")
    return asked


def main():
    asked = parse()
    if not asked.soak:
        favour_short_lives()
    jms = Jms()
    folder = Path(tempfile.mkdtemp(prefix="mqtwin-campaign-"))
    seed, is_clean = asked.seed, False
    try:
        shape = Shape(asked.activemq, asked.store, asked.slaves)
        with full_stage(folder, shape, asked.watcher, asked.follow, asked.encrypt) as stage:
            for seed in range(asked.seed, asked.seed + (1 if asked.soak else asked.seeds)):
                watched = {}
                meanwhile = striking(asked.faults, asked.only)
                if asked.soak:
                    meanwhile = soaking(stage, asked.soak * 60, watched)
                result = run_seed(stage, jms, seed, meanwhile, is_steady=bool(asked.soak))
                counts = {kind: len(copies) for kind, copies in result["found"].items()}
                print(json.dumps({**result, "found": counts, "watched": watched}), flush=True)
                if not is_sound(result):
                    for kind, copies in result["found"].items():
                        for place, message in copies[:5]:
                            print(f"{kind}: {message} at {place}", file=sys.stderr)
                    return 1
        is_clean = True
        shutil.rmtree(folder)
        return 0
    finally:
        jms.close()
        if not is_clean:
            print(f"seed {seed} failed; its logs and stores are in {folder}", file=sys.stderr)


if __name__ == "__main__":
    sys.exit(main())
