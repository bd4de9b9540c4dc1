"""What the tests ask of the JVMs that they start."""

import contextlib
import os
import re
import signal
import subprocess
from pathlib import Path

import psutil

from mqtwin.connectors.jvm.java import java_tool


def favour_short_lives():
    """In a JVM that lives for seconds, the optimising compiler only takes time.

    Without it the code cache would shrink to a size in which Spark keeps compiling the same code.
    Spark also starts a sixth faster if its classes are not verified. A broker's still are.
    """
    options = "-XX:TieredStopAtLevel=1 -XX:ReservedCodeCacheSize=240m"
    os.environ.setdefault("JAVA_TOOL_OPTIONS", options)
    unverified = "-XX:+UnlockDiagnosticVMOptions -XX:-BytecodeVerificationRemote"
    os.environ.setdefault("SPARK_SUBMIT_OPTS", unverified)


def jvms(process):
    """The JVMs among a process and its children, in that order."""
    for each in process.family():
        with contextlib.suppress(psutil.NoSuchProcess):
            if each.name() == "java":
                yield each


def dump_threads(process):
    """Each JVM of a sandbox's part writes its stacks to that part's log."""
    for each in jvms(process):
        with contextlib.suppress(psutil.NoSuchProcess):
            each.send_signal(signal.SIGQUIT)


def dump_classes(process, home):
    """Returns an archive of the classes of a server that runs in that folder."""
    _ask(process.leader().pid, "VM.cds", "static_dump", "classes.jsa")
    assert (home / "classes.jsa").exists()
    return home / "classes.jsa"


def share_classes(process, homes):
    """Servers with one class path start from the classes that the first has loaded, a third faster.

    The first runs in its home, as `process`. A JVM with another class path ignores the archive.
    """
    archive = dump_classes(process, homes[0])
    for home in homes:
        with (home / "jvm.options").open("a") as options:
            print(f'"-XX:SharedArchiveFile={archive}"', file=options)


@contextlib.contextmanager
def sharing_spark_classes(compact, archive):
    """Each later Spark starts a third faster, from the classes of the one that starts inside."""
    options = os.environ["SPARK_SUBMIT_OPTS"]
    os.environ["SPARK_SUBMIT_OPTS"] = f"{options} -XX:+RecordDynamicDumpInfo -Xlog:cds+dynamic=off"
    yield
    _ask(next(jvms(compact)).pid, "VM.cds", "dynamic_dump", archive)
    assert archive.exists()
    os.environ["SPARK_SUBMIT_OPTS"] = f"{options} -XX:SharedArchiveFile={archive}"


def live_objects(pid, prefix):
    """How many objects outlive a full collection, of the classes whose names begin so."""
    return sum(int(row[1]) for row in _histogram(pid) if row[3].startswith(prefix))


def live_bytes(pid):
    """The least of three looks, since work in hand and what a cleaner has yet to drop count too."""
    return min(sum(int(row[2]) for row in _histogram(pid)) for _ in range(3))


def committed_bytes(pid):
    """What a JVM has taken from the system, by purpose. It needs -XX:NativeMemoryTracking."""
    report = _ask(pid, "VM.native_memory", "summary")
    found = re.findall(r"^-\s+([\w ]+) \(reserved=\d+KB, committed=(\d+)KB", report, re.M)
    return {purpose: int(size) << 10 for purpose, size in found}


def _histogram(pid):
    rows = [line.split() for line in _ask(pid, "GC.class_histogram").splitlines()]
    return [row for row in rows if len(row) > 3 and row[0].endswith(":")]


def _ask(pid, *request):
    command = [Path(java_tool("java")).resolve().with_name("jcmd"), str(pid), *request]
    return subprocess.run(command, check=True, capture_output=True, text=True, timeout=120).stdout
