"""Every Prometheus metric of the jobs. A figure that is not known is absent, never zero."""

from prometheus_client import Counter, Gauge, Histogram, disable_created_metrics, start_http_server

from mqtwin.schemas.errors import SettingsError
from mqtwin.schemas.settings import split_address

disable_created_metrics()  # type: ignore[no-untyped-call]

_GROUP = ["group"]
_SITE = ["group", "site"]
_MAX_DESTINATIONS = 1000
OTHER_DESTINATIONS = "other"

ERRORS = Counter("mqtwin_errors", "Failures after which a worker began again", ["stage", "worker"])

ROLE = Gauge("mqtwin_site_role", "1 for the role that the site has", [*_SITE, "role"])
EXPOSURE_EVENTS = Gauge("mqtwin_exposure_events", "Events that Kafka has not confirmed", _SITE)
EXPOSURE_SECONDS = Gauge("mqtwin_exposure_seconds", "The age of the oldest of them", _SITE)
OUTBOX_BYTES = Gauge("mqtwin_outbox_bytes", "The size of the outbox in the site's store", _SITE)
STALLED = Gauge("mqtwin_synchronous_stalled", "1 from a timeout until Kafka has caught up", _SITE)
SLOWED = Gauge("mqtwin_producers_slowed", "1 under flow control, or a full outbox", _SITE)
CAPTURED_EVENTS = Counter("mqtwin_captured_events", "Events that Kafka has confirmed", _SITE)
CAPTURED_BYTES = Counter("mqtwin_captured_bytes", "Their frames, before compression", _SITE)

SERVING = Gauge("mqtwin_site_serving", "1 while the site takes clients", _SITE)
PRIMARY_EPOCH = Gauge("mqtwin_primary_epoch", "The epoch that the site leads, or else 0", _SITE)
LEASE_SECONDS = Gauge("mqtwin_lease_seconds", "The length of a primary's lease, or else 0", _SITE)
LEASE_SOURCE_UP = Gauge(
    "mqtwin_lease_source_up", "1 while that source can renew the lease", [*_SITE, "source"]
)
OUTBOX_FILL = Gauge("mqtwin_outbox_fill_ratio", "The outbox's size, as a share of its room", _SITE)

ARMED = Gauge("mqtwin_auto_failover_armed", "1 while this watcher could fail over", _GROUP)

HALTED = Gauge("mqtwin_halted", "1 while a hole, fork or break holds the group", _GROUP)
REJECTS = Gauge("mqtwin_rejected_records", "Records that could not be read", _GROUP)
BACKLOG = Gauge("mqtwin_compact_backlog_records", "Records in Kafka and not in Delta", _GROUP)
COMPACT_SECONDS = Gauge("mqtwin_compact_lag_seconds", "The age of the oldest of them", _GROUP)
BATCHES = Histogram(
    "mqtwin_batch_seconds",
    "The time of each micro-batch that had records of the group",
    _GROUP,
    buckets=(0.25, 0.5, 1, 2, 5, 10, 30, 120),
)

REPLAY_EVENTS = Gauge("mqtwin_replay_lag_events", "Events in Delta and not on the standby", _SITE)
REPLAY_SECONDS = Gauge("mqtwin_replay_lag_seconds", "The age of the oldest of them", _SITE)
STANDBY_SECONDS = Gauge(
    "mqtwin_standby_lag_seconds", "The age of the oldest event in Kafka and not on it", _SITE
)
_REPLAYED = Counter("mqtwin_replayed_events", "Events sent to a standby", [*_SITE, "destination"])

MAINTAINED = Gauge("mqtwin_maintained_timestamp_seconds", "When it last succeeded", _GROUP)
RESEED_DEADLINE = Gauge(
    "mqtwin_reseed_deadline_timestamp_seconds", "When trimming stops waiting for a site", _SITE
)
FILES = Gauge("mqtwin_table_files", "The group's files in the Delta table after it", _GROUP)
AUDIT_FAILURES = Gauge("mqtwin_audit_failures", "Expectations that the last audit failed", _GROUP)

_labelled_destinations: set[str] = set()


def count_replayed(group: str, site: str, destination: str, events: int) -> None:
    """To bound the number of series, destinations after the first 1,000 are labelled `other`."""
    if len(_labelled_destinations) < _MAX_DESTINATIONS:
        _labelled_destinations.add(destination)
    _REPLAYED.labels(
        group, site, destination if destination in _labelled_destinations else OTHER_DESTINATIONS
    ).inc(events)


def forget(group: str, site: str, *gauges: Gauge) -> None:
    for gauge in gauges:
        gauge.remove(group, site)


def serve(address: str) -> str:
    """Serve the metrics over HTTP, and return their URL. Port 0 means any free port."""
    try:
        is_any_port = address.endswith(":0")
        host, port = split_address(f"{address[:-1]}1" if is_any_port else address)
        server, _ = start_http_server(0 if is_any_port else port, host)
    except (ValueError, OSError) as wrong:
        raise SettingsError(
            f"--metrics {address}: {wrong}", next_step="give a free HOST:PORT of this machine"
        ) from wrong
    return f"http://{address.rpartition(':')[0]}:{server.server_port}/metrics"
