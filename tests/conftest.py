import pytest

from tests.rig.clients import Jms


@pytest.fixture(scope="session")
def jms():
    driver = Jms()
    yield driver
    driver.close()
