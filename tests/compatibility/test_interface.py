from tests.compatibility.interface import facts, pinned


def test_nothing_that_was_released_has_gone():
    assert sorted(pinned() - set(facts())) == []


def test_all_that_is_new_has_been_pinned():
    assert sorted(set(facts()) - pinned()) == [], "run python -m tests.compatibility.interface"
