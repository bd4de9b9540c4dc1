"""More groups in a sandbox's pipeline, each with two brokers of its own."""

import contextlib
import shutil

import yaml

from mqtwin.monitor.wait import wait
from mqtwin.operations.reseed import enable
from mqtwin.sandbox.layout import JOBS, SITES
from tests.rig.stock import Broker


@contextlib.contextmanager
def more_groups(pair, shapes, primary="east"):
    """Gives each group's brokers, by site. The running jobs take them on, and are left stopped."""
    folder = pair.layout.folder / "groups"

    def with_groups(text):
        values = yaml.safe_load(text)
        for group, own in brokers.items():
            sites = {
                name: {"endpoints": [broker.replication], "password": "secret"}
                for name, broker in own.items()
            }
            values["groups"][group] = {"topic": f"mqtwin.{group}", "sites": sites}
        return yaml.safe_dump(values)

    with contextlib.ExitStack() as stack:
        stack.callback(shutil.rmtree, folder, ignore_errors=True)
        brokers = {group: {} for group in shapes}
        for group, shape in shapes.items():
            for site in SITES:
                broker = Broker(folder / group / site, str, shape=shape, site=site)
                brokers[group][site] = stack.enter_context(broker.running())
        stack.enter_context(pair.editing(".", "mqtwin.yaml", with_groups))
        stack.callback(pair.kill, *JOBS)
        for group in shapes:
            enable(pair.settings, group, primary)
        for group in shapes:
            wait(pair.settings, group, 300)
        yield brokers
