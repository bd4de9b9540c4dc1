"""Which Spark will run, and the jars that fit it."""

import os
import re
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple

from mqtwin.schemas.errors import SettingsError

VERSIONS = ("4.0", "4.1", "4.2")
_FIRST_HADOOP_WITH_CONDITIONAL_WRITES = (3, 4, 2)


class SparkHome(NamedTuple):
    folder: Path
    version: str
    """Major and minor, such as 4.1."""
    hadoop: tuple[int, ...]
    """The version of the bundled Hadoop; empty if there is none."""

    def jar_sets(self, *, s3: bool) -> dict[str, list[str]]:
        """The sets of jars.lock for each kind of connector."""
        sets = {"spark": ["spark", f"spark-{self.version}"]}
        if s3 and (
            self.version == "4.0" or () < self.hadoop < _FIRST_HADOOP_WITH_CONDITIONAL_WRITES
        ):
            raise SettingsError(
                f"Spark {self.version} in {self.folder} has a Hadoop before 3.4.2, which cannot "
                "write to S3 conditionally",
                next_step="use Spark 4.1 or 4.2, or a folder as `storage`",
            )
        return sets | ({"s3": ["s3", f"s3-{self.version}"]} if s3 else {})


def find_spark() -> SparkHome:
    """The Spark in SPARK_HOME, or else PySpark's own. Refuses one that cannot run compact."""
    if os.environ.get("SPARK_REMOTE") or os.environ.get("SPARK_CONNECT_MODE_ENABLED") == "1":
        raise SettingsError(
            "compact cannot run through Spark Connect, as it needs the driver's JVM",
            next_step="unset SPARK_REMOTE, and use spark-submit",
        )
    folder = Path(os.environ.get("SPARK_HOME") or str(files("pyspark")))
    names = " ".join(jar.name for jar in folder.glob("jars/*.jar"))
    found = re.search(r"spark-core_[\d.]+-(\d+\.\d+)", names)
    if found is None or found[1] not in VERSIONS:
        what = f"Spark {found[1]}" if found else "no Spark"
        raise SettingsError(
            f"{folder} has {what}, and compact needs {', '.join(VERSIONS[:-1])} or {VERSIONS[-1]}",
            next_step="point SPARK_HOME at one of those, or unset it",
        )
    hadoop = re.search(r"hadoop-client-api-(\d+)\.(\d+)\.(\d+)", names)
    return SparkHome(folder, found[1], tuple(map(int, hadoop.groups())) if hadoop else ())
