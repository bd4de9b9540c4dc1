"""The changelog's steps, on a group that the first release runs under traffic."""

import io
import os
import re
import subprocess
import tarfile
from functools import partial
from pathlib import Path

import pytest

from mqtwin.sandbox.layout import JOBS
from mqtwin.sandbox.reaper import reaping
from tests.rig.clients import confirmed, id_of
from tests.rig.leaks import records_with
from tests.rig.pair import Pair, mqtwin
from tests.rig.waiting import eventually

FORMAT_1 = "358f6e4"


def succeeding(command, *arguments):
    done = command(*arguments)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.campaign
def test_a_running_group_is_upgraded_and_then_encrypted_with_no_loss_and_no_seed(tmp_path, jms):
    archive = subprocess.check_output(["git", "archive", FORMAT_1], cwd=Path(__file__).parents[2])
    release, folder = tmp_path / "release", tmp_path / "group"
    with tarfile.open(fileobj=io.BytesIO(archive)) as opened:
        opened.extractall(release, filter="data")
    environment = {**os.environ, "PYTHONPATH": str(release)}
    old = partial(succeeding, partial(mqtwin, env=environment, cwd=release))
    pair = Pair(folder)
    config = "--config", pair.layout.settings_file

    def replace_plugin(site):
        old("sandbox", "kill", folder, site)
        xml = pair.layout.home_of(site) / "activemq.xml"
        xml.write_text(re.sub('<property name="graceSeconds"[^>]*>', "", xml.read_text()))
        pair.start(site)

    old("sandbox", "up", folder)
    with reaping(folder, temporary=True), jms.connect(pair.both()) as producer:
        assert "older than this mqtwin" in pair.cli("status").stdout.replace("\n", " ")
        jms.subscribe(pair.url(), "topic://news", "reader")
        news = jms.send(pair.url(), "topic://news", 10)
        sent = jms.send(pair.url(), "orders", 2000)
        consumed = jms.receive(pair.url(), "orders", 500)
        sending = producer.begin("send", destination="orders", count=6000, batch=0, rate=100)

        replace_plugin(pair.standby)
        old("switchover", "--to", pair.standby, "--yes", *config)
        pair.swap()
        replace_plugin(pair.standby)
        for job in JOBS:
            old("sandbox", "kill", folder, job)
        pair.start(*JOBS)
        eventually(lambda: "is now in" in pair.log_of("compact"), 120)
        assert not sending.done()
        eventually(lambda: pair.state(pair.primary).lease_ms)
        succeeding(pair.cli, "check")

        pair.sandbox.up(encrypt=True)
        sent += confirmed(sending)
        sent += jms.send(pair.url(), "orders", 10, properties={"card": "a-secret-number"})
        succeeding(pair.cli, "rehearse", pair.standby)
        assert "removed" in succeeding(pair.cli, "trace", id_of(consumed[0]))
        succeeding(pair.cli, "erase", id_of(consumed[0]), "--yes")
        assert '"old_primary": "east"' in succeeding(pair.cli, "report", "--json")
        assert records_with(pair, "a-secret-number") == 0
        assert [epoch.seeded for epoch in pair.ledger().epochs[1:]] == [True, False]

        pair.disaster()
        assert consumed + jms.drain(pair.url(), "orders") == sent
        jms.expect_rest(news, pair.url(), "topic://news", "reader")
