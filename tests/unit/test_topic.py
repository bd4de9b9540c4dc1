import pytest

from mqtwin.schemas.topic import MANAGED, SAFE_TOPIC, unreported, weaknesses, why_restart_blocks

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


@pytest.mark.parametrize(("replicas", "needed"), [(2, "2"), (3, "3")])
def test_a_topic_that_needs_all_its_replicas_is_named(replicas, needed):
    assert "one node's restart" in why_restart_blocks(
        {**SAFE, "min.insync.replicas": needed}, replicas
    )
    assert why_restart_blocks(SAFE, 3) is None


def test_what_a_service_does_not_report_is_a_warning():
    managed = {name: value for name, value in SAFE.items() if name not in MANAGED}
    assert (weaknesses(managed, 3), why_restart_blocks(managed, 3), unreported(SAFE)) == (
        [],
        None,
        None,
    )
    assert all(name in unreported(managed) for name in MANAGED)
