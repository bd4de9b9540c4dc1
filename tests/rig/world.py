"""A model of three sites, a log and two operators, around the real ledger and role decisions.

An operator's look and its step are separate moves, so every step can be stale. The sites follow the
plugin's rules. A commit is one event, and a crash may take any site or command at any time.
"""

import functools
from typing import NamedTuple

from mqtwin.schemas.control import Role, SiteState
from mqtwin.schemas.errors import RefusedError, UnavailableError
from mqtwin.schemas.ledger import Ledger
from mqtwin.schemas.positions import Position
from mqtwin.schemas.records import Header
from mqtwin.schemas.roles import Action, Intent, View, next_step
from mqtwin.schemas.route import next_leg

NAMES = "abc"


class Site(NamedTuple):
    role: Role
    position: Position
    up: bool = True
    serving: bool = False
    sealed: bool = False


class Operator(NamedTuple):
    to: str
    planned: bool
    epoch: int | None = None
    """None until the command is given."""
    pending: tuple | None = None
    """A step, with the log and the site's position as they were seen."""
    drained: frozenset = frozenset()
    ended: bool = False


class World(NamedTuple):
    sites: tuple
    log: tuple
    """Each epoch's site and last sequence, from epoch 1."""
    operators: tuple
    crashes: int
    commits: int

    def site(self, name):
        return self.sites[NAMES.index(name)]

    def changed(self, name, **changes):
        own = self.site(name)._replace(**changes)
        return self._replace(sites=_put(self.sites, NAMES.index(name), own))


def begin(operators, crashes, commits):
    start = Position(1, 1)
    sites = (Site(Role.PRIMARY, start, serving=True), *[Site(Role.STANDBY, start)] * 2)
    return World(sites, (("a", 1),), tuple(operators), crashes, commits)


def moves(world):
    for index, operator in enumerate(world.operators):
        yield operate(world, index)
        if operator.epoch is not None and world.crashes:  # killed, or run again after its end
            again = _put(world.operators, index, Operator(operator.to, operator.planned))
            yield world._replace(operators=again, crashes=world.crashes - 1)
    for name, site in zip(NAMES, world.sites, strict=True):
        if not site.up:
            yield world.changed(name, up=True)
            continue
        yield capture(world, name)
        if world.crashes:
            yield world.changed(name, up=False, serving=False)._replace(crashes=world.crashes - 1)
        if site.serving and world.commits:
            later = Position(site.position.epoch, site.position.sequence + 1)
            yield world.changed(name, position=later)._replace(commits=world.commits - 1)
        if site.role == Role.PRIMARY:
            yield world.changed(name, serving=True)  # its grace time ends
        if site.role == Role.STANDBY:
            yield _caught_up(world, name, world.log)  # replay


def capture(world, name):
    site = world.site(name)
    if site.role == Role.STANDBY or site.sealed:
        return world
    if site.position.epoch < len(world.log):
        return world.changed(name, role=Role.FENCED, serving=False, sealed=True)
    shipped = world._replace(log=(*world.log[:-1], (name, site.position.sequence)))
    return shipped.changed(name, serving=site.role == Role.PRIMARY)


def operate(world, index):
    """An operator's next move: a look, or the step that it decided on."""
    operator = world.operators[index]
    if operator.ended:
        return world
    if operator.pending is not None:
        step, log, position = operator.pending
        if world.site(step.site).up or step.action == Action.SEAL:
            world = _take(world, step, log, position)
        drained = operator.drained | {step} if step.action == Action.DRAIN else operator.drained
        operator = operator._replace(pending=None, drained=drained)
    else:
        operator = operator._replace(epoch=operator.epoch or len(world.log))
        step = decide(operator, world.sites, world.log)
        pending = step and (step, world.log, world.site(step.site).position)
        operator = operator._replace(pending=pending or None, ended=not step)
    return world._replace(operators=_put(world.operators, index, operator))


@functools.cache
def decide(operator, sites, log):
    """A step; None when the command is done; False when it is refused."""
    states = {name: _state(site) for name, site in zip(NAMES, sites, strict=True) if site.up}
    intent = Intent(operator.to, operator.epoch, operator.planned)
    try:
        return next_step(intent, View(_ledger(log), states), operator.drained)
    except (RefusedError, UnavailableError):
        return False


def _take(world, step, log, position):
    name, site = step.site, world.site(step.site)
    leads = site.role != Role.STANDBY and site.position.epoch == position.epoch
    is_there = site.position == position
    match step.action:
        case Action.FENCE | Action.NOTIFY if leads:
            sealed = site.sealed or step.action == Action.NOTIFY
            return world.changed(name, role=Role.FENCED, serving=False, sealed=sealed)
        case Action.DRAIN | Action.OPEN if leads:
            if step.action == Action.DRAIN:
                return capture(world, name)
            return world.changed(name, serving=site.role == Role.PRIMARY)
        case Action.SEAL if len(world.log) == len(log):
            return world._replace(log=(*world.log, (name, 0)))
        case Action.STAND_DOWN if site.role == Role.FENCED and is_there:
            return world.changed(name, role=Role.STANDBY, sealed=False)
        case Action.CATCH_UP if site.role == Role.STANDBY:
            return _caught_up(world, name, log)
        case Action.PROMOTE if site.role == Role.STANDBY and is_there:
            start = Position(len(log), 0)
            return world.changed(name, role=Role.PRIMARY, position=start, serving=True)
    return world


def _caught_up(world, name, log):
    while leg := next_leg(_ledger(log), name, world.site(name).position):
        world = world.changed(name, position=leg.end)
    return world


@functools.cache
def _ledger(log):
    ledger = Ledger("g")
    for ended, (name, head) in enumerate(log):
        ledger.admit(0, Header("seal", "g", name, ended, attributes={"seeded": "false"}))
        if head:
            ledger.admit(0, Header("frame", "g", name, ended + 1, 1, head, whole=True))
    return ledger


def _state(site):
    flags = {"serving": str(site.serving).lower(), "sealed": str(site.sealed).lower()}
    return SiteState.of({"role": site.role, "position": str(site.position), **flags})


def _put(items, index, item):
    return (*items[:index], item, *items[index + 1 :])
