import pytest

from mqtwin.cli.demo import Tally


@pytest.mark.parametrize(
    ("found", "lost", "doubled", "exit_code"),
    [(b"bc", 0, 0, 0), (b"b", 1, 0, 1), (b"abc", 0, 1, 1), (b"bb", 1, 1, 1), (b"cb", 0, 0, 1)],
)
def test_the_demo_fails_unless_the_rest_is_found_once_and_in_order(found, lost, doubled, exit_code):
    tally = Tally.of(sent=list(b"abc"), consumed=list(b"a"), found=list(found))
    assert (tally.lost, tally.doubled, tally.exit_code) == (lost, doubled, exit_code)
