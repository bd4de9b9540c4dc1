"""Keeps a primary's terms up to date: its lease, the members that it asks, and its safeguards.

A job's settings file may be stale, so capture by itself only adds protection: a standby becomes a
member, an epoch with no members gets its lease, and a safeguard gets stronger. Only a command
takes protection away.
"""

import contextlib
from collections.abc import Iterable
from dataclasses import replace

from mqtwin.connectors.activemq.site_client import SiteClient
from mqtwin.connectors.kafka.kafka_log import KafkaLog
from mqtwin.jobs.shipping.shipment import Shipment
from mqtwin.runtime.logs import log
from mqtwin.schemas.control import Role, SiteState
from mqtwin.schemas.errors import MqtwinError, RefusedError
from mqtwin.schemas.settings import Settings
from mqtwin.schemas.terms import Terms, strongest


class Membership:
    """The changes that capture makes to one site's terms. It outlives capture's connections."""

    def __init__(self, settings: Settings, group: str) -> None:
        self._wanted = settings.groups[group]
        self._has_offered_rules = False
        self._offered: set[tuple[str, int, str]] = set()

    def update_terms(self, site: SiteClient, state: SiteState) -> SiteState:
        """Takes a site's full state, and returns the state afterwards. Only a primary changes."""
        if state.role != Role.PRIMARY:
            return state
        with contextlib.suppress(RefusedError):  # a command came first; the next call sees that
            if self._offer_addresses(site, state) | self._add_protection(site, state):
                return site.state()
        return state

    def _offer_addresses(self, site: SiteClient, state: SiteState) -> bool:
        """Give the primary, once, the address of each peer that it lacks or cannot reach."""
        names = [
            name
            for name in self._wanted.sites
            if name != site.name
            and (name not in state.peers or state.peers[name].trouble)
            and (state.run, state.position.epoch, name) not in self._offered
        ]
        if not names:
            return False
        self._offered = {each for each in self._offered if each[0] == state.run}
        self._offered |= {(state.run, state.position.epoch, name) for name in names}
        log.debug("giving site %s the addresses of %s", site.name, ", ".join(names))
        site.introduce(state.position.epoch, names)
        return True

    def _add_protection(self, site: SiteClient, state: SiteState) -> bool:
        standbys = [
            name
            for name, peer in state.peers.items()
            if peer.role == Role.STANDBY
            and name in self._wanted.sites
            and name not in (state.needed_promises or ())  # it may be on its way out
        ]
        terms = state.terms.joined_by(standbys, self._wanted.lease_ms)
        if not self._has_offered_rules:  # once, or it would undo a later `mqtwin reconfigure`
            terms = replace(terms, rules=strongest(state.rules, self._wanted.rules))
            if terms.rules != self._wanted.rules:
                log.warning(
                    "site %s keeps safeguards that these settings lack or weaken; if that change "
                    "is meant, run `mqtwin reconfigure`",
                    site.name,
                )
        if is_new := terms != state.terms:
            log.debug("site %s gets stronger terms, with members %s", site.name, terms.members)
            site.change_terms(state, terms)
        self._has_offered_rules = True
        return is_new


def change_terms(settings: Settings, site: SiteClient, state: SiteState, terms: Terms) -> None:
    """Change a primary's terms, and write them to the log without waiting for its capture."""
    site.introduce(state.position.epoch, terms.members or ())
    changed = site.change_terms(state, terms)
    try:
        with KafkaLog(settings, site.group, timeout_seconds=5) as kafka:
            Shipment(site, kafka, changed).announce()
    except MqtwinError as error:
        log.warning("%s. Capture writes the new terms to the log when it can", error)


def add_members(settings: Settings, group: str, primary: str, names: Iterable[str]) -> None:
    with SiteClient(settings, group, primary) as site:
        state = site.state()
        terms = state.terms.joined_by(names, settings.groups[group].lease_ms)
        if terms != state.terms:
            change_terms(settings, site, state, terms)
