"""What `status` reports.

The dataclasses are the JSON of `status --json`, which programs rely on: add keys, and change none.
"""

from dataclasses import dataclass, field
from enum import StrEnum

from mqtwin.monitor.gaps import Gap, LastExposure
from mqtwin.protocol.change import Cause
from mqtwin.schemas.control import Role
from mqtwin.schemas.errors import Exit, Problem


class Verdict(StrEnum):
    """The headline of a group's status, from best to worst."""

    REPLICATING = "replicating"
    DELAYED = "delayed"
    NOT_ENABLED = "not enabled"
    UNKNOWN = "unknown"
    HALTED = "halted"


class Health(StrEnum):
    """How serious a problem is, which decides the exit code; from best to worst."""

    HEALTHY = "healthy"
    BEHIND = "behind"
    UNKNOWN = "unknown"
    HALTED = "halted"

    @property
    def rank(self) -> int:
        return list(Health).index(self)

    @property
    def exit_code(self) -> Exit:
        return (Exit.DONE, Exit.BEHIND, Exit.UNKNOWN, Exit.BEHIND)[self.rank]

    @property
    def verdict(self) -> Verdict:
        return (Verdict.REPLICATING, Verdict.DELAYED, Verdict.UNKNOWN, Verdict.HALTED)[self.rank]


@dataclass(frozen=True)
class Outbox:
    events: int | None = None
    bytes: int | None = None
    seconds: float | None = None


@dataclass(frozen=True)
class Lease:
    seconds: float
    """0 if the primary has none."""
    members: list[str] | None
    """The sites that may be promoted when it has run out; None in an epoch that names none."""
    sources: dict[str, bool]
    """Whether `log` and `promises` can each renew it. Empty if no other site could be promoted."""
    alone: bool
    """An operator has suspended the lease, with `mqtwin open --alone`."""


@dataclass(frozen=True)
class RoleChange:
    time: str | None
    epoch: int
    old_primary: str
    primary: str
    cut: str
    cause: str = Cause.OPERATOR


@dataclass(frozen=True)
class AutoFailover:
    configured: bool
    armed: bool | None
    """Whether a watcher would fail over if the primary were lost now. None if that is unknown."""
    to: str | None = None
    reason: str | None = None
    """Why it is not armed."""
    pause_seconds: float | None = None
    """What is left of a pause."""


@dataclass
class SiteStatus:
    role: Role | None = None
    position: str | None = None
    serving: bool | None = None
    lag: Gap | None = None
    """What Kafka has and this standby has not applied."""
    replay: Gap | None = None
    """The share of the lag that Delta already has."""
    applied_events: int | None = None
    unknown_removes: int | None = None
    destinations: dict[str, Gap] | None = None
    failover_safe: bool | None = None
    failover_obstacle: str | None = None
    capture_silent_seconds: float | None = None
    replay_silent_seconds: float | None = None
    master: str | None = None
    """Of a site with several endpoints, the one that answers."""
    relayed: list[str] = field(default_factory=list)
    """The schemes of the client ports that lead to the primary."""


@dataclass
class GroupStatus:
    health: Health = Health.HEALTHY
    primary: str | None = None
    log_position: str | None = None
    delta_position: str | None = None
    exposure: Gap = field(default_factory=Gap)
    compact: Gap = field(default_factory=Gap)
    """What Kafka has and Delta does not."""
    rejects: int | None = None
    mixed_commits: int | None = None
    sites: dict[str, SiteStatus] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)
    verdict: Verdict = Verdict.REPLICATING
    next_step: str | None = None
    outbox: Outbox = Outbox()
    compact_silent_seconds: float | None = None
    last_exposure: LastExposure | None = None
    role_changes: list[RoleChange] = field(default_factory=list)
    lease: Lease | None = None
    auto_failover: AutoFailover | None = None
    settings_errors: list[str] = field(default_factory=list)
    """Why some sites could not even be asked."""

    def add(self, health: Health, problem: Problem) -> None:
        """Record a problem. The first problem of the worst health decides the next step.

        If that problem has no next step, its reason is shown there, so that `status` never says
        that nothing is to be done about a group that is not healthy.
        """
        if health.rank > self.health.rank:
            self.health, self.verdict = health, health.verdict
            self.next_step = problem.next_step or problem.reason
        self.problems.append(str(problem))
