"""These tests share one sandbox. Each gets it replicating, and uses queues of its own."""

import uuid

import pytest

from mqtwin.sandbox.layout import SITES
from mqtwin.sandbox.reaper import reaping
from tests.rig.jvm import share_classes
from tests.rig.pair import Pair
from tests.rig.stock import SHAPE


@pytest.fixture(scope="package")
def shared_pair(tmp_path_factory):
    folder = tmp_path_factory.mktemp("a sandbox")
    pair = Pair(folder)
    with reaping(folder, temporary=False):
        pair.sandbox.up(shape=SHAPE)
        share_classes(pair.process(SITES[0]), [pair.layout.home_of(site) for site in SITES])
        yield pair
        pair.sandbox.down()


@pytest.fixture
def pair(shared_pair):
    shared_pair.heal()
    return shared_pair


@pytest.fixture
def queue():
    return f"q.{uuid.uuid4().hex[:8]}"
