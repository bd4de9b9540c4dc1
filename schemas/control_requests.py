"""The control protocol's requests: one class for each verb. control.py has the replies.

A request is answered with a BriefState, unless its class names another reply. A key that this
release always sends is still optional where the previous release does not send it.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Annotated, ClassVar

from mqtwin.schemas.control import Bookmark
from mqtwin.schemas.control_fields import Message, Names, Seconds
from mqtwin.schemas.positions import Position
from mqtwin.schemas.terms import RULE


class Job(StrEnum):
    """The jobs whose last contact a site reports."""

    CAPTURE = "capture"
    REPLAY = "replay"


@dataclass(frozen=True, kw_only=True)
class Address(Message):
    """The keys that go with every request."""

    site: str
    """The site that the request is meant for. Another site refuses it."""
    job: Job | None = None
    """The job that makes the request, if one does."""


@dataclass(frozen=True, kw_only=True)
class Request(Message):
    verb: ClassVar[str]


@dataclass(frozen=True, kw_only=True)
class Renewal(Request):
    """A request that can renew the lease."""

    unsealed_since: str | None = None
    """The site's clock, as read before an append to Kafka that no seal precedes."""


@dataclass(frozen=True, kw_only=True)
class NewTerms(Message):
    lease_ms: int | None = None
    """The length of the lease. Absent for no lease."""
    members: Names | None = None
    """The sites that may be promoted. Absent for an epoch that names none."""
    rules: Annotated[Mapping[str, str], RULE]
    """The safeguards, which replace all earlier ones."""


@dataclass(frozen=True, kw_only=True)
class Login(Message):
    """How a primary logs in to another site's plugin."""

    addresses: Annotated[str, "peer"]
    """The URIs of the site's endpoints, with commas between them."""
    token: str
    """The password of PEER_USER at that site."""


@dataclass(frozen=True, kw_only=True)
class Hello(Request):
    """Opens each connection. The reply is a Greeting, whichever site the request names."""

    verb = "hello"
    protocol: int
    """The client's version of the protocol, so that a later plugin can answer in it."""


@dataclass(frozen=True, kw_only=True)
class State(Request):
    """Asks for a SiteState."""

    verb = "state"
    log_mark: Bookmark | None = None
    """From replay: the newest record known to be in Kafka that may have renewed a lease."""


@dataclass(frozen=True, kw_only=True)
class Barrier(Request):
    """Waits until every change that the broker has begun to store is durable."""

    verb = "barrier"


@dataclass(frozen=True, kw_only=True)
class Depths(Request):
    """Counts each destination's stored messages. The reply's one record is a map of the counts."""

    verb = "depths"
    scope: str
    """The patterns that choose the destinations."""


@dataclass(frozen=True, kw_only=True)
class Scan(Request):
    """Lists a page of a destination's stored messages, as the reply's one record."""

    verb = "scan"
    destination: str
    """A qualified name, such as queue://orders."""
    after: int
    """The place of the last message of the page before, or -1."""


@dataclass(frozen=True, kw_only=True)
class Browse(Request):
    """Reads a page of a destination's stored messages. The reply has a PageEnd too.

    Each record is a BrowsedMessage. A page may be empty before the destination's end.
    """

    verb = "browse"
    destination: str
    """A qualified name."""
    after: int
    """The place after which to begin, or -1."""
    limit: int
    """The most messages to give."""
    selector: str | None = None
    """A JMS selector that the messages must match."""
    subscription: str | None = None
    """The durable subscription that must wait for them, as CLIENT:NAME."""
    bodies: bool = False
    """Give the start of each body."""
    stored: bool = False
    """After those records, give each message as the store has it."""


@dataclass(frozen=True, kw_only=True)
class Discard(Request):
    """Removes messages from a closed site's unreplicated queue. Each record is a message's key."""

    verb = "discard"
    destination: str
    """A qualified name."""


@dataclass(frozen=True, kw_only=True)
class Describe(Request):
    """Asks how the broker is configured. The reply's records are Facts."""

    verb = "facts"
    scope: str
    """The patterns by which to find copies that go to excluded destinations."""


@dataclass(frozen=True, kw_only=True)
class Canary(Request):
    """Replaces the internal record that `check` follows to each standby."""

    verb = "canary"
    token: str
    """The record's new content."""


@dataclass(frozen=True, kw_only=True)
class Fetch(Renewal):
    """Lets the outbox drop confirmed frames, and gets later ones as the reply's records."""

    verb = "fetch"
    epoch: int
    """The outbox's epoch. A site in another epoch gives no frame."""
    after: int
    """The sequence that the wanted frames follow."""
    confirmed: int
    """The sequence up to which Kafka has the frames, with no seal before them."""
    bookmark: Bookmark | None
    """How far Kafka has been searched for a seal."""
    max_bytes: int
    """The size at which the reply takes no more frames."""
    wait_seconds: Annotated[Seconds, "wait_ms"]
    """How long to wait for a first frame."""
    gather_seconds: Annotated[Seconds | None, "gather_ms"] = None
    """How long to let more frames come, unless a client waits for one."""
    reads_log: bool | None = None
    """True from a capture that reads Kafka, and so can renew the lease."""
    terms_logged: int | None = None
    """A version of the terms that Kafka has, with no seal before it."""


@dataclass(frozen=True, kw_only=True)
class Apply(Request):
    """Commits on a standby the events in (start, end], which the records hold as frames."""

    verb = "apply"
    group: str
    """The group whose events they are."""
    start: Annotated[Position, "from"]
    """Where the standby must be. One that is beyond it answers `stale`."""
    end: Annotated[Position, "to"]
    """Where the events take the standby."""
    until: Position
    """The end of the whole range, where the standby has a state that the primary had."""


@dataclass(frozen=True, kw_only=True)
class Promote(Renewal):
    """Makes the site the primary of an epoch, and returns when it takes clients."""

    verb = "promote"
    group: str
    """The group that the site leads."""
    epoch: int
    """The epoch that a seal has given the site."""
    at: Position
    """Where the caller saw the site. A standby that has moved since refuses."""
    scope: str
    """The patterns of the destinations to replicate."""
    seeded: bool
    """The epoch begins with a seed."""
    hash: bytes
    """The seal's hash, which the epoch's first frame is chained to."""
    bookmark: Bookmark
    """The offset after the seal."""
    terms: NewTerms
    logins: Mapping[str, Login]
    outwait_seconds: Annotated[Seconds | None, "outwait_ms"] = None
    """A standby refuses if its last promise is younger than this."""
    owed_seal: bytes | None = None
    """The seal, if it could not be written to Kafka. Capture writes it later."""
    unannounced: str | None = None
    """What the `after` hooks are to be told. The site keeps it until they have run."""
    lacks_standby: bool | None = None
    """No standby is left, so synchronous requests wait only for Kafka until one has caught up."""


@dataclass(frozen=True, kw_only=True)
class StandBy(Request):
    """Makes the site a standby that waits for a seed. A broker that has served restarts."""

    verb = "stand-by"
    group: str
    """The group that the site joins."""
    newest_epoch: int | None = None
    """The site gives no promise to the primary of an earlier epoch."""


@dataclass(frozen=True, kw_only=True)
class StandDown(Request):
    """Makes a fenced site a standby that keeps its store. A broker that has served restarts."""

    verb = "stand-down"
    group: str
    """The site's group."""
    at: Position
    """The end of the site's epoch in Kafka. A site that is elsewhere refuses."""


@dataclass(frozen=True, kw_only=True)
class Rewind(Request):
    """Undoes a fenced site's stranded commits, with the events in the record.

    The last part makes the site a standby. A broker that has served restarts, and changes nothing.
    """

    verb = "rewind"
    group: str
    """The site's group."""
    at: Position
    """The site's position. A site that is elsewhere refuses."""
    cut: Position
    """The end of the site's epoch in Kafka, where it becomes a standby."""
    until: Position
    """The position in a later epoch from which the site has the primary's state."""
    token: str
    """An id that the parts of one rewind share."""
    part: int
    """The part's number, from 0."""
    more: bool
    """Another part follows."""
    resumes: bool
    """The events are right also for a store that an earlier rewind has left half changed."""


@dataclass(frozen=True, kw_only=True)
class Fence(Request):
    """Closes a primary to clients, and ends its epoch. Its outbox can still be fetched."""

    verb = "fence"
    epoch: int
    """The epoch that the site must lead, or have led."""
    sealed: bool
    """Kafka has the seal of that epoch, so capture need not ship the outbox."""


@dataclass(frozen=True, kw_only=True)
class Release(Request):
    """Makes the site an ordinary broker. A broker that has been closed restarts."""

    verb = "release"
    force: bool
    """Release even a standby that is in the middle of a range."""


@dataclass(frozen=True, kw_only=True)
class Vouch(Renewal):
    """Opens a primary that has started closed, if its lease has been renewed."""

    verb = "vouch"
    epoch: int
    """The epoch that the site must lead."""


@dataclass(frozen=True, kw_only=True)
class OpenAlone(Request):
    """Opens a primary, and suspends its lease until the next renewal."""

    verb = "open-alone"
    epoch: int
    """The epoch that the site must lead."""


@dataclass(frozen=True, kw_only=True)
class ChangeTerms(Request):
    """Stores the next version of a primary's terms."""

    verb = "rules"
    epoch: int | None = None
    """The epoch that the site must lead."""
    terms_version: int | None = None
    """The version that the terms must still have."""
    terms: NewTerms


@dataclass(frozen=True, kw_only=True)
class Introduce(Request):
    """Gives a primary its logins at other sites. Those at sites that are not named stay."""

    verb = "peers"
    epoch: int
    """The epoch that the site must lead."""
    logins: Mapping[str, Login]


@dataclass(frozen=True, kw_only=True)
class Reach(Request):
    """Makes the site try its link to another one. The reply is a LinkTrial."""

    verb = "reach"
    peer: str
    """The other site's name."""
    addresses: str
    """As in a Login."""
    token: str
    """As in a Login."""


@dataclass(frozen=True, kw_only=True)
class Promise(Request):
    """A primary's plugin asks a member not to be promoted for one lease: see PromiseAnswer."""

    verb = "promise"
    group: str
    """The primary's group."""
    epoch: int
    """The primary's epoch."""
    relay_hosts: Names | None = None
    """From a primary that serves, if the standbys should relay: the hosts of its site."""
    relay_ports: str | None = None
    """Its client ports, one on each line, as the port, the scheme and the connector's name."""
    lease_ms: int | None = None
    """How long to relay without a further request."""


@dataclass(frozen=True, kw_only=True)
class AwaitStored(Request):
    """A primary's plugin waits for a standby to store more. The reply is a StoredAnswer."""

    verb = "stored"
    group: str
    """The primary's group."""
    beyond: Position
    """The answer comes when the standby has passed this position, or else within a second."""


@dataclass(frozen=True, kw_only=True)
class TrialPromise(Request):
    """A plugin checks its link to another. Nothing is promised, and the reply is empty."""

    verb = Promise.verb
    trial: bool
    """Always true."""


@dataclass(frozen=True, kw_only=True)
class Withdraw(Request):
    """Ends a standby's promises to the primaries of earlier epochs, for good."""

    verb = "withdraw"
    epoch: int
    """The oldest epoch whose primary may still get promises."""


@dataclass(frozen=True, kw_only=True)
class Pace(Request):
    """Slows the site's producers for a time."""

    verb = "pace"
    per_second: int
    """How many sends to let through."""
    seconds: Annotated[Seconds, "millis"]
    """How long the limit lasts."""


@dataclass(frozen=True, kw_only=True)
class Purge(Request):
    """Deletes the outbox, which breaks replication until a reseed."""

    verb = "purge"


@dataclass(frozen=True, kw_only=True)
class Restore(Request):
    """Sends the records, which are stored messages, to a queue in one transaction."""

    verb = "restore"
    queue: str
    """The queue's plain name. A message that the queue already stores is skipped."""
    unchanged: bool | None = None
    """The messages keep their expiry and their destination, as they come from the same queue."""


@dataclass(frozen=True, kw_only=True)
class RestorePiece(Request):
    """Carries a piece of one big message as its record. The last piece restores the message."""

    verb = "restore-piece"
    queue: str
    """The queue's plain name."""
    token: str
    """An id that the pieces of one message share."""
    size: int
    """The size of the whole message, in bytes."""
    offset: int
    """Where in the message this piece begins."""
    unchanged: bool | None = None
    """As in Restore."""


@dataclass(frozen=True, kw_only=True)
class Merge(Request):
    """Carries a part of one stranded commit as its record. The reply is a MergeResult."""

    verb = "merge"
    end: Position
    """The position of the commit's last event."""
    token: str
    """An id that the parts of one commit share."""
    part: int
    """The part's number, from 0."""
    more: bool
    """Another part follows."""
    park: str | None
    """A reason to park the commit without trying to merge it."""


@dataclass(frozen=True, kw_only=True)
class Merged(Request):
    """Asks for the MergeProgress of an epoch's stranded commits."""

    verb = "merged"
    epoch: int
    """An epoch that has ended."""


@dataclass(frozen=True, kw_only=True)
class Watch(Request):
    """A watcher's contact. The reply is a SiteState."""

    verb = "watch"
    armed: bool
    """This watcher would fail over to the site, if the primary were lost."""
    trouble: str | None = None
    """Why it would not, although its settings say so."""
    risk: str | None = None
    """For a standby to store, as in Watching. Empty for none, and absent if that is unknown."""


@dataclass(frozen=True, kw_only=True)
class Progress(Request):
    """Reports on a change that was asked for through JMX. The first report takes the request.

    The site refuses if another watcher has taken it, or if it has lapsed.
    """

    verb = "progress"
    request_id: str
    """As in the site's state."""
    watcher: str
    """An id of the reporting process."""
    text: str
    """The present step, or the outcome."""
    ended: bool
    """No report follows."""


@dataclass(frozen=True, kw_only=True)
class Pause(Request):
    """Stores a pause of automatic failover, in the place of any earlier one."""

    verb = "pause"
    seconds: Annotated[Seconds, "millis"]
    """0 ends a pause."""


@dataclass(frozen=True, kw_only=True)
class Claim(Request):
    """Lets one of several processes run some hooks. The reply is a ClaimAnswer."""

    verb = "claim"
    name: str
    """Which hooks, of which change."""
    seconds: Annotated[Seconds, "millis"]
    """How long no other process gets the claim. A restart of the broker ends it sooner."""


@dataclass(frozen=True, kw_only=True)
class Announced(Request):
    """Tells a primary that the `after` hooks of its promotion have run."""

    verb = "announced"
    change: str
    """The text that the site has kept. If it keeps another by now, that one stays."""


@dataclass(frozen=True, kw_only=True)
class ClientLogin(Message):
    """An application's login at the broker. Both keys are absent for none."""

    user: str | None = None
    password: str | None = field(default=None, repr=False)


@dataclass(frozen=True, kw_only=True)
class Rehearse(Request):
    """Begins a standby's rehearsal, or asks how it goes. The reply is a RehearsalProgress.

    Each record of the reply is a RehearsalStage. A rehearsal that nobody asks about is ended.
    """

    verb = "rehearse"
    token: str
    """An id of the rehearsal."""
    begins: bool
    """False in every request after the first."""
    login: ClientLogin
    queue: str | None = None
    """The queue to send to and consume from. By default, the first that the login may use."""


@dataclass(frozen=True, kw_only=True)
class TryLogin(Request):
    """Logs in to a serving broker as a client, and out again. Refuses if the broker does."""

    verb = "try-login"
    login: ClientLogin
