"""A used database is enabled as it is, its broker moves to KahaDB and back, and mqtwin leaves."""

import pytest

from mqtwin.sandbox.layout import SITES
from mqtwin.sandbox.reaper import reaping
from mqtwin.sandbox.shape import Shape, Store
from tests.rig.clients import confirmed
from tests.rig.databases import DATABASES
from tests.rig.forks import forked_mqtwin
from tests.rig.pair import Pair, mqtwin
from tests.rig.stock import without_plugin
from tests.rig.waiting import eventually

NEWS = "topic://news"
NAMES = ("orders", "Orders", "o'; DROP TABLE ACTIVEMQ_MSGS; --", "订单")


def as_stock(pair, work):
    """Returns what `work` does on a broker without the plugin, which runs on east's database."""
    with pair.editing("east", "activemq.xml", without_plugin):
        pair.process("east").start(pair.sandbox.command("east"))
        eventually(lambda: "For help or more information" in pair.log_of("east"))
    try:
        return work(pair.url("east"))
    finally:
        pair.process("east").end(grace_seconds=15)


def succeed(pair, *command):
    done = pair.cli(*command)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("store", DATABASES)
def test_from_a_stock_broker_to_kahadb_and_back_to_a_stock_broker(tmp_path, jms, store):
    def fill(url):
        for name in ("ann", "bob"):
            jms.subscribe(url, NEWS, name)
        return {name: jms.send(url, name, 20) for name in (*NAMES, NEWS)}

    def empty(url):
        found = {name: jms.drain(url, name) for name in NAMES}
        return found | {NEWS: jms.rest(url, NEWS, "bob")}, jms.rest(url, NEWS, "ann")

    folder = tmp_path / "a sandbox"
    Pair(folder).layout.write(Shape(stores=(store, Store.KAHADB)))
    pair = Pair(folder, forked_mqtwin)
    with reaping(folder, temporary=True):
        pair.start("east-db")
        sent = as_stock(pair, fill)
        done = mqtwin("sandbox", "up", folder, "--store", f"{store},kahadb")
        assert done.returncode == 0, done.stderr
        assert f"east-db: {pair.layout.database_of('east').url}" in done.stdout
        too_long_for_a_column = jms.send(pair.url(), "long" * 100, 1)

        with jms.connect(pair.both()) as producer:
            for site in reversed(SITES):
                sending = producer.begin("send", destination="orders", count=400, rate=50)
                succeed(pair, "verify")
                succeed(pair, "switchover", "--to", site, "--yes")
                pair.swap()
                sent["orders"] += confirmed(sending)
                sent[NEWS] += jms.send(pair.url(), NEWS, 5)
        jms.expect_rest(sent[NEWS], pair.url(), NEWS, "ann")
        assert jms.drain(pair.url(), "long" * 100) == too_long_for_a_column
        succeed(pair, "verify")
        succeed(pair, "disable", "east", "--yes")
        pair.process("east").end(grace_seconds=15)

        assert as_stock(pair, empty) == (sent, [])
