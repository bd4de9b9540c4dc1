from mqtwin.protocol.stranded import commits_of, reason_to_park
from mqtwin.schemas.control import BRIDGED
from tests.rig.model import event

Q = "queue://q"


def commits(*written):
    """Each commit as words: +a adds a, and -a removes it."""
    events = []
    for words in map(str.split, written):
        for word in words:
            kind = {"+": "add", "-": "remove", "!": "delete"}[word[0]]
            end = word is words[-1]
            events.append(
                event(kind, Q, word[1:], gone=True, commit_end=end, sequence=len(events) + 1)
            )
    return commits_of(events)


def test_a_message_that_came_and_went_is_left_out_of_both_commits():
    assert [each.kept for each in commits("+a +b", "-a +c", "-c", "-x")] == [{2}, set(), set(), {6}]


def test_a_commit_that_consumed_a_resent_message_is_parked_with_the_one_that_sent_it():
    sent, consumed, other = commits("+a", "-a +b", "+c")
    added_since = {(Q, "a")}
    assert "sent again" in reason_to_park(sent, added_since, set())
    assert "a parked commit" in reason_to_park(consumed, added_since, {sent.first})
    assert reason_to_park(other, added_since, {sent.first, consumed.first}) is None


def test_a_deletion_is_never_merged():
    assert reason_to_park(commits("!")[0], set(), set()) == "a stranded delete is never merged"


def test_a_bridged_message_is_merged_with_its_note_unless_the_bridge_has_sent_it_again():
    def bridged(kind, key, sequence):
        return event(kind, BRIDGED, key, commit_end=kind == "add", sequence=sequence)

    message = event("add", Q, "a", commit_end=False, sequence=1)
    (commit,) = commits_of([message, bridged("remove", "old", 2), bridged("add", "note", 3)])

    assert (commit.kept, reason_to_park(commit, set(), set())) == ({1, 3}, None)
    assert (commit.has_come_again(set()), commit.has_come_again({(BRIDGED, "note")})) == (
        False,
        True,
    )
