"""Today's code goes on from what each release stored."""

import json
import tarfile
from pathlib import Path

import pytest

from mqtwin.history import History
from mqtwin.monitor.verify import verify
from mqtwin.sandbox.layout import GROUP, SITES
from mqtwin.sandbox.reaper import reaping
from mqtwin.schemas.terms import Terms
from tests.compatibility.sample import EXPECTED
from tests.rig.forks import forked_mqtwin
from tests.rig.pair import Pair
from tests.rig.waiting import eventually


def check_that_it_gets_a_lease(pair):
    pair.start("kafka", *SITES)
    code, report = pair.status()
    assert (code, report["lease"]["seconds"]) == (3, 0)
    assert "has no lease yet" in " ".join(report["problems"])

    pair.kill("kafka")  # so the primary has only its standby's promises to open on
    pair.start("capture")
    eventually(lambda: pair.state(pair.primary).serving)


LATER = [pytest.param(f"format-{number}", marks=pytest.mark.campaign) for number in (2, 3)]


@pytest.mark.parametrize("name", ["format-1", *LATER])
def test_a_sample_replicates_under_a_lease_with_no_seed_and_fails_over_whole(name, tmp_path, jms):
    pair = Pair(tmp_path, forked_mqtwin)
    pair.layout.write()
    with tarfile.open(Path(__file__).with_name(f"{name}.tar.xz")) as sample:
        sample.extractall(tmp_path, filter="data")
    expected = json.loads((tmp_path / EXPECTED).read_text())
    pair.swap()

    with reaping(tmp_path, temporary=True):
        if name == "format-1":
            check_that_it_gets_a_lease(pair)
        pair.sandbox.up()
        eventually(lambda: pair.ledger().epoch.terms == Terms(20_000, (pair.standby,)))
        eventually(lambda: pair.state(pair.primary).promised)
        code, report = pair.status()
        assert (code, report["problems"], report["lease"]["seconds"]) == (0, [], 20)
        assert [each.is_equal for each in verify(pair.settings, GROUP)] == [True]
        assert (pair.ledger().epoch.number, pair.ledger().rejected) == (2, 0)
        events = History(tmp_path).events(since="2000-01-01")
        sent = events[(events.destination == "queue://orders") & (events.kind == "add")]
        assert len(sent) == len(expected["consumed"] + expected["orders"])

        pair.disaster()
        assert jms.drain(pair.url(), "orders") == expected["orders"]
        jms.expect_rest(expected["news"], pair.url(), "topic://news", "reader")
        assert len(jms.administer(pair.process(), "", "scheduled")) == 1
        with jms.connect(pair.url(), xa=True) as manager:
            manager.call("xa", step="commit", name="undecided")
        jms.expect_rest(expected["prepared"], pair.url(), "prepared")
