import pytest

from tests.rig.clients import Jms
from tests.rig.jvm import favour_short_lives

favour_short_lives()

_PATIENT = {"kafka", "obstacles", "races", "rejoin", "roles", "safeguards", "scheduler"}
_PATIENT |= {"commands", "staying_closed", "true_answers", "watcher", "jmx_changes", "hooks"}


def pytest_collection_modifyitems(items):
    """The tests that mostly wait come first, since `scripts/test` runs others beside those.

    The tests of TLS restart every part, so they come when nothing else needs the shared sandbox.
    """

    def turn(item):
        name = item.path.stem.removeprefix("test_")
        if item.path.parent.name != "pipeline":
            return 3
        return 0 if name in _PATIENT else 2 if name == "security" else 1

    items.sort(key=turn)


@pytest.fixture(scope="session")
def jms():
    driver = Jms()
    yield driver
    driver.close()
