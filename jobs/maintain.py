"""Maintain: trim the Kafka log and the history, merge small files, and delete unused ones.

Maintain runs under traffic, starts no Spark, and may be killed at any step. Compact does the same
work every `maintain.every`.
"""

from functools import partial

from mqtwin.jobs.upkeep.maintenance import maintain_group
from mqtwin.runtime.lifecycle import Run, run_script, supervise
from mqtwin.runtime.logs import log
from mqtwin.schemas.errors import CannotTellError


def _maintain_repeatedly(run: Run, group: str) -> None:
    while True:
        done = maintain_group(run.settings, group)
        log.info("group %s: %s", group, done)
        if done.not_trimmed and run.once:
            raise CannotTellError(f"group {group} was not trimmed: {done.not_trimmed}")
        if run.once or run.stopping.wait(run.settings.maintain.every or None):
            return


def maintain(run: Run) -> None:
    supervise(
        "maintain", run, {each: partial(_maintain_repeatedly, run, each) for each in run.groups}
    )


if __name__ == "__main__":
    run_script(maintain, __doc__)
