"""One short seed of the fault campaign, on the shared sandbox."""

import pytest

from tests.campaign.run import is_sound, run_seed, striking
from tests.campaign.stage import RULES, Stage


@pytest.mark.campaign
def test_a_short_seed_loses_and_doubles_nothing(pair, jms):
    for queue in ("ActiveMQ.DLQ", "mqtwin.parked"):
        jms.drain(pair.url(), queue)
    with pair.configured(**RULES):
        result = run_seed(Stage(pair), jms, 1, striking(4, ["kill", "disaster"]))

    assert is_sound(result), result
    assert result["exposed"] and result["copies"] > 100
