import pytest

from tests.rig.clients import Jms
from tests.rig.jvm import favour_short_lives

favour_short_lives()


@pytest.fixture(scope="session")
def jms():
    driver = Jms()
    yield driver
    driver.close()
