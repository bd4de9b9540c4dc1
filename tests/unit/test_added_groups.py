"""A running job takes new groups from its settings file, and nothing else."""

import pytest
import yaml

from mqtwin.connectors.settings_file import load_settings
from mqtwin.runtime import added_groups
from mqtwin.runtime.added_groups import AddedGroups

SITE = {"endpoints": ["127.0.0.1:1"], "password": "p"}


def text(storage="delta", **topics):
    groups = {name: {"topic": t, "sites": {"a": SITE, "b": SITE}} for name, t in topics.items()}
    values = {"kafka": {"bootstrap": "127.0.0.1:1"}, "storage": storage, "groups": groups}
    return yaml.safe_dump(values)


@pytest.mark.parametrize(
    ("edited", "topics", "warning"),
    [
        (text(g="changed", h="h"), {"g": "g", "h": "h"}, ""),
        (text(h="h"), {"g": "g", "h": "h"}, ""),
        (text(renamed="g"), None, "restart this job"),
        (text("elsewhere", g="g", h="h"), None, "restart this job"),
        (text(g="g", h="h")[:-30], None, "no group is taken"),
    ],
)
def test_an_edit_of_the_settings(tmp_path, monkeypatch, caplog, edited, topics, warning):
    monkeypatch.setattr(added_groups, "_READ_EVERY_SECONDS", 0)
    path = tmp_path / "mqtwin.yaml"
    path.write_text(text(g="g"))
    settings, added = load_settings(path), AddedGroups(path)
    path.write_text(edited)

    first, second, third = (added.join(settings) for _ in range(3))

    found = second and {name: group.topic for name, group in second.groups.items()}
    assert (first, found, third) == (None, topics, None)
    assert warning in caplog.text and bool(warning) == bool(caplog.text)
