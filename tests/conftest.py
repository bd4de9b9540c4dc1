import os

import pytest

from tests.rig.clients import Jms

# Most JVMs here live for seconds, in which the optimising compiler only takes time from them.
# Without it the code cache would shrink to a size in which Spark keeps compiling the same code.
os.environ.setdefault("JAVA_TOOL_OPTIONS", "-XX:TieredStopAtLevel=1 -XX:ReservedCodeCacheSize=240m")


@pytest.fixture(scope="session")
def jms():
    driver = Jms()
    yield driver
    driver.close()
