"""requirements-capture.txt has all that a broker's machine imports."""

import re
import subprocess
import sys
import tomllib
from importlib import metadata

from tests.rig.platform import CONF

LISTED = [
    line
    for line in (CONF.parent / "requirements-capture.txt").read_text().splitlines()
    if not line.startswith("#")
]
IMPORTING = """
import sys
sys.modules.update(dict.fromkeys(sys.argv[1:]))  # so that importing one of them fails
import mqtwin.cli.app, mqtwin.cli.display, mqtwin.install.preflight, mqtwin.jobs.capture
import mqtwin.cli.status_view, mqtwin.cli.role_views, mqtwin.watcher.watch, mqtwin.web.server
import mqtwin.operations.emergency, mqtwin.operations.without_log, mqtwin.operations.rejoin
"""


def name_of(requirement):
    return re.match(r"[\w.-]+", requirement)[0].lower()


def test_capture_the_watcher_and_the_runbook_need_none_of_the_other_dependencies():
    project = tomllib.loads((CONF.parent / "pyproject.toml").read_text())["project"]
    assert set(LISTED) < set(project["dependencies"])
    others = {name_of(each) for each in set(project["dependencies"]) - set(LISTED)}
    modules = [
        module
        for module, distributions in metadata.packages_distributions().items()
        if others & {each.lower().replace("_", "-") for each in distributions}
    ]
    assert {"pyspark", "great_expectations", "pandas"} <= set(modules)

    subprocess.run([sys.executable, "-c", IMPORTING, *modules], check=True)
