import json
import random

import pytest

from mqtwin.protocol.faults import Fault, FaultKind
from mqtwin.protocol.ledger import MAX_EPOCHS, Ledger, Verdict
from mqtwin.protocol.route import route
from mqtwin.schemas import records
from mqtwin.schemas.errors import IntegrityError
from mqtwin.schemas.positions import Position
from mqtwin.schemas.records import Unreadable, read_header
from tests.rig.frames import GROUP, chain, seal

FIRST = seal(0, seeded=True)


def fold(log, ledger=None, end=None):
    """Returns the ledger, and the frames that it accepted."""
    ledger, accepted = ledger or Ledger(GROUP), []
    while ledger.offset < (len(log) if end is None else end):
        record = log[ledger.offset]
        if ledger.admit(ledger.offset, record) == Verdict.ACCEPTED:
            accepted.append(record)
    return ledger, accepted


@pytest.mark.parametrize("seed", range(40))
def test_shuffled_and_repeated_frames_are_accepted_once_in_order_however_they_are_batched(seed):
    chance = random.Random(seed)
    frames = chain(FIRST, 60, size=3)
    arrivals = [*frames, *chance.choices(frames, k=30), Unreadable("x"), Unreadable("y")]
    arrivals.sort(key=lambda r: getattr(r, "first", 90) + chance.uniform(0, seed * 5))
    log = [FIRST, *arrivals]

    ledger, accepted = Ledger(GROUP), []
    for end in [*sorted(chance.sample(range(len(log)), 5)), len(log)]:
        ledger, more = fold(log, Ledger.from_json(ledger.to_json()), end)
        accepted += more

    assert accepted == frames
    assert (ledger.fault, ledger.rejected, ledger.cut) == (None, 2, Position(1, 180))
    assert ledger == fold(log)[0]


def test_a_hole_is_named():
    one, _, _, four = chain(FIRST, 4)
    assert (
        str(fold([FIRST, one, four])[0].fault)
        == "hole: the log lacks the events after 1:1 up to 1:3"
    )


def test_the_cut_is_the_last_whole_frame_before_the_first_seal():
    whole = chain(FIRST, 2)
    partial, late = chain(whole[-1], 1, whole=False), chain(whole[-1], 3, size=2)[1:]
    winner, loser = seal(1, "west"), seal(1, "north")

    ledger, _ = fold([FIRST, *whole, *partial, winner, loser, *late, whole[0], *chain(winner, 1)])

    assert (ledger.find(1).cut, ledger.find(1).head, ledger.stranded) == (2, 3, 2)
    assert (ledger.epoch.site, ledger.cut, ledger.fault) == ("west", Position(2, 1), None)


def test_late_records_of_an_old_primary_are_no_sign_of_life_from_its_successor():
    def heartbeat(site, epoch):
        return read_header(records.primary_heartbeat(GROUP, site, epoch))

    late = [heartbeat("east", 1), *chain(FIRST, 1), read_header(records.heartbeat(GROUP, "a", []))]
    log = [FIRST, seal(1, "west"), *late]

    assert fold(log)[0].epoch.renewed_offset == 1
    assert fold([*log, heartbeat("west", 2)])[0].epoch.renewed_offset == len(log)


@pytest.mark.parametrize(("restored_at", "time", "size"), [(5, 2, 1), (5, 0, 1), (98, 0, 7)])
def test_a_second_history_is_a_fork_whatever_its_clock_says(restored_at, time, size):
    frames = chain(FIRST, 100)
    second = chain(frames[restored_at], 200, size=size, time=time)

    ledger, accepted = fold([FIRST, *frames, *second, *chain(frames[-1], 1)])

    assert ledger.fault.kind == FaultKind.FORK
    assert accepted == frames


def test_a_primary_that_is_behind_the_log_or_differs_from_it_has_forked():
    frames = chain(FIRST, 3)
    ledger, _ = fold([FIRST, *frames])
    assert ledger.contradiction("east", Position(1, 3), frames[2].hash) is None
    assert ledger.contradiction("east", Position(1, 9), b"later") is None
    assert ledger.contradiction("east", Position(1, 2), frames[1].hash).kind == FaultKind.FORK
    assert ledger.contradiction("east", Position(1, 3), b"other").kind == FaultKind.FORK
    assert ledger.contradiction("east", Position(0, 7), b"older").kind == FaultKind.FORK


def test_a_break_defers_every_frame_until_the_next_epoch():
    one, two = chain(FIRST, 2)
    notice = read_header(records.notice_of_break(GROUP, 1, "east", "why"))
    reseed = seal(1, seeded=True)
    log = [FIRST, one, notice, two]
    assert (fold(log)[0].fault, fold(log)[1]) == (Fault(FaultKind.BREAK, "why"), [one])

    repaired, _ = fold([*log, reseed, *chain(reseed, 1)])
    assert (repaired.fault, repaired.cut, repaired.find(1).fault) == (
        None,
        Position(2, 1),
        Fault(FaultKind.BREAK, "why"),
    )


def test_an_epoch_whose_seal_is_missing_is_a_hole_that_only_a_seed_repairs():
    lost = seal(1, "west")
    ledger, accepted = fold([FIRST, *chain(lost, 1), seal(2)])
    assert (str(ledger.fault), accepted) == ("hole: the log lacks the seal that began epoch 2", [])
    assert fold([FIRST, *chain(lost, 1), seal(2, seeded=True)])[0].head == Position(3, 0)


@pytest.mark.parametrize(
    ("topic", "low", "high", "cause"),
    [("one", 5, 9, "deleted"), ("two", 0, 9, "made again"), ("one", 0, 1, "cut short")],
)
def test_records_that_vanish_are_a_hole_until_the_chain_goes_on(topic, low, high, cause):
    one, two = chain(FIRST, 2)
    ledger, _ = fold([FIRST, one], Ledger(GROUP, topic_id="one"))
    ledger.align("one", 2, 2)
    assert ledger.fault is None

    ledger.align(topic, low, high)
    assert cause in ledger.fault.detail
    assert ledger.offset == low

    ledger.admit(low, two)
    assert ledger.fault is None


def test_a_ledger_does_not_grow_with_the_log():
    seals = [seal(epoch, seeded=True) for epoch in range(500)]
    ledger, _ = fold([*seals, *chain(seals[-1], 2000)])
    assert len(ledger.epochs) == MAX_EPOCHS
    assert len(ledger.to_json()) < 20_000


@pytest.mark.parametrize(
    ("fault", "text"),
    [
        (None, ""),
        (Fault(FaultKind.FORK, "two masters"), "fork: two masters"),
        (Fault(FaultKind.BREAK, "error: disk\nfull"), "break: error: disk\nfull"),
        (Fault(FaultKind.BREAK, ""), "break: "),
        (Fault(FaultKind.HOLE, "deleted", after=Position(3, 7)), "hole after 3:7: deleted"),
    ],
)
def test_a_fault_is_stored_as_its_text_and_read_back_with_its_kind(fault, text):
    ledger = Ledger(GROUP, halt=fault)
    ledger.epoch.fault = fault

    stored = json.loads(ledger.to_json())

    assert (stored["halt"], stored["epochs"][0]["fault"], stored["lost"]) == (text, text, "")
    assert Ledger.from_json(ledger.to_json()) == ledger


def test_a_stored_fault_of_an_unknown_kind_is_refused():
    stored = json.loads(Ledger(GROUP).to_json()) | {"halt": "flood: water"}
    with pytest.raises(IntegrityError, match="unknown kind"):
        Ledger.from_json(json.dumps(stored))


def test_a_ledger_of_a_later_format_is_refused():
    with pytest.raises(IntegrityError, match="upgrade"):
        Ledger.from_json('{"format": 4}')


def test_a_seal_does_not_hide_that_records_before_it_were_lost():
    frames = chain(FIRST, 5)
    ending = read_header(records.seal(GROUP, 1, "west", seeded=False, cut=5))

    whole, short = (fold([FIRST, *read, ending])[0] for read in (frames, frames[:3]))

    assert (whole.fault, route(whole, "north", Position(1, 3))[-1].end) == (None, Position(2, 0))
    assert str(short.fault) == "hole: the log lacks the events after 1:3 up to 1:5"
    assert (short.epoch.site, route(short, "north", Position(1, 3))) == ("west", [])
