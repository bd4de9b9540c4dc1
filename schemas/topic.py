"""The settings that a group's Kafka topic needs, so that it never loses a confirmed record."""

from collections.abc import Mapping

SAFE_TOPIC = {
    "cleanup.policy": "delete",
    "retention.bytes": "-1",
    "retention.ms": "-1",
    "unclean.leader.election.enable": "false",
}
MANAGED = ("min.insync.replicas", "unclean.leader.election.enable")
"""Some managed Kafka services fix these settings, and refuse a topic that sets them."""
SHORT_SEGMENTS = {"segment.ms": "3600000"}
"""Kafka deletes only whole segments, so by default a trimmed body can stay on its disks a week."""
_RECORD_BYTES = 600_000  # a frame that does not compress, in its batch


def extra_partitions(topic: str, partitions: int) -> str | None:
    """A warning if the topic has more than the one partition that mqtwin uses."""
    if partitions == 1:
        return None
    return f"topic {topic} has {partitions} partitions, and mqtwin uses partition 0 alone"


def weaknesses(config: Mapping[str, str], replicas: int) -> list[str]:
    """The settings with which the topic can lose records, each with the value that it needs."""
    found = [
        f"{name} is {config.get(name)}; set it to {needed}"
        for name, needed in SAFE_TOPIC.items()
        if config.get(name, needed) != needed
    ]
    if min(int(config.get("min.insync.replicas", 2)), replicas) < 2:
        found.append(
            f"min.insync.replicas is {config.get('min.insync.replicas')} with {replicas} replicas; "
            "set it to 2, with 3 replicas"
        )
    if int(config.get("max.message.bytes", _RECORD_BYTES)) < _RECORD_BYTES:
        found.append(f"max.message.bytes is {config['max.message.bytes']}; set it to 1048588")
    return found


def why_restart_blocks(config: Mapping[str, str], replicas: int) -> str | None:
    """Why the topic accepts no record while one Kafka node is down, if that is so."""
    if int(config.get("min.insync.replicas", 0)) >= replicas > 1:
        return (
            f"min.insync.replicas is {config['min.insync.replicas']} with {replicas} replicas, so "
            "one node's restart stops capture and bars a failover; set it to 2, with 3 replicas"
        )
    return None


def unreported(config: Mapping[str, str]) -> str | None:
    """A warning if Kafka does not report a setting that matters."""
    names = sorted({*SAFE_TOPIC, *MANAGED, "max.message.bytes"} - config.keys())
    return f"Kafka does not report {', '.join(names)}; ask its provider" if names else None
