"""The checks of the Kafka topic, of mqtwin's rights on it, and of the TLS certificates."""

from collections.abc import Callable, Iterator, Mapping
from datetime import UTC, datetime
from pathlib import Path

from mqtwin.connectors import certificates
from mqtwin.connectors.kafka.kafka_log import KafkaLog
from mqtwin.monitor.findings import Finding, Level
from mqtwin.monitor.survey import ANSWER_SECONDS
from mqtwin.schemas import records
from mqtwin.schemas.errors import MqtwinError
from mqtwin.schemas.settings import Settings
from mqtwin.schemas.topic import extra_partitions, unreported, weaknesses, why_restart_blocks

_APPEND_SECONDS = 10.0


def check_topic(settings: Settings, group: str, is_enabled: bool) -> list[Finding]:
    with KafkaLog(settings, group, ANSWER_SECONDS) as kafka:
        subject = f"topic {kafka.topic}"
        try:
            if not is_enabled and not kafka.exists():
                kafka.create(only_try=True)
                return [Finding(Level.WARNING, subject, "absent; `mqtwin enable` makes it")]
            kafka.extent()
            config, replicas = kafka.configuration()
        except MqtwinError as error:
            return [Finding(Level.FAILED, subject, str(error))]
    level = Level.WARNING if settings.sandbox else Level.FAILED
    weak = [f"it can lose what it confirmed: {each}" for each in weaknesses(config, replicas)]
    found = [
        Finding(level, subject, text)
        for text in [*weak, why_restart_blocks(config, replicas)]
        if text
    ]
    warnings = [unreported(config), extra_partitions(kafka.topic, kafka.partitions)]
    found += [Finding(Level.WARNING, subject, text) for text in warnings if text]
    found = found or [Finding(Level.OK, subject, "keeps what it confirms")]
    return [*found, *_rights(settings, group)]


def _rights(settings: Settings, group: str) -> list[Finding]:
    """Try to read, write and trim. `check_topic` has already used Describe and DescribeConfigs."""
    found = []
    with KafkaLog(settings, group, _APPEND_SECONDS) as kafka:
        tries: list[Callable[[], object]] = [
            kafka.try_read,
            lambda: kafka.append([records.heartbeat(group, "", [])]),
            kafka.try_trim,
        ]
        for attempt in tries:
            try:
                attempt()
            except MqtwinError as error:
                found.append(Finding(Level.FAILED, "rights", str(error)))
    return found or [Finding(Level.OK, "rights", "it may describe, read, write and trim the topic")]


def check_certificates(
    settings: Settings, group: str, served: Mapping[str, datetime]
) -> Iterator[Finding]:
    """`served` has the expiry of the certificate that each site presented."""
    expiries = {f"the certificate of site {name}": expiry for name, expiry in served.items()}
    for tls in (settings.kafka.tls, *(site.tls for site in settings.groups[group].sites.values())):
        for path in filter(None, (tls.ca_file, tls.cert_file) if tls else ()):
            try:
                expiries[path] = certificates.expiry_of(Path(path))
            except MqtwinError as error:
                yield Finding(Level.FAILED, "certificates", str(error))
    now = datetime.now(UTC)
    due = {name: end for name, end in expiries.items() if end < now + certificates.NOTICE}
    for name, end in due.items():
        level, verb = (Level.FAILED, "expired") if end < now else (Level.WARNING, "expires")
        text = f"{name} {verb} on {end:%Y-%m-%d}; renew it, as `mqtwin plugin` does for its own"
        yield Finding(level, "certificates", text)
    if expiries and not due:
        yield Finding(Level.OK, "certificates", f"valid until {min(expiries.values()):%Y-%m-%d}")
