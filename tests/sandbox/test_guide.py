"""docs/getting-started.md, word for word, on brokers that `bin/activemq` starts."""

import contextlib
import json
import re
import shlex
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from mqtwin.runtime.lifecycle import RUNNING
from mqtwin.sandbox.layout import SITES
from mqtwin.sandbox.sandbox import Sandbox
from tests.rig.installation import Installation, hosts
from tests.rig.pair import MQTWIN
from tests.rig.platform import CONF, running
from tests.rig.waiting import eventually

CHECKOUT = CONF.parent
BLOCKS = re.findall(
    r"```(\w+)\n(.*?)```", (CHECKOUT / "docs" / "getting-started.md").read_text(), re.S
)


class Reader:
    """Takes the guide's commands in order, and knows which of them are left."""

    def __init__(self, folder):
        self.folder = folder
        self.left = [
            line.removeprefix("$ ").split("  #")[0].strip()
            for kind, text in BLOCKS
            for line in text.splitlines()
            if kind == "sh" or (kind == "console" and line.startswith("$ "))
        ]

    def take(self, beginning):
        line = self.left.pop(0)
        assert line.startswith(beginning), line
        return line

    def run(self, beginning, typing="", **options):
        return self.shell(self.take(beginning), typing, **options)

    def shell(self, line, typing="", programs=Path(sys.executable).parent, folder=None):
        done = subprocess.run(
            f"PATH={shlex.quote(str(programs))}:$PATH; {line}",
            shell=True,
            cwd=folder or self.folder,
            input=typing,
            capture_output=True,
            text=True,
            timeout=400,
        )
        assert done.returncode == 0, f"{line}\n{done.stdout}{done.stderr}"
        return done.stdout + done.stderr


def listens(address, port):
    with contextlib.suppress(OSError), socket.create_connection((address, port), 1):
        return True
    return False


@pytest.mark.platform
@pytest.mark.timeout(1200)
def test_the_guide(tmp_path, jms):
    reader, light = Reader(tmp_path / "mqtwin"), tmp_path / "light"
    reader.folder.mkdir()
    clone = shutil.copytree(
        CHECKOUT, tmp_path / "clone", symlinks=True, ignore=shutil.ignore_patterns(".*")
    )
    subprocess.run([sys.executable, "-m", "venv", light], check=True)
    reader.take("pip install .")  # as this test's own environment has been
    reader.run("pip install -r", programs=light / "bin", folder=clone)
    assert not [*light.glob("lib/*/site-packages/pyspark"), *light.glob("lib/*/*/great_exp*")]

    with contextlib.ExitStack() as stack:
        machines = stack.enter_context(hosts(*SITES))
        addresses = {site: address for site, (_, address) in machines.items()}
        kafka = Sandbox(tmp_path / "kafka")
        kafka.layout.write()
        stack.callback(kafka.down)
        kafka.start("kafka")

        def install(site, name):
            broker = Installation(tmp_path / name, machines[site][0])
            stack.callback(broker.activemq, "stop")
            return broker

        def on_broker(line, broker, **places):
            for name, each in {"activemq": broker, **places}.items():
                line = re.sub(f"/opt/{name}(?![\\w-])", str(each.home), line)
            return reader.shell(line, programs=light / "bin")

        brokers = {site: install(site, site) for site in SITES}
        brokers["east"].activemq("start")
        eventually(lambda: listens(addresses["east"], 61616))
        sent = jms.send(f"tcp://{addresses['east']}:61616", "orders", 400)

        reader.run("mqtwin init")
        settings = reader.folder / "mqtwin.yaml"
        text = re.sub(
            "bootstrap: .*", f"bootstrap: {kafka.layout.endpoints()['kafka']}", settings.read_text()
        )
        text = text.replace("  tls: true", "  tls: false") + "sandbox: true\n"
        for site, address in addresses.items():
            text = text.replace(f"broker.{site}.example.com", address)
        settings.write_text(text)

        beans = re.findall("<bean .*?</bean>", reader.run("mqtwin plugin"), re.S)
        (plugins,) = (text for kind, text in BLOCKS if kind == "xml")
        copying = [reader.take("cp "), reader.take("cp "), reader.take("mqtwin preflight")]
        for (site, broker), bean in zip(brokers.items(), beans, strict=True):
            assert "<plugins>" not in broker.xml.read_text()
            added = re.sub("<!--.*-->", lambda _, bean=bean: bean, plugins).strip()
            broker.xml.write_text(broker.xml.read_text().replace("</persistenceAdapter>", added))
            for line in copying:
                on_broker(line.replace("east", site), broker)
        restarting = reader.take("/opt/activemq/bin/activemq restart")
        for site, broker in brokers.items():
            on_broker(f"{shlex.join(broker.on_its_host)} {restarting}", broker)
            eventually(lambda site=site: listens(addresses[site], 61620))

        assert "not sent, as nothing replicates" in reader.run("mqtwin check")
        for number in range(4):
            _, *arguments = shlex.split(reader.take("mqtwin run"))
            start = [light / "bin" / "mqtwin"] if "capture" in arguments else MQTWIN
            home = tmp_path / f"job-{number}"
            stack.enter_context(
                running(home, start + arguments, RUNNING, MQTWIN_CONFIG=str(settings))
            )
        enabled = reader.run("mqtwin enable", "y\n")
        assert "[y/N]" in enabled and "The standbys have the primary's state." in enabled
        assert "canary: reached west" in reader.run("mqtwin check")
        assert "Site west equals site east" in reader.run("mqtwin verify")
        assert "Failover to west: safe" in reader.run("mqtwin status", programs=light / "bin")
        assert "all of mqtwin" in reader.shell("! mqtwin audit", programs=light / "bin")

        (both,) = (text.strip() for kind, text in BLOCKS if kind == "text")
        for site, address in addresses.items():
            both = both.replace(f"//{site}:", f"//{address}:")
        sent += jms.send(both, "orders", 100)
        (reader.folder / "shop.password").write_text("word\n")
        assert "user shop can log in" in reader.run("mqtwin rehearse")
        (brokers["west"].home / "conf" / "credentials.properties").touch()
        stale = reader.shell("! mqtwin rehearse west")
        assert "credentials.properties has changed since the standby started" in stale
        assert ": passed" in reader.run("mqtwin drill")

        old, new = brokers["west"], install("west", "newer")
        shutil.copy(old.xml, new.xml)
        while not reader.left[0].startswith("mqtwin"):
            line = f"{shlex.join(new.on_its_host)} sh -c {shlex.quote(reader.take(''))}"
            on_broker(line, old, **{"activemq-new": new})
        reader.run("mqtwin wait")
        reader.run("mqtwin rehearse")
        reader.run("mqtwin switchover", programs=light / "bin")
        assert (
            json.loads(reader.shell("mqtwin status --json"))["groups"]["main"]["primary"] == "west"
        )
        assert jms.drain(both, "orders") == sent
        assert reader.left == []

        standby = brokers["east"]
        jaas = '<plugins><jaasAuthenticationPlugin configuration="activemq"/>'
        standby.xml.write_text(standby.xml.read_text().replace("<plugins>", jaas))
        standby.activemq("restart")
        eventually(lambda: listens(addresses["east"], 61620))
        reader.shell("mqtwin wait")
        rehearsing = "mqtwin rehearse east --user shop --password-file shop.password"
        assert "refuses the login of shop" in reader.shell(f"! {rehearsing}")
        with (standby.home / "conf" / "users.properties").open("a") as users:
            users.write("\nshop=word\n")
        assert "user shop can log in" in reader.shell(rehearsing)
