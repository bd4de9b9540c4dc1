"""Runs one test class in a JVM with a network and a folder of its own."""

import contextlib
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
import time
import zipfile
from collections.abc import Sequence
from pathlib import Path

from mqtwin.connectors.jvm.jars import cache_folder, find_jars
from mqtwin.connectors.jvm.java import build_jar, class_path, java_tool, plugin_jar
from mqtwin.sandbox.shape import JAR_SETS, Store
from mqtwin.schemas.errors import MqtwinError
from mqtwin.schemas.versions import ActiveMq
from tests.rig.databases import database_server
from tests.upstream.lists import HERE, JDBC, UpstreamClass
from tests.upstream.outcomes import ClassOutcome, read_events

_OPTIONS = [
    "-Xmx1g",
    "-XX:TieredStopAtLevel=1",
    "-XX:+UseSerialGC",
    "-Djava.net.preferIPv4Stack=true",
    "-Djdk.net.hosts.file=hosts",
    f"-Dlog4j2.configurationFile={HERE / 'log4j2.properties'}",
    "-Dorg.apache.activemq.AutoFailTestSupport.disableSystemExit=true",
    "-Dorg.apache.activemq.broker.jmx.createConnector=false",
    "-Dorg.apache.activemq.default.directory.prefix=target/",
]


class Jvms:
    """The output of a class with a failure is kept in `output`."""

    def __init__(
        self, activemq: ActiveMq, output: Path, timeout_seconds: float, store: Store
    ) -> None:
        self._store = store
        self._output = output
        self._timeout_seconds = timeout_seconds
        self._stopping = threading.Event()
        self._isolated = _own_network()
        # Some tests read the broker's log through Log4j, so it must be the only logger.
        jars = find_jars("upstream", *JAR_SETS[activemq], f"upstream-{activemq}", *store.jar_sets)
        jars = [jar for jar in jars if not jar.name.startswith("slf4j-simple")]
        runner = build_jar("mqtwin-upstream", HERE / "java", 17, ["activemq", "upstream", "pool"])
        self._jars = [runner, *jars]
        self._plugin = plugin_jar()
        self._agent = _agent_jar()

    def stop(self) -> None:
        self._stopping.set()

    def having(self, classes: Sequence[UpstreamClass]) -> list[UpstreamClass]:
        """Those of the classes that this version's tests have."""
        names: set[str] = set()
        for jar in (jar for jar in self._jars if jar.name.endswith("-tests.jar")):
            with zipfile.ZipFile(jar) as archive:
                names.update(name.replace("/", ".") for name in archive.namelist())
        return [each for each in classes if f"org.apache.activemq.{each.name}.class" in names]

    def run(self, tested: UpstreamClass, arm: str, only: Sequence[str] = ()) -> ClassOutcome:
        """`arm` is `stock` or `plugin`."""
        return read_events(self._events_of(tested, arm, only))

    def _events_of(self, tested: UpstreamClass, arm: str, only: Sequence[str]) -> str:
        main = ["io.mqtwin.upstream.Runner", f"org.apache.activemq.{tested.name}"]
        with contextlib.ExitStack() as stack:
            scratch = Path(
                stack.enter_context(tempfile.TemporaryDirectory(prefix="mqtwin-upstream-"))
            )
            # Some tests keep their stores beside their jar, and must not find another run's there.
            jars = [self._plugin] * (arm == "plugin") + [
                Path(shutil.copy(jar, scratch)) if jar.name.endswith("-tests.jar") else jar
                for jar in self._jars
            ]
            command = [java_tool("java"), *_OPTIONS, f"-javaagent:{self._agent}={arm}"]
            command += ["-cp", class_path(jars)]
            network = self._isolated
            if tested.area == JDBC:
                server = stack.enter_context(database_server(scratch / "db", self._store, network))
                network = _network_of(server.process.leader().pid)
                command.append(f"-Dmqtwin.database={server.database.url}")
            (scratch / "hosts").write_text(f"127.0.0.1 localhost {socket.gethostname()}\n")
            (scratch / "events.tsv").touch()
            (scratch / "target").mkdir()
            trouble = self._execute([*network, *command, *main, tested.left_out, *only], scratch)
            events = (scratch / "events.tsv").read_text(encoding="utf-8")
            events += f"cut-off\t\t{trouble}\n" if trouble else ""
            if read_events(events).has_failure:
                self._output.mkdir(parents=True, exist_ok=True)
                kept = f"{tested.name}.{arm}{'.some' if only else ''}.log"
                shutil.move(scratch / "output.log", self._output / kept)
        return events

    def _execute(self, command: Sequence[str], scratch: Path) -> str:
        """Why the JVM did not get to the end of its tests, or nothing."""
        deadline = time.monotonic() + self._timeout_seconds
        with (scratch / "output.log").open("wb") as log:
            jvm = subprocess.Popen(
                command, cwd=scratch, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
        try:
            while jvm.poll() is None:
                if self._stopping.wait(0.1):
                    raise InterruptedError
                if time.monotonic() > deadline:
                    jvm.send_signal(signal.SIGQUIT)  # its threads' stacks go to the output
                    time.sleep(1)
                    return f"the class took more than {self._timeout_seconds:g} seconds"
            return f"the JVM exited with status {jvm.returncode}" if jvm.returncode else ""
        finally:
            jvm.kill()
            jvm.wait()


def _own_network() -> list[str]:
    """The start of a command that has only a loopback. The tests bind ports on all interfaces."""
    prefix = ["unshare", "--net", *(["--map-current-user", "--keep-caps"] if os.geteuid() else [])]
    prefix += ["sh", "-c", 'PATH="$PATH:/usr/sbin:/sbin" ip link set lo up && exec "$@"', "sh"]
    try:
        subprocess.run([*prefix, "true"], check=True)
    except (OSError, subprocess.CalledProcessError):
        raise MqtwinError(
            "cannot make a network namespace; this needs Linux, unshare, ip, "
            "and root or user namespaces"
        ) from None
    return prefix


def _network_of(pid: int) -> list[str]:
    as_user = ["--user", "--preserve-credentials"] if os.geteuid() else []
    return ["nsenter", f"--target={pid}", "--net", *as_user]


def _agent_jar() -> Path:
    """It only names the agent, whose classes are on the class path."""
    jar = cache_folder() / "built" / "mqtwin-upstream-agent.jar"
    partial = jar.with_suffix(f".{os.getpid()}")
    with zipfile.ZipFile(partial, "w") as archive:
        archive.writestr("META-INF/MANIFEST.MF", "Premain-Class: io.mqtwin.upstream.Agent\n")
    return partial.replace(jar)
