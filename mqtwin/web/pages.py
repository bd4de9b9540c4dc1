"""The addresses of `mqtwin serve`. None changes anything, and none shows a body or a property."""

import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from http import HTTPStatus
from urllib.parse import urlsplit

from flask import Flask, Response, abort, jsonify, render_template, request
from flask.typing import ResponseReturnValue

from mqtwin.connectors.delta.event_table import EventTable
from mqtwin.monitor.gaps import Gap
from mqtwin.monitor.status_report import Health
from mqtwin.queries.trace import trace
from mqtwin.schemas.durations import describe_seconds, describe_time
from mqtwin.schemas.errors import MqtwinError
from mqtwin.schemas.records import now_ms
from mqtwin.schemas.settings import Settings, is_loopback
from mqtwin.web.readings import Readings

_SHOWN_DESTINATIONS = 200
_GROUPS_AT_ONCE = 16
_SEARCHES_AT_ONCE = 2
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'self'; img-src data:; form-action 'self'; "
        "frame-ancestors 'none'"
    ),
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


def pages_app(settings: Settings, groups: Sequence[str], readings: Readings) -> Flask:
    app = Flask(__name__)
    app.jinja_env.filters.update(duration=describe_seconds, gap=_describe_gap)
    app.jinja_env.globals.update(now=lambda: describe_time(now_ms()), objective=settings.objective)
    searching = threading.BoundedSemaphore(_SEARCHES_AT_ONCE)

    @app.url_value_preprocessor
    def refuse_other_groups(_: str | None, values: dict[str, str] | None) -> None:
        if values and values.get("group", groups[0]) not in groups:
            abort(HTTPStatus.NOT_FOUND, "There is no such group.")

    @app.after_request
    def add_headers(response: Response) -> Response:
        response.headers.update(_HEADERS)
        return response

    @app.get("/")
    def fleet() -> str:
        with ThreadPoolExecutor(_GROUPS_AT_ONCE) as pool:
            found = dict(zip(groups, pool.map(readings.status, groups), strict=True))
        worst_first = sorted(found.items(), key=lambda each: -each[1].health.rank)
        return render_template("fleet.html", groups=worst_first)

    @app.get("/groups/<group>")
    def pipeline(group: str) -> str:
        with ThreadPoolExecutor(1) as pool:
            counting = pool.submit(readings.depths, group)
            report, depths = readings.status(group), counting.result()
        deepest: dict[str, int] = {}
        for counts in filter(None, depths.values()):
            deepest |= {name: max(count, deepest.get(name, 0)) for name, count in counts.items()}
        destinations = sorted(deepest, key=lambda name: (-deepest[name], name))
        return render_template(
            "group.html",
            group=group,
            report=report,
            depths=depths,
            destinations=destinations[:_SHOWN_DESTINATIONS],
            unshown=len(destinations[_SHOWN_DESTINATIONS:]),
        )

    @app.get("/groups/<group>/search")
    def search(group: str) -> ResponseReturnValue:
        wanted, steps, trouble = request.args.get("id", "").strip(), [], None
        # A search scans the history, and must leave threads for the load balancer's checks.
        if not searching.acquire(blocking=False):
            abort(HTTPStatus.SERVICE_UNAVAILABLE, "Other searches are under way. Try again.")
        try:
            if wanted:
                steps = trace(settings, EventTable(settings, group).existing(), wanted)
        except MqtwinError as error:
            trouble = str(error)
        finally:
            searching.release()
        return render_template("search.html", group=group, id=wanted, steps=steps, trouble=trouble)

    return app


def add_health(app: Flask, settings: Settings, readings: Readings) -> None:
    @app.get("/health")
    def health() -> Response:
        return jsonify(running=True)

    @app.get("/health/<group>")
    def health_of_group(group: str) -> ResponseReturnValue:
        report = readings.status(group)
        answer = jsonify(verdict=report.verdict, primary=report.primary)
        return answer, _code(report.health == Health.HEALTHY)

    @app.get("/health/<group>/<site>")
    def health_of_site(group: str, site: str) -> ResponseReturnValue:
        if site not in settings.groups[group].sites:
            abort(HTTPStatus.NOT_FOUND, "There is no such site.")
        serving = readings.serving_site(group)
        return jsonify(primary=serving), _code(serving == site)


def keep_pages_local(app: Flask) -> None:
    """The host's name is checked too, or a web page elsewhere could read them by DNS rebinding."""

    @app.before_request
    def refuse_other_machines() -> None:
        host = urlsplit(f"//{request.host}").hostname or ""
        is_local = is_loopback(host) and is_loopback(request.remote_addr or "")
        if not (is_local or (request.endpoint or "").startswith("health")):
            abort(HTTPStatus.FORBIDDEN, "Only /health is open to other machines, unless --public.")


def _code(is_fine: bool) -> HTTPStatus:
    return HTTPStatus.OK if is_fine else HTTPStatus.SERVICE_UNAVAILABLE


def _describe_gap(gap: Gap | None) -> str:
    return (gap or Gap()).describe()
