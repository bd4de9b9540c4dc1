"""Links that are silent, slow or wrongly set up."""

import socket

from mqtwin.sandbox.layout import GROUP
from tests.rig.pair import STOPPED
from tests.rig.proxy import Proxy


def test_a_port_that_accepts_and_never_answers_times_out_clearly(pair, jms, queue):
    pair.kill("capture")
    sent = jms.send(pair.url(), queue, 20)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = f"127.0.0.1:{silent.getsockname()[1]}"
        config = pair.settings_with(pair.primary, endpoints=[address], timeout="1s")

        captured = pair.cli("run", "capture", "--once", config=config)
        assert captured.returncode == 1
        assert f"site {pair.primary} ({address}: no answer within 1s)" in captured.stderr
        assert pair.cli("status", config=config).returncode == 5
        assert pair.cli("wait", "--timeout", "1s", config=config).returncode == 5

        assert pair.cli("run", "capture", "--once").returncode == 0
        pair.kill(pair.primary)
        done = pair.cli("failover", "--to", pair.standby, "--yes", STOPPED, config=config)
    assert done.returncode == 0, done.stderr
    assert "NOT known to be fenced" in done.stdout
    pair.swap()
    assert jms.drain(pair.url(), queue) == sent


def test_a_link_that_delivers_one_byte_at_a_time_loses_nothing(pair, jms, queue):
    pair.kill("capture", "replay")
    sent = jms.send(pair.url(), queue, 20)
    for job, site in (("capture", pair.primary), ("replay", pair.standby)):
        with Proxy(pair.endpoint(site), chunk=1) as proxy:
            config = pair.settings_with(site, endpoints=[proxy.address])
            assert pair.cli("run", job, "--once", config=config).returncode == 0
        pair.await_delta()
    pair.wait(20)  # no job runs, so the two single runs must have done it all

    sent += jms.send(pair.url(), queue, 2000)
    with Proxy(pair.endpoint(pair.primary), chunk=1) as proxy:
        config = pair.settings_with(pair.primary, endpoints=[proxy.address], timeout="1s")
        too_slow = pair.cli("run", "capture", "--once", config=config)
    assert too_slow.returncode == 1
    assert "no answer within 1s" in too_slow.stderr

    pair.start("capture", "replay")
    assert pair.drain_both(jms, queue) == sent


def test_a_wrong_password_or_a_swapped_address_is_named(pair, tmp_path):
    (tmp_path / "wrong").write_text("not:the\\password")
    config = pair.settings_with(pair.standby, password_file=str(tmp_path / "wrong"))
    done = pair.cli("status", config=config)
    assert (done.returncode, "Next:" in done.stdout) == (2, True)
    assert f"password in groups.{GROUP}.sites.{pair.standby}" in done.stderr

    config = pair.settings_with(pair.standby, endpoints=[pair.endpoint(pair.primary)])
    done = pair.cli("failover", "--to", pair.standby, "--yes", config=config)
    assert done.returncode == 4
    assert f"this broker is site '{pair.primary}'" in done.stderr
