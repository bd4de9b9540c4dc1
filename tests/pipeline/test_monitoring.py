"""What status, the metrics, JMX and the logs say while each stage is stopped."""

import json
import os
import pty
import subprocess

import pytest

from mqtwin.sandbox.layout import GROUP
from tests.rig.pair import MQTWIN
from tests.rig.waiting import eventually

HOSTILE = "=1+1 <script>'\"[red]"


def test_each_stopped_stage_is_named_and_its_backlog_measured(pair, jms, queue):
    name = f"{HOSTILE}{queue}"
    full_name, standby = f"queue://{name}", pair.standby

    def jmx(site, attribute):
        return jms.administer(pair.process(site), f'io.mqtwin:type=Site,name="{site}"', attribute)

    def delayed_by(stage):
        code, report = eventually(lambda: (s := pair.status("--max-lag", "1s"))[0] == 3 and s)
        assert (code, report["verdict"]) == (3, "delayed")
        assert f"mqtwin run {stage}" in report["next_step"]
        assert report["sites"][standby]["failover_safe"] is True
        return report

    pair.await_capture()
    pair.kill("capture")
    jms.send(pair.url(), name, 19)
    report = delayed_by("capture")
    assert report["exposure"]["events"] == report["outbox"]["events"] == 20
    assert report["outbox"]["bytes"] > 19 * 1024
    assert report["outbox"]["seconds"] > 0
    assert (jmx(pair.primary, "OutboxEvents"), jmx(standby, "Role")) == (20, "standby")

    with pair.suspended("compact"):
        pair.kill("replay")
        pair.start("capture")
        pair.await_capture()
        report = pair.status("--max-lag", "1s")[1]
    assert (report["exposure"]["events"], report["compact"]["events"]) == (0, 20)
    assert report["problems"][-1].startswith("compact is")
    assert report["sites"][standby]["destinations"][full_name]["events"] == 20
    assert pair.metrics("capture")["mqtwin_captured_events_total", GROUP, pair.primary] == 20

    pair.await_delta()
    report = delayed_by("replay")
    assert (report["compact"]["events"], report["sites"][standby]["replay"]["events"]) == (0, 20)
    assert report["sites"][standby]["destinations"][full_name]["events"] == 20
    assert f"  {full_name}: 20 events" in pair.cli("status", "--timeout", "5s").stdout

    pair.start("replay")
    pair.wait()
    code, report = pair.status("--max-lag", "1s")
    assert (code, report["verdict"], report["next_step"]) == (0, "replicating", None)
    assert report["sites"][standby]["destinations"] == {}
    replayed = "mqtwin_replayed_events_total", full_name, GROUP, standby
    eventually(lambda: pair.metrics("replay").get(replayed) == 20, 10)  # counted after the answer
    assert pair.metrics("compact")["mqtwin_halted", GROUP] == 0


@pytest.mark.campaign
def test_an_idle_group_is_healthy_until_its_jobs_die(pair):
    assert pair.status()[0] == 0
    pair.kill("capture", "compact", "replay")

    code, report = eventually(lambda: str(s := pair.status()).count("is silent for") == 3 and s)

    assert (code, report["verdict"], report["exposure"]["events"]) == (3, "delayed", 0)
    assert pair.status("--max-lag", "10m")[0] == 0

    pair.kill(pair.primary)
    code, report = pair.status()
    assert (code, report["verdict"]) == (5, "unknown")
    assert report["exposure"] == {"events": None, "seconds": None}
    assert report["next_step"].endswith(f"`mqtwin failover --to {pair.standby}`")


def test_watch_redraws_on_a_terminal_and_starts_no_spark(pair):
    screen, terminal = pty.openpty()
    command = [*MQTWIN[:1], "-X", "importtime", *MQTWIN[1:], "status", "--watch", "--timeout", "5s"]
    environment = {**os.environ, "MQTWIN_CONFIG": str(pair.layout.settings_file), "TERM": "xterm"}
    shown = b""
    with subprocess.Popen(command, stdout=terminal, stderr=terminal, env=environment) as watch:
        os.close(terminal)
        try:
            while shown.count(b"Next:") < 2:
                shown += os.read(screen, 65536)
        finally:
            watch.kill()
            os.close(screen)

    assert b"\x1b[1A" in shown
    assert not [name for name in (b"pyspark", b"pandas\r", b"great_exp") if name in shown]


def test_logs_can_be_json_and_so_can_the_last_error(pair):
    config = pair.settings_with(pair.standby, endpoints=["127.0.0.1:1"])

    done = pair.cli("run", "replay", "--once", "--log-format", "json", config=config)

    lines = [json.loads(line) for line in done.stderr.splitlines()]
    assert (done.returncode, lines[0]["level"], lines[-1]["level"]) == (1, "INFO", "ERROR")
    assert f"cannot reach site {pair.standby}" in lines[-1]["message"]
