"""Builds a job's spark-submit command, which has no secret: the job reads the settings itself."""

import hashlib
import itertools
import os
import re
import sys
import tempfile
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib.resources import files
from importlib.resources.abc import Traversable
from pathlib import Path

from mqtwin.connectors.jvm.jars import cache_folder, find_jars
from mqtwin.connectors.settings_file import load_settings
from mqtwin.connectors.spark import REQUIRED, is_secret, jar_sets, properties
from mqtwin.schemas.errors import SettingsError


@dataclass(frozen=True)
class Submission:
    """The fields are named as Airflow's SparkSubmitOperator names them."""

    spark_binary: str
    name: str
    jars: str | None
    py_files: str
    properties_file: str | None
    conf: dict[str, str]
    application: str
    application_args: list[str]

    def command(self, master: str | None = None) -> list[str]:
        flags = {
            "--master": master,
            "--name": self.name,
            "--properties-file": self.properties_file,
            "--jars": self.jars,
            "--py-files": self.py_files,
        }
        words = [word for flag, value in flags.items() if value for word in (flag, value)]
        for key, value in self.conf.items():
            if not (master and key == "spark.master"):
                words += ["--conf", f"{key}={value}"]
        return [self.spark_binary, *words, self.application, *self.application_args]


def submission(
    job: str, config: Path, arguments: Sequence[str] = (), properties_file: Path | None = None
) -> Submission:
    """The command for client mode on this machine. A properties file overrides `compact.spark`."""
    settings = load_settings(config)
    given = {} if properties_file is None else _read_properties(properties_file)
    conf, jars = {"spark.pyspark.driver.python": sys.executable}, []
    if job == "compact":
        conf |= {**REQUIRED, **properties(settings)}
        jars = [jar.as_uri() for jar in find_jars(*itertools.chain(*jar_sets(settings).values()))]
        # With --jars, spark-submit ignores `spark.jars`, so carry over jars such as a login module.
        configured_jars = conf.pop("spark.jars", "")
        jars += filter(None, [given.get("spark.jars", configured_jars)])
    home = os.environ.get("SPARK_HOME") or str(files("pyspark"))
    return Submission(
        spark_binary=str(Path(home, "bin", "spark-submit")),
        name=f"mqtwin-{job}",
        jars=",".join(jars) or None,
        py_files=_code().as_uri(),
        properties_file=str(properties_file.absolute()) if properties_file else None,
        conf={key: v for key, v in conf.items() if key not in given and not is_secret(key, v)},
        application=str(files("mqtwin.jobs").joinpath(f"{job}.py")),
        application_args=["--config", str(config.absolute()), *arguments],
    )


def _read_properties(path: Path) -> dict[str, str]:
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except (OSError, UnicodeError) as unreadable:
        raise SettingsError(
            f"--properties-file cannot be read: {unreadable}",
            next_step="correct the path, or save the file as UTF-8",
        ) from unreadable
    pairs = (re.match(r"\s*([^\s=]+)[\s=]*(.*)", line) for line in lines)
    return {pair[1]: pair[2].strip() for pair in pairs if pair}


def _code() -> Path:
    """The whole Python package, as a zip: Spark's Python cannot import from a wheel."""
    sources = dict(_files_of(files("mqtwin"), "mqtwin"))
    digest = hashlib.sha256(b"".join(sources.values())).hexdigest()
    path = cache_folder() / "built" / f"mqtwin-{digest[:16]}.zip"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            with zipfile.ZipFile(Path(scratch, path.name), "w", zipfile.ZIP_DEFLATED) as archive:
                for name, content in sources.items():
                    archive.writestr(name, content)
            Path(scratch, path.name).replace(path)
    return path


def _files_of(folder: Traversable, name: str) -> Iterator[tuple[str, bytes]]:
    for each in sorted(folder.iterdir(), key=lambda each: each.name):
        if each.is_file():
            yield f"{name}/{each.name}", each.read_bytes()
        elif each.name not in ("__pycache__", "plugin"):
            yield from _files_of(each, f"{name}/{each.name}")
