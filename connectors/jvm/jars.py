"""Pinned jars, fetched once into a cache. A file gets its name only after its checksum has held.

MQTWIN_CACHE moves the cache. MQTWIN_MAVEN names a Maven mirror, or a folder of jars.
"""

import hashlib
import http.client
import importlib.util
import os
import re
import tempfile
import urllib.error
import urllib.request
import zipfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

import platformdirs
import tenacity
from rich.console import Console
from rich.progress import BarColumn, DownloadColumn, Progress

from mqtwin.schemas.errors import IntegrityError, UnavailableError

_ADVICE = "set MQTWIN_MAVEN to a Maven mirror or to a folder that holds it"


@dataclass(frozen=True)
class Pin:
    """One file of a Maven repository, as a line of jars.lock names it."""

    coordinates: str
    """group:artifact:version[:classifier][@extension]. The default extension is jar."""
    size: int
    sha256: str

    @property
    def name(self) -> str:
        artifact, _, extension = self.coordinates.partition("@")
        return "-".join(artifact.split(":")[1:]) + f".{extension or 'jar'}"

    @property
    def repository_path(self) -> str:
        group, artifact, version, *_ = self.coordinates.split(":")
        return f"{group.replace('.', '/')}/{artifact}/{version}/{self.name}"


def cache_folder() -> Path:
    return Path(os.environ.get("MQTWIN_CACHE") or platformdirs.user_cache_dir("mqtwin")).absolute()


def pins_of(jar_set: str) -> list[Pin]:
    lines = files(__package__).joinpath("jars.lock").read_text(encoding="utf-8").splitlines()
    rows = [line.split() for line in lines if line.startswith(f"{jar_set} ")]
    return [Pin(coordinates, int(size), sha256) for _, coordinates, size, sha256 in rows]


def find_jars(*jar_sets: str) -> list[Path]:
    """The jars of some sets of jars.lock, fetching those that the cache lacks."""
    folder = cache_folder() / "jars"
    pins = list(dict.fromkeys(pin for jar_set in jar_sets for pin in pins_of(jar_set)))
    missing = [pin for pin in pins if not _is_intact(folder / pin.name, pin)]
    if missing:
        folder.mkdir(parents=True, exist_ok=True)
        console = Console(stderr=True)
        console.print(f"Fetching {len(missing)} jars into {folder}", markup=False, highlight=False)
        with Progress(BarColumn(), DownloadColumn(), console=console) as progress:
            task = progress.add_task("", total=sum(pin.size for pin in missing))
            pool = ThreadPoolExecutor(6)
            try:
                fetches = [
                    pool.submit(_fetch, pin, folder, lambda size: progress.advance(task, size))
                    for pin in missing
                ]
                for fetch in fetches:
                    fetch.result()
            finally:
                pool.shutdown(cancel_futures=True)
    return [folder / pin.name for pin in pins]


def _is_intact(path: Path, pin: Pin) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest() == pin.sha256


def _fetch(pin: Pin, folder: Path, advance: Callable[[int], None]) -> None:
    url = _url_of(pin)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        partial = Path(scratch, pin.name)
        try:
            _download(url, partial, pin.size, advance)
        except (OSError, http.client.HTTPException) as failure:
            raise UnavailableError(f"cannot fetch {pin.name} ({failure})", _ADVICE) from failure
        if not _is_intact(partial, pin):
            raise IntegrityError(f"the fetched {pin.name} is not the pinned one", _ADVICE)
        partial.replace(folder / pin.name)


@tenacity.retry(
    stop=tenacity.stop_after_attempt(4),
    wait=tenacity.wait_exponential(multiplier=0.25),
    reraise=True,
)
def _download(url: str, target: Path, max_bytes: int, advance: Callable[[int], None]) -> None:
    with urllib.request.urlopen(url, timeout=30) as source, target.open("wb") as file:
        while file.tell() <= max_bytes and (chunk := source.read(1 << 18)):
            advance(file.write(chunk))


def _url_of(pin: Pin) -> str:
    source = os.environ.get("MQTWIN_MAVEN") or _maven_central()
    if "://" in source:
        return f"{source.rstrip('/')}/{pin.repository_path}"
    flat = Path(source, pin.name)
    return (flat if flat.exists() else Path(source, pin.repository_path)).absolute().as_uri()


def _maven_central() -> str:
    """The repository that `spark-submit --packages` would use: the default of Spark's own Ivy."""
    spark = importlib.util.find_spec("pyspark")
    homes = [Path(spark.origin).parent] if spark and spark.origin else []
    homes += [Path(os.environ["SPARK_HOME"])] if "SPARK_HOME" in os.environ else []
    for ivy in (jar for home in homes for jar in home.glob("jars/ivy-*.jar")):
        with zipfile.ZipFile(ivy) as archive:
            resolver = archive.read("org/apache/ivy/plugins/resolver/IBiblioResolver.class")
        if found := re.search(rb"https://[\w.-]+/maven2", resolver):
            return found[0].decode()
    raise UnavailableError("cannot tell where Maven Central is", "set MQTWIN_MAVEN to its address")
