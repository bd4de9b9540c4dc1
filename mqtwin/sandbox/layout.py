"""A sandbox's files. They are written once, and the user may edit them between starts."""

import json
import random
import secrets
import socket
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import Any

import yaml

from mqtwin.schemas.errors import SettingsError, UnavailableError

GROUP = "sandbox"
SITES = ("east", "west")
JOBS = ("capture", "compact", "replay")
PARTS = (*SITES, "kafka", *JOBS)
MORE_SITES = ("north", "south", "central")

_LOG_OPTIONS = [
    "-Dorg.slf4j.simpleLogger.showDateTime=true",
    "-Dorg.slf4j.simpleLogger.dateTimeFormat=HH:mm:ss.SSS",
]
BROKER_OPTIONS = ["-Xms384m", "-Xmx1g", "-XX:+UseSerialGC", "-XX:+ExitOnOutOfMemoryError"]
_KAFKA_OPTIONS = ["-Xms64m", "-Xmx256m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"]
SPARK_PROPERTIES = {
    "spark.master": "local[2]",
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.driver.memory": "768m",
    "spark.driver.extraJavaOptions": "-XX:+UseSerialGC",
    "spark.ui.enabled": "false",
    # These three are right for a local disk only.
    "spark.hadoop.fs.file.impl": "org.apache.hadoop.fs.RawLocalFileSystem",
    "spark.delta.logStore.file.impl": "io.delta.storage.LocalLogStore",
    "spark.sql.streaming.checkpointFileManagerClass": (
        "org.apache.spark.sql.execution.streaming.checkpointing."
        "FileSystemBasedCheckpointFileManager"
    ),
}


class Layout:
    def __init__(self, folder: Path) -> None:
        self.folder = folder.absolute()
        self.settings_file = self.folder / "mqtwin.yaml"
        self.endpoints_file = self.folder / "endpoints.json"

    def exists(self) -> bool:
        return self.endpoints_file.is_file()

    def endpoints(self) -> Any:
        return json.loads(self.endpoints_file.read_text(encoding="utf-8"))

    @property
    def sites(self) -> tuple[str, ...]:
        return tuple(self.endpoints()["sites"]) if self.exists() else SITES

    @property
    def parts(self) -> tuple[str, ...]:
        return (*self.sites, "kafka", *JOBS)

    def home_of(self, part: str) -> Path:
        return self.folder / part

    def log_of(self, part: str) -> Path:
        return self.folder / "logs" / f"{part}.log"

    def write(self) -> None:
        taken = [
            name
            for name in (*PARTS, *MORE_SITES, "mqtwin.yaml", "delta")
            if (self.folder / name).exists()
        ]
        if taken:
            raise SettingsError(
                f"{self.folder} is not a sandbox, and already holds {taken[0]}; name a new folder"
            )
        try:
            self._write()
        except OSError as failure:
            raise SettingsError(f"cannot make a sandbox there: {failure}") from None

    def _write(self) -> None:
        for folder in (*PARTS, "logs"):
            (self.folder / folder).mkdir(parents=True, exist_ok=True)
        password = self.folder / "password"
        password.touch(mode=0o600)
        password.write_text(secrets.token_hex(16), encoding="utf-8")
        client, controller, *ports = free_ports(2 + 3 * len(SITES))
        self._fill("kafka", "kafka.properties", client=client, controller=controller)
        self._write_options("kafka", _KAFKA_OPTIONS)
        settings = {
            "sandbox": True,
            "kafka": {"bootstrap": f"127.0.0.1:{client}"},
            "storage": "delta",
            "groups": {GROUP: {"topic": f"mqtwin.{GROUP}", "sites": {}}},
            "compact": {"trigger": "500ms", "spark": SPARK_PROPERTIES},
        }
        self._write_sites(SITES, ports, settings, {"sites": {}, "kafka": f"127.0.0.1:{client}"})

    def grow(self, standbys: int) -> list[str]:
        """Add sites until there are that many beside the primary. Returns the new ones."""
        names = [name for name in MORE_SITES[: standbys - 1] if name not in self.sites]
        if names:
            settings = yaml.safe_load(self.settings_file.read_text(encoding="utf-8"))
            written = "".join(each.read_text() for each in self.folder.glob("*/activemq.xml"))
            written += (self.home_of("kafka") / "kafka.properties").read_text()
            ports = [port for port in free_ports(3 * len(names) + 20) if str(port) not in written]
            self._write_sites(names, ports, settings, self.endpoints())
        return names

    def _write_sites(
        self, names: Sequence[str], ports: list[int], settings: Any, listing: Any
    ) -> None:
        for site in names:
            own = {name: ports.pop() for name in ("openwire", "stomp", "replication")}
            self.home_of(site).mkdir(exist_ok=True)
            self._fill(site, "activemq.xml", site=site, **own)
            self._write_options(site, BROKER_OPTIONS)
            settings["groups"][GROUP]["sites"][site] = {
                "endpoints": [f"127.0.0.1:{own['replication']}"],
                "password_file": "password",
            }
            listing["sites"][site] = {
                "openwire": f"tcp://127.0.0.1:{own['openwire']}",
                "stomp": f"127.0.0.1:{own['stomp']}",
            }
        self.settings_file.write_text(yaml.safe_dump(settings, sort_keys=False), encoding="utf-8")
        self.endpoints_file.write_text(json.dumps(listing, indent=2) + "\n", encoding="utf-8")

    def _fill(self, part: str, name: str, **values: object) -> None:
        template = Template(files(__package__).joinpath(name).read_text(encoding="utf-8"))
        (self.home_of(part) / name).write_text(template.substitute(values), encoding="utf-8")

    def _write_options(self, part: str, options: list[str]) -> None:
        lines = "".join(f"{option}\n" for option in [*options, *_LOG_OPTIONS])
        (self.home_of(part) / "jvm.options").write_text(lines, encoding="utf-8")


def free_ports(count: int) -> list[int]:
    """Below the ports that systems give to outgoing connections, so a restart finds them free."""
    ports: list[int] = []
    for port in random.SystemRandom().sample(range(20_000, 32_000), 500):
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
        ports.append(port)
        if len(ports) == count:
            return ports
    raise UnavailableError("found no free ports on 127.0.0.1; stop some servers, and try again")
