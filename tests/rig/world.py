"""A model of three sites, a log and two operators, around the real ledger and role decisions.

An operator's survey and its step are separate moves, so every step can be stale. Sites follow the
plugin's rules. A commit is one event, and a crash may take any site or command at any time. Any
move can be put off for ever, which is how a link fails; an operator is blind to some sites besides.

Time passes in ticks of one lease, on clocks of one rate. So each timer is a flag, which says that
it was set since the last tick. `World.flaw` weakens one rule, to show that the model needs it.
"""

import functools
from enum import Enum, auto
from typing import NamedTuple

from mqtwin.protocol.failover_steps import Action, Intent, must_seal_again, next_members, next_step
from mqtwin.protocol.ledger import Ledger
from mqtwin.protocol.rivals import Elapsed, View, longest_lease_seconds
from mqtwin.protocol.route import next_range
from mqtwin.schemas.control import Role
from mqtwin.schemas.errors import RefusedError, UnavailableError
from mqtwin.schemas.positions import Position
from mqtwin.schemas.records import Header
from mqtwin.schemas.terms import Terms
from tests.rig.states import site_state

NAMES = "abc"
LOG = "L"
"""The log, as a source of the lease beside the sites' names."""
LEASE_MS = 20_000
LONG_AGO = 3600


class Flaw(Enum):
    ONE_PROMISE_IS_ENOUGH = auto()
    A_STALE_READ_RENEWS = auto()
    THE_LEASE_COUNTS_FROM_THE_ANSWER = auto()
    NO_WAIT_AFTER_THE_SEAL = auto()
    NO_WAIT_AFTER_THE_LAST_PROMISE = auto()
    NO_WAIT_AFTER_A_STANDBYS_RESTART = auto()
    A_PROMOTED_SITE_GOES_ON_PROMISING = auto()
    A_HEARTBEAT_DOES_NOT_END_A_SILENCE = auto()
    A_PRIMARY_OPENS_ON_A_TIMER = auto()
    ANY_STANDBY_MAY_BE_PROMOTED = auto()
    A_REMOVAL_COUNTS_BEFORE_THE_LOG_HAS_IT = auto()
    THE_LOG_HAS_A_MEMBER_BEFORE_THE_PRIMARY = auto()
    ONLY_THE_NEWEST_EPOCH_IS_WAITED_FOR = auto()
    A_NAMED_SITE_MAY_BEGIN_A_SEALED_EPOCH = auto()


class Site(NamedTuple):
    role: Role
    position: Position
    up: bool = True
    open: bool = False
    """Its client ports are open. To serve, it also needs a lease that holds."""
    sealed: bool = False
    members: str = ""
    needed: str = ""
    renewed: frozenset = frozenset()
    """The sources that have renewed its lease since the last tick."""
    awaited: str = ""
    """A source whose answer is on its way."""
    withdrawn: int = 0
    has_promised: bool = False
    """It has promised since the last tick; a start counts as a promise."""
    mark: tuple | None = None
    """The epoch whose newest record replay has told it of, and whether a tick has passed since."""


class Logged(NamedTuple):
    site: str
    head: int
    members: str
    version: int = 0


class Operator(NamedTuple):
    to: str
    planned: bool = False
    blind: str = ""
    """The sites that this operator cannot reach."""
    confirms_stopped: bool = False
    """Passes --old-primary-is-stopped, and only while the sites in `blind` really are stopped."""
    turns_back: bool = False
    is_watcher: bool = False
    """Tries at any moment, and again after each refusal. The real rules say when it may seal."""
    epoch: int | None = None
    """None until the command is given."""
    pending: tuple | None = None
    """A decision, with the log and the site's position as they were seen."""
    drained: frozenset = frozenset()
    has_outwaited_seal: bool | None = None
    """None until it has seen its seal."""
    reading: bool | None = None
    """None until its heartbeat is in the log; then whether no tick has passed since."""
    ended: bool = False

    def afresh(self):
        return Operator(
            self.to,
            self.planned,
            self.blind,
            self.confirms_stopped,
            self.turns_back,
            self.is_watcher,
        )


class World(NamedTuple):
    sites: tuple
    log: tuple
    """One `Logged` for each epoch, from epoch 1."""
    operators: tuple
    crashes: int = 0
    commits: int = 0
    changes: str = ""
    """The sites that will each be added to the members, or removed from them."""
    timed: bool = True
    """If not, no lease runs out and nobody waits, which leaves room for more of the other moves."""
    flaw: Flaw | None = None

    def site(self, name):
        return self.sites[NAMES.index(name)]

    def changed(self, name, **changes):
        own = self.site(name)._replace(**changes)
        return self._replace(sites=_put(self.sites, NAMES.index(name), own))

    def serving(self):
        return [name for name in NAMES if (own := self.site(name)).open and self.holds_lease(own)]

    def holds_lease(self, site):
        return not (self.timed and site.needed) or self.is_vouched_for(site)

    def is_vouched_for(self, site):
        promises = [name in site.renewed for name in site.needed]
        enough = any if self.flaw == Flaw.ONE_PROMISE_IS_ENOUGH else all
        return LOG in site.renewed or (bool(promises) and enough(promises))


def begin(operators, members="bc", **limits):
    start = Position(1, 1)
    primary = Site(Role.PRIMARY, start, open=True, members=members, needed=members)
    sites = (primary, *[Site(Role.STANDBY, start)] * 2)
    return World(sites, (Logged("a", 1, members),), tuple(operators), **limits)


def explore(start):
    """Every world that can follow, each once."""
    seen, frontier = {start}, [start]
    while frontier:
        world = frontier.pop()
        yield world
        for later in moves(world):
            if later not in seen:
                seen.add(later)
                frontier.append(later)


def moves(world):
    for index, operator in enumerate(world.operators):
        yield operate(world, index)
        if operator.epoch is not None and world.crashes:  # killed, or run again after its end
            again = _put(world.operators, index, operator.afresh())
            yield world._replace(operators=again, crashes=world.crashes - 1)
    if world.timed:
        yield tick(world)
    for name, site in zip(NAMES, world.sites, strict=True):
        if not site.up:
            counts = world.flaw != Flaw.NO_WAIT_AFTER_A_STANDBYS_RESTART
            yield world.changed(name, up=True, has_promised=counts and world.timed)
            continue
        yield capture(world, name)
        if world.crashes:
            yield _stopped(world, name)._replace(crashes=world.crashes - 1)
        if world.commits and name in world.serving():
            later = Position(site.position.epoch, site.position.sequence + 1)
            yield world.changed(name, position=later)._replace(commits=world.commits - 1)
        if site.role == Role.STANDBY:
            yield replay(world, name)
        if site.role == Role.PRIMARY and world.timed:
            yield from _lease_moves(world, name, site)


def tick(world):
    is_kept = world.flaw == Flaw.THE_LEASE_COUNTS_FROM_THE_ANSWER
    sites = tuple(
        site._replace(
            renewed=frozenset(),
            awaited=site.awaited if is_kept else "",
            has_promised=False,
            mark=site.mark and (site.mark[0], True),
        )
        for site in world.sites
    )
    operators = tuple(
        each._replace(
            has_outwaited_seal=None if each.has_outwaited_seal is None else True,
            reading=None if each.reading is None else False,
        )
        for each in world.operators
    )
    return world._replace(sites=sites, operators=operators)


def capture(world, name):
    """Capture's move: ship the site's frames, or a heartbeat with its terms."""
    site = world.site(name)
    if site.role == Role.STANDBY or site.sealed:
        return world
    if site.position.epoch < len(world.log):
        return _fenced(world, name, sealed=True)
    logged = world.log[-1]._replace(head=site.position.sequence)
    if site.role == Role.PRIMARY and site.members != logged.members:
        logged = logged._replace(members=site.members, version=1)
    world = _appended(world, is_frame=logged.head != world.log[-1].head)
    world = world._replace(log=(*world.log[:-1], logged))
    if site.role != Role.PRIMARY:
        return world
    world = world.changed(name, needed=site.members)
    return world.changed(name, awaited=LOG) if world.timed else world.changed(name, open=True)


def replay(world, name):
    world = _caught_up(world, name, world.log)
    is_target = any(each.to == name and not each.ended for each in world.operators)
    mark = world.site(name).mark
    if world.timed and is_target and (mark is None or mark[0] != len(world.log)):
        return world.changed(name, mark=(len(world.log), False))
    return world


def _lease_moves(world, name, site):
    if site.awaited:
        yield _renewed(world.changed(name, awaited=""), name, site.awaited)
    if world.flaw == Flaw.A_STALE_READ_RENEWS:
        yield _renewed(world, name, LOG)
    if world.flaw == Flaw.A_PRIMARY_OPENS_ON_A_TIMER:
        yield world.changed(name, open=True)
    for peer in site.needed:
        asked = world.site(peer)
        is_willing = asked.role != Role.PRIMARY and (
            max(asked.position.epoch, asked.withdrawn) <= site.position.epoch
        )
        if asked.up and (is_willing or world.flaw == Flaw.A_PROMOTED_SITE_GOES_ON_PROMISING):
            yield world.changed(peer, has_promised=True).changed(name, awaited=peer)
    if world.changes and world.changes[0] != name:
        yield _with_other_members(world, name, site)


def _with_other_members(world, name, site):
    members = "".join(sorted(set(site.members) ^ {world.changes[0]}))
    needed = "".join(sorted({*site.needed, *members}))
    world = world._replace(changes=world.changes[1:])
    if world.flaw == Flaw.THE_LOG_HAS_A_MEMBER_BEFORE_THE_PRIMARY:
        return world._replace(log=(*world.log[:-1], world.log[-1]._replace(members=needed)))
    if world.flaw == Flaw.A_REMOVAL_COUNTS_BEFORE_THE_LOG_HAS_IT:
        needed = members
    return world.changed(name, members=members, needed=needed)


def _renewed(world, name, source):
    site = world.site(name)
    site = site._replace(renewed=site.renewed | {source})
    return world.changed(name, renewed=site.renewed, open=site.open or world.is_vouched_for(site))


def _appended(world, *, is_frame=False):
    """The newest epoch has a newer record, of which no standby has been told."""
    if world.flaw == Flaw.A_HEARTBEAT_DOES_NOT_END_A_SILENCE and not is_frame:
        return world
    for name in NAMES:
        if (mark := world.site(name).mark) and mark[0] == len(world.log):
            world = world.changed(name, mark=None)
    return world


def _stopped(world, name):
    forgotten = {"renewed": frozenset(), "awaited": "", "has_promised": False, "mark": None}
    return world.changed(name, up=False, open=False, **forgotten)


def _fenced(world, name, *, sealed):
    unused = {"members": "", "needed": "", "renewed": frozenset(), "awaited": ""}
    return world.changed(name, role=Role.FENCED, open=False, sealed=sealed, **unused)


def operate(world, index):
    """An operator's next move: a survey, or the step that it decided on."""
    operator = world.operators[index]
    if operator.ended:
        return world
    if operator.pending is None:
        operator = _surveyed(world, operator)
    elif world.timed and operator.pending[0].step.action in _RENEWING and operator.reading is None:
        is_unsealed = len(world.log) == len(operator.pending[1])
        world = _appended(world) if is_unsealed else world
        operator = operator._replace(**{"reading": True} if is_unsealed else {"pending": None})
    else:
        decision, log, position = operator.pending
        step = decision.step
        if world.site(step.site).up or step.action == Action.SEAL:
            world = _take(world, decision, log, position, operator.reading)
        drained = operator.drained | {step} if step.action == Action.DRAIN else operator.drained
        operator = operator._replace(pending=None, drained=drained, reading=None)
    return world._replace(operators=_put(world.operators, index, operator))


_RENEWING = Action.PROMOTE, Action.OPEN


class Decision(NamedTuple):
    step: tuple
    members: str
    checks_last_promise: bool


def _surveyed(world, operator):
    if operator.confirms_stopped and any(world.site(name).up for name in operator.blind):
        return operator
    operator = operator._replace(epoch=operator.epoch or len(world.log))
    seen = tuple(
        _as_seen(site, is_target=name == operator.to)
        if site.up and name not in operator.blind
        else None
        for name, site in zip(NAMES, world.sites, strict=True)
    )
    deciding = operator if world.timed else operator._replace(has_outwaited_seal=True)
    decision, has_seal = _decide(deciding, seen, world.log, world.flaw)
    if decision is False and operator.is_watcher:
        return operator.afresh()
    if not decision:
        return operator.afresh()._replace(epoch=operator.epoch, ended=True)
    if has_seal and deciding.has_outwaited_seal is None:
        operator = operator._replace(has_outwaited_seal=False)
    if decision.step.action == Action.OUTWAIT:
        return operator  # the ticks come by themselves
    return operator._replace(pending=(decision, world.log, world.site(decision.step.site).position))


def _as_seen(site, *, is_target):
    """The site without the fields that no decision reads, so that equal views are decided once."""
    site = site._replace(members="", needed="", renewed=frozenset(), awaited="")
    return site if is_target else site._replace(has_promised=False, mark=None)


@functools.cache
def _decide(operator, sites, log, flaw):
    """A decision; None when the command is done; False when it is refused."""
    if flaw == Flaw.ANY_STANDBY_MAY_BE_PROMOTED:
        log = tuple(each._replace(members=NAMES) for each in log)
    if flaw == Flaw.ONLY_THE_NEWEST_EPOCH_IS_WAITED_FOR:
        log = tuple(each._replace(version=int(each.site != operator.to)) for each in log)
    states = {name: _state(site, flaw) for name, site in zip(NAMES, sites, strict=True) if site}
    own, ledger = sites[NAMES.index(operator.to)], _ledger(log)
    has_waited = operator.has_outwaited_seal or flaw == Flaw.NO_WAIT_AFTER_THE_SEAL
    silences = {own.mark[0]: LONG_AGO} if own and own.mark and own.mark[1] else {}
    view = View(
        ledger,
        states,
        silent=tuple(name for name in NAMES if name not in states),
        elapsed=Elapsed(LONG_AGO if has_waited else 0, silences),
    )
    intent = Intent(
        operator.to,
        operator.epoch,
        operator.planned,
        old_primary_is_stopped=operator.confirms_stopped,
        turns_back=operator.turns_back,
        after_seconds=1 if operator.is_watcher else None,
    )
    try:
        step = next_step(intent, view, operator.drained)
    except (RefusedError, UnavailableError):
        return False, False
    checks = bool(longest_lease_seconds(view, operator.to)) and not operator.confirms_stopped
    is_named = ledger.epoch.site == operator.to
    has_seal = is_named and not must_seal_again(states[operator.to], ledger.epoch)
    return step and Decision(step, "".join(next_members(view, operator.to)), checks), has_seal


def _take(world, decision, log, position, reading):
    step = decision.step
    name, site = step.site, world.site(step.site)
    leads = site.role != Role.STANDBY and site.position.epoch == position.epoch
    is_there = site.position == position
    match step.action:
        case Action.FENCE | Action.NOTIFY if leads:
            return _fenced(world, name, sealed=site.sealed or step.action == Action.NOTIFY)
        case Action.DRAIN if leads:
            return capture(world, name)
        case Action.OPEN if leads and site.role == Role.PRIMARY and not world.timed:
            return world.changed(name, open=True)
        case Action.OPEN if leads and site.role == Role.PRIMARY and reading:
            return _renewed(world, name, LOG)
        case Action.SEAL if len(world.log) == len(log):
            return world._replace(log=(*world.log, Logged(name, 0, decision.members)))
        case Action.WITHDRAW if site.role != Role.PRIMARY:
            return world.changed(name, withdrawn=max(site.withdrawn, len(log)))
        case Action.STAND_DOWN if site.role == Role.FENCED and is_there:
            return world.changed(name, role=Role.STANDBY, sealed=False)
        case Action.CATCH_UP if site.role == Role.STANDBY:
            return _caught_up(world, name, log)
        case Action.PROMOTE if site.role == Role.STANDBY and is_there:
            return _promoted(world, name, log, decision, reading)
    return world


def _promoted(world, name, log, decision, reading):
    site, members = world.site(name), log[-1].members
    if site.withdrawn > len(log) and world.flaw != Flaw.A_NAMED_SITE_MAY_BEGIN_A_SEALED_EPOCH:
        return world
    must_wait = site.has_promised and world.flaw != Flaw.NO_WAIT_AFTER_THE_LAST_PROMISE
    if must_wait and decision.checks_last_promise:
        return world
    renewed = frozenset(LOG if reading else "")
    primary = Site(Role.PRIMARY, Position(len(log), 0), open=True, renewed=renewed)
    own = primary._replace(members=members, needed=members)
    return world._replace(sites=_put(world.sites, NAMES.index(name), own))


def _caught_up(world, name, log):
    while span := next_range(_ledger(log), name, world.site(name).position):
        world = world.changed(name, position=span.end)
    return world


@functools.cache
def _ledger(log):
    """Each epoch's records lie at the offset of its number."""
    ledger = Ledger("g")
    for number, epoch in enumerate(log, 1):
        terms = Terms(LEASE_MS, tuple(epoch.members)).fields()
        ledger.admit(number, Header("seal", "g", epoch.site, number - 1, attributes=terms))
        if epoch.head:
            ledger.admit(number, Header("frame", "g", epoch.site, number, 1, epoch.head, True))
        if epoch.version:
            stated = {**terms, "terms_version": "1"}
            ledger.admit(number, Header("heartbeat", "g", epoch.site, number, attributes=stated))
    return ledger


def _state(site, flaw):
    must_wait = site.has_promised and flaw != Flaw.NO_WAIT_AFTER_THE_LAST_PROMISE
    return site_state(
        site.role,
        position=site.position,
        serving=site.open,
        sealed=site.sealed,
        newest_epoch=site.withdrawn,
        last_promise_seconds=0 if must_wait else LONG_AGO,
    )


def _put(items, index, item):
    return (*items[:index], item, *items[index + 1 :])
