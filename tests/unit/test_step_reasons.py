"""The debug log's reason for each step of a change of primary, on the model of three sites."""

import pytest

from mqtwin.operations.step_reasons import describe_view, reason_for
from mqtwin.protocol.failover_steps import next_step
from tests.rig import world as model


@pytest.fixture
def reasons(monkeypatch):
    """The reason for each step that the model's operators choose, by the step's action."""
    found = {}

    def decide_and_explain(intent, view, taken):
        step = next_step(intent, view, taken)
        assert f"site {intent.to} is {view.sites[intent.to].role}" in describe_view(view)
        if step:
            found[step.action] = reason_for(step, intent, view)
        return step

    monkeypatch.setattr(model, "next_step", decide_and_explain)
    monkeypatch.setattr(model, "_decide", model._decide.__wrapped__)  # without its cache
    return found


def run(operator, *, is_primary_up):
    world = model.begin([operator], timed=False)
    primary, *standbys = world.sites
    world = world._replace(sites=(primary._replace(up=is_primary_up), *standbys))
    for _ in range(30):
        world = model.operate(world, 0)
    assert world.operators[0].ended


def test_a_switchover_says_why_it_takes_each_step(reasons):
    run(model.Operator("b", True), is_primary_up=True)

    assert reasons["fence"] == "the site still answers as the primary of epoch 1"
    assert reasons["seal"] == "site a is fenced, and Kafka has all of its commits"
    assert reasons["promote"].endswith("no other site can still serve")
    assert reasons["stand down"].endswith("needs no seed")


def test_a_failover_names_the_silent_primary_whose_lease_it_waits_for(reasons):
    run(model.Operator("b", False), is_primary_up=False)

    assert reasons["seal"].startswith("site a does not answer as the primary")
    assert reasons["withdraw"] == "the site's promises could renew the lease of site a"
    assert reasons["promote"].endswith("the lease of site a has ended")
