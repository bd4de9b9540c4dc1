"""The control protocol's envelope and replies. control_requests.py has its requests.

The two modules are the protocol's only definition: scripts/generate_protocol.py writes the plugin's
Protocol.java from them, and control_fields.py says how a field becomes a key. Every key that could
report trouble is required, so a reply that lacks one is an error and never reads as healthy.

A new key keeps PROTOCOL_VERSION if either side can do without it. Any other change raises it.
Plugins are upgraded first, so a plugin must go on serving the previous release's requests.
"""

import io
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from importlib.resources import files
from typing import Annotated, Any, Self

import fastavro

from mqtwin.schemas.control_fields import Message, Names, Seconds
from mqtwin.schemas.errors import CannotTellError, Problem
from mqtwin.schemas.positions import Position
from mqtwin.schemas.terms import KEY, KEY_SUFFIX, RULE, Terms

PROTOCOL_VERSION = 1
CHANNEL = "/queue/mqtwin.control"
"""The STOMP destination of requests and replies."""
PEER_USER = "mqtwin-peer"
"""The user as which one plugin asks another for promises."""

_ENVELOPE = fastavro.parse_schema(
    json.loads(files(__package__).joinpath("control.avsc").read_bytes())
)
_MAP = fastavro.parse_schema({"type": "map", "values": "string"})
_SCAN_COLUMNS = [("key", "string"), ("place", "long"), ("digest", "long")]
_SCAN = fastavro.parse_schema(
    {
        "type": "array",
        "items": {
            "type": "record",
            "name": "ScanRow",
            "fields": [{"name": name, "type": kind} for name, kind in _SCAN_COLUMNS],
        },
    }
)

INTERNAL = "queue://mqtwin.internal."
"""The prefix of the queues in which the plugin keeps its internal records."""
CANARY = f"{INTERNAL}canary"
POLICIES = f"{INTERNAL}policies"
MERGED = f"{INTERNAL}merged"
BRIDGED = f"{INTERNAL}bridged"
"""Holds a note of each recent message that came over an exact bridge."""
MEMORY = f"{INTERNAL}memory."
"""The prefix of the queues that copy what a broker keeps only in memory, such as paused queues."""
HOLDING_MESSAGES = (f"{INTERNAL}prepared", f"{INTERNAL}scheduled", f"{MEMORY}retained")
"""The internal queues whose records contain users' messages."""
PARKED = "queue://mqtwin.parked"
PROPERTY = "property."
LOST_SOURCE_SECONDS = 10.0
"""A source of the lease counts as lost after this much silence."""


class ProtocolError(CannotTellError):
    """A plugin speaks another version of the protocol, or its reply breaks this one."""


@dataclass(frozen=True)
class Control:
    """The envelope of a request or a reply, as in control.avsc."""

    verb: str
    """In a reply, an Outcome."""
    fields: Mapping[str, str]
    records: Sequence[bytes] = ()

    def encode(self) -> bytes:
        out = io.BytesIO()
        fastavro.schemaless_writer(out, _ENVELOPE, vars(self))
        return out.getvalue()

    @classmethod
    def decode(cls, body: bytes) -> Self:
        value: Any = fastavro.schemaless_reader(io.BytesIO(body), _ENVELOPE)
        return cls(**value)


class Outcome(StrEnum):
    """The verb of a reply."""

    DONE = "done"
    STALE = "stale"
    """The standby had already moved past the start of the events, and applied nothing."""
    RESTARTING = "restarting"
    """The change is stored, and the broker restarts to finish it."""
    REFUSED = "refused"
    """The site changed nothing. The reply is a Failure."""
    FAILED = "failed"
    """The request may be repeated. The reply is a Failure."""


class Role(StrEnum):
    PRIMARY = "primary"
    STANDBY = "standby"
    FENCED = "fenced"
    UNASSIGNED = "unassigned"


class MergeOutcome(StrEnum):
    STAGED = "staged"
    """The primary waits for the commit's next part."""
    MERGED = "merged"
    PARKED = "parked"
    EARLIER = "earlier"
    """An earlier request has merged or parked the commit."""


class Kind(StrEnum):
    """The two ways to change the primary."""

    FAILOVER = "failover"
    SWITCHOVER = "switchover"


class ClaimOutcome(StrEnum):
    GRANTED = "granted"
    BUSY = "busy"
    """Another process has the claim."""


@dataclass(frozen=True)
class Bookmark:
    """An offset in one Kafka topic. No seal of a site's epoch lies before that site's bookmark."""

    topic_id: str
    offset: int

    @classmethod
    def parse(cls, text: str) -> Self:
        topic_id, _, offset = text.rpartition("@")
        return cls(topic_id, int(offset or 0))

    def __str__(self) -> str:
        return f"{self.topic_id}@{self.offset}"


@dataclass(frozen=True, kw_only=True)
class Greeting(Message):
    protocol: int
    """The version of the protocol in which the plugin will answer."""
    plugin_version: str | None = None
    """The Implementation-Version in the jar's manifest, if there is one."""


@dataclass(frozen=True, kw_only=True)
class Failure(Message):
    reason: str
    """Why the request was refused or has failed, for the operator to read."""


@dataclass(frozen=True, kw_only=True)
class BriefState(Message):
    """A site's state as a request left it, without the figures that are slow to gather."""

    role: Role
    """What the site is to its group."""
    group: str
    """Empty while the site is unassigned."""
    position: Position
    """What a primary has committed, or a standby has applied."""
    hash: bytes
    """The hash of a primary's newest frame."""
    dirty_until: Position
    """A standby that is before this position has a state that no primary had."""
    confirmed: int
    """The sequence up to which the primary knows that Kafka has its events."""
    bookmark: Bookmark
    """Where capture goes on searching Kafka for a seal."""
    broken: str | None
    """Why the site must be reseeded."""
    sealed: bool
    """The site is fenced, and Kafka is known to have the seal of its epoch."""
    seeding: bool
    """A primary is still copying its store, or a standby is still applying the copy."""
    seed_at: str | None = field(default=None, compare=False)
    """Present while `seeding`, for the previous release, which has no greeting and reads this."""
    scope: str
    """The patterns that include and exclude destinations, one on each line."""
    serving: bool
    """The broker is open to clients."""
    loaded: bool
    """The broker has opened since it started. A standby of which that is true will restart."""
    mixed_commits: int
    """Commits of this epoch that touched both replicated and excluded destinations."""
    applied_events: int
    """Events that the site has applied as a standby."""
    unknown_removes: int
    """Removes that named a message which the standby did not have."""
    clock: str = field(compare=False)
    """A reading of the broker's clock, which a Renewal hands back."""
    lease_ms: int
    """The length of the lease, or 0 for no lease."""
    members: Names | None = None
    """The sites that may be promoted. Absent in an epoch that names none."""
    rules: Annotated[Mapping[str, str], RULE] = field(hash=False)
    """The safeguards in force."""
    terms_version: int
    """How often the lease, the members or the rules have changed in this epoch."""
    terms_logged: int
    """The newest version of the terms that the primary knows to be in Kafka."""
    needed_promises: Names | None = None
    """The members by the primary's terms and by those in Kafka. Absent while Kafka names none."""
    promised: bool = field(compare=False)
    """Every needed member is giving promises, so the lease needs no record in Kafka."""
    alone: bool
    """An operator has suspended the lease, with `open --alone`."""
    newest_epoch: int
    """The site has withdrawn its promises from the primaries of all earlier epochs."""
    successor_epoch: int | None = None
    """On a standby that was the primary: the epoch that followed its own."""
    promised_epoch: int = field(compare=False)
    """The epoch of the site's last promise since its broker started, or 0."""
    last_promise_seconds: Annotated[Seconds, "last_promise_ms"] = field(compare=False)
    """The time since the site's last promise, or else since its broker started."""
    owed_seal: bytes
    """The seal that began the epoch, if the site was promoted without Kafka; otherwise empty."""
    blob_destination: Annotated[str, "blobs"] = field(compare=False)
    """The last replicated destination that got a blob message; empty if none did."""
    unannounced: str | None = field(default=None, compare=False)
    """The change that made the site the primary, as JSON, until its `after` hooks have run."""

    @property
    def run(self) -> str:
        """An id that is unique to this start of this broker."""
        return self.clock.partition("@")[0]

    @property
    def terms(self) -> Terms:
        return Terms(self.lease_ms, self.members, self.rules)

    @property
    def lease_applies(self) -> bool:
        """False with no lease, and where no other site could be promoted."""
        return bool(self.lease_ms) and self.needed_promises != ()

    @property
    def has_outbox(self) -> bool:
        return self.role in (Role.PRIMARY, Role.FENCED)

    def has_led(self, epoch: int) -> bool:
        return self.has_outbox and self.position.epoch == epoch


@dataclass(frozen=True, kw_only=True)
class Vitals(Message):
    """A site's current figures, by its own clock. A silence counts from the broker's start."""

    capture_silent_seconds: Annotated[Seconds, "capture_silent_ms"]
    """The time since capture's last contact."""
    replay_silent_seconds: Annotated[Seconds, "replay_silent_ms"]
    """The time since replay's last contact."""
    log_silent_seconds: Annotated[Seconds, "log_silent_ms"]
    """The time since capture last said that it reads Kafka."""
    outbox_seconds: Annotated[Seconds, "outbox_ms"]
    """The age of the oldest frame that Kafka has not confirmed."""
    outbox_bytes: int
    """The room that the outbox takes in the store."""
    outbox_max_bytes: int
    """The size at which the outbox is full, or 0 if it has no cap."""
    free_bytes: int
    """The room that is left on the store's disk."""
    paced: bool
    """Flow control is slowing producers."""
    blocking: bool
    """The outbox is full, and producers wait."""
    stalled: bool
    """A synchronous request has timed out, and Kafka still lacks it."""
    bridge_wait_seconds: Annotated[Seconds, "bridge_wait_ms"]
    """How long a network bridge has waited for Kafka to have its send."""
    shortage: str | None
    """Why a standby would apply nothing more: its disk is nearly full."""
    obstacle: str | None
    """Why the site could not open to clients, such as a port that is taken."""
    policy_trouble: str | None
    """Why the site cannot put the group's policies in force, such as a class that it lacks."""
    log_mark: Bookmark | None
    """The newest Kafka record that may have renewed a lease, as replay last reported it."""
    log_mark_seconds: Annotated[Seconds, "log_mark_ms"]
    """The time since replay first reported that record."""
    lacks_standby: bool | None = None
    """Synchronous requests should wait for a standby, and wait only for Kafka until one is near."""
    keys: Names | None = None
    """The ids of the keys that the site has files for. Absent if its plugin cannot encrypt."""
    relayed: Names | None = None
    """The schemes of the client ports that now lead to the primary."""
    relay_trouble: str | None = None
    """Why a client port does not lead to the primary, although it should."""

    @property
    def outbox_fill(self) -> float | None:
        """The outbox's size, as a share of its cap, or of what its disk can hold if less."""
        room = self.free_bytes + self.outbox_bytes
        cap = min(self.outbox_max_bytes or room, room)
        return self.outbox_bytes / cap if cap else None


@dataclass(frozen=True, kw_only=True)
class Watching(Message):
    """What a site knows of the watchers. A key is absent if there is nothing to say."""

    silent_seconds: Annotated[Seconds | None, "watcher_silent_ms"] = None
    """The time since any watcher's last contact."""
    armed_silent_seconds: Annotated[Seconds | None, "armed_silent_ms"] = None
    """The time since the last contact of a watcher that would fail over to this site."""
    trouble: Annotated[str | None, "watcher_trouble"] = None
    """Why the last watcher that said so would not."""
    risk: Annotated[str | None, "watched_risk"] = None
    """Why a failover would strand too much, as a watcher found when it last saw the primary."""
    pause_seconds: Annotated[Seconds | None, "pause_ms"] = None
    """What is left of a pause of automatic failover."""
    request_id: str | None = None
    """Names a change of primary that was asked for through JMX, and that no watcher has taken."""
    request_kind: Kind | None = None
    """Which change that is."""
    request_seconds: Annotated[Seconds | None, "request_ms"] = None
    """The age of that request."""


@dataclass(frozen=True, kw_only=True)
class Peer(Message):
    """Another site, as seen by a primary that asks it for promises."""

    role: Annotated[Role | None, "peer_role"]
    """None unless the peer gave the last promise that it was asked for."""
    silent_seconds: Annotated[Seconds, "peer_silent_ms"]
    """The time since the peer's last promise, or else since the primary began to ask."""
    trouble: Annotated[str | None, "peer_trouble"]
    """Why the last request got no promise."""


@dataclass(frozen=True, kw_only=True)
class SiteState(BriefState):
    """The reply to `state`, with every figure that `status` and a failover need."""

    vitals: Vitals = field(compare=False)
    peers: Mapping[str, Peer] = field(compare=False)
    watching: Watching = field(default=Watching(), compare=False)
    masters: Names = field(default=(), compare=False, metadata={"local": True})
    """A survey of a site with several endpoints adds one for each broker that answered."""

    def updated(self, later: BriefState) -> Self:
        """This state with what a later reply says. The figures that such a reply lacks stay."""
        return replace(self, **vars(later))

    def lacking_key(self, name: str, rules: Mapping[str, str]) -> Problem | None:
        """The problem of site `name`, if the rules name a key that it does not have."""
        if KEY not in rules or rules[KEY] in (self.vitals.keys or ()):
            return None
        if self.vitals.keys is None:
            return Problem(f"the plugin of site {name} cannot encrypt", next_step="upgrade it")
        return Problem(
            f"site {name} lacks the key {rules[KEY]}",
            next_step=f"copy {rules[KEY]}{KEY_SUFFIX} to its conf folder, for the broker's user",
        )

    @property
    def lost_promises(self) -> dict[str, str]:
        """Each member whose promises a primary has lacked for a while, and why."""
        lost = {}
        for name in self.needed_promises or ():
            if (peer := self.peers.get(name)) is None:
                lost[name] = "the primary has not been given its address"
            elif peer.silent_seconds > LOST_SOURCE_SECONDS:
                lost[name] = peer.trouble or "it does not answer"
        return lost

    @property
    def lease_sources(self) -> dict[str, bool]:
        """Whether `log` and `promises` can each renew a primary's lease. Empty if none applies."""
        if not self.lease_applies:
            return {}
        return {
            "log": self.vitals.log_silent_seconds <= LOST_SOURCE_SECONDS,
            "promises": self.needed_promises is not None and not self.lost_promises,
        }


@dataclass(frozen=True, kw_only=True)
class LinkTrial(Message):
    trouble: str | None
    """Why the site could not ask the peer for promises."""


@dataclass(frozen=True, kw_only=True)
class MergeProgress(Message):
    through: int
    """The epoch's last sequence that the site has merged or parked, or 0."""


@dataclass(frozen=True, kw_only=True)
class MergeResult(Message):
    outcome: MergeOutcome
    """What became of the commit."""
    reason: str | None
    """Why the commit was parked."""


@dataclass(frozen=True, kw_only=True)
class PromiseAnswer(Message):
    """A member's answer to a primary of its group. A refusal has these keys beside its reason."""

    role: Role
    """The member's role."""
    newest_epoch: int
    """The newest epoch that the member knows of. A later one than its own fences the primary."""


@dataclass(frozen=True, kw_only=True)
class StoredAnswer(Message):
    stored: Position
    """Where the standby could be promoted now; 0:0 if it could not."""


@dataclass(frozen=True, kw_only=True)
class ClaimAnswer(Message):
    outcome: Annotated[ClaimOutcome, "claim"]
    """Whether the caller has the claim."""


@dataclass(frozen=True, kw_only=True)
class RehearsalProgress(Message):
    ended: bool
    """The rehearsal's broker has stopped, and its files are deleted."""


@dataclass(frozen=True, kw_only=True)
class RehearsalStage(Message):
    """One record of a reply to `rehearse`, as an Avro map of text."""

    name: str
    seconds: Annotated[Seconds, "millis"]
    passed: bool
    outcome: str
    """What the stage found, or why it failed."""


@dataclass(frozen=True, kw_only=True)
class PageEnd(Message):
    """Goes with the BriefState in a reply to `browse`."""

    next_after: int | None = None
    """The place of the last message that was examined. Absent at the destination's end."""


@dataclass(frozen=True, kw_only=True)
class BrowsedMessage(Message):
    """One record of a reply to `browse`, as an Avro map of text."""

    id: str
    """The JMSMessageID."""
    key: str
    """The id by which the store finds the message."""
    place: int
    """The message's position in its destination. Later messages have higher numbers."""
    timestamp: int
    """The JMSTimestamp, in milliseconds."""
    expiry: int
    """The JMSExpiration, or 0."""
    priority: int
    """The JMSPriority."""
    size: int
    """The stored size, in bytes."""
    correlation_id: str | None
    """The JMSCorrelationID."""
    subscriptions: str
    """The durable subscriptions that wait for a topic's message, one on each line."""
    properties: Annotated[Mapping[str, str], PROPERTY]
    """Each property as text, under PROPERTY and its name."""
    body: str | None = None
    """The start of the body as text, if that was asked for."""


@dataclass(frozen=True, kw_only=True)
class Configuration(Message):
    """The broker's settings that should be the same on every site. `check` shows their keys."""

    version: str
    """ActiveMQ's version."""
    transport_connectors: Annotated[str, "transportConnectors"]
    """The schemes of the client ports."""
    network_connectors: Annotated[int, "networkConnectors"]
    """How many network connectors the broker has."""
    plugins: str
    """The class names of the broker's plugins, in order."""
    scheduler_support: Annotated[bool, "schedulerSupport"]
    """The broker's attribute of that name."""
    advisory_support: Annotated[bool, "advisorySupport"]
    """The broker's attribute of that name."""
    populate_user_id: Annotated[bool, "populateJMSXUserID"]
    """The broker's attribute of that name."""
    memory_usage: Annotated[int, "memoryUsage"]
    """The broker's memory limit, in bytes."""


@dataclass(frozen=True, kw_only=True)
class Traits(Message):
    """Facts about a broker that need not be the same on every site."""

    broker_name: Annotated[str, "brokerName"]
    """The broker's attribute of that name."""
    bridged: bool
    """The broker has a network connector, or another broker has one to it."""
    checks_bridge_duplicates: Annotated[bool, "auditsBridges"]
    """ActiveMQ's duplicate check is on for messages that come over a bridge."""
    xml_is_newer: Annotated[bool, "xmlIsNewer"]
    """The policies in the site's XML were edited after the group's last changed."""
    schedules_in_memory: Annotated[bool, "jobsInMemory"]
    """The scheduler keeps its messages in memory only, so they cannot replicate."""


@dataclass(frozen=True)
class Facts:
    """The five records of the reply to `facts`, in order. Each is an Avro map of text."""

    configuration: Configuration
    policies: dict[str, str]
    """What the site's own XML sets."""
    leaks: dict[str, str]
    """Each excluded destination that is fed from a replicated one, and what it gets."""
    group_policies: dict[str, str]
    """What the primary has in force, as far as this site knows. Empty before `enable`."""
    traits: Traits

    @classmethod
    def of(cls, records: Sequence[bytes]) -> Self:
        configuration, policies, leaks, group_policies, traits = map(read_map, records)
        return cls(
            Configuration.of(configuration), policies, leaks, group_policies, Traits.of(traits)
        )


def read_map(record: bytes) -> dict[str, str]:
    decoded: Any = fastavro.schemaless_reader(io.BytesIO(record), _MAP)
    return dict(decoded)


def read_scan(record: bytes) -> list[dict[str, Any]]:
    """The rows of a reply to `scan`, each with a key, a place and a digest."""
    decoded: Any = fastavro.schemaless_reader(io.BytesIO(record), _SCAN)
    return list(decoded)
