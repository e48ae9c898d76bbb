"""A page with one message, which is served at the page's address until the agent can start."""

from html import escape
from ipaddress import IPv4Address

from hazecast_edge.net.http_server import HttpRequestHandler, HttpServer

_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="color-scheme" content="light dark">
<meta http-equiv="refresh" content="5">
<title>Hazecast</title>
<body style="font: 1rem/1.5 system-ui, sans-serif; max-width: 40rem; margin: 2rem auto; padding: 0 1rem">
<h1>Hazecast</h1>
<p style="white-space: pre-line; overflow-wrap: anywhere">{message}</p>
"""


class PlaceholderServer(HttpServer):
    message = "Starting."

    def __init__(self, address: tuple[str, int], proxy: IPv4Address | None) -> None:
        super().__init__(address, _PlaceholderHandler, proxy)


class _PlaceholderHandler(HttpRequestHandler):
    server: PlaceholderServer

    def do_GET(self) -> None:  # noqa: N802
        # Some proxies replace the body of a 503, so only the API requests of an open page get one.
        status = 200 if self.path.partition("?")[0] == "/" else 503
        body = _PAGE.format(message=escape(self.server.message)).encode()
        self.send_reply(
            status, body, {"Content-Type": "text/html; charset=utf-8", "Cache-Control": "no-store"}
        )
