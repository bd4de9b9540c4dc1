"""The problems and the next step that `status` reports, from a survey with no servers."""

from types import SimpleNamespace

import pytest

from mqtwin.monitor import status
from mqtwin.monitor.status_report import GroupStatus, Health
from mqtwin.monitor.survey import Survey
from mqtwin.protocol.faults import Fault, FaultKind
from mqtwin.protocol.ledger import Epoch, Ledger
from mqtwin.schemas.control import ProtocolError, Role
from mqtwin.schemas.errors import Problem, UnavailableError
from mqtwin.schemas.positions import Position
from mqtwin.schemas.settings import Settings
from mqtwin.schemas.tables import Moment
from tests.rig.states import site_state

SITE = {"endpoints": "localhost:1", "password": "secret"}
SETTINGS = Settings(
    kafka={"bootstrap": "localhost:1"},
    storage="delta",
    groups={"g": {"topic": "t", "sites": {"east": SITE, "west": SITE}}},
)
SILENCE = UnavailableError("cannot reach the site; it refused", next_step="start it")


@pytest.fixture
def status_of(monkeypatch):
    def judge(**found):
        found.setdefault("errors", {"east": SILENCE, "west": SILENCE})
        observed = Survey("g", SimpleNamespace(floor=Moment()), **found)
        monkeypatch.setattr(status, "survey", lambda *_, **__: observed)
        return status.status(SETTINGS, "g")

    return judge


def test_the_first_of_the_worst_problems_decides_the_next_step():
    report = GroupStatus()
    report.add(Health.BEHIND, Problem("slow", "wait"))
    report.add(Health.HALTED, Problem("stopped", "start it; then wait"))
    report.add(Health.HALTED, Problem("also stopped", "start that"))

    assert report.next_step == "start it; then wait"
    assert report.problems == [
        "slow; wait",
        "stopped; start it; then wait",
        "also stopped; start that",
    ]


def test_a_problem_that_leaves_the_group_healthy_gives_no_next_step():
    report = GroupStatus()
    report.add(Health.HEALTHY, Problem("an old primary", "rejoin it"))
    assert (report.next_step, report.problems) == (None, ["an old primary; rejoin it"])


def test_a_problem_with_no_next_step_is_shown_in_its_place():
    report = GroupStatus()
    report.add(Health.UNKNOWN, Problem("no answer"))
    assert report.next_step == "no answer"


def test_the_next_step_for_a_silent_site_is_that_of_its_error(status_of):
    report = status_of(log_error=Problem("Kafka is silent", "check Kafka"))

    assert (report.health, report.next_step) == (Health.UNKNOWN, "start it")
    assert report.problems == [str(SILENCE), str(SILENCE), "Kafka is silent; check Kafka"]


def test_a_fault_comes_first_and_names_its_repair(status_of):
    epochs = [Epoch(1, "east", False, "", 0)]
    ledger = Ledger("g", epochs=epochs, halt=Fault(FaultKind.BREAK, "purged; by hand"))

    report = status_of(logged=ledger, storage_error=Problem("storage is silent"))

    assert report.health == Health.HALTED
    assert report.next_step.startswith("start site east and then run `mqtwin reseed`, or if it is")
    assert report.problems[0] == f"break: purged; by hand; {report.next_step}"


def test_the_repair_of_a_fault_needs_no_kafka_when_kafka_is_silent_too(status_of):
    epochs = [Epoch(1, "east", False, "", 0)]
    ledger = Ledger("g", epochs=epochs, halt=Fault(FaultKind.BREAK, "purged"))

    report = status_of(stored=ledger, log_error=Problem("Kafka is silent"))

    assert report.next_step.endswith("--accept-data-loss --without-log`")


@pytest.mark.parametrize(
    ("error", "next_step"),
    [
        (SILENCE, "if site east is lost"),
        (ProtocolError("its plugin is older", "upgrade it"), "upgrade it"),
    ],
)
def test_a_failover_is_advised_only_from_a_primary_that_does_not_answer(
    status_of, error, next_step
):
    report = status_of(
        logged=Ledger("g", epochs=[Epoch(1, "east", False, "", 0)]),
        errors={"east": error},
        sites={"west": site_state(Role.STANDBY, position=Position(1, 0))},
        storage_error=Problem("storage is silent"),
    )

    assert report.next_step.startswith(next_step)


def test_combined_problems_read_as_one_sentence_and_keep_the_last_next_step():
    both = Problem.combined([Problem("a", "do x"), Problem("b", "do y")])
    assert (str(both), both.next_step) == ("a; do x; b; do y", "do y")
