"""Runs those of the plugin's JUnit tests that need a database, the store's contract among them."""

import os
import re
import subprocess
from pathlib import Path

import pytest

from tests.rig.databases import DATABASES, database_server

SCRIPT = Path(__file__).parents[2] / "scripts" / "test-plugin"


@pytest.mark.parametrize("store", DATABASES)
def test_the_plugins_store(tmp_path, store):
    with database_server(tmp_path / "a database", store) as server:
        login = {
            "TEST_DRIVER": store,
            "TEST_DATABASE_URL": server.database.url,
            "TEST_DATABASE_PASSWORD": server.database.password,
        }
        done = subprocess.run([SCRIPT], env=os.environ | login, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr[-2000:]
    assert int(re.search(r"(\d+) tests successful", done.stdout)[1]) > 40
