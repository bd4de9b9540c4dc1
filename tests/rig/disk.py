"""A disk that fails for one part."""

import contextlib
import resource
import time

from mqtwin.schemas.errors import UnavailableError
from tests.rig.waiting import eventually

_OUTAGE_SECONDS = 4
"""Longer than a restart needs to reach the store's lock."""


@contextlib.contextmanager
def failing_disk(broker, site):
    """Each write to a file fails, until a while after the broker has begun to stop."""

    def is_down():
        try:
            site.barrier()
        except UnavailableError:
            return True
        return False

    process = broker.leader()
    limits = process.rlimit(resource.RLIMIT_FSIZE)
    process.rlimit(resource.RLIMIT_FSIZE, (0, limits[1]))
    try:
        yield
        eventually(is_down)
        time.sleep(_OUTAGE_SECONDS)
    finally:
        process.rlimit(resource.RLIMIT_FSIZE, limits)
