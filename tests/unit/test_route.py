import pytest

from mqtwin.protocol.ledger import Epoch, Ledger
from mqtwin.protocol.route import route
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


def test_a_site_stops_before_the_epoch_that_it_is_to_lead():
    ledger = ledger_of(("a", True, 10), ("b", False, 0))
    assert route(ledger, "b", Position(1, 7)) == [EpochRange(1, 7, 10)]


def test_a_standby_ahead_of_delta_waits():
    assert route(ledger_of(("a", True, 10)), "b", Position(1, 30)) == []
    assert route(ledger_of(("a", True, 10)), "b", Position(2, 1)) == []


def test_a_standby_past_the_cut_of_an_ended_epoch_must_be_reseeded():
    with pytest.raises(IntegrityError, match="mqtwin reseed"):
        route(ledger_of(("a", True, 10), ("b", False, 5)), "c", Position(1, 11))
