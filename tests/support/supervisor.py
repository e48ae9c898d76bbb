"""A fake of Home Assistant's Supervisor on loopback, and the app in a subprocess.

It follows `supervisor/api/` of github.com/home-assistant/supervisor: `services.py` for the MQTT service,
`proxy.py` for the Core API, `middleware/security.py` and `ingress.py`. Ingress sessions are not modelled.
"""

import json
import os
import sys
from http.client import HTTPConnection, HTTPException
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlencode
from urllib.request import urlopen

import yaml

from tests.support.agents import AgentProcess
from tests.support.background_serving import BackgroundServing
from tests.support.servers import ROOT, find_free_port

APP_CONFIG = yaml.safe_load((ROOT / "config.yaml").read_text())
APP_TOKEN = "5upervisor-t0ken"
INGRESS_ADDRESS = "127.0.0.2"
INGRESS_PATH = "/api/hassio_ingress/Zm9yZWNhc3Q/"
PUBLIC_HOST = "home.example.org"  # the browser's Host header, which ingress passes on


class FakeSupervisor(BackgroundServing, ThreadingHTTPServer):
    """`core` has the `port` and administrator's `token` of Core. Set `broker` to provide the MQTT service."""

    def __init__(self, core):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url, self.core, self.app_port = f"http://127.0.0.1:{self.server_port}", core, find_free_port()
        self.broker, self.broker_login = None, {}

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), ConnectionError):  # a browser cancels requests
            super().handle_error(request, client_address)

    def fetch_page(self, path="", **query):
        """Return the body at `path` through ingress, or b"" if the status is not 200."""
        try:
            with urlopen(f"{self.url}{INGRESS_PATH}{path}?{urlencode(query)}", timeout=30) as response:
                return response.read()
        except OSError:
            return b""

    def fetch_json(self, path, **query):
        return json.loads(self.fetch_page(path, **query) or "{}")


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self._reply(*self._route_request())

    do_POST = do_GET  # noqa: N815

    def log_message(self, *_):
        pass

    def _route_request(self):
        server, is_app = self.server, self.headers["Authorization"] == f"Bearer {APP_TOKEN}"
        if self.path.startswith(INGRESS_PATH) and APP_CONFIG["ingress"]:
            headers = dict(self.headers) | {"Host": PUBLIC_HOST, "X-Ingress-Path": INGRESS_PATH.rstrip("/")}
            connection = HTTPConnection("127.0.0.1", server.app_port, 30, (INGRESS_ADDRESS, 0))
            return self._forward_request(connection, "/" + self.path.removeprefix(INGRESS_PATH), headers)
        if self.path == "/panel":  # the frontend shows an app in a frame of its own origin
            frame = f'<iframe src="{INGRESS_PATH}" style="width:100%;height:98vh;border:0"></iframe>'
            page = f'<!doctype html><link rel="icon" href="data:,"><body style="margin:0">{frame}'
            return 200, page.encode(), {"Content-Type": "text/html"}
        if self.path.startswith("/core/api/"):
            if not (is_app and APP_CONFIG["homeassistant_api"]):
                return 401, b"401: Unauthorized"
            if not server.core.token:
                return 502, b"502: Bad Gateway"
            headers = {"Authorization": f"Bearer {server.core.token}", "Content-Type": "application/json"}
            connection = HTTPConnection("127.0.0.1", server.core.port, 30)
            return self._forward_request(connection, self.path.removeprefix("/core"), headers)
        if self.path != "/services/mqtt" or not is_app or APP_CONFIG["services"] != ["mqtt:want"]:
            return 403, b"403: Forbidden"
        if not server.broker:
            return 400, b'{"result": "error", "message": "Service not enabled"}'
        service = {"host": "127.0.0.1", "port": server.broker.port, "ssl": False, "protocol": "3.1.1"}
        data = service | server.broker_login | {"addon": "core_mosquitto"}
        return 200, json.dumps({"result": "ok", "data": data}).encode()

    def _forward_request(self, connection, path, headers):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        try:
            connection.request(self.command, path, body or None, headers)
            response = connection.getresponse()
            kept = {name: value for name, value in response.getheaders() if name != "Content-Length"}
            # Both proxies drop the charset.
            return response.status, response.read(), kept | {"Content-Type": response.msg.get_content_type()}
        except OSError, HTTPException:
            return 502, b"502: Bad Gateway"
        finally:
            connection.close()

    def _reply(self, status, body, headers=None):
        self.send_response_only(status)
        for name, value in {**(headers or {}), "Content-Length": len(body)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)


def write_options(data_directory, **options):
    """Write options.json as the Supervisor does: the defaults of config.yaml, and only keys of its schema."""
    assert options.keys() <= APP_CONFIG["schema"].keys()
    data_directory.mkdir(exist_ok=True)
    (data_directory / "options.json").write_text(json.dumps(APP_CONFIG["options"] | options))


class AppProcess(AgentProcess):
    """The app, with `directory` as /data. Entering it does not wait for the agent."""

    def __init__(self, directory, supervisor):
        super().__init__(directory, environment=os.environ | {"SUPERVISOR_TOKEN": APP_TOKEN})
        write_options(directory)
        self.state = directory / "hazecast"
        self.command = [
            *(sys.executable, "-m", "hazecast_edge", "home-assistant-app"),
            *("--supervisor-url", supervisor.url, "--ingress-address", INGRESS_ADDRESS),
            *("--listen", f"127.0.0.1:{supervisor.app_port}", "--data-directory", str(directory)),
            *("--interval-seconds", "1"),
        ]

    def __enter__(self):
        return self.start(wait=False)
