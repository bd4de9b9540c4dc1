"""Runs the pages on waitress, until the process is told to stop."""

import signal
from collections.abc import Sequence

from flask import Flask
from waitress.server import create_server

from mqtwin.runtime.logs import log
from mqtwin.schemas.errors import SettingsError
from mqtwin.schemas.settings import Settings
from mqtwin.web.pages import add_health, keep_pages_local, pages_app
from mqtwin.web.readings import Readings

_THREADS = 32


def make_app(settings: Settings, groups: Sequence[str], *, is_public: bool) -> Flask:
    readings = Readings(settings)
    app = pages_app(settings, groups, readings)
    add_health(app, settings, readings)
    if not is_public:
        keep_pages_local(app)
    return app


def serve(
    settings: Settings, groups: Sequence[str], host: str, port: int, *, is_public: bool
) -> None:
    app = make_app(settings, groups, is_public=is_public)
    try:
        server = create_server(
            app, host=host, port=port, threads=_THREADS, max_request_body_size=1024, ident="mqtwin"
        )
    except (OSError, ValueError) as failure:
        raise SettingsError(
            f"cannot listen on {host}:{port} ({failure})", next_step="choose another --listen"
        ) from failure
    log.info("the pages are at http://%s:%d/", f"[{host}]" if ":" in host else host, port)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # waitress stops in order at that
    server.run()
