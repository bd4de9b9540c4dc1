"""Real database servers for tests, each in a folder of its own."""

import contextlib
import os

from mqtwin.sandbox.database import Database
from mqtwin.sandbox.layout import free_ports
from mqtwin.sandbox.process import Process
from mqtwin.sandbox.shape import stores_in
from tests.rig.waiting import eventually

DATABASES = stores_in(os.environ.get("TEST_DATABASES", "postgres"))
"""Those that the tests run on. scripts/test-matrix names the others."""


class Server:
    def __init__(self, home, store):
        self.database = Database(home, store, free_ports(1)[0], "secret")
        self.database.write()
        self.process = Process(home, home.with_name(f"{home.name}.log"))

    def start(self, prefix=()):
        self.process.start([*prefix, *self.database.command()])
        eventually(lambda: self.database.is_up(self.process.output()), 120)


@contextlib.contextmanager
def database_server(home, store, prefix=()):
    """`prefix` is the start of its command, such as one that gives it a network of its own."""
    server = Server(home, store)
    try:
        server.start(prefix)
        yield server
    finally:
        server.process.end()
