"""The base class of fake HTTP APIs on loopback."""

import gzip
import json
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

from tests.support.background_serving import BackgroundServing


class FakeHttpApi(BackgroundServing, ThreadingHTTPServer):
    """A response is (status, body) or (status, body, headers). A body that is not bytes is sent as JSON."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.get_time = time.time
        self.queries = []  # each request's parameters, with its `path` and `headers`
        self.override_response = lambda query: None  # may return a response

    def make_response(self, query):
        raise NotImplementedError


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        parts = urlsplit(self.path)
        query = dict(parse_qsl(parts.query), path=parts.path, headers=self.headers)
        self.server.queries.append(query)
        status, body, headers = (
            *(self.server.override_response(query) or self.server.make_response(query)),
            {},
        )[:3]
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        if body and "gzip" in self.headers.get("Accept-Encoding", ""):
            body, headers = gzip.compress(body), headers | {"Content-Encoding": "gzip"}
        self.send_response_only(status)
        for name, value in {"Date": self.date_time_string(self.server.get_time()), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)
