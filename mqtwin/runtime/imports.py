"""Keeps a library that a job never uses from being loaded."""

import sys
from importlib.abc import MetaPathFinder


class _NoPandas(MetaPathFinder):
    def find_spec(self, name: str, path: object, target: object = None) -> None:
        if name == "pandas":
            raise ModuleNotFoundError("this process does without pandas", name=name)


def forgo_pandas() -> None:
    """PyArrow imports pandas wherever it is installed, which takes half of replay's start."""
    sys.meta_path.insert(0, _NoPandas())
