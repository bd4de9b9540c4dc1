"""Compact: order, deduplicate and compact each group's Kafka log into its Delta table."""

from functools import partial

from py4j.protocol import Py4JError
from pyspark.errors import PySparkException
from pyspark.sql import SparkSession

from mqtwin.connectors import spark as engine
from mqtwin.connectors.delta.last_alive import reporting_alive
from mqtwin.connectors.delta.table_lock import TableLock
from mqtwin.connectors.kafka.kafka_log import KafkaLog
from mqtwin.jobs.compaction.compactor import Compactor, ReplacedError
from mqtwin.jobs.upkeep.maintenance import maintaining
from mqtwin.runtime.lifecycle import Run, run_script, supervise
from mqtwin.schemas.errors import IntegrityError, MqtwinError, UnavailableError


def compact_group(spark: SparkSession, run: Run, group: str) -> None:
    lock = TableLock(run.settings, group)
    with (
        KafkaLog(run.settings, group) as kafka,
        reporting_alive(lock.folder),
        maintaining(run, group, lock),
    ):
        try:
            while (compactor := Compactor(spark, run, kafka, lock)).stream():
                pass
        except (PySparkException, Py4JError) as failure:
            if not engine.is_alive(spark):
                raise
            raise UnavailableError(
                f"the stream failed: {str(failure)[:1000]}",
                next_step="check Kafka, `storage` and Spark's log",
            ) from failure
    if run.once and compactor.ledger.fault:
        raise IntegrityError(
            f"group {group}: {compactor.ledger.fault}", next_step="run `mqtwin reseed`"
        )


def compact(run: Run) -> None:
    spark = engine.start_session(engine.properties(run.settings), engine.jar_sets(run.settings))
    try:
        workers = {group: partial(compact_group, spark, run, group) for group in run.groups}
        supervise("compact", run, workers)
    except ReplacedError as replaced:
        raise MqtwinError(
            f"another compact job now writes {replaced}", next_step="run only one"
        ) from replaced
    finally:
        if engine.is_alive(spark):
            spark.stop()


if __name__ == "__main__":
    run_script(compact, __doc__)
