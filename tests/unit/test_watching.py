"""When a failover may begin by itself, and the settings that say so."""

from dataclasses import replace

import pytest
from pydantic import ValidationError

from mqtwin.protocol.failover_steps import Action, Intent, next_step
from mqtwin.protocol.faults import Fault, FaultKind
from mqtwin.protocol.ledger import Ledger
from mqtwin.protocol.rivals import Elapsed, View
from mqtwin.protocol.watching import leader_among, pause_seconds, risk_of
from mqtwin.schemas.control import Role, Watching
from mqtwin.schemas.errors import RefusedError
from mqtwin.schemas.positions import Position
from mqtwin.schemas.records import Header
from mqtwin.schemas.settings import GroupSettings
from mqtwin.schemas.terms import Terms
from tests.rig.states import site_state

AT = Position(1, 1)
STANDBY = site_state(Role.STANDBY, position=AT, last_promise_seconds=31)
INTENT = Intent("b", 1, after_seconds=30)


def lost_primary(lease_ms=20_000, members=("b",), quiet_seconds=31, fault=None, **sites):
    ledger = Ledger("g")
    ledger.admit(0, Header("seal", "g", "a", 0, attributes=Terms(lease_ms, members).fields()))
    ledger.admit(1, Header("frame", "g", "a", 1, 1, 1, True))
    return View(ledger, {"b": STANDBY, **sites}, fault, elapsed=Elapsed(0, {1: quiet_seconds}))


@pytest.mark.parametrize(
    "old", [{}, {"a": site_state(Role.UNASSIGNED)}, {"a": site_state(Role.FENCED, position=AT)}]
)
def test_a_primary_that_is_gone_has_lost_its_store_or_was_left_fenced_is_replaced(old):
    assert next_step(INTENT, lost_primary(**old)).action == Action.SEAL


@pytest.mark.parametrize(
    ("view", "cause"),
    [
        (lost_primary(a=site_state(Role.PRIMARY, position=AT)), "site a answers"),
        (lost_primary(a=site_state(Role.UNASSIGNED, serving=True)), "site a answers"),
        (lost_primary(b=replace(STANDBY, last_promise_seconds=29)), "has heard from the primary"),
        (lost_primary(quiet_seconds=29), "Kafka may have had a record"),
        (lost_primary(lease_ms=60_000), "within 1.1m"),
        (lost_primary(lease_ms=0), "it has no lease"),
        (lost_primary(members=()), "not a member"),
        (lost_primary(fault=Fault(FaultKind.BREAK, "purged")), "purged"),
        (lost_primary(c=replace(STANDBY, watching=Watching(pause_seconds=5))), "paused"),
        (lost_primary(b=replace(STANDBY, watching=Watching(risk="too much"))), "too much"),
    ],
)
def test_any_sign_of_life_or_of_loss_leaves_the_failover_to_an_operator(view, cause):
    with pytest.raises(RefusedError, match=cause):
        next_step(INTENT, view)


def test_a_replaced_primary_that_answers_does_not_hide_the_loss_of_its_successor():
    sites = {"a": site_state(Role.PRIMARY, position=AT), "c": STANDBY}
    assert leader_among(sites) == "a"
    assert leader_among({**sites, "c": replace(STANDBY, promised_epoch=2)}) is None


def test_an_old_exposure_is_a_risk_and_so_is_an_outbox_that_is_empty_after_a_break():
    primary = site_state(Role.PRIMARY)
    behind = replace(primary, vitals=replace(primary.vitals, outbox_seconds=61))
    assert (risk_of(primary, 60), risk_of(behind, 90)) == (None, None)
    assert "`objective`" in risk_of(behind, 60)
    assert "it was full" in risk_of(replace(primary, broken="it was full"), 60)


def test_a_pause_that_would_be_lost_with_the_primary_is_not_shown_as_one():
    paused = Watching(pause_seconds=5)
    assert pause_seconds({"a": site_state(Role.PRIMARY, watching=paused), "b": STANDBY}) == 0
    assert pause_seconds({"b": replace(STANDBY, watching=paused)}) == 5


def group(**keys):
    site = {"endpoints": "127.0.0.1:1", "password": "p"}
    return GroupSettings(topic="t", sites={"east": site, "west": site}, **keys)


@pytest.mark.parametrize(
    ("given", "targets"),
    [
        ("off", []),
        ("False", []),
        ("true", ["east", "west"]),
        ("on", ["east", "west"]),
        ({"after": "1m"}, ["east", "west"]),
        ({"to": "west"}, ["west"]),
        ({"to": "west, east"}, ["west", "east"]),
    ],
)
def test_the_targets_are_those_named_or_else_all_sites(given, targets):
    assert (group().automatic_targets, group(auto_failover=given).automatic_targets) == (
        [],
        targets,
    )


def test_a_misspelt_target_and_a_missing_lease_are_refused():
    with pytest.raises(ValidationError, match="did you mean 'west'"):
        group(auto_failover={"to": "wset"})
    with pytest.raises(ValidationError, match="needs a lease"):
        group(auto_failover="true", lease="off")
