"""At no moment do two sites serve, over every order of ticks, renewals, promises and commands."""

import pytest

from mqtwin.protocol.failover_steps import Action
from mqtwin.schemas.control import Role
from tests.rig.world import Flaw, Operator, begin, explore, operate

FAIL_OVER = Operator("b", blind="a")
SWITCH_OVER = Operator("b", planned=True)
WATCHER = Operator("b", blind="a", is_watcher=True)
STORIES = {
    "a watcher, with a crash": begin([WATCHER], crashes=1),
    "two watchers with different targets": begin([WATCHER, WATCHER._replace(to="c")]),
    "a watcher beside a switchover": begin([WATCHER._replace(to="c"), SWITCH_OVER]),
    "a failover, with a crash": begin([FAIL_OVER], crashes=1),
    "two failovers from one primary": begin([FAIL_OVER, Operator("c", blind="a")]),
    "a failover from each of two primaries": begin([FAIL_OVER, Operator("c", blind="ab")]),
    "the second target is no member of the first epoch": begin(
        [FAIL_OVER, Operator("c", blind="ab")], members="b", commits=1
    ),
    "a failover from a switchover's target": begin([SWITCH_OVER, Operator("c", blind="b")]),
    "a switchover turns back": begin([SWITCH_OVER, Operator("a", True, turns_back=True)]),
    "a switchover turns back from a silent target": begin(
        [SWITCH_OVER, Operator("a", True, blind="b", turns_back=True)]
    ),
    "the target is being added": begin([Operator("c", blind="a")], members="b", changes="c"),
    "the target is being removed": begin([Operator("c", blind="a")], changes="c"),
    "a survivor is stopped, and replaced": begin(
        [Operator("b", blind="a", confirms_stopped=True)], members="", crashes=1
    ),
}
SHOWN_BY = {
    Flaw.A_PRIMARY_OPENS_ON_A_TIMER: "a survivor is stopped, and replaced",
    Flaw.ANY_STANDBY_MAY_BE_PROMOTED: "the target is being added",
    Flaw.THE_LOG_HAS_A_MEMBER_BEFORE_THE_PRIMARY: "the target is being added",
    Flaw.A_REMOVAL_COUNTS_BEFORE_THE_LOG_HAS_IT: "the target is being removed",
    Flaw.ONLY_THE_NEWEST_EPOCH_IS_WAITED_FOR: "the second target is no member of the first epoch",
    Flaw.A_NAMED_SITE_MAY_BEGIN_A_SEALED_EPOCH: "a switchover turns back",
}
"""Each other flaw shows in the first story."""


def check_every_world(start):
    count, promoted = 0, set()
    for world in explore(start):
        assert len(world.serving()) <= 1, world
        count += 1
        promoted |= {name for name in world.serving() if world.site(name).position.epoch > 1}
    print(f"{count:,} states")
    assert promoted == {each.to for each in start.operators}


@pytest.mark.slow
@pytest.mark.parametrize("story", STORIES)
def test_two_sites_never_serve_at_once(story):
    check_every_world(STORIES[story])


@pytest.mark.campaign
@pytest.mark.timeout(1800)
@pytest.mark.parametrize("story", STORIES)
def test_two_sites_never_serve_at_once_with_one_more_crash(story):
    check_every_world(STORIES[story]._replace(crashes=STORIES[story].crashes + 1))


@pytest.mark.parametrize("flaw", Flaw, ids=lambda flaw: flaw.name.lower())
def test_two_sites_serve_at_once_if_any_rule_is_weakened(flaw):
    start = STORIES[SHOWN_BY.get(flaw, "a failover, with a crash")]._replace(flaw=flaw)
    assert any(len(world.serving()) > 1 for world in explore(start))


def test_a_primary_that_has_long_been_silent_is_not_waited_for_again():
    def is_promoted_with_no_tick_since_the_seal(world):
        (operator,) = world.operators
        return world.site("b").role == Role.PRIMARY and operator.has_outwaited_seal is False

    assert any(map(is_promoted_with_no_tick_since_the_seal, explore(begin([FAIL_OVER]))))


def false_failovers(start):
    """Each world in which a watcher decides on its seal while a site serves."""
    for world in explore(start):
        for index, operator in enumerate(world.operators):
            if operator.is_watcher and operator.pending is None and world.serving():
                decided = operate(world, index).operators[index].pending
                if decided and decided[0].step.action in (Action.FENCE, Action.SEAL):
                    yield world


@pytest.mark.slow
@pytest.mark.parametrize("story", [name for name in STORIES if "watcher" in name])
def test_a_watcher_never_begins_a_failover_while_a_site_serves(story):
    assert next(false_failovers(STORIES[story]), None) is None


@pytest.mark.parametrize(
    "flaw", [Flaw.NO_WAIT_AFTER_THE_LAST_PROMISE, Flaw.A_HEARTBEAT_DOES_NOT_END_A_SILENCE]
)
def test_a_watcher_that_overlooks_either_source_of_the_lease_replaces_a_serving_primary(flaw):
    assert any(false_failovers(begin([WATCHER], flaw=flaw)))
