"""Runs ActiveMQ's own tests on a stock broker and on a primary, and reports what differs."""

import argparse
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

from mqtwin.connectors.jvm.jars import cache_folder
from mqtwin.schemas.errors import MqtwinError
from mqtwin.schemas.versions import ActiveMq
from tests.rig.databases import DATABASES
from tests.upstream.comparison import compare
from tests.upstream.jvm import Jvms
from tests.upstream.lists import read_accepted, read_classes
from tests.upstream.report import print_progress, print_report


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/test-upstream", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", help="areas, or parts of class names, in classes.txt (default: all)")
    add("--jvms", type=int, default=2, help="how many run at once (default: 2)")
    add("--timeout", type=float, default=300, help="seconds for one class (default: 300)")
    add("--activemq", type=ActiveMq, choices=ActiveMq, default=ActiveMq.V6_3, help="its version")
    add("--output", type=Path, help="the folder for the output of classes that fail")
    options = parser.parse_args()

    listed = read_classes()
    chosen = [] if options.names else listed
    for name in options.names:
        matching = [c for c in listed if name == c.area] or [c for c in listed if name in c.name]
        if not matching:
            parser.error(f"classes.txt has no area or class like {name!r}")
        chosen += [each for each in matching if each not in chosen]
    accepted = read_accepted()
    output = options.output or cache_folder() / "upstream" / time.strftime("%Y%m%d-%H%M%S")

    began = time.monotonic()
    jvms = Jvms(options.activemq, output, options.timeout, DATABASES[0])
    chosen = jvms.having(chosen)
    pool = ThreadPoolExecutor(options.jvms)
    try:
        runs = [pool.submit(compare, jvms, each) for each in chosen]
        for run in as_completed(runs):
            print_progress(run.result())
    finally:
        jvms.stop()
        pool.shutdown(cancel_futures=True)
    passed = print_report([run.result() for run in runs], accepted)
    print(f"Classes: {len(chosen)}, in {time.monotonic() - began:.0f} seconds.")
    if output.exists():
        print(f"The output of each class with a failure is in {output}")
    return 0 if passed else 1


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        sys.exit(main())
    except MqtwinError as failure:
        sys.exit(str(failure))
    except KeyboardInterrupt:
        sys.exit(130)
