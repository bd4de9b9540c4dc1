"""Runs the audit's Great Expectations suites on small pandas DataFrames.

The library is slow to load, so it is imported only when needed. Its analytics are switched off.
"""

import contextlib
import functools
import importlib
import logging
import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.resources import files
from typing import Any

import pandas as pd
import yaml

_MAX_EXAMPLES = 10


@dataclass(frozen=True)
class Outcome:
    suite: str
    expectation: str
    passed: bool
    rows: int
    failed_rows: int
    examples: list[dict[str, Any]]


@functools.cache
def _load_library() -> None:
    """The library imports Spark Connect, which can end this process with exit code 0.

    It does so if `__main__` has no file, as in `python -c` or a worker of a process pool, because
    it takes such a process for a run of its own doctests. So `__main__` has a file meanwhile.
    """
    os.environ["GX_ANALYTICS_ENABLED"] = "false"
    logging.getLogger("great_expectations").setLevel(logging.ERROR)
    with contextlib.ExitStack() as stack:
        if "__file__" not in (main := vars(sys.modules["__main__"])):
            main["__file__"] = __file__
            stack.callback(main.pop, "__file__")
        importlib.import_module("great_expectations")


def validate(frames: Mapping[str, pd.DataFrame], parameters: Mapping[str, Any]) -> list[Outcome]:
    """Validate each DataFrame against the suite of the same name in schemas/expectations.yaml."""
    _load_library()
    import great_expectations as gx
    from great_expectations.expectations.expectation_configuration import ExpectationConfiguration

    suites = yaml.safe_load(files("mqtwin.schemas").joinpath("expectations.yaml").read_bytes())
    context = gx.get_context(mode="ephemeral")
    context.variables.progress_bars = {"globally": False}
    source = context.data_sources.add_pandas("audit")
    outcomes = []
    for name, frame in frames.items():
        definition = source.add_dataframe_asset(name).add_batch_definition_whole_dataframe(name)
        batch = definition.get_batch({"dataframe": frame})
        for configuration in suites[name]:
            expectation = ExpectationConfiguration(**configuration).to_domain_obj()
            result = batch.validate(
                expectation, expectation_parameters=dict(parameters), result_format="SUMMARY"
            )
            failed_indexes = result.result.get("partial_unexpected_index_list", [])[:_MAX_EXAMPLES]
            examples = frame.loc[failed_indexes].astype(object)
            outcomes.append(
                Outcome(
                    suite=name,
                    expectation=configuration["description"],
                    passed=bool(result.success),
                    rows=len(frame),
                    failed_rows=int(result.result.get("unexpected_count", 0)),
                    examples=examples.where(examples.notna(), None).to_dict("records"),
                )
            )
    return outcomes
