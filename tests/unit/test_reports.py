"""What the commands print and suggest, with no server."""

import pytest
import yaml

from mqtwin.cli.display import finding_line, verification_lines
from mqtwin.install.setup import plugin_xml
from mqtwin.monitor.findings import Finding, Level
from mqtwin.monitor.verify import Verification
from mqtwin.sandbox.layout import Layout
from mqtwin.schemas.errors import SettingsError
from mqtwin.schemas.settings import nearest


def test_a_name_cannot_send_codes_to_the_terminal():
    name = "queue://\x1b[2J"
    lines = verification_lines(Verification("east", "west", 1, 0, 0, [name], [], name))
    lines.append(finding_line(Finding(Level.WARNING, "leaks", name)).plain)

    assert "".join(lines).count("queue://\\x1b[2J") == 3


def test_a_suggestion_ignores_case_and_looks_at_every_name():
    known = [*map(str, range(50)), "ORDERS"]

    assert nearest("ORDRS", known) == "did you mean 'ORDERS'?"
    assert nearest("x", known).count(",") == 19
    assert nearest("x", []) == "there is none"


def test_the_plugins_xml_has_tls_where_the_settings_do(tmp_path):
    site = {"endpoints": ["127.0.0.1:1"], "password": "secret"}
    far = {**site, "endpoints": ["east.example.com:1"], "tls": {}}
    groups = {"g": {"topic": "t", "sites": {"east": far, "west": site}}}
    values = {"kafka": {"bootstrap": "127.0.0.1:1"}, "storage": "delta", "groups": groups}
    (config := tmp_path / "mqtwin.yaml").write_text(yaml.safe_dump(values))

    assert '"stomp+ssl://0.0.0.0:1"' in plugin_xml(config, None, "east")
    assert '"stomp://127.0.0.1:1"' in plugin_xml(config, None, "west")


def test_a_sandbox_overwrites_no_password(tmp_path):
    (tmp_path / "password").write_text("mine")

    with pytest.raises(SettingsError, match="already holds password"):
        Layout(tmp_path).write()
    assert (tmp_path / "password").read_text() == "mine"
