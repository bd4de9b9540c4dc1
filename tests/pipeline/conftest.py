"""These tests share one sandbox. Each gets it replicating, and uses queues of its own.

A test that leaves the group halted or without its roles says so with the mark `breaks_the_group`.
"""

import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from mqtwin.sandbox import layout
from mqtwin.sandbox.reaper import reaping
from tests.rig.forks import forked_mqtwin
from tests.rig.jvm import share_classes, sharing_spark_classes
from tests.rig.pair import Pair
from tests.rig.stock import SHAPE


@pytest.fixture(scope="package")
def shared_pair(tmp_path_factory):
    folder = tmp_path_factory.mktemp("a sandbox")
    pair = Pair(folder, forked_mqtwin)
    archive = tmp_path_factory.mktemp("spark") / "classes.jsa"
    with reaping(folder, temporary=False), pytest.MonkeyPatch.context() as patch:
        # A standby's ports look free. So the sandbox, these tests' other servers, and the tests
        # that run beside these each have a range of their own.
        patch.setattr(layout, "PORTS", range(12_000, 14_000))
        pair.layout.write(SHAPE)
        patch.setattr(layout, "PORTS", range(14_000, 20_000))
        settings = pair.layout.settings_file
        settings.write_text(settings.read_text().replace("trigger: 500ms", "trigger: 100ms"))
        with ThreadPoolExecutor(1) as pool, sharing_spark_classes(pair.process("compact"), archive):
            pair.sandbox.up(shape=SHAPE)
            shared = [
                pool.submit(share_classes, pair.process(own[0]), [*map(pair.layout.home_of, own)])
                for own in (layout.SITES, ["kafka"])
            ]
        for each in shared:
            each.result()
        for site in layout.SITES:  # validating their XML again would take a third of a start
            with (pair.layout.home_of(site) / "jvm.options").open("a") as options:
                print("-Dorg.apache.activemq.xbean.XBeanBrokerFactory.validate=false", file=options)
        yield pair
        pair.sandbox.down()


@pytest.fixture
def pair(shared_pair, request):
    yield shared_pair
    shared_pair.heal(may_be_broken=bool(request.node.get_closest_marker("breaks_the_group")))


@pytest.fixture
def queue():
    return f"q.{uuid.uuid4().hex[:8]}"
