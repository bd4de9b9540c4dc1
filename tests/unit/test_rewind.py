"""A rewound old primary that follows its successor ends with the successor's store."""

import random
from collections import Counter

import pytest

from mqtwin.operations.rewind import rewind
from mqtwin.protocol.ledger import Epoch
from mqtwin.protocol.undo import Undo
from mqtwin.schemas import records
from mqtwin.schemas.control import Role
from mqtwin.schemas.positions import Position
from tests.rig.model import event, history, state_after
from tests.rig.states import site_state
from tests.rig.written import WrittenTable


def fork(seed):
    """What both sites have, what the old primary stranded, and what its successor did."""
    chance, common = random.Random(seed), history(seed, 80)
    stranded = history(f"{seed} old", chance.randrange(1, 15), common)
    later = history(f"{seed} new", chance.choice((5, 60, 200)), common)
    return common, recorded(stranded), recorded(later)


def recorded(events):
    """A primary records no add of a message that it has."""
    kept = (each for each in events if each["kind"] != "add" or each["fresh"])
    return [each | {"sequence": number} for number, each in enumerate(kept, 1)]


def contents(store, leaving_out=()):
    messages = [each for each in store.visible()[0] if each[0][0] not in leaving_out]
    return messages, set() if "topic://t" in leaving_out else store.subscriptions


def follow(store, later):
    for change in later:
        store.apply(change, lenient=True)


def test_each_destination_that_is_not_rebuilt_is_put_right_by_removes_alone():
    outcomes = Counter()
    for seed in range(500):
        common, stranded, later = fork(seed)
        undo, store = Undo.of(stranded), state_after(common + stranded)
        undo.follow(each for each in later if each["kind"] in ("remove", "subscribe"))
        for (destination, key), holders in undo.added.items():
            for name in holders or [""]:
                store.apply(event("remove", destination, key, subscription=name), lenient=True)
        follow(store, later)

        wanted = state_after(common + later)
        assert contents(store, undo.to_rebuild) == contents(wanted, undo.to_rebuild), seed
        outcomes.update(each in undo.to_rebuild for each in undo.changed)
    assert min(outcomes.values()) > 300


class ModelSite:
    name, asked = "a", None

    def __init__(self, store, position, dirty_until):
        self._store = store
        self._state = site_state(Role.FENCED, position=position, dirty_until=dirty_until)

    def state(self):
        return self._state

    def rewind(self, at, cut, until, parts, resumes):
        self.asked = (at, cut, until, resumes)
        follow(self._store, (each for part in parts for each in records.read_events(part)))


@pytest.mark.slow
@pytest.mark.parametrize("resumes", [False, True])
def test_the_history_rebuilds_the_others_also_after_a_rewind_that_was_killed(tmp_path, resumes):
    for seed in range(12):
        common, stranded, later = fork(seed)
        cut, end = Position(1, len(common)), Position(2, len(later))
        written = WrittenTable(tmp_path / str(seed))
        epochs = [Epoch(at.epoch, "a", False, "", 0, at.sequence, at.sequence) for at in (cut, end)]
        written.append(common + [each | {"epoch": 2} for each in later], epochs=epochs)
        store, at = state_after(common + stranded), Position(1, len(common) + len(stranded))
        for destination in Undo.of(stranded).changed if resumes else ():
            store.apply(event("delete", destination))
        site = ModelSite(store, at, end if resumes else Position(0, 0))

        assert rewind(site, written.table, cut, stranded)
        follow(store, later)

        assert site.asked == (at, cut, end, resumes)
        assert contents(store) == contents(state_after(common + later)), seed


@pytest.mark.parametrize(("lost_events", "is_seeded"), [(0, True), (1, False)])
def test_a_later_seed_or_a_damaged_history_leaves_the_site_as_it_is(
    tmp_path, lost_events, is_seeded
):
    written, common = WrittenTable(tmp_path), history(1, 20)
    cut = Position(1, len(common))
    epochs = [Epoch(1, "a", True, "", 0, cut[1], cut[1]), Epoch(2, "b", is_seeded, "", 0)]
    written.append(common[lost_events:], epochs=epochs)
    site = ModelSite(state_after(common), Position(1, len(common) + 1), Position(0, 0))

    assert not rewind(site, written.table, cut, [event("delete", "queue://a")])
    assert site.asked is None
