"""An epoch's lease, members and safeguards: how they travel in the log, and what they allow."""

import pytest

from mqtwin.jobs.shipping.membership import Membership
from mqtwin.protocol.failover_steps import Intent, check_rivals
from mqtwin.protocol.faults import Fault, FaultKind
from mqtwin.protocol.ledger import Ledger
from mqtwin.protocol.rivals import Elapsed, View, seconds_to_outwait
from mqtwin.schemas import records
from mqtwin.schemas.control import Peer, Role
from mqtwin.schemas.errors import RefusedError
from mqtwin.schemas.positions import Position
from mqtwin.schemas.settings import FlowControlSettings, GroupSettings, Settings
from mqtwin.schemas.terms import Terms, strongest
from tests.rig.states import site_state

SITE = {"endpoints": "host:1", "password": "secret"}
LEASED = Terms(20_000, ("b",))


def group(**safeguards):
    return GroupSettings(topic="t", sites={"a": SITE, "b": SITE}, **safeguards)


def ledger_of(terms, *later):
    ledger = Ledger("g")
    for offset, record in enumerate([records.seal("g", 0, "a", seeded=False, terms=terms), *later]):
        ledger.admit(offset, records.read_header(record))
    return Ledger.from_json(ledger.to_json())


def view_of(ledger, promised_ago=0, **more):
    own = site_state(Role.STANDBY, position=Position(1, 0), last_promise_seconds=promised_ago)
    return View(ledger, {"b": own}, silent=("a",), **more)


@pytest.mark.parametrize(("written", "ms"), [("off", 0), (" OFF", 0), (False, 0), ("3s", 3000)])
def test_the_lease_is_20_seconds_unless_the_settings_say_otherwise(written, ms):
    assert (group().lease_ms, group(lease=written).lease_ms) == (20_000, ms)


@pytest.mark.parametrize("written", ["0", "1s", "2h", "on", "20"])
def test_a_wrong_lease_is_refused_with_the_way_to_turn_it_off(written):
    with pytest.raises(ValueError, match="off"):
        group(lease=written)


def test_the_newest_version_of_the_terms_counts_in_whatever_order_they_arrive():
    newer, older = Terms(20_000, ("c",), {"rule.when_full": "block"}), Terms(20_000, ("b", "c"))
    ledger = ledger_of(
        LEASED,
        records.primary_heartbeat("g", "a", 1, newer, 2),
        records.primary_heartbeat("g", "a", 1, older, 1),
        records.primary_heartbeat("g", "another", 1, older, 3),
    )
    assert ledger.epoch.terms == newer


def test_an_epoch_gets_a_lease_with_its_first_members_but_not_once_it_was_turned_off():
    assert Terms().joined_by(["b"], 20_000) == LEASED
    assert Terms(5000).joined_by(["b"], 20_000) == Terms(5000, ("b",))
    assert Terms(0, ()).joined_by(["b"], 20_000) == Terms(0, ("b",))
    assert Terms().joined_by([], 20_000) == Terms()


@pytest.mark.parametrize(
    ("ledger", "why"),
    [
        (ledger_of(Terms(0, ("b",))), "no lease"),
        (ledger_of(Terms(20_000, ("c",))), "not a member"),
        (ledger_of(LEASED, records.notice_of_break("g", 1, "a", "", ends_lease=True)), "no lease"),
        (Ledger("g"), "no lease"),
    ],
    ids=["off", "not a member", "disabled", "the log has lost the epoch"],
)
def test_a_silent_primary_that_no_wait_would_close_must_be_declared_stopped(ledger, why):
    with pytest.raises(RefusedError, match=f"{why}.*--old-primary-is-stopped"):
        check_rivals(view_of(ledger), Intent("b", 1))
    check_rivals(view_of(ledger), Intent("b", 1, old_primary_is_stopped=True))


def test_the_wait_is_what_is_left_of_the_longer_source():
    ledger = ledger_of(
        LEASED, records.primary_heartbeat("g", "a", 1), records.heartbeat("g", "b", [])
    )

    def wait(promised_ago, since_offset, **more):
        view = view_of(ledger, promised_ago, elapsed=Elapsed(1, since_offset), **more)
        return seconds_to_outwait(view, "b")

    assert wait(2, {1: 10}) == 20
    assert wait(10, {1: 4}) == 18
    assert wait(60, {1: 60}) == 0
    assert wait(60, {0: 60}) == 21  # a heartbeat came after that record
    assert wait(60, {1: 60}, fault=Fault(FaultKind.HOLE, "records were deleted")) == 21


def test_stale_settings_weaken_no_safeguard():
    strict = group(
        synchronous={"destinations": ["queue://a", "queue://b"]},
        outbox={"max_size": "1GB", "when_full": "block"},
        flow_control={"max_lag": "1.5s", "rate": 10},
    )
    lax = group(
        synchronous={"destinations": "queue://b", "on_timeout": "continue"},
        outbox={"max_size": "32MB"},
        flow_control={"max_lag": "1m"},
    )
    kept = strongest(strict.rules, lax.rules)

    assert strongest(strict.rules, group().rules) == strict.rules
    assert kept == {**strict.rules, "rule.synchronous": "+queue://b\n+queue://a"}
    assert strongest(lax.rules, strict.rules) == strict.rules
    assert FlowControlSettings.in_force(kept) == strict.flow_control


def test_capture_adds_a_standby_but_not_one_that_is_being_removed():
    class Primary:
        name = "a"

        def change_terms(self, _, terms):
            changes.append(terms.members)

        def state(self):
            return None

    def tend(needed):
        peer = Peer(role=Role.STANDBY, silent_seconds=0, trouble=None)
        state = site_state(Role.PRIMARY, members=(), needed_promises=needed, peers={"b": peer})
        settings = Settings(kafka={"bootstrap": "host:1"}, storage="d", groups={"g": group()})
        Membership(settings, "g").update_terms(Primary(), state)

    changes = []
    tend(needed=("b",))
    assert changes == []
    tend(needed=())
    assert changes == [("b",)]
