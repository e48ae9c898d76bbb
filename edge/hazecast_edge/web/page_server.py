"""The HTTP server of the page. It shares the GIL with ingestion, so requests get a bounded share of time."""

import ipaddress
import threading
import time
from concurrent.futures import CancelledError, ThreadPoolExecutor
from functools import lru_cache
from typing import Any
from urllib.parse import urlsplit

from hazecast_edge.config.web import ANY_ORIGIN
from hazecast_edge.net.http_server import HttpRequestHandler, HttpServer
from hazecast_edge.web.routes import Response, build_error_response, route_api_request, serve_static_file
from hazecast_edge.web.site_snapshot import LiveState

TIME_SHARE = 0.1  # of wall time, so that the page's CPU time shrinks with ingestion's on a busy machine
_BURST_SECONDS = 10.0  # how long unused budget accumulates, and the longest delay that one response causes
_CONNECTION_COST_SECONDS = 0.003  # a constant, since measuring it would let a slow client delay all others
_RESPONSE_TIMEOUT_SECONDS = 3
_PRIVATE_SUFFIXES = (".local", ".localhost", ".home.arpa", ".internal", ".lan")  # not publicly registrable
_CONTENT_SECURITY_POLICY = "default-src 'self'; base-uri 'none'; form-action 'none'"


class PageServer(HttpServer):
    def __init__(self, address: tuple[str, int], live_state: LiveState) -> None:
        super().__init__(address, _PageRequestHandler, live_state.config.web.parse_proxy())
        self._live_state = live_state
        self._allowed_hosts = {address[0].lower(), *map(_parse_hostname, live_state.config.web.hosts)}
        self._stopping, self._throttled_until = threading.Event(), 0.0
        # One worker bounds memory use. Identical requests within one second share a response.
        self._worker = ThreadPoolExecutor(1, "page")
        self._submit_cached = lru_cache(4)(
            lambda path, query, _second: self._worker.submit(self._route_throttled, path, query)
        )

    @property
    def url(self) -> str:
        host, port = self.socket.getsockname()[:2]
        if ipaddress.ip_address(host).is_unspecified:
            host = "localhost"
        return f"http://[{host}]:{port}/" if ":" in host else f"http://{host}:{port}/"

    def stop(self) -> None:
        self._stopping.set()
        super().stop()
        self._worker.shutdown(wait=False, cancel_futures=True)

    def build_response(self, target: str, host: str) -> Response:
        """Return the response to a GET of `target`. `host` is the value of the Host header."""
        if not (self._live_state.config.web.proxy or self._is_allowed_host(host)):
            return build_error_response(
                403, "This server is not known by that name. Add the name to `hosts` under [web]."
            )
        path, _, query = target.partition("?")
        try:
            return serve_static_file(path) or self._submit_cached(path, query, int(time.monotonic())).result()
        except CancelledError:
            return build_error_response(503, "The agent is stopping.")

    def build_headers(self, origin: str) -> dict[str, str]:
        """Return the headers of every response. `origin` is the value of the Origin header."""
        settings, policy = self._live_state.config.web, _CONTENT_SECURITY_POLICY
        if tile_origin := settings.parse_tile_origin():
            policy += f"; img-src 'self' data: {tile_origin}"  # Leaflet cancels a tile with a data URL
        headers = {
            "Cache-Control": "no-cache",
            "Content-Security-Policy": policy,
            "X-Content-Type-Options": "nosniff",
        }
        if settings.cors_origins:
            headers["Vary"] = "Origin"
        if allowed_origins := {origin, ANY_ORIGIN}.intersection(settings.cors_origins):
            headers["Access-Control-Allow-Origin"] = min(allowed_origins)
        return headers

    def process_request(self, request: Any, client_address: Any) -> None:
        self._wait_for_budget(_CONNECTION_COST_SECONDS)
        super().process_request(request, client_address)

    def _route_throttled(self, path: str, query: str) -> Response:
        self._wait_for_budget(0)
        started_at = time.monotonic()
        response = route_api_request(self._live_state, path, query)
        self._throttled_until += min((time.monotonic() - started_at) / TIME_SHARE, _BURST_SECONDS)
        return response

    def _wait_for_budget(self, cost_seconds: float) -> None:
        now = time.monotonic()
        self._throttled_until = max(self._throttled_until, now - _BURST_SECONDS) + cost_seconds / TIME_SHARE
        self._stopping.wait(max(self._throttled_until - now, 0))

    def _is_allowed_host(self, host: str) -> bool:
        """Accept only IP addresses, private names and configured names, which prevents DNS rebinding."""
        try:
            name = _parse_hostname(host)
            if "." in name and not name.endswith(_PRIVATE_SUFFIXES) and name not in self._allowed_hosts:
                ipaddress.ip_address(name)
        except ValueError:
            return False
        return True


def _parse_hostname(host: str) -> str:
    """Return `host` without scheme, port and trailing dot."""
    return (urlsplit("//" + host.rpartition("//")[2]).hostname or "").rstrip(".")


class _PageRequestHandler(HttpRequestHandler):
    server: PageServer

    def do_GET(self) -> None:  # noqa: N802
        self.server.set_deadline(self.request, self.timeout)  # throttling must not count against the client
        response = self.server.build_response(self.path, self.headers.get("Host", ""))
        self.server.set_deadline(self.request, _RESPONSE_TIMEOUT_SECONDS)
        headers = self.server.build_headers(self.headers.get("Origin", ""))
        self.send_reply(response.status, response.body, headers | {"Content-Type": response.content_type})

    do_HEAD = do_GET  # noqa: N815

    def _reject_method(self) -> None:
        response = build_error_response(405, "This API only reads.")
        self.send_reply(
            response.status, response.body, {"Allow": "GET, HEAD", "Content-Type": response.content_type}
        )

    do_POST = do_PUT = do_PATCH = do_DELETE = _reject_method  # noqa: N815
