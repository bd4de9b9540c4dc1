import time

import psutil

from mqtwin.schemas.errors import UnavailableError


def eventually(condition, seconds=90):
    """Returns the condition's first true value. A part that is down counts as false."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            value = condition()
        except UnavailableError as error:
            value, last = None, error
        else:
            last = value
        if value:
            return value
        assert time.monotonic() < deadline, f"still {last!r} after {seconds} s"
        time.sleep(0.05)


def is_running(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
