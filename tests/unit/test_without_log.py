"""Which standby a failover may promote when Kafka is lost too."""

from unittest import mock

import pytest

from mqtwin.monitor.survey import Survey
from mqtwin.operations import without_log
from mqtwin.schemas.control import Role
from mqtwin.schemas.errors import RefusedError, UnavailableError
from mqtwin.schemas.positions import Position
from mqtwin.schemas.settings import Settings
from tests.rig.states import site_state


def steps_to_west(silent=(), key=None, **north):
    site = {"endpoints": "127.0.0.1:1", "password": "word"}
    group = {"topic": "t", "sites": {"west": site, "north": site}, "key": key}
    settings = Settings(kafka={"bootstrap": "127.0.0.1:1"}, storage="lost", groups={"g": group})
    sites = {
        "west": site_state(Role.STANDBY, position=Position(1, 5)),
        "north": site_state(Role.STANDBY, **north),
    }
    observed = Survey("g", mock.Mock(), sites)
    for name in silent:
        observed.count_as_silent(name, UnavailableError("no answer"))
    with mock.patch.object(without_log, "survey_for_change", return_value=observed):
        _, steps = without_log.plan_without_log(settings, "g", "west", old_primary_is_stopped=True)
    return " ".join(steps)


def test_a_standby_is_refused_if_another_that_could_be_promoted_has_more():
    assert "north" not in steps_to_west(position=Position(1, 5))
    with pytest.raises(RefusedError, match="fail over to site north"):
        steps_to_west(position=Position(1, 6))


def test_with_no_history_a_standby_is_refused_if_it_lacks_the_key_of_the_settings():
    with pytest.raises(RefusedError, match="cannot encrypt"):
        steps_to_west(key="k0123456789abcdef", position=Position(1, 5))


def test_the_plan_names_a_standby_that_has_more_and_cannot_be_promoted():
    steps = steps_to_west(position=Position(1, 6), dirty_until=Position(1, 9))
    assert "GIVE UP what only site north has" in steps


def test_the_plan_names_the_silent_sites_if_one_of_them_is_a_standby():
    assert "silent" not in steps_to_west(["east"], position=Position(1, 5))
    assert "silent sites have: east, south" in steps_to_west(
        ["east", "south"], position=Position(1, 5)
    )
