from mqtwin.jobs.pacing import Backlog
from mqtwin.schemas.positions import Position
from mqtwin.schemas.settings import FlowControlSettings


def test_a_backlog_is_as_old_as_the_first_look_that_the_standby_has_not_reached():
    backlog = Backlog(FlowControlSettings(max_lag="10s"))
    looks = [(5, 5, 0), (9, 5, 100), (20, 5, 109), (30, 8, 111), (30, 9, 112), (30, 30, 200)]

    over = [backlog.is_over(Position(1, a), Position(1, b), now) for a, b, now in looks]

    assert over == [False, False, False, True, False, False]
