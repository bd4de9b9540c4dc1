"""The kinds of broker that a sandbox can run, with the XML and the jars of each."""

from dataclasses import dataclass
from enum import StrEnum
from importlib.resources import files
from string import Template

from mqtwin.schemas.errors import SettingsError
from mqtwin.schemas.settings import nearest
from mqtwin.schemas.versions import ActiveMq

# The first logger on the class path is used, and activemq-all brings one of its own.
JAR_SETS = {
    ActiveMq.V5_19: ("beside-all", "activemq-5.19", "jaas"),
    ActiveMq.V6_1: ("beside-all", "activemq-6.1", "jaas"),
    ActiveMq.V6_3: ("activemq", "jaas"),
}
_FILE_LOCKER = """
        <locker><shared-file-locker lockAcquireSleepInterval="250"/></locker>"""
_LEASE_LOCKER = """
        <locker>
          <lease-database-locker lockAcquireSleepInterval="5000" leaseHolderId="{}"/>
        </locker>"""
_MYSQL_ADAPTER = """
        <adapter><mysql-jdbc-adapter/></adapter>"""


class Store(StrEnum):
    KAHADB = "kahadb"
    MKAHADB = "mkahadb"
    POSTGRES = "postgres"
    MYSQL = "mysql"
    MARIADB = "mariadb"

    @property
    def is_database(self) -> bool:
        return self not in (Store.KAHADB, Store.MKAHADB)

    @property
    def jar_sets(self) -> tuple[str, ...]:
        """The pool and the driver."""
        return ("pool", self.value) if self.is_database else ()


def stores_in(text: str) -> tuple[Store, ...]:
    """From names with commas between them."""
    names = [name.strip().lower() for name in text.split(",")]
    for name in names:
        if name not in list(Store):
            raise SettingsError(f"there is no store {name!r}", nearest(name, list(map(str, Store))))
    return tuple(map(Store, names))


@dataclass(frozen=True)
class Shape:
    activemq: ActiveMq = ActiveMq.V6_3
    stores: tuple[Store, ...] = (Store.KAHADB,)
    """Of each site in turn. The last is also that of all further sites."""
    slaves: bool = False
    """Each site has a second broker on the same store."""

    def store_of(self, site_index: int) -> Store:
        return self.stores[min(site_index, len(self.stores) - 1)]

    def of_site(self, site_index: int) -> "Shape":
        return Shape(self.activemq, (self.store_of(site_index),), self.slaves)

    def broker_xml(
        self, site: str, ports: dict[str, int], data: str = "data", data_source: str = ""
    ) -> str:
        """On the first store. A database needs the XML of its `data_source`."""
        store = self.stores[0]
        if store.is_database:
            locking = 'lockKeepAlivePeriod="1000"' if self.slaves else 'useLock="false"'
            # ActiveMQ does not know MariaDB's driver, and would make too small a column for bodies.
            elements = _MYSQL_ADAPTER if store == Store.MARIADB else ""
            elements += _LEASE_LOCKER.format(f"{site}:{ports['openwire']}") if self.slaves else ""
            adapter = fill("jdbc.xml", locking=locking, elements=elements)
        else:
            adapter = fill(f"{store}.xml", data=data, locker=_FILE_LOCKER if self.slaves else "")
        values = {"site": site, "data": data, "store": adapter.strip(), "beans": data_source}
        return fill("activemq.xml", **values, **ports)


def fill(name: str, **values: object) -> str:
    """Fill in one of this package's templates."""
    template = Template(files(__package__).joinpath(name).read_text(encoding="utf-8"))
    return template.substitute(values)
