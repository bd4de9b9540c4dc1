import os

import pytest

from tests.rig.clients import Jms

# Most JVMs here live for seconds, in which the optimising compiler only takes time from them.
os.environ.setdefault("JAVA_TOOL_OPTIONS", "-XX:TieredStopAtLevel=1")


@pytest.fixture(scope="session")
def jms():
    driver = Jms()
    yield driver
    driver.close()
