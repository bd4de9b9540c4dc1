import pytest

from mqtwin.protocol.ledger import Epoch, Ledger
from mqtwin.protocol.route import route, seed_so_far
from mqtwin.schemas.errors import IntegrityError
from mqtwin.schemas.positions import EpochRange, Position


def ledger_of(*epochs):
    """Each epoch, from 1, is (site, seeded, cut)."""
    listed = [
        Epoch(number, site, seeded, "", 0, head=cut + 3, cut=cut)
        for number, (site, seeded, cut) in enumerate(epochs, 1)
    ]
    return Ledger("g", epochs=[Epoch(0, "", False, "", -1), *listed])


def test_a_standby_finishes_each_epoch_at_its_cut_and_enters_even_an_empty_one():
    ledger = ledger_of(("a", True, 10), ("b", False, 0), ("a", False, 4))
    assert route(ledger, "c", Position(1, 7)) == [
        EpochRange(1, 7, 10),
        EpochRange(2, 0, 0),
        EpochRange(3, 0, 4),
    ]


def test_the_newest_whole_seed_replaces_all_before_it():
    ledger = ledger_of(("a", True, 10), ("a", True, 20), ("b", False, 5))
    assert route(ledger, "c", Position(1, 7)) == [EpochRange(2, 0, 20), EpochRange(3, 0, 5)]


def test_a_standby_is_not_cleared_for_a_seed_that_is_not_whole():
    ledger = ledger_of(("a", True, 10), ("a", True, 0))
    assert route(ledger, "c", Position(1, 7)) == [EpochRange(1, 7, 10)]


def test_a_standby_goes_as_far_as_it_can_while_a_seed_is_not_whole():
    ledger = ledger_of(("a", True, 10), ("b", False, 5), ("b", True, 0))
    assert route(ledger, "c", Position(1, 10)) == [EpochRange(2, 0, 5)]
    assert route(ledger, "c", Position(1, 11)) == []


def test_a_site_stops_before_the_epoch_that_it_is_to_lead():
    ledger = ledger_of(("a", True, 10), ("b", False, 0))
    assert route(ledger, "b", Position(1, 7)) == [EpochRange(1, 7, 10)]


def test_a_standby_ahead_of_delta_waits():
    assert route(ledger_of(("a", True, 10)), "b", Position(1, 30)) == []
    assert route(ledger_of(("a", True, 10)), "b", Position(2, 1)) == []


def test_a_standby_past_the_cut_of_an_ended_epoch_must_be_reseeded():
    with pytest.raises(IntegrityError, match="mqtwin reseed"):
        route(ledger_of(("a", True, 10), ("b", False, 5)), "c", Position(1, 11))


def test_only_a_standby_with_nothing_to_lose_starts_on_a_seed_that_is_not_whole():
    def so_far(ledger, applied, has_no_copy=True):
        return seed_so_far(ledger, Position.parse(applied), lambda: has_no_copy)

    first = ledger_of(("a", True, 0))
    assert so_far(first, "0:0") == EpochRange(1, 0, 3)
    assert so_far(first, "0:0", has_no_copy=False) is None
    assert so_far(first, "1:2") == EpochRange(1, 2, 3)
    assert so_far(first, "1:3") is so_far(first, "1:9") is so_far(first, "2:1") is None
    second = ledger_of(("a", True, 0), ("a", True, 0))
    assert so_far(second, "1:2") == EpochRange(2, 0, 3)
    assert so_far(second, "1:9", has_no_copy=False) is None  # it has a seed that Delta has lost
    assert so_far(ledger_of(("a", True, 10), ("a", True, 0)), "1:10") is None
    assert so_far(ledger_of(("a", True, 10)), "0:0") is None
