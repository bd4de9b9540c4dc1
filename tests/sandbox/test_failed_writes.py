"""A primary whose disk fails for a while."""

import resource
import time

import pytest

from mqtwin.schemas.errors import UnavailableError
from tests.rig.clients import JmsError
from tests.rig.stock import lone_primary
from tests.rig.waiting import eventually

OUTAGE_SECONDS = 4
"""Longer than a restart needs to reach the store's lock."""


def is_down(site):
    try:
        site.barrier()
    except UnavailableError:
        return True
    return False


def test_it_comes_back_by_itself_with_all_that_it_confirmed(tmp_path, jms):
    with lone_primary(tmp_path) as (broker, site):
        sent, process = jms.send(broker.url, "orders", 5), broker.process.leader()
        limits = process.rlimit(resource.RLIMIT_FSIZE)

        process.rlimit(resource.RLIMIT_FSIZE, (0, limits[1]))
        with pytest.raises(JmsError):
            jms.send(broker.url, "orders", 1)
        eventually(lambda: is_down(site))
        time.sleep(OUTAGE_SECONDS)
        process.rlimit(resource.RLIMIT_FSIZE, limits)

        eventually(lambda: site.barrier().serving, 30)
        assert jms.drain(broker.url, "orders") == sent
