"""A sandbox's files. They are written once, and the user may edit them between starts."""

import json
import random
import secrets
import shutil
import socket
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import yaml

from mqtwin.connectors.body_keys import new_key
from mqtwin.sandbox.database import NAME, Database
from mqtwin.sandbox.shape import Shape, Store, fill
from mqtwin.schemas.errors import SettingsError, UnavailableError
from mqtwin.schemas.settings import Follow
from mqtwin.schemas.terms import KEY_SUFFIX
from mqtwin.schemas.versions import ActiveMq

GROUP = "sandbox"
SITES = ("east", "west")
JOBS = ("capture", "compact", "replay")
PARTS = (*SITES, "kafka", *JOBS)
WATCH = "watch"
"""The part that a sandbox has once it has a folder of that name."""
MORE_SITES = ("north", "south", "central")
SLAVE = "-slave"
"""The suffix of the name of a site's second broker, even while that broker is the master."""
DATABASE = "-db"
"""The suffix of the name of a site's database server."""

PORTS = range(20_000, 32_000)
"""Below the range for outgoing connections, so that a restart still finds a port free."""
_LOG_OPTIONS = [
    "-Dorg.slf4j.simpleLogger.showDateTime=true",
    "-Dorg.slf4j.simpleLogger.dateTimeFormat=HH:mm:ss.SSS",
]
BROKER_OPTIONS = ["-Xms384m", "-Xmx1g", "-XX:+UseSerialGC", "-XX:+ExitOnOutOfMemoryError"]
_KAFKA_OPTIONS = ["-Xms64m", "-Xmx256m", "-XX:+UseSerialGC"]
SPARK_PROPERTIES = {
    "spark.master": "local[2]",
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.driver.memory": "768m",
    "spark.driver.extraJavaOptions": "-XX:+UseSerialGC",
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
    def brokers(self) -> tuple[str, ...]:
        sites = self.endpoints()["sites"] if self.exists() else {}
        return (*self.sites, *(name + SLAVE for name in sites if "slave" in sites[name]))

    @property
    def databases(self) -> tuple[str, ...]:
        """Also while the sandbox is being made."""
        names = (site + DATABASE for site in (*SITES, *MORE_SITES))
        return tuple(name for name in names if Database.read(self.home_of(name)))

    @property
    def jobs(self) -> tuple[str, ...]:
        return (*JOBS, WATCH) if self.home_of(WATCH).is_dir() else JOBS

    @property
    def parts(self) -> tuple[str, ...]:
        return (*self.brokers, *self.databases, "kafka", *self.jobs)

    @property
    def shape(self) -> Shape:
        """The version is read from the first site's files."""
        first, stores = self.sites[0], tuple(map(self.store_of, self.sites))
        return Shape(self.activemq_of(first), stores, first + SLAVE in self.brokers)

    def has(self, shape: Shape) -> bool:
        """True if the sites that exist are of that shape."""
        own = self.shape
        return all(shape.of_site(index) == own.of_site(index) for index in range(len(self.sites)))

    def database_of(self, part: str) -> Database | None:
        """Of the site that a broker or a database server belongs to."""
        site = part.removesuffix(SLAVE).removesuffix(DATABASE)
        return Database.read(self.home_of(site + DATABASE))

    def store_of(self, broker: str) -> Store:
        if database := self.database_of(broker):
            return database.store
        xml = (self.home_of(broker) / "activemq.xml").read_text(encoding="utf-8")
        return Store.MKAHADB if "<mKahaDB" in xml else Store.KAHADB

    def activemq_of(self, broker: str) -> ActiveMq:
        path = self.home_of(broker) / "activemq.version"
        try:
            return ActiveMq(path.read_text(encoding="utf-8-sig").strip())
        except FileNotFoundError:
            return Shape().activemq
        except ValueError as unknown:
            raise SettingsError(
                f"{path} must hold one of {', '.join(ActiveMq)}", next_step="correct the file"
            ) from unknown

    def home_of(self, part: str) -> Path:
        return self.folder / part

    def log_of(self, part: str) -> Path:
        return self.folder / "logs" / f"{part}.log"

    def write(self, shape: Shape | None = None) -> None:
        others = (site + suffix for site in SITES for suffix in (SLAVE, DATABASE))
        needed = (*PARTS, *MORE_SITES, *others, WATCH, "mqtwin.yaml", "password", "delta")
        taken = [name for name in needed if (self.folder / name).exists()]
        if taken:
            raise SettingsError(
                f"{self.folder} is not a sandbox, and already holds {taken[0]}",
                next_step="name a new folder",
            )
        try:
            self._write(shape or Shape())
        except OSError as failure:
            raise SettingsError(
                f"cannot make a sandbox there: {failure}", next_step="name another folder"
            ) from failure

    def _write(self, shape: Shape) -> None:
        for folder in (*PARTS, "logs"):
            (self.folder / folder).mkdir(parents=True, exist_ok=True)
        password = self.folder / "password"
        password.touch(mode=0o600)
        password.write_text(secrets.token_hex(16), encoding="utf-8")
        client, controller = free_ports(2)
        properties = fill("kafka.properties", client=client, controller=controller)
        (self.home_of("kafka") / "kafka.properties").write_text(properties, encoding="utf-8")
        self._write_options("kafka", _KAFKA_OPTIONS)
        settings = {
            "sandbox": True,
            "kafka": {"bootstrap": f"127.0.0.1:{client}"},
            "storage": "delta",
            "groups": {GROUP: {"topic": f"mqtwin.{GROUP}", "sites": {}}},
            "compact": {"trigger": "500ms", "spark": SPARK_PROPERTIES},
        }
        self._write_sites(SITES, shape, settings, {"sites": {}, "kafka": f"127.0.0.1:{client}"})

    def grow(self, standbys: int, shape: Shape | None = None) -> list[str]:
        """Add sites until there are that many beside the primary. Returns the new ones."""
        names = [name for name in MORE_SITES[: standbys - 1] if name not in self.sites]
        if names:
            settings = yaml.safe_load(self.settings_file.read_text(encoding="utf-8"))
            self._write_sites(names, shape or self.shape, settings, self.endpoints())
            self._share_keys(each for each in self.brokers if each.removesuffix(SLAVE) in names)
        return names

    def set_follow(self, follow: Follow) -> bool:
        """True if that has changed the settings."""
        settings = yaml.safe_load(self.settings_file.read_text(encoding="utf-8"))
        replay = {**(settings.get("replay") or {}), "follow": str(follow)}
        if replay == settings.get("replay"):
            return False
        text = yaml.safe_dump(settings | {"replay": replay}, sort_keys=False)
        self.settings_file.write_text(text, encoding="utf-8")
        return True

    def turn_on(self, key: str, value: object = True) -> bool:
        """Set one of the group's keys, unless it is set. True if that has changed the settings."""
        settings = yaml.safe_load(self.settings_file.read_text(encoding="utf-8"))
        if settings["groups"][GROUP].get(key):
            return False
        settings["groups"][GROUP][key] = value
        self.settings_file.write_text(yaml.safe_dump(settings, sort_keys=False), encoding="utf-8")
        return True

    def hand_out_key(self) -> str:
        """Make a new key, give it to every broker, and return its id."""
        path = new_key(self.home_of(self.brokers[0]))
        self._share_keys(self.brokers[1:])
        return path.stem

    def _share_keys(self, brokers: Iterable[str]) -> None:
        for broker in brokers:
            for path in self.home_of(SITES[0]).glob(f"*{KEY_SUFFIX}"):
                shutil.copy(path, self.home_of(broker))

    def _write_sites(self, names: Sequence[str], shape: Shape, settings: Any, listing: Any) -> None:
        for site in names:
            own = shape.of_site((*SITES, *MORE_SITES).index(site))
            database = self._write_database(site, own.stores[0])
            endpoint, listing["sites"][site] = self._write_broker(site, own)
            listing["sites"][site] |= database
            endpoints = [endpoint]
            if shape.slaves:
                endpoint, listing["sites"][site]["slave"] = self._write_broker(site + SLAVE, own)
                endpoints.append(endpoint)
            site_settings = {"endpoints": endpoints, "password_file": "password"}
            settings["groups"][GROUP]["sites"][site] = site_settings
        self.settings_file.write_text(yaml.safe_dump(settings, sort_keys=False), encoding="utf-8")
        self.endpoints_file.write_text(json.dumps(listing, indent=2) + "\n", encoding="utf-8")

    def _unused_ports(self) -> Iterator[int]:
        taken = [*self.folder.glob("*/activemq.xml"), self.home_of("kafka") / "kafka.properties"]
        taken += self.folder.glob(f"*{DATABASE}/*.json")
        written = "".join(each.read_text(encoding="utf-8") for each in taken)
        return (port for port in free_ports(30) if str(port) not in written)

    def _write_database(self, site: str, store: Store) -> dict[str, str]:
        """Returns what the list of endpoints says of it."""
        if not store.is_database:
            return {}
        password = (self.folder / "password").read_text(encoding="utf-8").strip()
        port = next(self._unused_ports())
        database = Database(self.home_of(site + DATABASE), store, port, password)
        database.write()
        return {"database": database.url, "database_user": NAME}

    def _write_broker(self, broker: str, shape: Shape) -> tuple[str, dict[str, str]]:
        """Returns the plugin's endpoint, and the addresses for clients."""
        ports = dict(zip(("openwire", "stomp", "replication"), self._unused_ports(), strict=False))
        site, home, database = (
            broker.removesuffix(SLAVE),
            self.home_of(broker),
            self.database_of(broker),
        )
        # Brokers that share a database share no disk, so each has a scheduler's store of its own.
        data = "data" if broker == site or database else f"../{site}/data"
        xml = shape.broker_xml(site, ports, data, database.data_source_xml() if database else "")
        home.mkdir(exist_ok=True)
        (home / "activemq.xml").touch(mode=0o600)  # it may hold the database's password
        (home / "activemq.xml").write_text(xml, encoding="utf-8")
        (home / "activemq.version").write_text(f"{shape.activemq}\n", encoding="utf-8")
        self._write_options(broker, BROKER_OPTIONS)
        return f"127.0.0.1:{ports['replication']}", {
            "openwire": f"tcp://127.0.0.1:{ports['openwire']}",
            "stomp": f"127.0.0.1:{ports['stomp']}",
        }

    def _write_options(self, part: str, options: list[str]) -> None:
        lines = "".join(f"{option}\n" for option in [*options, *_LOG_OPTIONS])
        (self.home_of(part) / "jvm.options").write_text(lines, encoding="utf-8")


_given_ports: deque[int] = deque(maxlen=200)


def free_ports(count: int) -> list[int]:
    """Leaves out the ports of recent calls, as their servers may not listen yet."""
    ports: list[int] = []
    for port in random.SystemRandom().sample(PORTS, 500):
        if port in _given_ports:
            continue
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
        ports.append(port)
        if len(ports) == count:
            _given_ports.extend(ports)
            return ports
    raise UnavailableError(
        "found no free ports on 127.0.0.1", next_step="stop some servers, and try again"
    )
