"""Sets the Prometheus gauges that describe a site, from the state that the site reported."""

from collections.abc import Mapping, Sequence

from prometheus_client import Gauge

from mqtwin.runtime import metrics
from mqtwin.schemas.control import Role, SiteState

_SAFETY = metrics.SERVING, metrics.PRIMARY_EPOCH, metrics.LEASE_SECONDS, metrics.OUTBOX_FILL
_CAPTURE = (
    metrics.STALLED,
    metrics.SLOWED,
    metrics.EXPOSURE_EVENTS,
    metrics.EXPOSURE_SECONDS,
    metrics.OUTBOX_BYTES,
)


def show_safety(group: str, site: str, state: SiteState | None) -> None:
    """Both capture and replay export these gauges, so that an alert works while one job is down.

    `state` is None if the site does not answer, which removes the gauges.
    """
    values: dict[Gauge, float | None] = {}
    sources: dict[str, bool] = {}
    if state is not None:
        values = {metrics.SERVING: state.serving, metrics.PRIMARY_EPOCH: 0}
    if state is not None and state.role == Role.PRIMARY:
        values[metrics.PRIMARY_EPOCH] = state.position.epoch
        values[metrics.LEASE_SECONDS] = state.lease_ms / 1000
        values[metrics.OUTBOX_FILL] = state.vitals.outbox_fill
        sources = state.lease_sources
    _show_all(_SAFETY, values, group, site)
    for source in ("log", "promises"):
        _show(metrics.LEASE_SOURCE_UP, sources.get(source), group, site, source)


def show_capture(group: str, site: str, state: SiteState | None) -> None:
    show_safety(group, site, state)
    for role in Role:
        _show(metrics.ROLE, None if state is None else state.role == role, group, site, role)
    values: dict[Gauge, float | None] = {}
    if state is not None:
        values[metrics.STALLED] = state.vitals.stalled
        values[metrics.SLOWED] = state.vitals.paced or state.vitals.blocking
    if state is not None and state.role == Role.PRIMARY:
        values[metrics.EXPOSURE_EVENTS] = state.position.sequence - state.confirmed
        values[metrics.EXPOSURE_SECONDS] = state.vitals.outbox_seconds
        values[metrics.OUTBOX_BYTES] = state.vitals.outbox_bytes
    _show_all(_CAPTURE, values, group, site)


def _show_all(gauges: Sequence[Gauge], values: Mapping[Gauge, float | None], *labels: str) -> None:
    for gauge in gauges:
        _show(gauge, values.get(gauge), *labels)


def _show(gauge: Gauge, value: float | None, *labels: str) -> None:
    if value is None:
        gauge.remove(*labels)
    else:
        gauge.labels(*labels).set(value)
