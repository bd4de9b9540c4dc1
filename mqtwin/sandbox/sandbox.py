"""Starts and ends the parts of a sandbox: brokers, databases, Kafka and jobs, on this machine."""

import contextlib
import logging
import os
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

from filelock import FileLock

from mqtwin.connectors.activemq.site_client import SiteClient
from mqtwin.connectors.jvm.jars import find_jars
from mqtwin.connectors.jvm.java import class_path, java_tool, plugin_jar
from mqtwin.connectors.settings_file import load_settings
from mqtwin.connectors.spark_home import find_spark
from mqtwin.connectors.waiting import poll
from mqtwin.monitor.wait import wait
from mqtwin.operations.reconfigure import make_change, plan_change
from mqtwin.operations.reseed import enable
from mqtwin.runtime.lifecycle import RUNNING
from mqtwin.runtime.logs import LogLevel, log
from mqtwin.sandbox import kafka
from mqtwin.sandbox.database_programs import require_programs
from mqtwin.sandbox.launcher import LAUNCHER_CLASS, launcher_jar
from mqtwin.sandbox.layout import GROUP, SLAVE, WATCH, Layout
from mqtwin.sandbox.process import Process
from mqtwin.sandbox.reaper import reaping
from mqtwin.sandbox.shape import JAR_SETS, Shape
from mqtwin.schemas.control import Role, SiteState
from mqtwin.schemas.errors import (
    CannotTellError,
    MqtwinError,
    SettingsError,
    StillBehindError,
    UnavailableError,
)
from mqtwin.schemas.settings import Follow, Settings, nearest
from mqtwin.schemas.terms import KEY

_START_SECONDS = 180.0
_OPEN_BY_KAFKA_SECONDS = 15.0
_OPEN_BY_PROMISES_SECONDS = 2.0
_STOP_SECONDS = 15.0
_WAITING = ("in slave mode", "to acquire exclusive lease", "to acquire the exclusive lock")
"""What a slave logs under each of ActiveMQ's lockers."""


class Sandbox:
    def __init__(self, folder: Path) -> None:
        self.layout = Layout(folder)
        self._processes: dict[str, Process] = {}

    @property
    def processes(self) -> dict[str, Process]:
        """By part. A sandbox gains parts when its files are written, and when it grows."""
        layout = self.layout
        return {
            part: self._processes.setdefault(
                part, Process(layout.home_of(part), layout.log_of(part))
            )
            for part in layout.parts
        }

    @property
    def settings(self) -> Settings:
        return load_settings(self.layout.settings_file)

    def up(
        self,
        standbys: int = 1,
        shape: Shape | None = None,
        follow: Follow | None = None,
        *,
        auto_failover: bool = False,
        relay: bool = False,
        encrypt: bool = False,
    ) -> None:
        """Create the sandbox, or start the stopped parts of an existing one. Its shape is fixed."""
        if shape is not None and self.layout.exists() and not self.layout.has(shape):
            raise SettingsError(
                f"{self.layout.folder} was made with other brokers",
                next_step="name a new folder, or give none of --activemq, --store and --slaves",
            )
        for store in (shape or (self.layout.shape if self.layout.exists() else Shape())).stores:
            require_programs(store)
        java_tool("java")
        java_tool("javac")
        find_jars("activemq", "jaas", "kafka", *find_spark().jar_sets(s3=False)["spark"])
        plugin_jar()
        launcher_jar()
        if not self.layout.exists():
            self.layout.write(shape)
        added = self.layout.grow(standbys, shape)
        is_refollowed = follow is not None and self.layout.set_follow(follow)
        is_changed = [
            auto_failover and self.layout.turn_on("auto_failover"),
            relay and self.layout.turn_on("relay"),
        ]
        if encrypt and self.settings.groups[GROUP].key is None:
            self.layout.turn_on("key", self.layout.hand_out_key())
        if self.settings.groups[GROUP].auto_failover:
            self.layout.home_of(WATCH).mkdir(exist_ok=True)
        light_jobs = [job for job in self.layout.jobs if job != "compact"]
        settings, sites = self.settings, self.layout.sites
        with self._lock(), reaping(self.layout.folder, temporary=False):
            log.info("starting Kafka, %d brokers and Spark in %s", len(sites), self.layout.folder)
            for job in light_jobs if added or is_refollowed or any(is_changed) else ():
                self.processes[job].end(_STOP_SECONDS)  # a job reads such changes only at its start
            self._start_all(self.layout.databases)
            self._start_all(["kafka", *sites], unawaited=["compact"])
            self._start_all(self.layout.brokers)  # the slaves, now that the stores are locked
            if added or all(self._state(site).role == Role.UNASSIGNED for site in sites):
                self._assign_roles(settings)
            self._start_all(light_jobs)
            for site in sites:
                self._await_opening(site, site)
            if encrypt and not any(KEY in self._state(site).rules for site in sites):
                make_change(settings, plan_change(settings, GROUP))
            log.info("waiting for the first events to pass through Spark")
            self._await("compact", lambda: self._replicates(settings))
            for site in sites:
                self._await(site, partial(self._has_relay_and_watcher, settings, site))

    def start(self, part: str) -> None:
        self._check(part)
        with self._lock():
            try:
                self._start_all([part])
            except BaseException:
                self.processes[part].end()
                raise
        if part in self.layout.brokers:
            self._await_opening(part.removesuffix(SLAVE), part)

    def kill(self, part: str) -> None:
        self._check(part)
        self.processes[part].end()

    def down(self) -> None:
        self._check("kafka")
        for parts in (self.layout.jobs, (*self.layout.brokers, "kafka"), self.layout.databases):
            with ThreadPoolExecutor(len(self.processes)) as pool:
                list(pool.map(lambda part: self.processes[part].end(_STOP_SECONDS), parts))

    def addresses(self, site: str) -> Any:
        """The client addresses of whichever of the site's brokers is the master now."""
        listed = self.layout.endpoints()["sites"][site]
        if "slave" not in listed:
            return listed
        with SiteClient(self.settings, GROUP, site) as connection:
            is_first = connection.master() == self.settings.groups[GROUP].sites[site].endpoints[0]
        return listed if is_first else listed["slave"]

    def _check(self, part: str) -> None:
        if not self.layout.exists():
            raise SettingsError(
                f"{self.layout.folder} is not a sandbox",
                next_step="make one with `mqtwin sandbox up DIR`",
            )
        if part not in (parts := list(self.layout.parts)):
            raise SettingsError(
                f"this sandbox has no part {part!r}", next_step=f"{nearest(part, parts)}"
            )

    def _lock(self) -> FileLock:
        return FileLock(self.layout.folder / "logs" / ".lock")

    def _start_all(self, parts: Sequence[str], unawaited: Sequence[str] = ()) -> None:
        """Launch each part that is stopped, and wait until it is up, unless it is `unawaited`."""
        stopped = [part for part in (*parts, *unawaited) if self.processes[part].leader() is None]
        for part in stopped:
            log.debug("starting %s, whose output goes to %s", part, self.layout.log_of(part))
            self.processes[part].start(self.command(part), _environment())
        for part in parts:
            if part in stopped:
                self._await(part, partial(self._is_up, part))

    def command(self, part: str) -> list[str]:
        if part in self.layout.jobs:
            config = ["--config", str(self.layout.settings_file), "--metrics", "127.0.0.1:0"]
            return [sys.executable, "-P", "-m", "mqtwin", "run", part, *config]
        if part in self.layout.brokers:
            java = [java_tool("java"), "@jvm.options", "-cp"]
            activemq = find_jars(
                *JAR_SETS[self.layout.activemq_of(part)], *self.layout.store_of(part).jar_sets
            )
            jars = class_path([launcher_jar(), plugin_jar(), *activemq])
            return [*java, jars, LAUNCHER_CLASS, "activemq.xml"]
        if database := self.layout.database_of(part):
            return database.command()
        home = self.layout.home_of("kafka")
        if not (home / "data" / "meta.properties").exists():
            kafka.format_store(home, kafka.new_cluster_id())
        return kafka.command("kafka.Kafka")

    def _is_up(self, part: str) -> bool:
        if part in self.layout.brokers:
            output = self.processes[part].output()
            is_started = any(line in output for line in ("Connector mqtwin started", *_WAITING))
            site = part.removesuffix(SLAVE)
            has_peer = site + SLAVE in self.layout.brokers  # the peer may be the one that answers
            return (is_started or not has_peer) and self._state(site) is not None
        if database := self.layout.database_of(part):
            return database.is_up(self.processes[part].output())
        started = "Kafka Server started" if part == "kafka" else f"{part} {RUNNING}"
        return started in self.processes[part].output()

    def _state(self, name: str) -> SiteState:
        with SiteClient(self.settings, GROUP, name, timeout_seconds=5) as site:
            return site.state()

    def _assign_roles(self, settings: Settings) -> None:
        for site in self.layout.sites:
            if obstacle := self._state(site).vitals.obstacle:
                raise MqtwinError(
                    f"{site} could not open to clients: {obstacle}", next_step="free that port"
                )
        enable(settings, GROUP)
        for site in self.layout.sites:
            self._await(site, partial(self._is_settled, site))

    def _is_settled(self, site: str) -> bool:
        """False while a new standby has yet to restart."""
        state = self._state(site)
        return state.role != Role.STANDBY or not state.loaded

    def _has_relay_and_watcher(self, settings: Settings, site: str) -> bool:
        """True once a standby has those of the two that the settings ask for."""
        wanted, state = settings.groups[GROUP], self._state(site)
        has_relay = state.vitals.relay_trouble or state.vitals.relayed
        is_watched = state.watching.armed_silent_seconds is not None
        return state.role != Role.STANDBY or bool(
            (has_relay or not wanted.relay) and (is_watched or site not in wanted.automatic_targets)
        )

    def _await_opening(self, name: str, broker: str) -> None:
        """A primary starts closed to clients. Wait briefly until it opens or is fenced.

        Either needs capture and Kafka, or the promises of the primary's standbys.
        """
        started = time.monotonic()

        def are_up(parts: Sequence[str]) -> bool:
            running = [part for part, process in self.processes.items() if process.leader()]
            return bool(parts) and set(parts) <= set(running)

        def is_settled() -> bool:
            state = self._state(name)
            seconds = _OPEN_BY_PROMISES_SECONDS if are_up(state.needed_promises or ()) else 0
            seconds = _OPEN_BY_KAFKA_SECONDS if are_up(["capture", "kafka"]) else seconds
            is_closed = state.role == Role.PRIMARY and not state.serving
            return not (is_closed and time.monotonic() - started < seconds)

        self._await(broker, is_settled)

    def _replicates(self, settings: Settings) -> bool:
        if all(self._state(site).role != Role.STANDBY for site in self.layout.sites):
            return True  # after a failover there is nothing to replicate to
        try:
            wait(settings, GROUP, timeout_seconds=1)
        except (StillBehindError, CannotTellError):
            return False
        return True

    def _await(self, part: str, condition: Callable[[], bool]) -> None:
        """Wait until the condition holds. Raises if the part ends first, or the time runs out."""
        process = self.processes[part]

        def failure(outcome: str) -> MqtwinError:
            last_line = "".join(process.output().strip().splitlines()[-1:])
            return MqtwinError(
                f"{part} {outcome} ({last_line})", next_step=f"see {self.layout.log_of(part)}"
            )

        def is_ready() -> bool:
            if process.leader() is None:
                raise failure("has ended")
            with contextlib.suppress(UnavailableError):
                return condition()
            return False

        if not poll(is_ready, _START_SECONDS, every_seconds=0.1):
            raise failure("has ended" if process.leader() is None else "is not ready in time")


def _environment() -> dict[str, str]:
    """A job must log at info or below, because the sandbox waits for its `RUNNING` line."""
    inherited = os.environ.get("MQTWIN_LOG_LEVEL", "").strip().lower()
    is_debug = inherited == LogLevel.DEBUG or log.level == logging.DEBUG
    level = LogLevel.DEBUG if is_debug else LogLevel.INFO
    return {"SPARK_LOCAL_IP": "127.0.0.1", "MQTWIN_LOG_LEVEL": level}
