"""Audit: check what is new in each group's history with Great Expectations.

The suites are in schemas/expectations.yaml. Audit starts no Spark, and changes no table. Every
audit reports a fault in the history until a reseed replaces the faulty events. A lag beyond the
objective is reported only by the first audit that sees it.
"""

from functools import partial

from mqtwin.jobs.upkeep.auditing import audit_group
from mqtwin.runtime.lifecycle import Run, run_script, supervise
from mqtwin.runtime.logs import log
from mqtwin.schemas.errors import CannotTellError, StillBehindError

_EVERY_SECONDS = 3600.0


def _audit_repeatedly(run: Run, group: str) -> None:
    while True:
        result = audit_group(run.settings, group)
        failed = result.failed
        if run.once and failed:
            raise StillBehindError(
                f"group {group} failed its audit ({failed})", next_step=f"see {result.report}"
            )
        if run.once and result.unchecked:
            raise CannotTellError(f"depths were not compared: {result.unchecked}")
        log.info("group %s: audit of %d events; failed: %s", group, result.events, failed or "none")
        if run.once or run.stopping.wait(_EVERY_SECONDS):
            return


def audit(run: Run) -> None:
    supervise(
        "audit", run, lambda: {each: partial(_audit_repeatedly, run, each) for each in run.groups}
    )


if __name__ == "__main__":
    run_script(audit, __doc__)
