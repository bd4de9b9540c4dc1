"""One seed: clients work while something goes on, and then all that they saw is judged."""

import dataclasses
import json
import random
import sys
import time
import uuid

from mqtwin.sandbox.layout import SITES, SLAVE
from tests.campaign.checker import DONE, IN_DOUBT, Change, Record, check, check_roles, find_exposed
from tests.campaign.clients import Crowd
from tests.campaign.faults import Faults
from tests.campaign.watched import WatchedFaults
from tests.rig.jvm import dump_threads
from tests.rig.waiting import eventually


def run_seed(stage, jms, seed, meanwhile, *, is_steady=False):
    """`meanwhile` takes the faults. The seed fixes every choice, but not the timing."""
    pair, record, dice = stage.pair, Record(), random.Random(seed)
    listed = pair.layout.endpoints()["sites"]
    urls = {site: listed[site]["openwire"] for site in SITES}
    urls |= {
        site + SLAVE: own["slave"]["openwire"] for site, own in listed.items() if "slave" in own
    }
    crowd = Crowd(jms, urls, record, f"s{seed}-{uuid.uuid4().hex[:4]}", dice)
    faults = (WatchedFaults if stage.is_watched else Faults)(stage, record, dice)
    if is_steady:
        crowd.keep_up()
    crowd.subscribe()
    pair.wait()
    stuck, is_verified = None, False
    try:
        try:
            with crowd.working():
                eventually(crowd.progress())
                meanwhile(faults)
                has_progressed = crowd.progress()
                eventually(lambda: stage.revive() or has_progressed(), 180)
            faults.command("wait", "--timeout", "1m", interrupt=0)
            is_verified = pair.cli("verify").returncode == 0
            # What is left is taken from the copy, and not from the original.
            record.changes.append(Change(pair.standby, time.time()))
            faults.command("switchover", "--to", pair.standby, "--yes", interrupt=0)
            pair.swap()
        except AssertionError as failure:
            stuck = str(failure)
            print(stuck, file=sys.stderr)  # no site may be left to empty
            _dump_threads(stage)
        crowd.empty()
    finally:
        ledger = pair.layout.log_of(f"seed-{seed}").with_suffix(".json")
        ledger.write_text(json.dumps(dataclasses.asdict(record)))
    works = record.works
    return {
        "seed": seed,
        "faults": dict(faults.counts),
        "copies": sum(len(work.adds) for work in works if work.outcome == DONE),
        "commits": sum(work.outcome == DONE for work in works),
        "in_doubt": sum(work.outcome == IN_DOUBT for work in works),
        "exposed": len(find_exposed(record)),
        "parked": len(record.parked),
        "stuck": stuck,
        "verified": is_verified,
        "relayed": crowd.relayed,
        "found": check(record) | check_roles(record),
    }


def _dump_threads(stage):
    for part in stage.parts:
        dump_threads(stage.process(part))


def striking(count, only=()):
    """At least that many faults: any, or those named, in turn."""

    def meanwhile(faults):
        turn = 0
        while faults.counts.total() < count:
            faults.strike(only[turn % len(only)] if only else None)
            turn += 1

    return meanwhile


def is_sound(result):
    return result["verified"] and not result["stuck"] and not any(result["found"].values())
