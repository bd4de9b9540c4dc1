"""These tests share one sandbox. Each gets it replicating, and uses queues of its own.

A test that leaves the group halted or without its roles says so with the mark `breaks_the_group`.
"""

import uuid

import pytest

from mqtwin.sandbox.layout import SITES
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
    with reaping(folder, temporary=False):
        with sharing_spark_classes(pair.process("compact"), archive):
            pair.sandbox.up(shape=SHAPE)
        share_classes(pair.process(SITES[0]), [pair.layout.home_of(site) for site in SITES])
        yield pair
        pair.sandbox.down()


@pytest.fixture
def pair(shared_pair, request):
    yield shared_pair
    shared_pair.heal(may_be_broken=bool(request.node.get_closest_marker("breaks_the_group")))


@pytest.fixture
def queue():
    return f"q.{uuid.uuid4().hex[:8]}"
