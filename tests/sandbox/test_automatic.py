"""The manual's trial of the watcher and the relay, with the default settings."""

import pytest

from mqtwin.sandbox.reaper import reaping
from tests.rig.clients import confirmed
from tests.rig.pair import Pair, mqtwin


@pytest.mark.campaign
def test_a_client_that_knows_only_the_standbys_address_outlives_the_primary(tmp_path, jms):
    pair = Pair(tmp_path)
    with reaping(tmp_path, temporary=False):
        up = mqtwin("sandbox", "up", tmp_path, "--auto-failover", "--relay")
        assert up.returncode == 0, up.stderr
        shown = pair.cli("status").stdout
        assert "Automatic failover: armed, to west\nRelay of west: tcp, stomp\n" in shown
        for command in ("kill", "start"):
            assert mqtwin("sandbox", command, tmp_path, "watch").returncode == 0

        with jms.connect(f"failover:({pair.url('west')})?maxReconnectDelay=500") as client:
            sent = client.call("send", destination="orders", count=10)
            pair.await_capture()
            assert mqtwin("sandbox", "kill", tmp_path, "east").returncode == 0
            sent += confirmed(client.begin("send", destination="orders", count=10))

        assert jms.drain(pair.url("west"), "orders") == sent
        assert mqtwin("sandbox", "down", tmp_path).returncode == 0
        assert pair.process("watch").leader() is None
