"""Capture: move each primary's frames to its group's Kafka topic.

It follows each site's role, and runs a shipment for each epoch that the site has frames of.
"""

import time

from mqtwin.connectors.broker import Site
from mqtwin.connectors.kafka import Log
from mqtwin.jobs import metrics
from mqtwin.jobs.lifecycle import Run, run_script, serve_sites
from mqtwin.jobs.logs import log
from mqtwin.jobs.pacing import pacing
from mqtwin.jobs.shipment import Shipment
from mqtwin.schemas.control import Role, SiteState
from mqtwin.schemas.errors import MqtwinError

_IDLE_SECONDS = 0.25
_MEASURE_SECONDS = 1.0


def _measure(site: Site) -> SiteState:
    labels = site.group, site.name
    gauges = metrics.EXPOSURE_EVENTS, metrics.EXPOSURE_SECONDS, metrics.OUTBOX_BYTES
    try:
        state = site.state()
    except MqtwinError:
        metrics.forget(*labels, *gauges, metrics.STALLED, metrics.SLOWED)
        for role in Role:
            metrics.ROLE.remove(*labels, role)
        raise
    for role in Role:
        metrics.ROLE.labels(*labels, role).set(role == state.role)
    vitals = state.vitals
    metrics.STALLED.labels(*labels).set(vitals.stalled)
    metrics.SLOWED.labels(*labels).set(vitals.paced or vitals.blocking)
    values = state.position.sequence - state.confirmed, vitals.outbox_seconds, vitals.outbox_bytes
    for gauge, value in zip(gauges, values, strict=True):
        if value is None or state.role != Role.PRIMARY:
            gauge.remove(*labels)
        else:
            gauge.labels(*labels).set(value)
    return state


def capture_site(run: Run, group: str, name: str) -> None:
    with Site(run.settings, group, name, job="capture") as site, Log(run.settings, group) as kafka:
        while not run.stopping.is_set():
            state = _measure(site)
            if state.role == Role.PRIMARY and state.rules != site.rules:
                state = site.follow_rules()
            if state.has_outbox and not state.sealed:
                shipment = Shipment(site, kafka, state)
                log.info("capturing site %s from %s", name, shipment.confirmed)
                shipment.begin()
                if run.once:
                    shipment.drain()
                else:
                    _keep_shipping(run, site, shipment)
            if run.once:
                return
            run.stopping.wait(_IDLE_SECONDS)


def _keep_shipping(run: Run, site: Site, shipment: Shipment) -> None:
    measured_at = time.monotonic()
    with pacing(run.settings, site.group, site.name):
        while not (shipment.is_over or run.stopping.is_set()):
            if time.monotonic() - measured_at > _MEASURE_SECONDS:
                _measure(site)
                measured_at = time.monotonic()
            shipment.flow()


def capture(run: Run) -> None:
    serve_sites("capture", run, capture_site)


if __name__ == "__main__":
    run_script(capture, __doc__)
