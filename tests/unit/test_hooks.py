"""One hook by itself, and hooks in the settings."""

import json

import psutil
import pytest
import yaml

from mqtwin.connectors.hooks import HookError, check_hook, run_hook
from mqtwin.connectors.settings_file import load_settings
from mqtwin.protocol.change import Change, Moment
from mqtwin.runtime.masking import masked
from mqtwin.schemas.errors import SettingsError
from tests.rig.waiting import eventually, is_running
from tests.rig.webhook import webhook

CHANGE = Change(
    group="g", kind="failover", cause="watcher", old_primary="a", primary="b", epoch=2, time=0
)
EVENT = CHANGE.event(Moment.AFTER)


@pytest.fixture
def load(tmp_path):
    def load_group(needed_site=None, **group):
        site = {"endpoints": "127.0.0.1:1", "password": "p"}
        groups = {"g": {"topic": "t", "sites": {"a": site, "b": dict(site)}, **group}}
        values = {"kafka": {"bootstrap": "127.0.0.1:1"}, "storage": "d", "groups": groups}
        (tmp_path / "mqtwin.yaml").write_text(yaml.safe_dump(values))
        return load_settings(tmp_path / "mqtwin.yaml", needed_site=needed_site).groups["g"]

    return load_group


@pytest.fixture
def hook(load):
    return lambda **keys: load(hooks={"after": keys}).hooks.after[0]


def test_a_command_runs_beside_the_settings_with_the_event_as_words_variables_and_input(
    hook, tmp_path, monkeypatch
):
    monkeypatch.setenv("ZONE", "one word; $(not run)")
    script = tmp_path / "move dns.sh"
    script.write_text('#!/bin/sh\nprintf "%s\\n" "$@" "$MQTWIN_EPOCH" > out; cat >> out\n')
    script.chmod(0o755)
    own = hook(command="'./move dns.sh' ${ZONE} ${MQTWIN_PRIMARY}")

    check_hook(own, EVENT)
    run_hook(own, EVENT)

    *words, body = (tmp_path / "out").read_text().splitlines()
    assert (words, json.loads(body)) == (["one word; $(not run)", "b", "2"], EVENT)


def test_an_errors_text_stays_text_even_in_a_shell(hook, tmp_path):
    error = '"; touch injected; echo "$(touch injected)'
    own = hook(command=["sh", "-c", 'echo "${MQTWIN_ERROR}" > out'])

    run_hook(own, CHANGE.event(Moment.FAILED, error))

    assert (tmp_path / "out").read_text() == f"{error}\n"
    assert not (tmp_path / "injected").exists()


def test_a_command_that_hangs_is_killed_with_its_children(hook, tmp_path):
    def has_ended():
        number = int((tmp_path / "child").read_text())
        return not (psutil.pid_exists(number) and is_running(psutil.Process(number)))

    with pytest.raises(HookError, match="sh was killed after 1s"):
        run_hook(hook(command="sh -c 'sleep 600 & echo $! > child; wait'", timeout="1s"), EVENT)
    eventually(has_ended, 10)


def test_a_redirect_is_a_failure_and_gets_no_header(hook):
    with webhook(302) as server, pytest.raises(HookError, match="answered 302"):
        run_hook(hook(url=server.url, headers={"Authorization": "secret"}), EVENT)
    assert [(c.headers["Authorization"], c.event) for c in server.calls] == [("secret", EVENT)]


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"command": "./missing secret"}, "missing"),
        ({"command": "TOKEN=secret ./missing"}, "TOKEN"),
        ({"command": ["./missing secret"]}, "missing"),
        ({"url": "file:///secret"}, "must begin with"),
        ({"url": "http://me:secret@127.0.0.1:1/"}, "Authorization"),
        ({"url": "http://127.0.0.1:1/secret/${MQTWIN_TEST_UNSET}"}, "MQTWIN_TEST_UNSET"),
    ],
)
@pytest.mark.parametrize("act", [check_hook, run_hook])
def test_a_hook_that_cannot_begin_names_the_cause_and_no_secret(hook, keys, cause, act):
    with pytest.raises(HookError, match=cause) as failure:
        act(hook(**keys), EVENT)
    assert "secret" not in str(failure.value)


def test_the_logged_settings_show_nothing_of_a_hook(load):
    hooks = [{"command": "page secret"}, {"url": "https://h/secret", "headers": {"A": "secret"}}]
    assert "secret" not in json.dumps(masked(load(hooks={"before": hooks})))


@pytest.mark.parametrize("wrong", [{}, {"command": "'open"}, {"comand": "x"}, "just text"])
def test_a_mistake_in_a_hook_is_an_error_that_stops_no_failover(load, wrong):
    with pytest.raises(SettingsError, match=r"groups\.g\.hooks\.after"):
        load(hooks={"after": [wrong]})
    assert load("b", hooks={"after": [wrong]}).hooks.after == []
