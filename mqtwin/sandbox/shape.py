"""The kinds of broker that a sandbox can run, with the XML and the jars of each."""

from dataclasses import dataclass
from enum import StrEnum
from importlib.resources import files
from string import Template

from mqtwin.schemas.versions import ActiveMq

# The first logger on the class path is used, and activemq-all brings one of its own.
JAR_SETS = {
    ActiveMq.V5_19: ("beside-all", "activemq-5.19", "jaas"),
    ActiveMq.V6_1: ("beside-all", "activemq-6.1", "jaas"),
    ActiveMq.V6_3: ("activemq", "jaas"),
}
_LOCKER = """
        <locker><shared-file-locker lockAcquireSleepInterval="250"/></locker>"""


class Store(StrEnum):
    KAHADB = "kahadb"
    MKAHADB = "mkahadb"


@dataclass(frozen=True)
class Shape:
    activemq: ActiveMq = ActiveMq.V6_3
    store: Store = Store.KAHADB
    slaves: bool = False
    """Each site has a second broker on the same store."""

    def broker_xml(self, site: str, ports: dict[str, int], data: str = "data") -> str:
        locker = _LOCKER if self.slaves else ""
        store = fill(f"{self.store}.xml", data=data, locker=locker).strip()
        return fill("activemq.xml", site=site, data=data, store=store, **ports)


def fill(name: str, **values: object) -> str:
    """Fill in one of this package's templates."""
    template = Template(files(__package__).joinpath(name).read_text(encoding="utf-8"))
    return template.substitute(values)
