"""Brings an old primary back as a standby, and recovers what it committed after the cut.

1. Fence the old primary, and copy its outbox to Kafka, where readers treat the frames as stranded.
2. Merge each stranded commit into the current primary, or park the commit with the reason.
3. Wait until Delta has the outcome. Only then may the old primary's copy be overwritten.
4. Undo the stranded commits on the old primary, and make it a standby at the end of its epoch. It
   needs a seed only if the history no longer leads from there to the present.

The current primary records its progress with each commit, so a rerun merges nothing twice.
"""

import itertools
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from typing import Any

from mqtwin.connectors.activemq.site_client import SiteClient
from mqtwin.connectors.delta.event_table import EventTable
from mqtwin.connectors.delta.logbook import Deed, Entry
from mqtwin.connectors.kafka.kafka_log import KafkaLog
from mqtwin.connectors.waiting import poll
from mqtwin.jobs.shipping.membership import add_members
from mqtwin.monitor.survey import Survey, ask_sites, survey
from mqtwin.operations.reseed import reseed
from mqtwin.operations.rewind import rewind
from mqtwin.protocol.failover_steps import can_stand_down
from mqtwin.protocol.faults import FaultKind
from mqtwin.protocol.ledger import Epoch, Ledger
from mqtwin.protocol.stranded import Commit, Key, commits_of, reason_to_park
from mqtwin.runtime.logs import log
from mqtwin.runtime.recording import record
from mqtwin.schemas import records, tables
from mqtwin.schemas.control import PARKED, MergeOutcome, Role, SiteState
from mqtwin.schemas.errors import MqtwinError, Problem, RefusedError, UnavailableError
from mqtwin.schemas.positions import EpochRange, Position
from mqtwin.schemas.records import Header
from mqtwin.schemas.settings import Settings

_PAGE_EVENTS = 500
_PART_BYTES = 4 << 20
_START_SECONDS = 20

Event = dict[str, Any]


@dataclass
class Rejoined:
    """The outcome of a rejoin, as `--json` prints it."""

    site: str
    stranded_events: int = 0
    merged_commits: int = 0
    parked_commits: int = 0
    compacted_commits: int = 0
    """Commits with no lasting effect, such as a send whose message the same site delivered."""
    reasons: dict[str, int] = field(default_factory=dict)
    """How many commits were parked, by the reason."""
    reseeded: bool = False
    """The site loads a seed, in place of keeping its store."""


def rejoin(settings: Settings, group: str, name: str, timeout_seconds: float = 300) -> Rejoined:
    """The timeout bounds each wait for Delta. A seed may still be running when this returns."""
    observed, ledger = _survey_for_rejoin(settings, group, name)
    done, state = Rejoined(name), observed.sites[name]
    if state.role == Role.STANDBY:
        log.debug("site %s is a standby already, and only needs to be a member", name)
        add_members(settings, group, ledger.epoch.site, [name])
        return done
    try:
        if state.has_outbox and _recover(settings, observed, ledger, done, timeout_seconds):
            add_members(settings, group, ledger.epoch.site, [name])
        else:
            reseed(settings, group, recovered=name if state.has_outbox else None)
            done.reseeded = True
    except MqtwinError as error:
        record(settings, group, Entry(Deed.REJOIN, False, f"site {name}: {error}"))
        raise
    record(settings, group, _entry(Deed.REJOIN, done, state))
    return done


def _entry(deed: Deed, done: Rejoined, before: SiteState) -> Entry:
    summary = f"site {done.site} had lost its store, with whatever was stranded there"
    if before.has_outbox:
        summary = (
            f"site {done.site} had {done.stranded_events:,} stranded events: "
            f"{done.merged_commits:,} commits were merged, and {done.parked_commits:,} parked"
        )
    details = {**asdict(done), "epoch": before.position.epoch if before.has_outbox else None}
    return Entry(deed, True, summary, details)


def _recover(
    settings: Settings, observed: Survey, ledger: Ledger, done: Rejoined, timeout_seconds: float
) -> bool:
    """Merge what an old primary has stranded. True if it could be made a standby with no reseed.

    The counts go into the logbook before the site's outbox goes, as no rerun could count them then.
    """
    name, table = done.site, observed.table
    with (
        SiteClient(settings, table.group, name) as old,
        SiteClient(settings, table.group, ledger.epoch.site) as primary,
    ):
        state = observed.sites[name]
        state = observed.sites[name] = state.updated(old.fence(state.position.epoch, sealed=True))
        if can_stand_down(observed.view(ledger), name):
            log.debug("site %s has nothing stranded", name)
            record(settings, table.group, _entry(Deed.RECOVERY, done, state))
            old.stand_down(state.position)
            old.await_state(lambda now: not now.loaded, "as a standby")
            return True
        source = _StrandedEvents(old, state, table, ledger)
        done.stranded_events = source.span.until - source.span.after
        log.debug("site %s has stranded events: %s", name, source.span)
        with KafkaLog(settings, table.group) as kafka:
            for frames in source.frames():
                kafka.append(frames)
        _await_delta(table, primary, timeout_seconds)
        _merge(source, primary, table, done)
        record(settings, table.group, _entry(Deed.RECOVERY, done, state))
        _await_delta(table, primary, timeout_seconds)
        cut = Position(source.span.epoch, source.span.after)
        if rewind(old, table, cut, source.events()):
            return True
        seeded = table.refresh().ledger.newest_seed
        if seeded <= max(cut.epoch, table.floor.position.epoch, table.erased_epoch):
            return False
        log.info("site %s will load the seed of epoch %d from the history", name, seeded)
        old.stand_by(ledger.epoch.number)
        old.await_state(lambda now: not now.loaded, "as a standby")
        done.reseeded = True
        return True


def _survey_for_rejoin(settings: Settings, group: str, name: str) -> tuple[Survey, Ledger]:
    observed = survey(settings, group)
    if isinstance(observed.errors.get(name), UnavailableError) and _returns(settings, group, name):
        observed = survey(settings, group)
    for error in filter(None, map(observed.errors.get, (name, observed.primary or name))):
        if not isinstance(error, UnavailableError):
            raise error
    if (
        observed.logged is None
        or observed.stored is None
        or {name, observed.primary} & observed.silent.keys()
    ):
        silences = [error.problem for error in observed.errors.values()]
        cause = Problem.combined(
            filter(None, [observed.log_error, observed.storage_error, *silences])
        )
        raise UnavailableError(f"{cause.reason}. Nothing was changed", cause.next_step)
    epoch = observed.logged.epoch
    leader = observed.sites.get(epoch.site)
    if epoch.site == name:
        raise RefusedError(
            f"the log names site {name} as the primary", next_step="see `mqtwin status`"
        )
    if observed.fault or leader is None or not (leader.serving and leader.has_led(epoch.number)):
        raise RefusedError(
            "the group has no open, sound primary to join", next_step="see `mqtwin status`"
        )
    if observed.sites[name].has_outbox and observed.sites[name].position.epoch > epoch.number:
        raise RefusedError(
            f"site {name} leads an epoch that the log lacks", next_step="start its capture"
        )
    return observed, observed.logged


def _returns(settings: Settings, group: str, name: str) -> bool:
    """Wait for a site that may be starting. One that wakes past its lease restarts by itself."""
    log.info("site %s does not answer; waiting up to %ds for it to start", name, _START_SECONDS)

    def answers() -> bool:
        return not isinstance(ask_sites(settings, group, [name])[name], UnavailableError)

    return bool(poll(answers, _START_SECONDS, every_seconds=0.2))


class _StrandedEvents:
    """What an old primary committed after its successor's start: in Delta, then in its outbox."""

    def __init__(
        self, site: SiteClient, state: SiteState, table: EventTable, ledger: Ledger
    ) -> None:
        self._site, self._table = site, table
        number = state.position.epoch
        ended, successor = ledger.find(number), ledger.find(number + 1)
        cause = (
            _why_unmergeable(site.name, state, ended, successor)
            if ended and successor
            else "its epoch is unknown"
        )
        if ended is None or successor is None or cause:
            raise RefusedError(
                f"what site {site.name} holds cannot be merged, as {cause}",
                next_step=f"`mqtwin disable {site.name}` opens it for you to look, and "
                "`mqtwin reseed` overwrites it",
            )
        self._logged = ended.head
        self.span = EpochRange(
            number, successor.base if successor.seeded else ended.cut, state.position.sequence
        )

    def frames(self) -> Iterator[list[bytes]]:
        after = Position(self.span.epoch, self._logged)
        while after < self.span.end:
            frames = list(self._site.fetch(after)[1])
            newest = records.read_header(frames[-1]) if frames else None
            if not isinstance(newest, Header):
                raise UnavailableError(
                    f"site {self._site.name} gave no frame after {after}",
                    next_step="run this again",
                )
            yield frames
            after = Position(newest.epoch, newest.last)

    def events(self) -> Iterator[Event]:
        for after in range(self.span.after, self._logged, _PAGE_EVENTS):
            page = EpochRange(self.span.epoch, after, min(after + _PAGE_EVENTS, self._logged))
            batches = self._table.read(list(tables.EVENT_COLUMNS), tables.events_of(page))
            rows = [row for batch in batches for row in batch.to_pylist()]
            if len(rows) != page.until - page.after:
                raise self._table.tampered(page)
            yield from sorted(rows, key=lambda row: row["sequence"])
        for frame in itertools.chain.from_iterable(self.frames()):
            yield from records.read_events(frame)


def _why_unmergeable(name: str, state: SiteState, ended: Epoch, successor: Epoch) -> str | None:
    """Why a site's stranded commits cannot be merged; None if they can."""
    if state.broken:
        return state.broken
    if ended.fault and (ended.site != name or ended.fault.kind != FaultKind.HOLE):
        return str(ended.fault)
    if ended.site != name:
        return f"epoch {ended.number} was site {ended.site}'s"
    if ended.is_seeding or (successor.seeded and not successor.base):
        return "its successor did not start from its epoch"
    if not state.confirmed <= ended.head <= state.position.sequence:
        return "some of its commits are neither in its outbox nor in the log"
    return None


def _await_delta(table: EventTable, primary: SiteClient, timeout_seconds: float) -> None:
    goal = primary.barrier().position
    late = Problem(f"Delta has not reached {goal}", "start the jobs, and run this again")
    table.await_ledger(lambda now: now.cut >= goal, timeout_seconds, late)


def _merge(source: _StrandedEvents, primary: SiteClient, table: EventTable, done: Rejoined) -> None:
    """Merge or park each stranded commit, in order, and count the outcomes in `done`."""
    commits, epoch = commits_of(source.events()), source.span.epoch
    added_again, parked_sequences = _added_since(
        table, epoch, {k for c in commits for k in c.added}
    )
    later = [each for each in table.refresh().ledger.epochs if each.number > epoch]
    has_gaps = any(each.fault or each.is_seeding for each in later)
    lacks_history = has_gaps or table.floor.position > Position(epoch + 1, 0)
    through, events = primary.merged_through(epoch), source.events()
    log.info("%d commits of site %s were stranded", len(commits), done.site)
    parked: set[int] = set()
    reasons: Counter[str] = Counter()
    for commit in commits:
        commit_events = list(itertools.islice(events, commit.last - commit.first + 1))
        if commit.has_come_again(added_again):
            parked.add(commit.first)  # so that what consumed its message is not merged
            done.compacted_commits += 1
            continue
        reason = reason_to_park(commit, added_again, parked)
        if lacks_history and commit.added and commit.kept:
            reason = reason or "the history has too little to tell if it was sent again"
        if commit.last <= through:
            was_parked = not parked_sequences.isdisjoint(range(commit.first, commit.last + 1))
            reason = "parked by an earlier run" if was_parked else None
        elif commit.kept or reason:
            parts = _parts(table.group, epoch, commit, commit_events)
            outcome, reason = primary.merge(Position(epoch, commit.last), parts, reason)
            if outcome == MergeOutcome.EARLIER:
                raise RefusedError("another rejoin is under way", next_step="let it end")
        if reason:
            log.debug("commit %s is parked: %s", Position(epoch, commit.last), reason)
            parked.add(commit.first)
            reasons[reason] += 1
        done.merged_commits += bool(commit.kept and not reason)
        done.compacted_commits += not (commit.kept or reason)
    done.parked_commits, done.reasons = reasons.total(), dict(reasons)


def _added_since(table: EventTable, epoch: int, wanted: set[Key]) -> tuple[set[Key], set[int]]:
    """The wanted messages that later epochs added too, and the sequences that are parked."""
    adds = f"{tables.VIEWS['history']} and kind in ('add', 'audit') and epoch > {epoch:d}"
    prefix, added, parked = f"ID:mqtwin-parked:{epoch}:1:", set(), set()
    for batch in table.read(("destination", "key"), adds):
        for key in zip(batch["destination"].to_pylist(), batch["key"].to_pylist(), strict=True):
            if key in wanted:
                added.add(key)
            elif key[0] == PARKED and key[1].startswith(prefix):
                parked.add(int(key[1].removeprefix(prefix)))
    return added, parked


def _parts(group: str, epoch: int, commit: Commit, events: list[Event]) -> list[bytes]:
    """The events of a commit that survive compaction, in records of about `_PART_BYTES`."""
    kept = [event for event in events if event["sequence"] in commit.kept]
    totals = itertools.accumulate(len(event["body"]) + 512 for event in kept)
    grouped = itertools.groupby(zip(kept, totals, strict=True), lambda x: x[1] // _PART_BYTES)
    header = Header("segment", group, "", epoch, commit.first, commit.last)
    parts = [records.encode(header, [event for event, _ in part]) for _, part in grouped]
    return parts or [records.encode(header)]
