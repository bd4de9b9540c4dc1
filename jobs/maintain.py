"""Maintain: trim the Kafka log and the history, merge small files, and delete unused ones.

Maintain runs under traffic, starts no Spark, and may be killed at any step. Compact does the same
work every `maintain.every`.
"""

from functools import partial

from mqtwin.jobs.upkeep.maintenance import maintain_groups
from mqtwin.runtime.lifecycle import Run, run_script, supervise
from mqtwin.runtime.logs import log
from mqtwin.schemas.errors import CannotTellError, MqtwinError


def _maintain_repeatedly(run: Run) -> None:
    while True:
        try:
            outcomes = maintain_groups(run.settings, run.groups)
        except MqtwinError as error:
            if run.once or len(run.groups) == 1:
                raise
            log.error("%s", error)  # the other groups have had their round, and need no early one
            outcomes = {}
        for group, done in outcomes.items():
            log.info("group %s: %s", group, done)
        for group, done in outcomes.items():
            if done.not_trimmed and run.once:
                raise CannotTellError(f"group {group} was not trimmed: {done.not_trimmed}")
        if run.once or run.stopping.wait(run.settings.maintain.every or None):
            return


def maintain(run: Run) -> None:
    supervise("maintain", run, lambda: {"all groups": partial(_maintain_repeatedly, run)})


if __name__ == "__main__":
    run_script(maintain, __doc__)
