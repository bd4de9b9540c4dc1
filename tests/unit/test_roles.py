"""The role decisions, over every order of crash, restart, seal and rerun."""

import functools

import pytest

from mqtwin.schemas.control import Role
from tests.rig.world import NAMES, Operator, begin, capture, explore, operate

MAX_MOVES = 30
PAIRS = {
    "failovers to two standbys": [("b", False), ("c", False)],
    "switchovers to two standbys": [("b", True), ("c", True)],
    "a failover and a switchover to one": [("b", False), ("b", True)],
    "a switchover and its way back": [("b", True), ("a", True)],
}


def run_alone(world, to, planned):
    world = world._replace(operators=(Operator(to, planned),))
    for _ in range(MAX_MOVES):
        world = operate(world, 0)
    assert world.operators[0].ended, f"the command never ends: {world}"
    return world


@functools.cache
def check_that_a_rerun_ends(sites, log):
    """Once the faults stop, the command that `status` names leaves one open primary."""
    world = begin([], timed=False)._replace(
        sites=tuple(s._replace(up=True) for s in sites), log=log
    )
    for to in NAMES:
        run_alone(world._replace(sites=sites), to, planned=False)
    named = log[-1][0]
    world = run_alone(world, named, planned=True)
    for name in NAMES:
        world = capture(world, name)
    assert [name for name in NAMES if world.site(name).open] == [named], (sites, log)


def check(world):
    leaders = [
        (name, s) for name, s in zip(NAMES, world.sites, strict=True) if s.role != Role.STANDBY
    ]
    assert all(world.log[site.position.epoch - 1][0] == name for name, site in leaders), world
    open_epochs = [site.position.epoch for site in world.sites if site.open]
    assert len(open_epochs) == len(set(open_epochs)), world
    for site in world.sites:  # a standby never has what the log lacks
        epoch, sequence = site.position
        assert site.role != Role.STANDBY or sequence <= world.log[epoch - 1][1], world
    if all(each.planned for each in world.operators):
        assert len(open_epochs) <= 1, world
        for _, site in leaders:
            epoch, sequence = site.position
            assert epoch == len(world.log) or sequence == world.log[epoch - 1][1], world
    check_that_a_rerun_ends(world.sites, world.log)


@pytest.mark.slow
@pytest.mark.parametrize("crashes", [1, pytest.param(2, marks=pytest.mark.campaign)])
@pytest.mark.parametrize("pair", PAIRS.values(), ids=PAIRS)
def test_each_epoch_has_one_open_primary_and_a_switchover_loses_nothing(pair, crashes):
    start = begin([Operator(*each) for each in pair], crashes=crashes, commits=1, timed=False)
    epochs = set()
    for world in explore(start):
        check(world)
        epochs.add(len(world.log))
    assert max(epochs) > 2 or pair[0][0] == pair[1][0]
