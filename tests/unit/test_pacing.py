from mqtwin.jobs.shipping.pacing import Backlog, pacing
from mqtwin.schemas.positions import Position
from mqtwin.schemas.settings import FlowControlSettings, Settings
from tests.rig.waiting import eventually


def test_a_backlog_is_as_old_as_the_first_look_that_the_standby_has_not_reached():
    backlog = Backlog(FlowControlSettings(max_lag="10s"))
    looks = [(5, 5, 0), (9, 5, 100), (20, 5, 109), (30, 8, 111), (30, 9, 112), (30, 30, 200)]

    over = [backlog.is_over(Position(1, a), Position(1, b), now) for a, b, now in looks]

    assert over == [False, False, False, True, False, False]


def test_a_standby_whose_password_cannot_be_read_is_named(tmp_path, caplog):
    east = {"endpoints": ["127.0.0.1:1"], "password": "secret"}
    west = {"endpoints": ["127.0.0.1:1"], "password_file": str(tmp_path / "absent")}
    group = {"topic": "t", "sites": {"east": east, "west": west}, "flow_control": {"max_lag": "9s"}}
    settings = Settings(kafka={"bootstrap": "127.0.0.1:1"}, storage="delta", groups={"g": group})

    with pacing(settings, "g", "east", settings.groups["g"].rules):
        assert eventually(lambda: "flow control ignores site west" in caplog.text)
