"""The settings file, as a validated model. The manual describes each key."""

import difflib
import ipaddress
import re
import shlex
from collections.abc import Mapping
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ByteSize,
    ConfigDict,
    Field,
    PrivateAttr,
    SecretStr,
    ValidationInfo,
    model_validator,
)

from mqtwin.schemas.durations import parse_seconds
from mqtwin.schemas.errors import SettingsError
from mqtwin.schemas.terms import KEY_SUFFIX, RULE, STANDBY, Rule

_ADDRESS = re.compile(r"([A-Za-z0-9._-]+|\[[0-9A-Fa-f:.]+\]):([0-9]{1,5})")


def split_address(text: str) -> tuple[str, int]:
    match = _ADDRESS.fullmatch(text.strip())
    if match is None or not 0 < int(match[2]) < 65536:
        raise ValueError(f"{text!r} is not an address; write it as HOST:PORT")
    return match[1].strip("[]"), int(match[2])


def is_loopback(host: str) -> bool:
    """Judged by spelling alone, because other machines may resolve a name differently."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def nearest(wrong: str, known: list[str]) -> str:
    """A hint for a misspelt name: the closest known name, or else the choices."""
    lowered = {each.lower(): each for each in known}
    if close := difflib.get_close_matches(wrong.lower(), lowered, n=1):
        return f"did you mean {lowered[close[0]]!r}?"
    return f"choose from {', '.join(known[:20])}" if known else "there is none"


def _name(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,199}", text):
        raise ValueError(f"{text!r} is not a name; use up to 200 letters, digits and . _ -")
    return text


def _addresses(value: object) -> list[str]:
    items = value if isinstance(value, list) else str(value).split(",")
    for item in items:
        split_address(str(item))
    return [str(item).strip() for item in items]


def _location(text: str, info: ValidationInfo) -> str:
    """Keep a URL, and resolve a path against the folder of the settings file."""
    if "://" in text:
        return text.rstrip("/")
    return str(Path((info.context or {}).get("folder", "."), Path(text).expanduser()).absolute())


def _patterns(value: object) -> list[str]:
    """Prefix each pattern with queue:// or topic://. A bare pattern stands for both."""
    patterns = []
    for item in value if isinstance(value, list) else [value]:
        kind, _, name = str(item).strip().rpartition("://")
        parts = name.split(".")
        is_misplaced = any(set(part) & set("*>") and len(part) > 1 for part in parts)
        if kind not in ("", "queue", "topic") or not re.fullmatch(r"[^,?\x00-\x1f]+", name):
            raise ValueError(f"{item!r} is not a pattern; write it like orders.> or queue://a.*.b")
        if is_misplaced or ">" in parts[:-1]:
            raise ValueError(f"in {item!r}, put * alone between dots, and > alone at the end")
        patterns += [f"{each}://{name}" for each in ([kind] if kind else ["queue", "topic"])]
    return patterns


def _boolean_as_text(value: object) -> object:
    return str(value).lower() if isinstance(value, bool) else value


def _section_or_boolean(value: object) -> object:
    """`true` stands for a section with its defaults, and `false` for none."""
    word = str(value).strip().lower()
    if word in ("true", "yes", "on"):
        return {}
    return None if word in ("false", "no", "off") else value


def _names(value: object) -> list[object]:
    return value if isinstance(value, list) else [each.strip() for each in str(value).split(",")]


def _one_or_several(value: object) -> list[object]:
    return value if isinstance(value, list) else [value]


def _words(value: object) -> object:
    """A command that is written as one line is split as a shell would split it."""
    return shlex.split(value) if isinstance(value, str) else value


def _lease(value: object) -> float | None:
    if str(value).strip().lower() in ("off", "false", "no", "none"):
        return None
    try:
        seconds = parse_seconds(value)
    except ValueError as wrong:
        raise ValueError(f"{wrong}, or as off") from wrong
    if not 2 <= seconds <= 3600:
        raise ValueError("a lease is from 2s to 1h, or off")
    return seconds


def _key_id(value: object) -> str:
    """The message leaves the value out, as someone may have pasted the key itself."""
    text = str(value).strip().lower().removesuffix(KEY_SUFFIX)
    if not re.fullmatch(r"k[0-9a-f]{16}", text):
        raise ValueError("it must be the id that `mqtwin key` prints: k and 16 hex digits")
    return text


def _upper(value: object) -> str:
    return str(value).upper()


def _lower(value: object) -> str:
    return str(value).lower()


def _outbox_size(size: int) -> int:
    if not 32_000_000 <= size < 1 << 60:
        raise ValueError("it must be at least 32MB, which a seed needs")
    return size


Name = Annotated[str, AfterValidator(_name)]
Addresses = Annotated[list[str], BeforeValidator(_addresses), Field(min_length=1)]
Location = Annotated[str, Field(min_length=1), AfterValidator(_location)]
Patterns = Annotated[list[str], BeforeValidator(_patterns), Field(max_length=1000)]
Seconds = Annotated[float, BeforeValidator(parse_seconds)]
Properties = dict[str, Annotated[str, BeforeValidator(_boolean_as_text)]]


class UnknownKeyError(ValueError):
    def __init__(self, key: str, known: list[str]) -> None:
        super().__init__(f"unknown key; {nearest(key, known)}")
        self.key = key


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True, hide_input_in_errors=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, given: Any) -> Any:
        given = {} if given is None else given
        if isinstance(given, cls):
            return given
        if not isinstance(given, dict):
            raise ValueError(f"it must hold keys, such as {next(iter(cls.model_fields))!r}")
        for key in given:
            if key not in cls.model_fields:
                raise UnknownKeyError(str(key), list(cls.model_fields))
        return given


class TlsSettings(Section):
    ca_file: Location | None = None
    cert_file: Location | None = None
    key_file: Location | None = None
    key_password: SecretStr | None = None

    @model_validator(mode="after")
    def _need_both_halves(self) -> Self:
        if (self.cert_file is None) != (self.key_file is None):
            raise ValueError("give both 'cert_file' and 'key_file', or neither")
        return self


Tls = Annotated[TlsSettings | None, BeforeValidator(_section_or_boolean)]


class Login(Section):
    user: str = "mqtwin"
    password: SecretStr | None = None
    password_file: Location | None = None

    @property
    def has_password(self) -> bool:
        return True

    @model_validator(mode="after")
    def _need_one_password(self) -> Self:
        if self.has_password and (self.password is None) == (self.password_file is None):
            raise ValueError("give either 'password' or 'password_file'")
        return self


class SaslSettings(Login):
    mechanism: Annotated[
        Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER", "GSSAPI"],
        BeforeValidator(_upper),
    ] = "SCRAM-SHA-512"
    token_url: Annotated[str, Field(pattern=r"^https?://\S+$")] | None = None
    token_callback: Annotated[str, Field(pattern=r"^[\w.]+:\w+$")] | None = None
    scope: str | None = None
    keytab: Location | None = None
    service: str = "kafka"

    @property
    def has_password(self) -> bool:
        return self.mechanism != "GSSAPI" and self.token_callback is None

    @model_validator(mode="after")
    def _need_a_source_of_tokens(self) -> Self:
        sources = (self.token_url is not None) + (self.token_callback is not None)
        if sources != (self.mechanism == "OAUTHBEARER"):
            raise ValueError("OAUTHBEARER, and only that, needs 'token_url' or 'token_callback'")
        return self


def refuse_plain_text(key: str, section: Section, addresses: list[str]) -> None:
    """Require TLS, unless every address is on loopback or the section says `tls: false`."""
    remote = [each for each in addresses if not is_loopback(split_address(each)[0])]
    if remote and "tls" not in section.model_fields_set:
        raise SettingsError(
            f"passwords and messages would cross to {remote[0]} in plain text",
            next_step=f"set {key}.tls, to false if you want that",
        )


class KafkaSettings(Section):
    bootstrap: Addresses
    tls: Tls = None
    sasl: SaslSettings | None = None
    properties: Properties = Field(default={}, repr=False)

    @model_validator(mode="after")
    def _refuse_functions(self) -> Self:
        if functions := [key for key in self.properties if key.endswith("_cb")]:
            raise ValueError(f"{functions[0]} takes no text; for OAuth, use sasl.token_callback")
        return self


class SiteSettings(Login):
    endpoints: Addresses
    tls: Tls = None
    timeout: Annotated[Seconds, Field(ge=1)] = 30.0


class UnusableSite(SiteSettings):
    """Stands for a site whose own settings are wrong, in a command that can do without it."""

    fault: str


class SynchronousSettings(Section):
    destinations: Annotated[Patterns, Field(min_length=1)]
    timeout: Annotated[Seconds, Field(ge=0.1)] = 5.0
    on_timeout: Annotated[Literal["fail", "continue"], BeforeValidator(_lower)] = "fail"
    until: Annotated[Literal["log", "standby"], BeforeValidator(_lower)] = "log"


class OutboxSettings(Section):
    max_size: Annotated[ByteSize, AfterValidator(_outbox_size)] | None = None
    when_full: Annotated[Literal["break", "block"], BeforeValidator(_lower)] = "break"


class FlowControlSettings(Section):
    max_lag: Seconds | None = None
    max_events: Annotated[int, Field(ge=1)] | None = None
    rate: Annotated[int, Field(ge=1, le=1_000_000)] = 100

    @model_validator(mode="after")
    def _need_a_limit(self) -> Self:
        if self.max_lag is None and self.max_events is None:
            raise ValueError("give 'max_lag' or 'max_events'")
        return self

    @property
    def rules(self) -> dict[str, str]:
        lag_ms = None if self.max_lag is None else round(self.max_lag * 1000)
        values = {"max_lag_ms": lag_ms, "max_events": self.max_events, "rate": self.rate}
        return {key: str(value) for key, value in values.items() if value is not None}

    @classmethod
    def in_force(cls, rules: Mapping[str, str]) -> Self | None:
        """The flow control that a primary's rules describe, if any."""
        if f"{RULE}rate" not in rules:
            return None
        lag_ms, events = rules.get(f"{RULE}max_lag_ms"), rules.get(f"{RULE}max_events")
        lag = None if lag_ms is None else f"{int(lag_ms) / 1000:.3f}s"
        return cls.model_validate(
            {"max_lag": lag, "max_events": events, "rate": rules[f"{RULE}rate"]}
        )


class AutoFailoverSettings(Section):
    to: Annotated[list[Name], BeforeValidator(_names)] = Field(default=[])
    """In the order of preference. Empty stands for all sites, in the order of the settings."""
    after: Annotated[Seconds, Field(ge=2)] = 30.0


class HookSettings(Section):
    """Its ${VARIABLES} are filled in only when it runs, so that an unset one stops nothing else."""

    command: Annotated[list[SecretStr] | None, BeforeValidator(_words), Field(min_length=1)] = None
    url: SecretStr | None = None
    headers: Properties = Field(default={}, repr=False)
    timeout: Annotated[Seconds, Field(ge=0.1, le=300)] = 10.0
    _folder: Path = PrivateAttr(default_factory=Path)

    @property
    def folder(self) -> Path:
        """That of the settings file, where a command runs."""
        return self._folder

    @model_validator(mode="after")
    def _need_one_action(self, info: ValidationInfo) -> Self:
        if (self.command is None) == (self.url is None):
            raise ValueError("give either 'command' or 'url'")
        if self.headers and self.url is None:
            raise ValueError("only a 'url' has 'headers'")
        self._folder = (info.context or {}).get("folder", self._folder)
        return self


Hooks = Annotated[list[HookSettings], BeforeValidator(_one_or_several), Field(max_length=20)]


class HooksSettings(Section):
    before: Hooks = Field(default=[])
    after: Hooks = Field(default=[])
    failed: Hooks = Field(default=[])


class GroupSettings(Section):
    topic: Name
    sites: Annotated[dict[Name, SiteSettings], Field(min_length=2)]
    include: Patterns = Field(default=[])
    exclude: Patterns = Field(default=[])
    lease: Annotated[float | None, BeforeValidator(_lease)] = 20.0
    synchronous: SynchronousSettings | None = None
    outbox: OutboxSettings = OutboxSettings()
    flow_control: FlowControlSettings | None = None
    auto_failover: Annotated[AutoFailoverSettings | None, BeforeValidator(_section_or_boolean)] = (
        None
    )
    hooks: HooksSettings = HooksSettings()
    key: Annotated[str, BeforeValidator(_key_id)] | None = None
    relay: bool = False
    bridges: Annotated[Literal["at-least-once", "exact"], BeforeValidator(_lower)] = "at-least-once"

    @model_validator(mode="after")
    def _check_auto_failover(self) -> Self:
        if unknown := [name for name in self.automatic_targets if name not in self.sites]:
            hint = nearest(unknown[0], list(self.sites))
            raise ValueError(f"auto_failover.to: there is no site {unknown[0]!r}; {hint}")
        if self.auto_failover is not None and self.lease is None:
            raise ValueError("auto_failover needs a lease; remove 'lease: off'")
        return self

    @property
    def automatic_targets(self) -> list[str]:
        """The sites that the watcher may promote, in the order of preference."""
        return [] if self.auto_failover is None else self.auto_failover.to or list(self.sites)

    @property
    def lease_ms(self) -> int:
        return round((self.lease or 0) * 1000)

    @property
    def rules(self) -> dict[str, str]:
        """The safeguards, in the form that a primary's plugin receives and stores."""
        rules: dict[str, str] = {}
        if self.synchronous is not None:
            rules[Rule.SYNCHRONOUS] = "\n".join(
                f"+{each}" for each in self.synchronous.destinations
            )
            rules[Rule.TIMEOUT_MS] = str(round(self.synchronous.timeout * 1000))
            rules[Rule.ON_TIMEOUT] = self.synchronous.on_timeout
            if self.synchronous.until == STANDBY:
                rules[Rule.UNTIL] = STANDBY
        if self.key is not None:
            rules[Rule.KEY] = self.key
        if self.bridges == "exact":
            rules[Rule.BRIDGES] = self.bridges
        for name, site in self.sites.items():
            if self.relay and not isinstance(site, UnusableSite):
                hosts = dict.fromkeys(split_address(each)[0] for each in site.endpoints)
                rules[f"{Rule.RELAY}.{name}"] = ",".join(hosts)
        if self.outbox.max_size is not None:
            rules[Rule.MAX_OUTBOX_BYTES] = str(int(self.outbox.max_size))
        if self.outbox.when_full == "block":
            rules[Rule.WHEN_FULL] = "block"
        if self.flow_control is not None:
            rules |= self.flow_control.rules
        return {f"{RULE}{key}": value for key, value in rules.items()}

    @property
    def scope(self) -> str:
        """The choice of destinations, as a seal and the plugin carry it."""
        signed = {*(f"+{each}" for each in self.include), *(f"-{each}" for each in self.exclude)}
        return "\n".join(sorted(signed))


class CompactSettings(Section):
    trigger: Seconds = 0.5
    max_frames: Annotated[int, Field(ge=1, le=100_000)] = 20_000
    max_bytes: Annotated[ByteSize, Field(ge=1 << 20)] = ByteSize(64 << 20)
    checkpoints: Location | None = None
    spark: Properties = Field(default={}, repr=False)
    kafka: Properties = Field(default={}, repr=False)


class Follow(StrEnum):
    """Where replay takes its events from while the standby is caught up."""

    DELTA = "delta"
    LOG = "log"


class ReplaySettings(Section):
    follow: Annotated[Follow, BeforeValidator(_lower)] = Follow.DELTA


class MaintainSettings(Section):
    every: Seconds = 300.0
    keep_history: Seconds = 7 * 86400.0
    keep_log: Seconds = 86400.0
    keep_files: Seconds = 3600.0
    wait_for_site: Seconds = 7 * 86400.0
    keep_bodies: bool = True

    @model_validator(mode="after")
    def _shorten_what_else_holds_bodies(self) -> Self:
        """Kafka and the table's replaced files have bodies too, so their defaults change."""
        for name, seconds in {"keep_log": 0.0, "keep_files": 300.0}.items():
            if not self.keep_bodies and name not in self.model_fields_set:
                object.__setattr__(self, name, seconds)  # the model is frozen
        return self


class S3Settings(Section):
    endpoint: Annotated[str, Field(pattern=r"^https?://[^@\s]+$")] | None = None
    region: str | None = None


class Settings(Section):
    kafka: KafkaSettings
    storage: Location
    groups: Annotated[dict[Name, GroupSettings], Field(min_length=1)]
    compact: CompactSettings = CompactSettings()
    replay: ReplaySettings = ReplaySettings()
    maintain: MaintainSettings = MaintainSettings()
    s3: S3Settings = S3Settings()
    objective: Seconds = 60.0
    sandbox: bool = False

    @model_validator(mode="after")
    def _need_own_topics(self) -> Self:
        owners: dict[str, str] = {}
        for name, group in self.groups.items():
            if owners.setdefault(group.topic, name) != name:
                raise ValueError(f"groups.{name}.topic: each group needs a topic of its own")
        return self

    def choose_groups(self, group: str | None, site: str | None = None) -> list[str]:
        """The groups that fit a command's --group and site."""
        if group is not None and group not in self.groups:
            raise SettingsError(f"there is no group {group!r}", nearest(group, list(self.groups)))
        names = list(self.groups) if group is None else [group]
        fitting = [name for name in names if site is None or site in self.groups[name].sites]
        if not fitting:
            sites = [each for name in names for each in self.groups[name].sites]
            raise SettingsError(f"there is no site {site!r}", nearest(str(site), sites))
        return fitting

    def choose_group(self, group: str | None, site: str | None = None) -> str:
        fitting = self.choose_groups(group, site)
        if len(fitting) > 1:
            raise SettingsError(f"say which group with --group: {', '.join(fitting)}")
        return fitting[0]
