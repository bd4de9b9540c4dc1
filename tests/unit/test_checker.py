"""The campaign's checker, on ledgers whose verdict is known."""

import ast
import itertools
from pathlib import Path

import pytest

from tests.campaign import checker
from tests.campaign.checker import (
    DONE,
    IN_DOUBT,
    UNDONE,
    Change,
    Disaster,
    Record,
    Work,
    check,
    check_roles,
)

DISASTER, REJOIN, WEST = "disaster", "rejoin", {"site": "west"}


def step(adds="", removes="", outcome=DONE, site="east", **kind):
    """A copy is its place and a number, such as `a1`."""
    adds, removes = ([(each[0], each) for each in text.split()] for text in (adds, removes))
    return {"adds": adds, "removes": removes, "outcome": outcome, "site": site, **kind}


def verdict(steps, parked=()):
    record, clock = Record(parked=list(parked)), itertools.count()
    for each in steps:
        if each == DISASTER:
            record.disasters.append(Disaster("east", next(clock)))
        elif each == REJOIN:
            record.disasters[-1].ended = next(clock)
        else:
            record.works.append(Work(begun=next(clock), ended=next(clock), **each))
    return {kind: [copy[1] for copy in found] for kind, found in check(record).items() if found}


SAFE = step("s1", synchronous=True), step(removes="s1", synchronous=True)


@pytest.mark.parametrize(
    ("steps", "found"),
    [
        ([step("a1 a2"), step(removes="a1", outcome=UNDONE), step(removes="a1 a2")], {}),
        ([step("a1"), step("a2"), step(removes="a2")], {"lost": ["a1"]}),
        ([step("a1"), step(removes="a1", outcome=UNDONE)], {"lost": ["a1"]}),
        ([step("a1"), step(removes="a1"), step(removes="a1")], {"doubled": ["a1"]}),
        ([step("a1"), step(removes="a1"), step(removes="a1", **WEST)], {"resurrected": ["a1"]}),
        ([step("a1", outcome=UNDONE), step(removes="a1")], {"resurrected": ["a1"]}),
        ([step("a1"), step("a2"), step(removes="a2 a1")], {"reordered": ["a1"]}),
        ([step("a1 a2"), step(removes="a1", outcome=UNDONE), step(removes="a2 a1")], {}),
        (
            [step("a1 a2"), step(removes="a2", outcome=UNDONE), step(removes="a1 a2")],
            {"reordered": ["a1"]},
        ),
        ([step("a1 a2", ordered=False), step(removes="a2 a1")], {}),
        ([step("a1 b1", outcome=IN_DOUBT)], {}),
        ([step("a1 b1", outcome=IN_DOUBT), step(removes="a1")], {"half-committed": ["b1"]}),
        ([step("a1"), step("b1", "a1", IN_DOUBT)], {"half-committed": ["a1"]}),
        ([step("a1"), step("b1", "a1", IN_DOUBT), step(removes="a1")], {}),
        ([step("a1"), step("b1", "a1", IN_DOUBT), step(removes="b1 a1")], {"doubled": ["a1"]}),
    ],
)
def test_each_kind_is_found_and_doubt_excuses_only_whole_work(steps, found):
    assert verdict(steps) == found


def test_a_disaster_may_repeat_only_what_no_synchronous_answer_covers():
    consumed, again = [step("a1"), step(removes="a1")], [DISASTER, step(removes="a1", **WEST)]
    assert verdict([*SAFE, *consumed, *again]) == {}
    assert verdict([*consumed, *SAFE, *again]) == {"resurrected": ["a1"]}


def test_what_was_stranded_may_come_late_or_be_parked_and_may_not_vanish():
    before = [step("a1"), DISASTER, step("a2", **WEST), REJOIN]
    assert verdict([*before, step(removes="a2 a1", **WEST)]) == {}
    assert verdict([*before, step(removes="a2", **WEST)], parked=["a1"]) == {}
    assert verdict([*before, step(removes="a2", **WEST)]) == {"lost": ["a1"]}


def test_it_shares_no_code_with_the_product():
    nodes = ast.walk(ast.parse(Path(checker.__file__).read_text()))
    imports = [node for node in nodes if isinstance(node, ast.Import | ast.ImportFrom)]
    assert {node.module for node in imports} == {"collections", "dataclasses", "itertools"}


def test_an_old_primary_that_serves_beside_the_new_one_or_just_before_a_watchers_seal_is_found():
    def faults(*answers):
        works = [Work(site, at, at + 0.1, DONE) for site, at in answers]
        changes = [Change("west", 20, silence=8, old="east"), Change("east", 40)]
        return [kind for kind, own in check_roles(Record(works, changes=changes)).items() if own]

    sound = [("east", 11), ("east", 19.5), ("west", 25), ("west", 41), ("east", 42)]
    assert faults(*sound) == []
    assert faults(*sound, ("east", 26)) == ["split brain"]
    assert faults(*sound, ("east", 15)) == ["false failover"]
