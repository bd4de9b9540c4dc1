"""ActiveMQ as users install it, each on a host of its own in a network namespace."""

import contextlib
import os
import subprocess
import tarfile

from mqtwin.connectors.jvm.jars import find_jars
from tests.rig.platform import program

_NETWORK = "198.18.20"  # set aside for tests of networks


def ip(*arguments):
    subprocess.run([program("ip"), *arguments], check=True)


@contextlib.contextmanager
def hosts(*names):
    """Gives each host's namespace and address. Only this machine can reach them. It needs root."""
    bridge = f"mqtwin{os.getpid()}"
    with contextlib.ExitStack() as stack:
        ip("link", "add", bridge, "up", "type", "bridge")
        stack.callback(ip, "link", "delete", bridge)
        ip("address", "add", f"{_NETWORK}.1/24", "dev", bridge)
        made = {}
        for number, name in enumerate(names, 2):
            space, link, address = f"{bridge}-{name}", f"{bridge}{number}", f"{_NETWORK}.{number}"
            ip("netns", "add", space)
            stack.callback(ip, "netns", "delete", space)
            ip("link", "add", link, "type", "veth", "peer", "name", "eth0", "netns", space)
            ip("link", "set", link, "master", bridge, "up")
            ip("-n", space, "address", "add", f"{address}/24", "dev", "eth0")
            for device in ("lo", "eth0"):
                ip("-n", space, "link", "set", device, "up")
            made[name] = space, address
        yield made


class Installation:
    """The archive of 5.18.3 with the broker's jars of 5.19, or the one in TEST_ACTIVEMQ_ARCHIVE."""

    def __init__(self, folder, space):
        given = os.environ.get("TEST_ACTIVEMQ_ARCHIVE")
        archive, *newer = [given] if given else find_jars("installation")
        with tarfile.open(archive) as opened:
            opened.extractall(folder, filter="data")
        (self.home,) = folder.iterdir()
        for jar in newer:
            (old,) = self.home.glob(f"lib/**/{jar.name.rpartition('-')[0]}-[0-9]*.jar")
            old.unlink()
            old.with_name(jar.name).write_bytes(jar.read_bytes())
        self.xml = self.home / "conf" / "activemq.xml"
        self.on_its_host = [program("ip"), "netns", "exec", space]

    def activemq(self, command):
        line = [*self.on_its_host, self.home / "bin" / "activemq", command]
        return subprocess.run(line, stdout=subprocess.DEVNULL, timeout=120).returncode
