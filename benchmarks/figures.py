"""Repeated measurements, and what is reported of them."""

import statistics
from collections import defaultdict
from collections.abc import Mapping
from typing import TypedDict


class Spread(TypedDict):
    median: float
    low: float
    high: float


class Samples:
    """Each figure's values, by the system that they were taken on."""

    def __init__(self) -> None:
        self._values: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))

    def add(self, system: str, figures: Mapping[str, float], prefix: str = "") -> None:
        for name, value in figures.items():
            self._values[prefix + name][system].append(value)

    def report(self) -> dict[str, dict[str, Spread]]:
        return {
            name: {system: _spread(values) for system, values in systems.items()}
            for name, systems in self._values.items()
        }


def _spread(values: list[float]) -> Spread:
    median, low, high = (float(f"{each(values):.3g}") for each in (statistics.median, min, max))
    return Spread(median=median, low=low, high=high)
