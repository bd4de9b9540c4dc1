import pytest

from mqtwin.schemas.topic import SAFE_TOPIC, weaknesses

SAFE = {**SAFE_TOPIC, "min.insync.replicas": "2", "max.message.bytes": "1048588"}


def test_a_safe_topic_has_no_weakness():
    assert weaknesses(SAFE, replicas=3) == []


@pytest.mark.parametrize(
    ("name", "value", "replicas"),
    [
        ("min.insync.replicas", "1", 3),
        ("min.insync.replicas", "2", 1),
        ("unclean.leader.election.enable", "true", 3),
        ("retention.ms", "604800000", 3),
        ("retention.bytes", "1000000", 3),
        ("cleanup.policy", "compact", 3),
        ("max.message.bytes", "1000", 3),
    ],
)
def test_a_weakness_names_its_setting(name, value, replicas):
    (found,) = weaknesses({**SAFE, name: value}, replicas)
    assert found.startswith(f"{name} is {value}")
