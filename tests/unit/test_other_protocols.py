"""A broker whose plugin speaks another protocol is alive, so it must not pass for a lost one."""

from types import SimpleNamespace

import pytest

from mqtwin.monitor import status
from mqtwin.monitor.survey import Survey
from mqtwin.operations import disable, emergency, handover
from mqtwin.protocol.ledger import Epoch, Ledger
from mqtwin.schemas.control import ProtocolError, Role
from mqtwin.schemas.errors import Problem, RefusedError
from mqtwin.schemas.positions import Position
from mqtwin.schemas.settings import Settings
from mqtwin.schemas.tables import Moment
from tests.rig.states import site_state

SITE = {"endpoints": "localhost:1", "password": "secret"}
SETTINGS = Settings(
    kafka={"bootstrap": "localhost:1"},
    storage="delta",
    groups={"g": {"topic": "t", "sites": dict.fromkeys(("east", "west", "north"), SITE)}},
)
OLDER = ProtocolError("its plugin is older", "upgrade it")
STANDBY = site_state(Role.STANDBY, position=Position(1, 0))


def surveyed(unreadable, kafka_answers=True):
    """East is the primary in Kafka's log, and west a standby that answers."""
    return Survey(
        "g",
        SimpleNamespace(floor=Moment()),
        sites={"west": STANDBY},
        errors={unreadable: OLDER},
        logged=Ledger("g", epochs=[Epoch(1, "east", False, "", 0)]) if kafka_answers else None,
        storage_error=Problem("storage is silent"),
    )


@pytest.mark.parametrize("observed", [surveyed("east"), surveyed("north", kafka_answers=False)])
def test_no_site_is_opened_beside_one_that_may_be_the_primary(monkeypatch, observed):
    monkeypatch.setattr(handover, "survey", lambda *_, **__: observed)

    with pytest.raises(RefusedError, match=r"taking clients\. Nothing was changed") as refused:
        handover.survey_for_change(SETTINGS, "g", "west", planned=False)
    assert refused.value.next_step == "upgrade it, or stop that broker"
    with pytest.raises(RefusedError, match="may be taking clients"):
        emergency._refuse_to_open(observed, "west", site_state(Role.UNASSIGNED))


def test_a_site_that_never_led_does_not_stop_a_failover(monkeypatch):
    observed = surveyed("north")
    monkeypatch.setattr(handover, "survey", lambda *_, **__: observed)
    assert handover.survey_for_change(SETTINGS, "g", "west", planned=False) is observed


def test_status_does_not_call_such_a_failover_safe(monkeypatch):
    monkeypatch.setattr(status, "survey", lambda *_, **__: surveyed("east"))
    west = status.status(SETTINGS, "g").sites["west"]
    assert west.failover_safe is False
    assert "may be taking clients" in west.failover_obstacle


def test_a_site_is_not_disabled_while_another_cannot_be_read(monkeypatch):
    monkeypatch.setattr(disable, "ask_sites", lambda *_: {"east": OLDER})
    with pytest.raises(RefusedError, match="Nothing was changed"):
        disable._primary_with_member(SETTINGS, "g", "west")
