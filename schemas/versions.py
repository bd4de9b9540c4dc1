"""The ActiveMQ release lines that mqtwin is tested with."""

from enum import StrEnum


class ActiveMq(StrEnum):
    V5_19 = "5.19"
    V6_1 = "6.1"
    V6_3 = "6.3"


def is_tested(version: str) -> bool:
    return any(version.startswith(f"{line}.") for line in ActiveMq)
