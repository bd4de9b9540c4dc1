"""Stock JMS clients, in one JVM that the tests share."""

import itertools
import json
import subprocess
import tempfile
import threading
import zipfile
from concurrent.futures import Future
from pathlib import Path

from mqtwin.connectors.jvm.jars import find_jars
from mqtwin.connectors.jvm.java import build_jar, class_path, java_tool

DEADLINE_SECONDS = 240
JAR_SETS = ("activemq", "amqp-client")


class JmsError(Exception):
    pass


class Jms:
    def __init__(self, *more_jar_sets):
        jar = build_jar("jms-driver", Path(__file__).parent / "jms", 17, JAR_SETS)
        self._scratch = tempfile.TemporaryDirectory()
        self.agent = str(Path(self._scratch.name, jar.name))
        with zipfile.ZipFile(jar) as built, zipfile.ZipFile(self.agent, "w") as archive:
            for name in built.namelist():
                if name.endswith(".class"):  # the JVM would read the built jar's manifest first
                    archive.writestr(name, built.read(name))
            manifest = "Agent-Class: Administrator\nPremain-Class: OwnPolicies\n"
            archive.writestr("META-INF/MANIFEST.MF", manifest)
        options = ["-Xmx1g", "-XX:+UseSerialGC", "-Dorg.slf4j.simpleLogger.defaultLogLevel=error"]
        jars = class_path([jar, *find_jars(*more_jar_sets, *JAR_SETS)])
        self._jvm = subprocess.Popen(
            [java_tool("java"), *options, "-cp", jars, "Driver"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        self.pid = self._jvm.pid
        self._ids = itertools.count()
        self._waiting = {}
        self._writing = threading.Lock()
        threading.Thread(target=self._read, daemon=True).start()

    def close(self):
        self._jvm.stdin.close()
        self._jvm.wait(30)
        self._scratch.cleanup()

    def connect(self, url, transacted=False, **options):
        client = Client(self, f"client-{next(self._ids)}")
        client.call("open", url=url, transacted=transacted, **options)
        return client

    def send(self, url, destination, count, batch=100, **options):
        """Returns each message's id and checksum. A `batch` of 0 uses no transaction."""
        with self.connect(url, transacted=batch > 0) as client:
            return client.call("send", destination=destination, count=count, batch=batch, **options)

    def receive(self, url, destination, count, batch=100, **options):
        with self.connect(url, transacted=batch > 0) as client:
            return client.call(
                "receive", destination=destination, count=count, batch=batch, **options
            )

    def drain(self, url, destination, batch=100, **options):
        """A stock queue stalls a transaction of more than its page of 200 messages."""
        with self.connect(url, transacted=True) as client:
            return client.call("drain", destination=destination, batch=batch, **options)

    def rest(self, url, destination, subscription=None, **options):
        """What comes until it goes quiet, after the `least` messages that must come.

        `count` is the most to take. A subscription's name is also its client's id.
        """
        named = {"client_id": subscription} if subscription else {}
        with self.connect(url, **named) as client:
            return client.call(
                "receive_rest", destination=destination, subscription=subscription, **options
            )

    def expect_rest(self, expected, *place, **options):
        """Those messages are all that is left there, however slowly they come."""
        found = self.rest(*place, least=len(expected), **options)
        assert found == expected, f"{found} came, and not {expected}"

    def subscribe(self, url, topic, name, selector=None):
        with self.connect(url, client_id=name) as client:
            client.call("subscribe", destination=topic, subscription=name, selector=selector)

    def administer(self, process, queue, name, *arguments):
        """Call the MBean of a queue, of the broker, or of that name, inside the broker's JVM."""
        request = {"pid": process.leader().pid, "agent": self.agent, "queue": queue}
        request |= {"name": name, "arguments": arguments}
        return confirmed(self.submit({"client": "", "op": "administer", **request}))

    def submit(self, request):
        number = next(self._ids)
        future = self._waiting[number] = Future()
        with self._writing:
            self._jvm.stdin.write(json.dumps({"id": number, **request}).encode() + b"\n")
            self._jvm.stdin.flush()
        return future

    def _read(self):
        for line in self._jvm.stdout:
            reply = json.loads(line)
            self._waiting.pop(reply["id"]).set_result(reply)
        for future in self._waiting.values():
            future.set_exception(JmsError("the JMS driver has ended"))


class Client:
    def __init__(self, jms, name):
        self._jms = jms
        self._name = name

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.begin("close").result(DEADLINE_SECONDS)  # it fails if the broker was killed

    def begin(self, op, **arguments):
        """A future of the whole reply, which holds any error."""
        return self._jms.submit({"client": self._name, "op": op, **arguments})

    def call(self, op, **arguments):
        return confirmed(self.begin(op, **arguments))


def id_of(sent):
    """The message id in what a client gives for a message that it has sent or received."""
    return sent.split()[0]


def confirmed(future):
    reply = future.result(DEADLINE_SECONDS)
    if "error" in reply:
        raise JmsError(reply["error"])
    return reply.get("confirmed")
