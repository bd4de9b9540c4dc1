"""The Spark session, with its Kafka source and its Delta sink."""

import contextlib
import json
import os
import re
import shutil
import socket
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pyspark
from delta.exceptions import DeltaConcurrentModificationException
from py4j.protocol import Py4JError
from pyspark import SparkConf, SparkContext
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame, SparkSession

from mqtwin.connectors.delta.storage import local_path
from mqtwin.connectors.jvm.jars import find_jars
from mqtwin.connectors.jvm.java import java_tool
from mqtwin.connectors.kafka.security import for_java
from mqtwin.connectors.spark_home import find_spark
from mqtwin.schemas.errors import SettingsError, UnavailableError
from mqtwin.schemas.settings import Settings

_SECRET = "(?i)secret|password|token|jaas|access[.]?key|(account|encryption|keystore)[.]key"
# A topic that hangs holds its batch up for twice this: Spark polls, and then asks for its position.
_KAFKA_TIMEOUT_MS = "10000"
_NOISY_LOGGERS = (
    # In each batch, that rows cannot be recomputed once `cached` releases them.
    "org.apache.spark.rdd.MapPartitionsRDD",
    # Thousands of times a second, that a topic was deleted. `NetworkClient` says so too.
    "org.apache.kafka.clients.consumer.internals.FetchCollector",
)
SPARK_FAILURES = PySparkException, Py4JError
REQUIRED = {
    "spark.sql.extensions": "io.delta.sql.DeltaSparkSessionExtension",
    "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
    # A file's statistics must have the whole name of a group.
    "spark.databricks.io.skipping.stringPrefixLength": "256",
}
# What a short micro-batch needs. spark-submit and `compact.spark` override each of them.
_TUNED = {
    "spark.databricks.delta.snapshotPartitions": "1",
    "spark.hadoop.parquet.block.size": str(4 << 20),  # replay reads a row group at a time
    "spark.hadoop.parquet.enable.dictionary#body": "false",
    # Check a page's size often. After many small bodies, Parquet would otherwise check so seldom
    # that a page of big ones fills the heap.
    "spark.hadoop.parquet.page.size.row.check.max": "64",
    "spark.hadoop.parquet.page.size.row.check.min": "8",
    "spark.kafka.consumer.cache.capacity": "1024",  # each topic keeps its consumer
    # The consumers of a stream that has ended keep their records until they are evicted.
    "spark.kafka.consumer.cache.timeout": "1m",
    "spark.kafka.consumer.cache.evictorThreadRunInterval": "10s",
    "spark.kafka.consumer.fetchedData.cache.timeout": "10s",
    "spark.kafka.consumer.fetchedData.cache.evictorThreadRunInterval": "5s",
    "spark.python.sql.dataFrameDebugging.enabled": "false",
    "spark.redaction.regex": _SECRET,
    "spark.sql.adaptive.enabled": "false",
    "spark.sql.artifact.isolation.enabled": "false",
    "spark.sql.codegen.cache.maxEntries": "1000",
    "spark.sql.session.timeZone": "UTC",
    "spark.sql.streaming.minBatchesToRetain": "10",
    "spark.sql.streaming.pollingDelay": "25ms",
    "spark.sql.streaming.stopTimeout": "10s",
    "spark.sql.ui.explainMode": "simple",
    "spark.sql.ui.retainedExecutions": "20",
    "spark.ui.retainedJobs": "20",
    "spark.ui.retainedStages": "20",
    "spark.sql.constraintPropagation.enabled": "false",
    "spark.sql.debug.maxToStringFields": "100",
    "spark.log.level": "WARN",
    "spark.ui.enabled": "false",
    # The credentials chain that deltalake uses. S3A's own lacks web identities and profiles.
    "spark.hadoop.fs.s3a.aws.credentials.provider": (
        "software.amazon.awssdk.auth.credentials.DefaultCredentialsProvider"
    ),
}
# With both, S3A creates each entry of Delta's transaction log with If-None-Match.
_CONDITIONAL_WRITES = {
    "spark.hadoop.fs.s3a.create.conditional.enabled": "true",
    "spark.hadoop.fs.s3a.create.performance": "true",
}
_CLASSES = {
    "spark": (
        "io.delta.sql.DeltaSparkSessionExtension",
        "org.apache.spark.sql.avro.AvroDataToCatalyst",
        "org.apache.spark.sql.kafka010.KafkaSourceProvider",
    ),
    "s3": ("org.apache.hadoop.fs.s3a.S3AFileSystem",),
}


def is_secret(key: str, value: str) -> bool:
    """True if Spark's web UI would redact this property."""
    return re.search(_SECRET, f"{key}={value}") is not None


def jar_sets(settings: Settings) -> dict[str, list[str]]:
    """The sets of jars.lock that these settings need, for each kind of connector."""
    return find_spark().jar_sets(s3=_uses_s3(settings))


def _uses_s3(settings: Settings) -> bool:
    places = (settings.storage, settings.compact.checkpoints or "")
    return any(for_hadoop(place).startswith("s3a://") for place in places)


def properties(settings: Settings) -> dict[str, str]:
    """The Spark properties that follow from the settings."""
    s3: dict[str, str] = {}
    if settings.s3.endpoint:
        s3 |= {"endpoint": settings.s3.endpoint, "path.style.access": "true"}
    if settings.s3.region:
        s3["endpoint.region"] = settings.s3.region
    hadoop = {f"spark.hadoop.fs.s3a.{key}": value for key, value in s3.items()}
    own = settings.compact.spark
    if not _uses_s3(settings):
        return own
    # S3A cannot buffer on the sandbox's quick local file system.
    own = {key: value for key, value in own.items() if not value.endswith("RawLocalFileSystem")}
    return {**hadoop, **own, **_CONDITIONAL_WRITES}


def start_session(overrides: Mapping[str, str], needs: Mapping[str, Sequence[str]]) -> SparkSession:
    """Join spark-submit's JVM, or start one.

    `needs` is the result of `jar_sets`. Connectors that the JVM lacks come from the jar cache.
    """
    home = find_spark()
    if not pyspark.__version__.startswith(f"{home.version}."):
        raise SettingsError(
            f"SPARK_HOME has Spark {home.version}, and this Python has PySpark "
            f"{pyspark.__version__}",
            next_step="unset it, or run the command of `mqtwin submit-line`",
        )
    if "PYSPARK_GATEWAY_PORT" not in os.environ:
        java_tool("java")
        os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    launch = {"spark.ui.showConsoleProgress": "false", **overrides}
    SparkContext._ensure_initialized(conf=SparkConf(False).setAll(list(launch.items())))
    conf = SparkConf()
    for key, value in {**_TUNED, **REQUIRED, **overrides}.items():
        conf.setIfMissing(key, value)
    for key, value in _for_master(conf.get("spark.master", "local")).items():
        conf.setIfMissing(key, value)
    jvm: Any = SparkContext._jvm
    loader = jvm.Thread.currentThread().getContextClassLoader()
    lacking = [
        jar_set
        for kind, own_sets in needs.items()
        if not all(loader.getResource(f"{name.replace('.', '/')}.class") for name in _CLASSES[kind])
        for jar_set in own_sets
    ]
    if lacking:
        jars = [jar.as_uri() for jar in find_jars(*lacking)]
        for jar in jars:
            loader.addURL(jvm.java.net.URL(jar))  # what --jars does, had it been given
        conf.set("spark.jars", ",".join(filter(None, [conf.get("spark.jars", ""), *jars])))
    _use_plain_avro_reader(jvm, conf)
    spark = SparkSession.builder.appName("mqtwin compact").config(conf=conf).getOrCreate()
    log4j = jvm.org.apache.logging.log4j
    with contextlib.suppress(Py4JError, TypeError):
        for logger in _NOISY_LOGGERS:
            log4j.core.config.Configurator.setLevel(logger, log4j.Level.ERROR)
    _shrink_hadoop_configuration(jvm, spark.sparkContext._jsc.hadoopConfiguration())
    return spark


def _shrink_hadoop_configuration(jvm: Any, hadoop: Any) -> None:
    """Load it once, and drop the built-in defaults of MapReduce and YARN, which no task reads.

    Spark copies the configuration many times in each batch, and would parse the XML files for each
    copy of one that is not loaded. It also compresses each key separately to send it with a task.
    """
    jvm.org.apache.hadoop.mapred.JobConf()  # its first use makes every configuration load again
    for prefix in ("mapreduce.", "yarn."):
        for key in [prefix + rest for rest in hadoop.getPropsWithPrefix(prefix).keySet()]:
            if all(source.endswith("-default.xml") for source in hadoop.getPropertySources(key)):
                hadoop.unset(key)


def _for_master(master: str) -> dict[str, str]:
    if master.startswith("local"):  # nothing connects to the driver's ports from outside
        return {"spark.driver.host": "127.0.0.1", "spark.driver.bindAddress": "127.0.0.1"}
    if master.startswith("k8s") and "KUBERNETES_SERVICE_HOST" in os.environ:
        # With the driver's pod as their owner, Kubernetes deletes the executors with it.
        return {"spark.kubernetes.driver.pod.name": socket.gethostname()}
    return {}


def _use_plain_avro_reader(jvm: Any, conf: SparkConf) -> None:
    """Avro's fast reader keeps each task's copy of the schema for ever (AVRO-4253)."""
    jvm.org.apache.avro.generic.GenericData.get().setFastReaderEnabled(False)
    key = "spark.executor.extraJavaOptions"
    conf.set(key, f"-Dorg.apache.avro.fastread=false {conf.get(key, '')}".strip())


def is_alive(spark: SparkSession) -> bool:
    try:
        return not spark.sparkContext._jsc.sc().isStopped()
    except (Py4JError, OSError, AttributeError):
        return False


def check_login(settings: Settings) -> None:
    sasl = settings.kafka.sasl
    if sasl and sasl.token_callback and "sasl.jaas.config" not in settings.compact.kafka:
        raise SettingsError(
            "Spark cannot call kafka.sasl.token_callback",
            next_step="name a Java login in compact.kafka",
        )


def read_log(
    spark: SparkSession, settings: Settings, offsets: Mapping[str, int], limit: int, tasks: int
) -> DataFrame:
    """Each topic from its offset, in batches of up to `limit` records in `tasks` or more parts."""
    options = _kafka_options(settings, offsets) | {"maxOffsetsPerTrigger": str(limit)}
    if tasks > 1:
        options["minPartitions"] = str(tasks)
    return spark.readStream.format("kafka").options(**options).load()


def try_reading(spark: SparkSession, settings: Settings, topic: str, start: int, end: int) -> None:
    """Raises UnavailableError unless Spark can read these offsets of a topic."""
    options = _kafka_options(settings, {topic: start})
    options["endingOffsets"] = json.dumps({topic: {"0": max(start, end)}})
    with failing_as(spark, f"Spark cannot read topic {topic}"):
        spark.read.format("kafka").options(**options).load().count()


@contextlib.contextmanager
def failing_as(spark: SparkSession, what: str) -> Iterator[None]:
    """Turn a failure that Spark has survived into an error that may be retried."""
    try:
        yield
    except SPARK_FAILURES as failure:
        if not is_alive(spark):
            raise
        raise UnavailableError(
            f"{what}: {str(failure)[:1000]}", next_step="check Kafka, `storage` and Spark's log"
        ) from failure


def _kafka_options(settings: Settings, offsets: Mapping[str, int]) -> dict[str, str]:
    client = {
        "fetch.max.wait.ms": "5",  # a prefetch that waits longer would delay the next batch
        "max.poll.records": "256",  # at most 128 MiB, however well the frames compress
        "max.partition.fetch.bytes": str(4 << 20),
        "receive.buffer.bytes": "-1",  # the default of 64 KiB allows 1 MB/s between regions
        "request.timeout.ms": _KAFKA_TIMEOUT_MS,
        "default.api.timeout.ms": settings.compact.kafka.get(
            "request.timeout.ms", _KAFKA_TIMEOUT_MS
        ),
        **for_java(settings.kafka),
        **settings.compact.kafka,
        "allow.auto.create.topics": "false",
        "bootstrap.servers": ",".join(settings.kafka.bootstrap),
    }
    return {
        **{f"kafka.{key}": value for key, value in client.items()},
        "kafkaConsumer.pollTimeoutMs": client["default.api.timeout.ms"],
        "assign": json.dumps({topic: [0] for topic in offsets}),
        "startingOffsets": json.dumps({topic: {"0": at} for topic, at in offsets.items()}),
        "failOnDataLoss": "true",
    }


@contextlib.contextmanager
def cached(batch: DataFrame) -> Iterator[DataFrame]:
    """A batch that is read from Kafka once, however often it is used. It spills to disk."""
    rows = batch.localCheckpoint(eager=False)
    try:
        yield rows
    finally:
        rows._jdf.logicalPlan().rdd().unpersist(False)


def append(rows: DataFrame, location: str) -> None:
    rows.write.format("delta").mode("append").save(for_hadoop(location))


def is_conflict(failure: Exception) -> bool:
    """True if an append certainly did not commit, as another commit came first."""
    # Only the text shows the other two: S3A reports a refused conditional write as a plain I/O
    # failure.
    return isinstance(failure, DeltaConcurrentModificationException) or any(
        sign in str(failure) for sign in ("DELTA_METADATA_CHANGED", "RemoteFileChangedException")
    )


def checkpoints_of(settings: Settings, first_group: str) -> str:
    """The folder of a job's checkpoints. Two jobs never serve the same group."""
    return f"{settings.compact.checkpoints or settings.storage}/_checkpoints/{first_group}"


def for_hadoop(location: str) -> str:
    """Without a scheme, Hadoop would look for a folder in its default file system, such as HDFS."""
    folder = local_path(location)
    return re.sub("^s3://", "s3a://", location) if folder is None else f"file://{folder}"


def clear_folder(spark: SparkSession, location: str) -> None:
    if folder := local_path(location):
        shutil.rmtree(folder, ignore_errors=True)
        return
    jvm: Any = spark.sparkContext._jvm
    path = jvm.org.apache.hadoop.fs.Path(for_hadoop(location))
    path.getFileSystem(spark.sparkContext._jsc.hadoopConfiguration()).delete(path, True)
