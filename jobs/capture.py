"""Capture: move each primary's frames to its group's Kafka topic.

Capture watches the role of every site. While a site has an outbox whose epoch is not sealed, a
`Shipment` moves that epoch's frames.
"""

import time
from functools import partial

from mqtwin.connectors.activemq.site_client import SiteClient
from mqtwin.connectors.kafka.kafka_log import KafkaLog
from mqtwin.jobs.shipping.membership import Membership
from mqtwin.jobs.shipping.pacing import pacing
from mqtwin.jobs.shipping.shipment import Shipment
from mqtwin.runtime.lifecycle import Run, run_script, serve_sites
from mqtwin.runtime.logs import log
from mqtwin.runtime.site_metrics import show_capture
from mqtwin.schemas.control import SiteState
from mqtwin.schemas.errors import MqtwinError

_IDLE_SECONDS = 0.25
_READ_STATE_EVERY_SECONDS = 1.0


def _read_state(site: SiteClient, membership: Membership) -> SiteState:
    """Also updates the site's metrics and, on a primary, its terms."""
    try:
        state = site.state()
    except MqtwinError:
        show_capture(site.group, site.name, None)
        raise
    show_capture(site.group, site.name, state)
    return membership.update_terms(site, state)


def _capture_site(
    memberships: dict[tuple[str, str], Membership], run: Run, group: str, name: str
) -> None:
    membership = memberships.setdefault((group, name), Membership(run.settings, group))
    with (
        SiteClient(run.settings, group, name, job="capture") as site,
        KafkaLog(run.settings, group) as kafka,
    ):
        while not run.stopping.is_set():
            state = _read_state(site, membership)
            if state.has_outbox and not state.sealed:
                shipment = Shipment(site, kafka, state)
                log.info("capturing site %s from %s", name, shipment.confirmed)
                shipment.begin()
                if run.once:
                    shipment.drain()
                else:
                    _keep_shipping(run, site, shipment, membership)
            if run.once:
                return
            run.stopping.wait(_IDLE_SECONDS)


def _keep_shipping(run: Run, site: SiteClient, shipment: Shipment, membership: Membership) -> None:
    state_read_at = time.monotonic()
    while not (shipment.is_over or run.stopping.is_set()):
        rules = shipment.state.rules
        with pacing(run.settings, site.group, site.name, rules):
            while shipment.state.rules == rules and not (shipment.is_over or run.stopping.is_set()):
                if time.monotonic() - state_read_at > _READ_STATE_EVERY_SECONDS:
                    _read_state(site, membership)
                    state_read_at = time.monotonic()
                shipment.flow()


def capture(run: Run) -> None:
    serve_sites("capture", run, partial(_capture_site, {}))


if __name__ == "__main__":
    run_script(capture, __doc__)
