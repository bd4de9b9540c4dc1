"""Today's code goes on from what each release stored."""

import json
import tarfile
from pathlib import Path

import pytest

from mqtwin.history import History
from mqtwin.sandbox.layout import GROUP
from mqtwin.sandbox.reaper import reaping
from mqtwin.verify import verify
from tests.compatibility.sample import EXPECTED
from tests.rig.pair import Pair


@pytest.mark.parametrize("name", ["format-1"])
def test_a_sample_replicates_with_no_seed_and_fails_over_whole(name, tmp_path, jms):
    pair = Pair(tmp_path)
    pair.layout.write()
    with tarfile.open(Path(__file__).with_name(f"{name}.tar.xz")) as sample:
        sample.extractall(tmp_path, filter="data")
    expected = json.loads((tmp_path / EXPECTED).read_text())
    pair.swap()

    with reaping(tmp_path, temporary=True):
        pair.sandbox.up()
        assert [each.is_equal for each in verify(pair.settings, GROUP)] == [True]
        assert (pair.ledger().epoch.number, pair.ledger().rejected) == (2, 0)
        events = History(tmp_path).events(since="2000-01-01")
        sent = events[(events.destination == "queue://orders") & (events.kind == "add")]
        assert len(sent) == len(expected["consumed"] + expected["orders"])

        pair.disaster()
        assert jms.drain(pair.url(), "orders") == expected["orders"]
        assert jms.rest(pair.url(), "topic://news", "reader") == expected["news"]
        assert len(jms.administer(pair.process(), "", "scheduled")) == 1
        with jms.connect(pair.url(), xa=True) as manager:
            manager.call("xa", step="commit", name="undecided")
        assert jms.rest(pair.url(), "prepared") == expected["prepared"]
