"""The control protocol's definition, and what SiteClient makes of a plugin that breaks it."""

import contextlib
import re
import runpy
from dataclasses import replace
from pathlib import Path

import pytest

from mqtwin.connectors.activemq.site_client import SiteClient
from mqtwin.monitor.survey import ask_sites
from mqtwin.schemas import control_requests as requests
from mqtwin.schemas.control import (
    PROTOCOL_VERSION,
    Bookmark,
    BriefState,
    Control,
    Peer,
    ProtocolError,
    Role,
    SiteState,
)
from mqtwin.schemas.control_fields import FieldError
from mqtwin.schemas.errors import Exit, SettingsError, UnavailableError
from mqtwin.schemas.positions import Position
from mqtwin.schemas.settings import Settings
from tests.rig.scripted_plugin import scripted_plugin
from tests.rig.states import site_state

ROOT = Path(__file__).parents[2]
GENERATOR = runpy.run_path(str(ROOT / "scripts" / "generate_protocol.py"))
PRIMARY = site_state(
    Role.PRIMARY,
    group="g",
    position=Position(2, 7),
    hash=b"\0\xff",
    bookmark=Bookmark("topic", 9),
    lease_ms=20_000,
    members=("b",),
    needed_promises=("b", "c"),
    rules={"rule.when_full": "block"},
    last_promise_seconds=1.5,
    peers={"b.1": Peer(role=None, silent_seconds=12, trouble="it is down")},
)
OPTIONAL_KEYS = {"members", "needed_promises", "rule.when_full"}
GREETING = Control("done", {"protocol": str(PROTOCOL_VERSION)})


def settings_for(plugin):
    own = {"endpoints": [plugin.endpoint], "password": "secret"}
    groups = {"g": {"topic": "t", "sites": {"a": own, "b": own}}}
    return Settings(kafka={"bootstrap": "127.0.0.1:1"}, storage="d", groups=groups)


@contextlib.contextmanager
def site_that_replies(reply, greeting=GREETING, **login):
    with (
        scripted_plugin(
            lambda asked: greeting if asked.verb == "hello" else reply, **login
        ) as plugin,
        SiteClient(settings_for(plugin), "g", "a", job="capture") as site,
    ):
        yield plugin, site


def without(texts, key):
    return {each: text for each, text in texts.items() if each != key}


def test_the_java_side_is_generated_from_the_present_definition():
    is_current = GENERATOR["TARGET"].read_text() == GENERATOR["java_source"]()
    assert is_current, "run .venv/bin/python scripts/generate_protocol.py"


def test_the_plugin_uses_every_verb_and_key():
    """So a key that is added to a reply cannot be forgotten on the Java side."""
    plugin = "".join(each.read_text() for each in (ROOT / "plugin/src/main").rglob("*.java"))
    interfaces = re.findall(r"\n  interface (\w+) \{(.*?)\}", GENERATOR["java_source"](), re.S)
    declared = {
        f"{name}.{key}" for name, body in interfaces for key in re.findall(r"(\w+) =", body)
    }
    assert "Vitals.STALLED" in declared
    assert declared - set(re.findall(r"[A-Z]\w+\.[A-Z_]+\b", plugin)) == set()


def test_a_state_is_read_as_it_was_written_and_unknown_keys_are_ignored():
    assert vars(SiteState.of(PRIMARY.texts() | {"later": "key"})) == vars(PRIMARY)


def test_a_request_leaves_out_only_its_optional_keys():
    fetch = requests.Fetch(
        epoch=1,
        after=2,
        confirmed=0,
        bookmark=None,
        max_bytes=9,
        wait_seconds=0.25,
        reads_log=False,
    )
    assert fetch.texts() == {
        "epoch": "1",
        "after": "2",
        "confirmed": "0",
        "bookmark": "",
        "max_bytes": "9",
        "wait_ms": "250",
        "reads_log": "false",
    }


@pytest.mark.parametrize("key", sorted(PRIMARY.texts().keys() - OPTIONAL_KEYS))
def test_a_state_that_lacks_a_key_is_an_error(key):
    with pytest.raises(FieldError, match=f"lacks '{key}'"):
        SiteState.of(without(PRIMARY.texts(), key))


def test_a_primary_that_names_no_members_still_needs_its_lease_and_counts_on_no_promise():
    state = SiteState.of(without(PRIMARY.texts(), "needed_promises"))
    assert (state.lease_applies, state.lease_sources["promises"]) == (True, False)


@pytest.mark.parametrize(
    ("key", "text"),
    [
        ("stalled", "no"),
        ("sealed", ""),
        ("role", "leader"),
        ("position", "7"),
        ("confirmed", ""),
        ("hash", "?"),
        ("bookmark", "topic@x"),
        ("peer_silent_ms.b.1", "long"),
    ],
)
def test_a_malformed_value_is_an_error(key, text):
    with pytest.raises(FieldError, match=f"malformed '{key}'"):
        SiteState.of(PRIMARY.texts() | {key: text})


def test_a_later_brief_reply_keeps_the_figures_of_a_full_one():
    full = replace(PRIMARY, vitals=replace(PRIMARY.vitals, obstacle="a port is taken"))
    fenced = full.updated(BriefState.of(PRIMARY.texts() | {"role": "fenced"}))
    assert (fenced.role, fenced.vitals.obstacle) == (Role.FENCED, "a port is taken")


@pytest.mark.parametrize("key", ["broken", "stalled"])
def test_a_site_whose_reply_lacks_a_key_is_unknown_and_not_healthy(key):
    with site_that_replies(Control("done", without(PRIMARY.texts(), key))) as (plugin, _):
        answer = ask_sites(settings_for(plugin), "g", ["a"])["a"]
    assert isinstance(answer, ProtocolError)
    assert answer.reason == f"the reply of site a to 'state' lacks '{key}'"
    assert "mqtwin plugin" in answer.next_step
    assert answer.exit_code == Exit.UNKNOWN


@pytest.mark.parametrize(
    ("ask", "reply", "flaw"),
    [
        (SiteClient.barrier, Control("done", without(PRIMARY.texts(), "seeding")), "'seeding'"),
        (SiteClient.barrier, Control("maybe", PRIMARY.texts()), "maybe"),
        (SiteClient.barrier, Control("refused", {}), "'reason'"),
        (SiteClient.barrier, b"\x08do", "cannot be read"),
        (SiteClient.depths, Control("done", PRIMARY.texts()), "cannot be read"),
        (lambda site: site.facts(""), Control("done", {}, [b"\0"] * 5), "'version'"),
        (lambda site: site.try_link_to("b"), Control("done", {}), "'trouble'"),
        (lambda site: site.merged_through(1), Control("done", {}), "'through'"),
        (
            lambda site: site.merge(Position(1, 1), [b""]),
            Control("done", {"outcome": "parked"}),
            "'reason'",
        ),
    ],
)
def test_any_reply_that_breaks_the_protocol_is_an_error(ask, reply, flaw):
    with site_that_replies(reply) as (_, site), pytest.raises(ProtocolError, match=flaw):
        ask(site)


def test_each_connection_begins_with_one_greeting_that_counts_as_no_jobs_contact():
    with site_that_replies(Control("done", PRIMARY.texts())) as (plugin, site):
        assert site.state() == site.state() == PRIMARY
        site.close()
        site.state()
    hello, state = ("hello", None), ("state", "capture")
    asked = [(each.verb, each.fields.get("job")) for each in plugin.requests]
    assert asked == [hello, state, state, hello, state]


@pytest.mark.parametrize(
    ("greeting", "reason", "next_step"),
    [
        (
            Control("refused", {"reason": "this plugin does not know the request 'hello'"}),
            "site a is older than this mqtwin",
            "upgrade the plugin on every site first",
        ),
        (
            Control("done", {"protocol": str(PROTOCOL_VERSION - 1)}),
            f"site a runs a plugin with control protocol {PROTOCOL_VERSION - 1}",
            "upgrade the plugin on every site first",
        ),
        (
            Control("done", {"protocol": "99", "plugin_version": "9.0"}),
            "site a runs plugin 9.0 with control protocol 99",
            "upgrade mqtwin on this machine",
        ),
        (Control("done", {}), "lacks 'protocol'", "mqtwin plugin"),
    ],
    ids=["no greeting", "older", "newer", "no version"],
)
def test_a_plugin_of_another_protocol_gets_no_request(greeting, reason, next_step):
    with site_that_replies(Control("done", PRIMARY.texts()), greeting) as (plugin, site):
        for _ in range(2):
            with pytest.raises(ProtocolError, match=reason) as refused:
                site.purge_outbox()
    assert next_step in refused.value.next_step
    assert [each.verb for each in plugin.requests] == ["hello", "hello"]


def test_a_refused_login_is_a_mistake_in_the_settings():
    refusal = b"ERROR\nmessage:wrong user or password for the mqtwin plugin\n\n\0"
    with (
        site_that_replies(None, login_reply=refusal) as (_, site),
        pytest.raises(SettingsError, match="site a refused the login"),
    ):
        site.state()


def test_a_port_that_hangs_up_on_a_plain_login_may_want_tls():
    with (
        site_that_replies(None, login_reply=b"") as (_, site),
        pytest.raises(UnavailableError, match=r"and groups\.g\.sites\.a\.tls"),
    ):
        site.state()
