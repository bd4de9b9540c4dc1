"""Compact: order, deduplicate and compact all groups' Kafka logs into the Delta table."""

import contextlib
from functools import partial

from pyspark.sql import SparkSession

from mqtwin.connectors import spark as engine
from mqtwin.connectors.delta.last_alive import reporting_alive
from mqtwin.connectors.delta.storage import Folder
from mqtwin.connectors.delta.table_lock import TableLock
from mqtwin.jobs.compaction.batch_writer import GoneBackError, ReplacedError
from mqtwin.jobs.compaction.compactor import Compactor
from mqtwin.jobs.compaction.healing import Healer
from mqtwin.jobs.compaction.turn import Backlogs, Turn
from mqtwin.jobs.upkeep.maintenance import maintaining
from mqtwin.runtime import metrics
from mqtwin.runtime.lifecycle import Run, run_script, supervise
from mqtwin.runtime.logs import log


def _serve(spark: SparkSession, run: Run, lock: TableLock, healer: Healer, turn: Turn) -> None:
    is_needless = Backlogs(run).are_worked_off if run.once else lambda: False
    while turn.wait(is_needless):
        try:
            return _write(spark, run, lock, healer, turn)
        except ReplacedError as replaced:
            log.warning("another compact job now writes %s, so this one waits", replaced)
            for gauge in metrics.HALTED, metrics.REJECTS, metrics.BACKLOG, metrics.COMPACT_SECONDS:
                gauge.clear()
            turn.lose()
    return None


def _write(spark: SparkSession, run: Run, lock: TableLock, healer: Healer, turn: Turn) -> None:
    failures, compactor = None, None
    with (
        reporting_alive(
            lambda: [Folder(run.settings, group) for group in run.groups],
            lambda: turn.job if compactor is not None and compactor.reaches_kafka else "",
        ),
        engine.failing_as(spark, "the stream failed"),
    ):
        while failures is None:
            with contextlib.suppress(GoneBackError):
                compactor = Compactor(spark, run, lock, healer)
                failures = compactor.serve()
    for other in failures[1:]:
        log.error("compact: %s", other)
    if failures:
        raise failures[0]


def compact(run: Run) -> None:
    spark = engine.start_session(engine.properties(run.settings), engine.jar_sets(run.settings))
    lock = TableLock(run.settings)
    worker = partial(_serve, spark, run, lock, Healer(run, lock), Turn(run))
    try:
        with maintaining(run, lock):
            supervise("compact", run, lambda: {"all groups": worker})
    finally:
        if engine.is_alive(spark):
            spark.stop()


if __name__ == "__main__":
    run_script(compact, __doc__)
