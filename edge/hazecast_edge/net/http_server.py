"""A threaded HTTP server that limits its connections and evicts slow clients.

A WSGI server such as waitress would be shorter, but it times out only idle connections: at its connection
limit, clients that trickle bytes block all others indefinitely.
"""

import logging
import socket
import sys
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from ipaddress import IPv4Address
from socketserver import ThreadingTCPServer
from typing import Any

log = logging.getLogger(__name__)

MAX_CLIENTS = 32
REQUEST_TIMEOUT = 30  # seconds for a request and its response

# Seconds after which a client is evicted if others are waiting for a connection slot.
_HEADER_TIMEOUT = 0.25
_BODY_TIMEOUT = 3


class HttpRequestHandler(BaseHTTPRequestHandler):
    """Handles one request per connection. Subclasses define `do_GET` and similar methods."""

    server: HttpServer
    server_version, sys_version = "hazecast", ""
    timeout = REQUEST_TIMEOUT

    def parse_request(self) -> bool:
        is_valid = super().parse_request()
        self.server.set_deadline(self.request, _BODY_TIMEOUT)
        return is_valid

    def send_reply(self, status: int, body: bytes, headers: Mapping[str, str]) -> None:
        self.send_response(status)
        for name, value in {"Content-Length": str(len(body)), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        """Discard the access log, so that unauthenticated clients cannot fill the agent's log."""


class HttpServer(ThreadingTCPServer):
    """Binds on construction, or raises OSError. Serves in background threads from `start` until `stop`.

    With `allowed_client`, it closes every connection from another IP address.
    """

    allow_reuse_address = daemon_threads = True
    request_queue_size = 512

    def __init__(
        self,
        address: tuple[str, int],
        handler: Callable[..., HttpRequestHandler],
        allowed_client: IPv4Address | None = None,
    ) -> None:
        self.address_family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET
        super().__init__(address, handler)
        self._allowed_client, self._condition = allowed_client, threading.Condition()
        self._deadlines: dict[socket.socket, float] = {}  # in monotonic seconds

    def start(self) -> None:
        threading.Thread(target=self.serve_forever, name="http", daemon=True).start()

    def stop(self) -> None:
        with suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)  # wakes the accept loop, on systems that support it
        self.shutdown()
        self.server_close()

    def set_deadline(self, client: socket.socket, seconds: float) -> None:
        """Protect `client` from eviction for the next `seconds`."""
        with self._condition:
            self._deadlines[client] = time.monotonic() + seconds

    def verify_request(self, request: Any, client_address: Any) -> bool:
        client = client_address[0].removeprefix("::ffff:")  # an IPv6 socket maps IPv4 addresses
        return self._allowed_client is None or client == str(self._allowed_client)

    def process_request(self, request: Any, client_address: Any) -> None:
        with self._condition:
            while len(self._deadlines) >= MAX_CLIENTS:
                self._evict_clients(cutoff=time.monotonic())
                self._condition.wait(0.05)
            self.set_deadline(request, _HEADER_TIMEOUT)
        super().process_request(request, client_address)

    def service_actions(self) -> None:
        with self._condition:
            self._evict_clients(cutoff=time.monotonic() - REQUEST_TIMEOUT)

    def shutdown_request(self, request: Any) -> None:
        with self._condition:
            self._deadlines.pop(request, None)
            self._condition.notify()
        super().shutdown_request(request)

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), OSError):  # an OSError only means that the client disconnected
            log.exception("An HTTP request failed.")

    def _evict_clients(self, cutoff: float) -> None:
        for client, deadline in self._deadlines.items():
            if deadline < cutoff:
                with suppress(OSError):
                    client.shutdown(socket.SHUT_RDWR)
