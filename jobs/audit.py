"""Audit: judge what is new in each group's history by the suites in schemas/expectations.yaml.

It starts no Spark, and changes no table. A fault in the history is reported by every audit until
a reseed replaces it; a lag past the objective only by the first.
"""

from functools import partial

from mqtwin.jobs.upkeep.auditing import audit_group
from mqtwin.runtime.lifecycle import Run, run_script, supervise
from mqtwin.runtime.logs import log
from mqtwin.schemas.errors import CannotTellError, StillBehindError

_EVERY_SECONDS = 3600.0


def _audit_repeatedly(run: Run, group: str) -> None:
    while True:
        done = audit_group(run.settings, group)
        failed = ", ".join(each.expectation for each in done.outcomes if not each.passed)
        if run.once and failed:
            raise StillBehindError(f"group {group} failed its audit ({failed}); see {done.report}")
        if run.once and done.unchecked:
            raise CannotTellError(f"depths were not compared: {done.unchecked}")
        log.info("group %s: audit of %d events; failed: %s", group, done.events, failed or "none")
        if run.once or run.stopping.wait(_EVERY_SECONDS):
            return


def audit(run: Run) -> None:
    supervise("audit", run, {each: partial(_audit_repeatedly, run, each) for each in run.groups})


if __name__ == "__main__":
    run_script(audit, __doc__)
