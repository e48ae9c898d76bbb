"""Maps each request path to a static file or an API response."""

import re
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple
from urllib.parse import parse_qsl

from hazecast_edge.common.errors import UserError
from hazecast_edge.sinks.mqtt_messages import encode_json
from hazecast_edge.storage.state import open_reader
from hazecast_edge.web.api import SENSOR_ORDERS, build_sensor_list, build_status
from hazecast_edge.web.map_api import GEOJSON_CONTENT_TYPE, build_map
from hazecast_edge.web.metrics import METRICS_CONTENT_TYPE, render_metrics
from hazecast_edge.web.public_site import PublicSnapshot, build_public_status
from hazecast_edge.web.sensor_detail import build_sensor_detail, find_similar_names
from hazecast_edge.web.site_snapshot import LiveState, SiteSnapshot

TICK_TIMEOUT = 120  # seconds without a tick, after which the agent's loop counts as hung

_STATIC_DIRECTORY = Path(__file__).with_name("static")
_CONTENT_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_STATIC_FILES = {"/": _STATIC_DIRECTORY / "index.html"} | {
    f"/{file.relative_to(_STATIC_DIRECTORY).as_posix()}": file
    for file in _STATIC_DIRECTORY.rglob("*")
    if file.suffix in _CONTENT_TYPES
}


class Response(NamedTuple):
    status: int
    body: bytes
    content_type: str = "application/json"


class _Request(NamedTuple):
    site: SiteSnapshot
    live_state: LiveState
    name: str
    name_filter: str
    offset: int
    order: str


def build_error_response(status: int, message: str) -> Response:
    return Response(status, encode_json({"error": message}))


def serve_static_file(path: str) -> Response | None:
    """Return the packaged file at the URL `path`, or None if there is none."""
    if file := _STATIC_FILES.get(path):
        return Response(200, file.read_bytes(), f"{_CONTENT_TYPES[file.suffix]}; charset=utf-8")
    return None


def route_api_request(live_state: LiveState, path: str, query: str) -> Response:
    """Return the response for `path`, built from one snapshot of the state database."""
    parameters = dict(parse_qsl(query))
    offset, order = parameters.get("start", "0"), parameters.get("order", "name")
    if not re.fullmatch("[0-9]{1,9}", offset):
        return build_error_response(400, "`start` should be a whole number, such as 250.")
    if order not in SENSOR_ORDERS:
        return build_error_response(400, f"`order` should be one of {', '.join(SENSOR_ORDERS)}.")
    if not (handler := API_ROUTES.get(path.rstrip("/"))):
        return build_error_response(404, f"There are {', '.join(API_ROUTES)}.")
    is_public = live_state.config.web.public
    try:
        with open_reader(live_state.config.state) as state:
            site = (PublicSnapshot if is_public else SiteSnapshot)(state, live_state, time.time())
            name, name_filter = parameters.get("name", ""), parameters.get("find", "")
            return handler(_Request(site, live_state, name, name_filter, int(offset), order))
    except UserError as error:  # its message names the state directory
        return build_error_response(503, "The data is unavailable." if is_public else str(error))


def _serve_status(request: _Request) -> Response:
    build = build_public_status if request.site.config.web.public else build_status
    return Response(200, encode_json(build(request.site)))


def _serve_sensor_list(request: _Request) -> Response:
    body = build_sensor_list(request.site, request.name_filter, request.offset, request.order)
    return Response(200, encode_json(body))


def _serve_sensor(request: _Request) -> Response:
    if detail := build_sensor_detail(request.site, request.name):
        return Response(200, encode_json(detail))
    message, similar_names = (
        "No such sensor. Give ?name= one of /api/sensors.",
        find_similar_names(request.site, request.name),
    )
    return Response(404, encode_json({"error": message, "similar": similar_names}))


def _serve_map(request: _Request) -> Response:
    return Response(200, encode_json(build_map(request.site)), GEOJSON_CONTENT_TYPE)


def _serve_metrics(request: _Request) -> Response:
    return Response(
        200, render_metrics(request.site, request.name_filter, request.offset), METRICS_CONTENT_TYPE
    )


def _serve_health(request: _Request) -> Response:
    """Respond with 503 only if the agent cannot ingest or forecast; no other alarm means lost data."""
    alarms = request.site.state.values.alarms
    if time.monotonic() - request.live_state.last_tick_at > TICK_TIMEOUT:
        alarms["agent"] = f"The event loop has not run for {TICK_TIMEOUT} seconds."
    is_failing = any(subject.startswith(("agent", "broker", "model")) for subject in alarms)
    if request.site.config.web.public:
        alarms = {}
    status = "failing" if is_failing else "degraded" if alarms else "ok"
    return Response(503 if is_failing else 200, encode_json({"status": status, "alarms": alarms}))


API_ROUTES: dict[str, Callable[[_Request], Response]] = {
    "/api/status": _serve_status,
    "/api/sensors": _serve_sensor_list,
    "/api/sensor": _serve_sensor,
    "/api/map": _serve_map,
    "/healthz": _serve_health,
    "/metrics": _serve_metrics,
}
