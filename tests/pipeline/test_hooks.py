"""Hooks around a real change of primary."""

import json

from mqtwin.sandbox.layout import free_ports
from tests.rig.webhook import webhook


def test_hooks_that_fail_hang_or_lack_a_variable_stop_no_change_and_are_reported(pair):
    old, new = pair.primary, pair.standby
    with webhook() as hook:
        hooks = {
            "before": [
                {"command": "sleep 600", "timeout": "1s"},
                {"command": "sh -c 'echo noise; echo no room >&2; exit 7'"},
                {"url": hook.url},
            ],
            "after": [
                {"url": f"http://127.0.0.1:{free_ports(1)[0]}/secret"},
                {"url": hook.url, "headers": {"Authorization": "${MQTWIN_TEST_UNSET}"}},
                {"url": f"{hook.url}/${{MQTWIN_PRIMARY}}"},
            ],
        }
        config = pair.settings_with(hooks=hooks)
        done = pair.cli("switchover", "--to", new, "--yes", "--json", config=config)
        assert done.returncode == 0, done.stderr
        pair.swap()
        assert pair.cli("switchover", "--to", new, "--yes", config=config).returncode == 0

    outcome = json.loads(done.stdout)
    causes = ["killed after 1s", "exited 7: no room", "cannot be reached", "MQTWIN_TEST_UNSET"]
    assert all(a in b for a, b in zip(causes, outcome["failed_hooks"], strict=True))
    assert "secret" not in done.stdout + done.stderr
    assert [call.path for call in hook.calls] == ["/", f"/{new}"]
    keys = "event", "kind", "cause", "old_primary", "primary", "epoch"
    assert [tuple(call.event[key] for key in keys) for call in hook.calls] == [
        (moment, "switchover", "operator", old, new, outcome["epoch"])
        for moment in ("before", "after")
    ]


def test_a_change_that_fails_is_told_as_that_and_the_clients_stay(pair):
    kill = f"kill -9 {pair.process(pair.standby).leader().pid}"
    with webhook() as hook:
        told = {"url": hook.url}
        hooks = {"before": {"command": ["sh", "-c", kill]}, "after": told, "failed": told}
        config = pair.settings_with(hooks=hooks)
        done = pair.cli("switchover", "--to", pair.standby, "--yes", config=config)
    pair.kill(pair.standby)

    assert (done.returncode != 0, pair.state(pair.primary).serving) == (True, True)
    (event,) = [call.event for call in hook.calls if call.event["primary"] == pair.standby]
    assert (event["event"], f"cannot reach site {pair.standby}" in event["error"]) == (
        "failed",
        True,
    )
