"""Which standby a failover may promote when Kafka is lost too."""

from unittest import mock

import pytest

from mqtwin.monitor.survey import Survey
from mqtwin.operations import without_log
from mqtwin.schemas.control import Role
from mqtwin.schemas.errors import RefusedError
from mqtwin.schemas.positions import Position
from tests.rig.states import site_state


def steps_to_west(**north):
    sites = {
        "west": site_state(Role.STANDBY, position=Position(1, 5)),
        "north": site_state(Role.STANDBY, **north),
    }
    observed = Survey("g", mock.Mock(), sites)
    with mock.patch.object(without_log, "survey_for_change", return_value=observed):
        return " ".join(without_log.plan_without_log(None, "g", "west")[1])


def test_a_standby_is_refused_if_another_that_could_be_promoted_has_more():
    assert "north" not in steps_to_west(position=Position(1, 5))
    with pytest.raises(RefusedError, match="fail over to site north"):
        steps_to_west(position=Position(1, 6))


def test_the_plan_names_a_standby_that_has_more_and_cannot_be_promoted():
    steps = steps_to_west(position=Position(1, 6), dirty_until=Position(1, 9))
    assert "GIVE UP what only site north has" in steps
