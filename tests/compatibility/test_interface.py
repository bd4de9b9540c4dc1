from tests.compatibility.interface import facts, manual_sections, names_in, pinned, shown


def test_the_code_offers_all_that_is_pinned():
    assert sorted(pinned() - set(facts())) == []


def test_all_that_the_manual_shows_is_pinned():
    assert sorted(shown() - pinned()) == [], "run python -m tests.compatibility.interface"


def test_each_pinned_name_appears_in_the_manual():
    in_manual = set().union(*manual_sections())
    missing = {fact: names for fact in sorted(pinned()) if (names := names_in(fact) - in_manual)}
    assert missing == {}
