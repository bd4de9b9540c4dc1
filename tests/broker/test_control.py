"""Every control request, between SiteClient and one real plugin that passes through every role.

The tests share that broker, and each goes on from the role in which the one before left it.
"""

import contextlib
from dataclasses import replace

import pytest

from mqtwin.connectors.activemq.site_client import SiteClient
from mqtwin.connectors.activemq.stomp_link import Link
from mqtwin.protocol.ledger import Epoch
from mqtwin.schemas.control import CANARY, Bookmark, Control, MergeOutcome, Role
from mqtwin.schemas.errors import RefusedError, SettingsError
from mqtwin.schemas.positions import Position
from mqtwin.schemas.records import Header, encode, read_events, read_header
from mqtwin.schemas.terms import Terms
from tests.rig.scripted_plugin import scripted_plugin
from tests.rig.stock import Broker, confirm_all, settings_of
from tests.rig.waiting import eventually

START = Position(0, 0)
LEASE_MS = 60_000
RULES = {"rule.max_outbox_bytes": "99000000", "rule.when_full": "block"}


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    with Broker(tmp_path_factory.mktemp("control") / "broker", str).running() as running:
        yield running


@pytest.fixture(scope="module")
def west():
    """A member that promises, with the keys that every release of the plugin sends."""
    promise = Control("done", {"role": "standby", "newest_epoch": "1", "reason": "it is standby"})
    with scripted_plugin(lambda _: promise) as plugin:
        yield plugin


@pytest.fixture(scope="module")
def settings(broker, west):
    made = settings_of(broker)
    sites = made.groups["g"].sites
    sites["west"] = sites["west"].model_copy(update={"endpoints": [west.endpoint]})
    return made


@pytest.fixture
def site(settings):
    with SiteClient(settings, "g", "east", job="capture") as client:
        yield client


@pytest.fixture(scope="module")
def frames():
    """The primary's frames, which the broker applies once it has become a standby."""
    return []


def raw(broker, verb, user="mqtwin", password="secret", **fields):
    with contextlib.closing(Link(broker.replication, 10)) as link:
        link.log_in(user, password, None)
        return Control.decode(link.exchange(Control(verb, {"site": "east", **fields}).encode(), 10))


def end_of(frames):
    return Position(1, read_header(frames[-1]).last if frames else 0)


def inspect(site, role):
    """Makes each request that any role answers. SiteClient raises if a reply lacks a key."""
    state = site.state()
    assert (state.role, site.barrier().role, site.census()[0].role) == (role,) * 3
    assert site.fetch(Position(9, 0))[1] == []
    facts = site.facts("")
    assert (facts.configuration.scheduler_support, facts.traits.bridged) == (True, False)
    assert site.try_link_to("west") is None
    assert (state.vitals.obstacle, state.vitals.shortage, state.vitals.stalled) == (
        None,
        None,
        False,
    )
    return state


def test_an_unassigned_site(site):
    state = inspect(site, Role.UNASSIGNED)
    assert (state.group, state.position, state.broken, state.members) == ("", START, None, None)
    assert site.release(force=False).serving


def test_a_wrong_password_or_site_is_refused(broker):
    wrong = settings_of(broker)
    sites = wrong.groups["g"].sites
    sites["east"] = type(sites["east"])(endpoints=[broker.replication], password="wrong")
    with pytest.raises(SettingsError, match="refused the login"):
        SiteClient(wrong, "g", "east").state()
    with SiteClient(wrong, "g", "west") as site, pytest.raises(RefusedError, match="not 'west'"):
        site.state()


@pytest.mark.parametrize(
    ("verb", "fields", "reason"),
    [
        ("fence", {"epoch": "1"}, "the request 'fence' needs 'sealed'"),
        ("fence", {"epoch": "1", "sealed": "yes"}, "'sealed' must be true or false"),
        ("withdraw", {"epoch": "x"}, "'epoch' must be a number"),
        ("stand-down", {"group": "g", "at": "1"}, "'at' must be epoch:sequence"),
    ],
)
def test_a_request_with_a_missing_or_malformed_key_is_refused(broker, verb, fields, reason):
    assert raw(broker, verb, **fields) == Control("refused", {"reason": reason}, [])


def test_a_primary(site, broker, west, frames, jms):
    jms.send(broker.url, "orders", 2, size=10)
    epoch = Epoch(1, "east", True, "00" * 32, 4, lease_ms=LEASE_MS, members=["west"])
    state = site.promote(
        epoch, "topic", START, site.state().clock, owed_seal=b"\xff", peers=["west"]
    )
    assert (state.serving, state.owed_seal, state.bookmark) == (True, b"\xff", Bookmark("topic", 5))
    assert (state.terms, state.needed_promises) == (Terms(LEASE_MS, ("west",)), ("west",))

    def has_seed():
        state, more = site.fetch(end_of(frames), confirm=Bookmark("topic", 6), wait_seconds=0.1)
        frames.extend(more)
        return not state.seeding and end_of(frames) == state.position

    eventually(has_seed, 20)
    eventually(lambda: site.state().promised, 10)
    assert Control("promise", {"site": "west", "group": "g", "epoch": "1"}, []) in west.requests
    state = inspect(site, Role.PRIMARY)
    assert (state.peers["west"].role, state.peers["west"].trouble) == (Role.STANDBY, None)
    assert state.lease_sources == {"log": True, "promises": True}
    assert state.vitals.capture_silent_seconds < state.vitals.replay_silent_seconds
    assert not any("token" in key for key in raw(broker, "state").fields)


def test_a_primarys_terms_and_safeguards(site):
    before = site.state()
    terms = replace(before.terms, rules=RULES)
    changed = site.change_terms(before, terms)
    assert (changed.terms, changed.terms_version, changed.terms_logged) == (terms, 1, 0)
    assert site.state().vitals.outbox_max_bytes == 99_000_000
    with pytest.raises(RefusedError, match="changed meanwhile"):
        site.change_terms(before, terms)
    assert site.fetch(before.position, max_bytes=0, terms_logged=1)[0].terms_logged == 1
    site.introduce(1, ["west"])
    with pytest.raises(RefusedError, match="not the primary of epoch 2"):
        site.introduce(2, ["west"])
    site.pace(5, 10)
    assert site.state().vitals.paced
    site.pace(5, 0)
    assert site.vouch(1, site.state().clock).serving
    assert site.open_alone(1).serving
    assert site.send_canary("token").position > before.position
    assert len(site.scan(CANARY)) == 1


def test_a_primary_restores_and_merges(site, frames):
    events = [event for frame in frames for event in read_events(frame)]
    bodies = [each["body"] for each in events if each["destination"] == "queue://orders"]
    small, other = filter(None, bodies)
    site.restore("restored", [small, other + bytes(5 << 20)])  # the padding makes it go in pieces
    assert site.depths()["queue://restored"] == 2

    commit, nothing = Position(0, 3), Header("frame", "g", "west", 0, 3, 3)
    parts = [encode(nothing)] * 2
    assert site.merge(commit, parts, "a reason") == (MergeOutcome.PARKED, "a reason")
    assert site.merge(commit, parts) == (MergeOutcome.EARLIER, None)
    assert site.merge(Position(0, 4), parts) == (MergeOutcome.MERGED, None)
    assert site.merged_through(0) == 4


def test_a_fenced_site(site):
    confirm_all(site)
    assert not site.fence(1, sealed=False).sealed
    fenced = site.fence(1, sealed=True)
    assert (fenced.sealed, fenced.serving) == (True, False)
    inspect(site, Role.FENCED)
    assert site.stand_down(fenced.position).role == Role.STANDBY
    site.await_state(lambda state: not state.loaded, "as a standby")


def test_a_standby(site, broker, frames):
    site.release(force=False)
    assert site.stand_by(1).newest_epoch == 1
    site.await_state(lambda state: not state.loaded, "as a standby")
    first, end = Position(1, 1), end_of(frames)
    assert site.apply(START, first, end, frames[:1])
    assert site.state().seeding
    assert "seed_at" in raw(broker, "state").fields, "the previous release reads only this key"
    assert site.apply(first, end, end, frames)
    assert not site.apply(first, end, end, frames)
    assert "seed_at" not in raw(broker, "state").fields
    state = inspect(site, Role.STANDBY)
    assert (state.position, state.dirty_until, state.seeding) == (end, end, False)
    assert state.applied_events > 0
    assert site.state(Bookmark("topic", 7)).vitals.log_mark == Bookmark("topic", 7)


def test_a_standby_promises_until_it_withdraws(site, broker):
    def promise():
        token = site._login_at("west").token  # both sites of these settings have one password
        reply = raw(broker, "promise", "mqtwin-peer", token, group="g", epoch="1")
        return reply.verb, reply.fields["role"], reply.fields["newest_epoch"]

    assert promise() == ("done", "standby", "1")
    assert site.state().promised_epoch == 1
    assert site.withdraw(2).newest_epoch == 2
    assert promise() == ("refused", "standby", "2")


def test_a_standby_is_promoted_only_after_its_last_promise_and_can_then_be_purged(site):
    epoch, at = Epoch(2, "east", False, "00" * 32, 8), site.state().position
    with pytest.raises(RefusedError, match="last promise"):
        site.promote(epoch, "topic", at, outwait_seconds=600)
    assert site.promote(epoch, "topic", at).serving
    assert "purged" in site.purge_outbox().broken
