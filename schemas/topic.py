"""What a group's Kafka topic must be, so that it never loses what it has confirmed."""

from collections.abc import Mapping

SAFE_TOPIC = {
    "cleanup.policy": "delete",
    "retention.bytes": "-1",
    "retention.ms": "-1",
    "unclean.leader.election.enable": "false",
}
_RECORD_BYTES = 600_000  # a frame that does not compress, in its batch


def extra_partitions(topic: str, partitions: int) -> str:
    """A warning, or nothing."""
    if partitions == 1:
        return ""
    return f"topic {topic} has {partitions} partitions, and mqtwin uses partition 0 alone"


def weaknesses(config: Mapping[str, str], replicas: int) -> list[str]:
    """Each names a setting and the value that it needs."""
    found = [
        f"{name} is {config.get(name)}; set it to {needed}"
        for name, needed in SAFE_TOPIC.items()
        if config.get(name) != needed
    ]
    in_sync = min(int(config["min.insync.replicas"]), replicas)
    if in_sync < 2:
        found.append(
            f"min.insync.replicas is {config['min.insync.replicas']} with {replicas} replicas; "
            "set it to 2, with 3 replicas"
        )
    if int(config["max.message.bytes"]) < _RECORD_BYTES:
        found.append(f"max.message.bytes is {config['max.message.bytes']}; set it to 1048588")
    return found
