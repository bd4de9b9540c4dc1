"""Makes a sample of all that a release stores, with work waiting at every stage:

python -m tests.compatibility.sample tests/compatibility/format-1.tar.xz

A released sample is never made again. A new format gets one more.
"""

import json
import sys
import tarfile
import tempfile
from pathlib import Path

from mqtwin.sandbox.reaper import reaping
from tests.rig.clients import Jms
from tests.rig.pair import Pair

STORED = ("east/data", "west/data", "kafka/data", "delta")
EXPECTED = "expected.json"
CENTURY_MS = 100 * 365 * 86_400_000
SMALL_FILES = '<kahaDB journalMaxFileLength="1mb" '


def fill(pair, jms):
    """Leaves west the primary. Returns what clients must find."""
    jms.subscribe(pair.url(), "topic://news", "reader")
    orders = jms.send(pair.url(), "orders", 10, size=50)
    news = jms.send(pair.url(), "topic://news", 3, size=50)
    jms.receive(pair.url(), "orders", 4)
    jms.send(pair.url(), "later", 1, batch=0, properties={"AMQ_SCHEDULED_DELAY": CENTURY_MS})
    pair.switch_over()
    with jms.connect(pair.url(), xa=True) as client:
        client.call("xa", step="start", name="undecided")
        work = client.begin("send", destination="prepared", count=2, size=50)
        prepared = work.result(60)["unconfirmed"]
        client.call("xa", step="prepare", name="undecided")
    pair.wait()
    for job, await_stage in (("replay", pair.await_delta), ("compact", pair.await_capture)):
        pair.kill(job)
        orders += jms.send(pair.url(), "orders", 3, size=50)
        await_stage()
    pair.kill("capture")
    orders += jms.send(pair.url(), "orders", 3, size=50)
    pair.kill(pair.primary)  # at once, while its newest frame is an outline
    return {"orders": orders[4:], "consumed": orders[:4], "news": news, "prepared": prepared}


def main(archive):
    folder, jms = Path(tempfile.mkdtemp(prefix="mqtwin-sample-")), Jms()
    pair = Pair(folder)
    pair.layout.write()
    for xml in folder.glob("*/activemq.xml"):
        xml.write_text(xml.read_text().replace("<kahaDB ", SMALL_FILES))
    with reaping(folder, temporary=True):
        pair.sandbox.up()
        (folder / EXPECTED).write_text(json.dumps(fill(pair, jms)))
        pair.sandbox.down()
        with tarfile.open(archive, "w:xz") as sample:
            for name in (*STORED, EXPECTED):
                sample.add(folder / name, name)
    jms.close()


if __name__ == "__main__":
    main(sys.argv[1])
