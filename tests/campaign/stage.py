"""What faults fall on: a sandbox, with three Kafka nodes, and links that can be cut or slowed."""

import contextlib
import re
from concurrent.futures import ThreadPoolExecutor

import yaml
from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient

from mqtwin.sandbox.kafka import format_store, new_cluster_id
from mqtwin.sandbox.layout import GROUP, SITES, SLAVE, WATCH, free_ports
from mqtwin.sandbox.reaper import reaping
from mqtwin.sandbox.sandbox import Sandbox
from mqtwin.schemas.errors import MqtwinError
from tests.campaign.clients import SYNCHRONOUS
from tests.rig.jvm import share_classes
from tests.rig.pair import Pair
from tests.rig.proxy import Proxy
from tests.rig.waiting import eventually

RULES = {"synchronous": {"destinations": [f"{SYNCHRONOUS}.>"], "timeout": "2s"}}
NEAR_SECONDS = 0.001
LEASE_SECONDS, AFTER_SECONDS = 6, 14
WATCHED = {
    "lease": f"{LEASE_SECONDS}s",
    "auto_failover": {"after": f"{AFTER_SECONDS}s"},
    "relay": True,
}


class Stage:
    """By default that of a plain sandbox: one Kafka node, and no link to damage."""

    def __init__(self, pair, nodes=None, links=None, database_links=None):
        self.pair, self.links = pair, links or {}
        self.nodes = nodes or {"kafka": pair.sandbox}
        self.database_links = database_links or {}
        self.brokers, self.databases = pair.layout.brokers, pair.layout.databases
        self.jobs, self.is_watched = pair.layout.jobs, WATCH in pair.layout.jobs
        self.parts = [*self.nodes, *self.databases, *self.brokers, *self.jobs]

    def brokers_of(self, site):
        return [broker for broker in self.brokers if broker.removesuffix(SLAVE) == site]

    def master_of(self, site):
        """None while the site has none, or two."""
        with contextlib.suppress(MqtwinError):
            is_first = "slave" in self.pair.sandbox.addresses(site)
            return self.brokers_of(site)[0 if is_first else -1]
        return None

    def process(self, part):
        sandbox, name = self._home(part)
        return sandbox.processes[name]

    def home_of(self, part):
        sandbox, name = self._home(part)
        return sandbox.layout.home_of(name)

    def revive(self, but=()):
        """As a supervisor would: start what has ended. A Kafka node needs others to come up."""

        def start(part):
            sandbox, name = self._home(part)
            if part not in but and self.process(part).leader() is None:
                sandbox.start(name)

        with ThreadPoolExecutor() as pool:
            list(pool.map(start, self.nodes))
        for part in (*self.databases, *self.jobs, *self.brokers):
            start(part)

    def leading_node(self):
        settings = self.pair.settings
        topic = settings.groups[GROUP].topic
        admin = AdminClient({"bootstrap.servers": ",".join(settings.kafka.bootstrap)})

        def leader():
            with contextlib.suppress(KafkaException):
                found = admin.list_topics(timeout=5).topics[topic].partitions[0].leader
                return found > 0 and list(self.nodes)[found - 1]
            return None

        return eventually(leader)

    def _home(self, part):
        return (self.nodes[part], "kafka") if part in self.nodes else (self.pair.sandbox, part)


@contextlib.contextmanager
def full_stage(folder, shape=None, is_watched=False, follow=None, encrypt=False):
    """Each further Kafka node is the only running part of a sandbox in a folder of its own."""
    pair = Pair(folder)
    nodes = {"kafka": pair.sandbox, **{n: Sandbox(folder / n) for n in ("kafka-2", "kafka-3")}}
    with contextlib.ExitStack() as stack:

        def link(address):
            return stack.enter_context(Proxy(address, 1 << 20, round_trip_seconds=NEAR_SECONDS))

        for sandbox in nodes.values():
            sandbox.layout.write(shape)
            stack.enter_context(reaping(sandbox.layout.folder, temporary=False))
            stack.callback(sandbox.down)
        values = yaml.safe_load(pair.layout.settings_file.read_text())
        group = values["groups"][GROUP]
        links = {site: [*map(link, group["sites"][site]["endpoints"])] for site in SITES}
        for site in SITES:
            group["sites"][site]["endpoints"] = [each.address for each in links[site]]
        database_links = dict(_link_databases(pair.layout, stack))
        links["kafka"] = _join(list(nodes.values()), link, folder)
        values["kafka"]["bootstrap"] = ",".join(each.address for each in links["kafka"])
        group.update(RULES)
        if is_watched:
            group.update(WATCHED)
            pair.layout.home_of(WATCH).mkdir()
        pair.layout.settings_file.write_text(yaml.safe_dump(values))
        stage = Stage(pair, nodes, links, database_links)
        stage.revive(but=(*stage.brokers, *stage.jobs))
        pair.sandbox.up(follow=follow, encrypt=encrypt)
        assert pair.log().configuration()[1] == len(nodes)
        for parts in (list(nodes), stage.brokers):
            share_classes(stage.process(parts[0]), [stage.home_of(part) for part in parts])
        yield stage


def _link_databases(layout, stack):
    """Yields each site that has a database, and the link by which its brokers now reach that."""
    for site in filter(layout.database_of, SITES):
        address = f"127.0.0.1:{layout.database_of(site).port}"
        link = stack.enter_context(Proxy(address, 1 << 20))
        for xml in layout.folder.glob(f"{site}*/activemq.xml"):
            xml.write_text(xml.read_text().replace(f"//{address}/", f"//{link.address}/"))
        yield site, link


def _join(sandboxes, link, folder):
    """Make one cluster of the nodes. Returns the links by which clients reach them."""
    written = "".join(path.read_text() for path in folder.glob("*/activemq.xml"))
    ports = (port for port in free_ports(40) if str(port) not in written)
    addresses = [[f"127.0.0.1:{next(ports)}" for _ in range(3)] for _ in sandboxes]
    voters = ",".join(f"{number}@{own[0]}" for number, own in enumerate(addresses, 1))
    cluster = new_cluster_id()
    links = [link(own[2]) for own in addresses]
    for index, sandbox in enumerate(sandboxes):
        controller, inner, outer = addresses[index]
        changes = {
            "node.id": index + 1,
            "controller.quorum.voters": voters,
            "listeners": f"CONTROLLER://{controller},PLAINTEXT://{inner},FAR://{outer}",
            "advertised.listeners": f"PLAINTEXT://{inner},FAR://{links[index].address}",
            "listener.security.protocol.map": ",".join(
                f"{name}:PLAINTEXT" for name in ("CONTROLLER", "PLAINTEXT", "FAR")
            ),
            "broker.session.timeout.ms": 4000,
        }
        path = sandbox.layout.home_of("kafka") / "kafka.properties"
        kept = re.sub(f"(?m)^({'|'.join(changes)})=.*\n", "", path.read_text())
        path.write_text(kept + "".join(f"{key}={value}\n" for key, value in changes.items()))
        format_store(path.parent, cluster)
    return links
