"""The Spark session, and its ways in and out: the Kafka source and the Delta sink."""

import contextlib
import json
import os
import shutil
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from py4j.protocol import Py4JError
from pyspark import SparkConf, SparkContext
from pyspark.sql import DataFrame, SparkSession

from mqtwin.connectors.jars import find_jars
from mqtwin.connectors.java import java_tool
from mqtwin.schemas.settings import Settings

_REQUIRED = {
    "spark.sql.extensions": "io.delta.sql.DeltaSparkSessionExtension",
    "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
}
# What a short micro-batch needs. spark-submit and `compact.spark` override each of them.
_TUNED = {
    "spark.databricks.delta.snapshotPartitions": "1",
    "spark.hadoop.parquet.block.size": str(4 << 20),  # replay reads a row group at a time
    "spark.hadoop.parquet.enable.dictionary#body": "false",
    "spark.hadoop.parquet.page.size.row.check.min": "8",
    "spark.python.sql.dataFrameDebugging.enabled": "false",
    "spark.sql.adaptive.enabled": "false",
    "spark.sql.artifact.isolation.enabled": "false",
    "spark.sql.codegen.cache.maxEntries": "1000",
    "spark.sql.session.timeZone": "UTC",
    "spark.sql.streaming.minBatchesToRetain": "10",
    "spark.sql.streaming.pollingDelay": "25ms",
    "spark.sql.ui.explainMode": "simple",
    "spark.sql.ui.retainedExecutions": "20",
    "spark.ui.retainedJobs": "20",
    "spark.ui.retainedStages": "20",
    "spark.sql.constraintPropagation.enabled": "false",
    "spark.sql.debug.maxToStringFields": "100",
    "spark.log.level": "WARN",
}
_CONNECTOR_CLASSES = (
    "io.delta.sql.DeltaSparkSessionExtension",
    "org.apache.spark.sql.avro.AvroDataToCatalyst",
    "org.apache.spark.sql.kafka010.KafkaSourceProvider",
)


def start_session(overrides: Mapping[str, str]) -> SparkSession:
    """Join spark-submit's JVM, or start one. Connectors that it lacks come from the cache."""
    if "PYSPARK_GATEWAY_PORT" not in os.environ:
        java_tool("java")
        os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    launch = {"spark.ui.showConsoleProgress": "false", **overrides}
    SparkContext._ensure_initialized(conf=SparkConf(False).setAll(list(launch.items())))
    conf = SparkConf()
    for key, value in {**_TUNED, **_REQUIRED, **overrides}.items():
        conf.setIfMissing(key, value)
    jvm: Any = SparkContext._jvm
    loader = jvm.Thread.currentThread().getContextClassLoader()
    if not all(
        loader.getResource(f"{name.replace('.', '/')}.class") for name in _CONNECTOR_CLASSES
    ):
        jars = [jar.as_uri() for jar in find_jars("spark")]
        for jar in jars:
            loader.addURL(jvm.java.net.URL(jar))  # what --jars does, had it been given
        conf.set("spark.jars", ",".join(filter(None, [conf.get("spark.jars", ""), *jars])))
    spark = SparkSession.builder.appName("mqtwin compact").config(conf=conf).getOrCreate()
    # Spark copies this many times in each batch, and a copy of an unread one parses its XML again.
    spark.sparkContext._jsc.hadoopConfiguration().size()
    return spark


def is_alive(spark: SparkSession) -> bool:
    try:
        return not spark.sparkContext._jsc.sc().isStopped()
    except (Py4JError, OSError, AttributeError):
        return False


def read_log(spark: SparkSession, settings: Settings, group: str, offset: int) -> DataFrame:
    topic = settings.groups[group].topic
    client = {
        "fetch.max.wait.ms": "5",  # or a fetch ahead, left waiting, delays the next batch
        "max.poll.records": "256",  # at most 128 MiB, however well the frames compress
        "max.partition.fetch.bytes": str(4 << 20),
        **settings.compact.kafka,
        "bootstrap.servers": ",".join(settings.kafka.bootstrap),
    }
    return (
        spark.readStream.format("kafka")
        .options(**{f"kafka.{key}": value for key, value in client.items()})
        .option("assign", json.dumps({topic: [0]}))
        .option("startingOffsets", json.dumps({topic: {"0": offset}}))
        .option("maxOffsetsPerTrigger", settings.compact.max_frames)
        .option("failOnDataLoss", "true")
        .load()
    )


@contextlib.contextmanager
def kept(batch: DataFrame) -> Iterator[DataFrame]:
    """A batch that is read from Kafka once, however often it is used. It spills to disk."""
    rows = batch.localCheckpoint(eager=False)
    try:
        yield rows
    finally:
        rows._jdf.logicalPlan().rdd().unpersist(False)


def append(rows: DataFrame, location: str) -> None:
    rows.write.format("delta").mode("append").save(location)


def clear_folder(spark: SparkSession, location: str) -> None:
    if "://" not in location:
        shutil.rmtree(Path(location), ignore_errors=True)
        return
    jvm: Any = spark.sparkContext._jvm
    path = jvm.org.apache.hadoop.fs.Path(location)
    path.getFileSystem(spark.sparkContext._jsc.hadoopConfiguration()).delete(path, True)
