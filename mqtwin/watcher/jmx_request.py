"""Carries out a change of primary that was asked for through a standby's MBean."""

import contextlib
import threading
import uuid
from dataclasses import replace

from mqtwin.connectors.activemq.site_client import SiteClient
from mqtwin.monitor.survey import ANSWER_SECONDS
from mqtwin.operations.failover import carry_out, plan
from mqtwin.operations.failover_text import failover_lines
from mqtwin.protocol.change import Cause
from mqtwin.runtime.logs import log
from mqtwin.schemas.control import Kind, Watching
from mqtwin.schemas.control_requests import Progress
from mqtwin.schemas.errors import MqtwinError, RefusedError
from mqtwin.schemas.records import now_ms
from mqtwin.schemas.settings import Settings

_REPORT_EVERY_SECONDS = 0.25
_LAST_REPORT_TRIES = 3


def serve_request(settings: Settings, group: str, to: str, asked: Watching) -> None:
    """Does nothing if another watcher has taken the request."""
    decided_at_ms = now_ms() - round((asked.request_seconds or 0) * 1000)
    report = Progress(
        request_id=str(asked.request_id),
        watcher=uuid.uuid4().hex,
        text="running: reading the state of the group",
        ended=False,
    )
    has_ended = threading.Event()

    def on_step(step: str) -> None:
        nonlocal report
        report = replace(report, text=f"running: {step}")

    def keep_reporting() -> None:
        """Also when no step ends, so that the site knows that its watcher is alive."""
        while not has_ended.wait(_REPORT_EVERY_SECONDS):
            with contextlib.suppress(MqtwinError):
                site.report_progress(report)

    with SiteClient(settings, group, to, ANSWER_SECONDS) as site:
        try:
            site.report_progress(report)
        except RefusedError as taken:
            log.debug("%s", taken)
            return
        log.warning("group %s: a %s to site %s was asked for by JMX", group, asked.request_kind, to)
        reporter = threading.Thread(target=keep_reporting, daemon=True)
        reporter.start()
        try:
            is_planned = asked.request_kind == Kind.SWITCHOVER
            chosen = plan(
                settings,
                group,
                to,
                planned=is_planned,
                decided_at_ms=decided_at_ms,
                cause=Cause.JMX,
            )
            outcome = f"done: {' '.join(failover_lines(carry_out(settings, chosen, on_step)))}"
        except MqtwinError as error:
            outcome = f"{'refused' if isinstance(error, RefusedError) else 'failed'}: {error}"
        finally:
            has_ended.set()
            reporter.join()
        log.warning("group %s: %s", group, outcome)
        for _ in range(_LAST_REPORT_TRIES):
            with contextlib.suppress(MqtwinError):
                site.report_progress(replace(report, text=outcome, ended=True))
                return
