"""What an operator can do to a primary when even Kafka's settings are unusable."""

import yaml

from mqtwin.schemas.control import Role
from tests.rig.pair import mqtwin
from tests.rig.stock import lone_primary


def test_its_outbox_is_purged_and_it_is_disabled_with_kafkas_password_gone(tmp_path, jms):
    config = tmp_path / "mqtwin.yaml"
    with lone_primary(tmp_path) as (broker, site):
        sites = {
            "east": {"endpoints": broker.replication, "password": "secret"},
            "west": {"endpoints": "127.0.0.1:1", "password": "secret"},
        }
        kafka = {"bootstrap": "127.0.0.1:1", "sasl": {"password_file": "gone"}}
        groups = {"g": {"topic": "t", "sites": sites}}
        config.write_text(yaml.safe_dump({"kafka": kafka, "storage": "delta", "groups": groups}))
        sent = jms.send(broker.url, "orders", 5)

        purged = mqtwin("purge-outbox", "east", "--yes", "--accept-data-loss", "--config", config)
        assert (purged.returncode, bool(site.state().broken)) == (0, True), purged.stderr

        disabled = mqtwin("disable", "east", "--yes", "--config", config)
        assert (disabled.returncode, site.state().role) == (0, Role.UNASSIGNED), disabled.stderr
        assert "do not promote one" in disabled.stderr
        assert jms.drain(broker.url, "orders") == sent
