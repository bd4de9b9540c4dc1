"""The user's JDK, and the jars that are built with it."""

import functools
import hashlib
import os
import re
import shutil
import subprocess
import tempfile
import zipfile
from collections.abc import Sequence
from importlib import metadata
from importlib.resources import files
from pathlib import Path

from mqtwin.connectors.jvm.jars import cache_folder, find_jars
from mqtwin.schemas.errors import MqtwinError

OLDEST_JAVA = 17


@functools.cache
def java_tool(name: str) -> str:
    """The path of `java` or `javac`: in JAVA_HOME if that is set, as Spark does, else on PATH."""
    home = os.environ.get("JAVA_HOME")
    path = shutil.which(name, path=str(Path(home, "bin")) if home else None)
    need = f"mqtwin needs a JDK of version {OLDEST_JAVA} or later"
    advice = "install one, and point JAVA_HOME at it"
    if path is None:
        place = f"in JAVA_HOME ({home})" if home else "on PATH"
        raise MqtwinError(f"{need} and found no {name} {place}", advice)
    said = subprocess.run([path, "-version"], capture_output=True, text=True, timeout=60)
    version = re.search(r'(?:version "|^javac )(?:1\.)?(\d+)', said.stdout + said.stderr, re.M)
    if version is None or int(version[1]) < OLDEST_JAVA:
        found = f"is version {version[1]}" if version else "does not run"
        raise MqtwinError(f"{need} and {path} {found}", advice)
    return path


def class_path(jars: Sequence[Path]) -> str:
    return os.pathsep.join(map(str, jars))


def plugin_jar() -> Path:
    """The broker plugin. It is built for Java 11, the oldest that a supported broker runs on."""
    sources = Path(str(files("mqtwin.plugin")), "src", "main", "java")
    return build_jar("mqtwin-plugin", sources, 11, ["activemq"])


def build_jar(
    name: str, folder: Path, release: int, jar_sets: Sequence[str], built_jars: Sequence[Path] = ()
) -> Path:
    """Compile a folder of sources against pinned jars, unless the cache has the result.

    `built_jars` are earlier results of this function that the sources use. Their names hold their
    digests, so a change to one of them compiles these sources again.
    """
    sources = sorted(folder.rglob("*.java"))
    manifest = (
        "Manifest-Version: 1.0\r\n"
        f"Implementation-Title: {name}\r\n"
        f"Implementation-Version: {metadata.version('mqtwin')}\r\n\r\n"
    ).encode()
    contents = b"".join(source.read_bytes() for source in sources)
    contents += b"".join(built.name.encode() for built in built_jars)
    digest = hashlib.sha256(manifest + contents).hexdigest()
    jar = cache_folder() / "built" / f"{name}-{digest[:16]}.jar"
    if jar.exists():
        return jar
    javac = [java_tool("javac"), "--release", str(release), "-encoding", "UTF-8", "-proc:none"]
    javac += ["-cp", class_path([*built_jars, *find_jars(*jar_sets)])]
    jar.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=jar.parent) as scratch:
        compiled = subprocess.run([*javac, "-d", scratch, *sources], capture_output=True, text=True)
        if compiled.returncode != 0:
            raise MqtwinError(f"javac could not build {name}:\n{compiled.stderr}")
        with zipfile.ZipFile(Path(scratch, jar.name), "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("META-INF/MANIFEST.MF", manifest)
            for built in sorted(Path(scratch).rglob("*.class")):
                archive.write(built, built.relative_to(scratch))
        Path(scratch, jar.name).replace(jar)
    return jar
