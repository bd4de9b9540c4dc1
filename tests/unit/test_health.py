"""Which site `/health` leads a load balancer to."""

import pytest

from mqtwin.schemas.control import Role
from mqtwin.schemas.errors import UnavailableError
from mqtwin.schemas.positions import Position
from mqtwin.web.readings import site_for_clients
from tests.rig.states import site_state

SILENT = UnavailableError("it does not answer")
DISABLED = site_state(Role.UNASSIGNED, position=Position(0, 0), serving=True)


def site(role, epoch, serving=False, **more):
    return site_state(role, position=Position(epoch, 5), serving=serving, **more)


@pytest.mark.parametrize(
    ("states", "chosen"),
    [
        ([site(Role.PRIMARY, 1, True), SILENT, DISABLED], 0),
        ([site(Role.PRIMARY, 1), site(Role.STANDBY, 1)], None),
        ([site(Role.PRIMARY, 1, True), site(Role.PRIMARY, 2, True)], 1),
        ([site(Role.PRIMARY, 1, True), site(Role.STANDBY, 1, newest_epoch=2)], None),
        ([DISABLED, site(Role.STANDBY, 1)], 0),
        ([DISABLED, DISABLED], None),
        ([DISABLED, SILENT], None),
        ([DISABLED, site(Role.FENCED, 1), site(Role.STANDBY, 1)], None),
    ],
)
def test_only_the_site_that_should_have_the_clients_is_healthy(states, chosen):
    assert site_for_clients(dict(enumerate(states))) == chosen
