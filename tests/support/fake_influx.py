"""Fakes of InfluxDB, for versions and failures that the real server cannot reproduce."""

import gzip
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.error import HTTPError
from urllib.parse import parse_qsl, urlencode, urlsplit
from urllib.request import urlopen


class Request(NamedTuple):
    path: str
    query: dict
    headers: dict
    lines: list


class FakeInflux:
    """`respond(request)` returns None to store the lines, or (status, text), or (status, text, headers).

    Status 0 closes the connection without a response. `requests` holds the writes only.
    """

    def __init__(self, respond=lambda request: None):
        self.respond, self.requests, self.lines = respond, [], set()
        fake = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body, url = self.rfile.read(int(self.headers["Content-Length"] or 0)), urlsplit(self.path)
                body = gzip.decompress(body) if self.headers["Content-Encoding"] == "gzip" else body
                lines = [line for line in body.decode().split("\n") if line]
                request = Request(url.path, dict(parse_qsl(url.query)), dict(self.headers), lines)
                if url.path.endswith("/write"):
                    fake.requests.append(request)
                    status, text, *headers = fake.respond(request) or (204, "")
                else:
                    status, text, *headers = fake.respond_to_read(request)
                if status == 204:
                    fake.lines.update(lines)
                if status:
                    self.send_response(status)
                    for name, value in dict(*headers, **{"Content-Length": len(text.encode())}).items():
                        self.send_header(name, value)
                    self.end_headers()
                    self.wfile.write(text.encode())

            def do_GET(self):
                self.do_POST()

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def respond_to_read(self, _request):
        """Respond to /ping and /query like a proxy that forwards only writes."""
        return 404, "404 page not found"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()


class FakeInfluxVersion(FakeInflux):
    """The documented differences of `version` ("2", "3" or "cloud"), in front of a real InfluxDB 1.6.

    - 2: /api/v2/write requires `org` and refuses a Basic login. A partial write is a 422.
    - 3 and cloud: one bad line rejects the whole request, there is no DELETE, and a condition on a tag that
      the measurement lacks is false.
    - cloud: an expired line gives no count, and /write creates another bucket.
    """

    def __init__(self, version, backend=None):
        super().__init__(self._respond_to_write)
        self.version, self.backend, self.queries, self.created_buckets = version, backend, [], []
        self.retention_start = 0  # cloud rejects earlier timestamps
        self.conflict_prefix = None  # lines that start with it have a type conflict
        self.max_query_hours = None  # stands in for the file limit of 3 Core, with one file per hour
        self.can_read = self.can_delete = True

    def _respond_to_write(self, request):
        is_v2_path, query = request.path == "/api/v2/write", request.query
        if self.version == "2" and is_v2_path:
            if request.headers.get("Authorization", "").startswith("Basic"):
                return 401, '{"code":"unauthorized","message":"unauthorized access"}'
            if "org" not in query:
                return 400, '{"code":"invalid","message":"Please provide either orgID or org"}'
        if self.version == "cloud" and not is_v2_path:
            self.created_buckets.append(f"{query['db']}/autogen")
            return None
        if (bucket := query.get("bucket") or query["db"]) != "air":
            return 404, json.dumps({"code": "not found", "message": f'bucket "{bucket}" not found'})
        if any(int(line.rsplit(" ", 1)[1]) < self.retention_start for line in request.lines):
            return 400, '{"code":"invalid","message":"data in table is outside of the retention period"}'
        if self.conflict_prefix and any(line.startswith(self.conflict_prefix) for line in request.lines):
            return 400, "invalid column type for column 'mean', expected iox::column_type::field::integer"
        if not self.backend:
            return None
        status, text = self._forward("write", {"precision": "s"}, "\n".join(request.lines))
        return 422 if self.version == "2" and "partial write" in text else status, text

    def respond_to_read(self, request):
        if request.path == "/ping":
            build = {"2": "OSS", "3": "Core", "cloud": "Cloud"}[self.version]
            version = "3.12.4" if self.version == "3" else "v2.10.3"
            return 204, "", {"X-Influxdb-Build": build, "X-Influxdb-Version": version}
        self.queries.append(statement := request.query["q"])
        if not self.can_read or (statement.startswith("DELETE") and not self.can_delete):
            return 403, '{"code":"forbidden","message":"insufficient permissions"}'
        if self.version != "2" and statement.startswith("DELETE"):
            return 405, "This feature is not implemented: DELETE"
        if self.version != "2" and re.search(r'"?site"? =', statement):
            measurement = re.search(r'FROM "?(\w+)', statement)[1]
            if {"tagKey": "site"} not in self.backend.query(f"SHOW TAG KEYS FROM {measurement}"):
                return 200, '{"results":[{"statement_id":0}]}'
        if self.max_query_hours and (match := re.match(r"SELECT .*?( FROM .*?) (GROUP|LIMIT)", statement)):
            hours = {row["time"] for row in self.backend.query(f"SELECT *{match[1]}")}
            if len(hours) > self.max_query_hours:
                return 500, f"Query would scan {len(hours)} Parquet files, exceeding the file limit."
        return self._forward("query", request.query, "")

    def _forward(self, path, query, body):
        url = f"{self.backend.url}/{path}?{urlencode({'db': 'air'} | query)}"
        try:
            response = urlopen(url, body.encode(), timeout=60)
        except HTTPError as error:
            response = error
        with response:
            return response.status, response.read().decode()
