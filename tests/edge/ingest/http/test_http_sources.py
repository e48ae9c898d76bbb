import base64
import json
import threading
from contextlib import contextmanager, suppress
from http.client import HTTPConnection

import pytest

from hazecast_edge.common.errors import BadMessageError, UserError
from hazecast_edge.ingest.decoders.records import MAX_BYTES
from hazecast_edge.ingest.http.workers import run_http_sources
from hazecast_edge.net.http_server import HttpRequestHandler, HttpServer
from tests.support.payloads import load_payload_cases
from tests.support.screening import parse_config
from tests.support.servers import find_free_port, is_listening, wait_until

TOKEN = "k3v9x2m7q1"
BEARER = {"Authorization": f"Bearer {TOKEN}"}
AIRROHR = load_payload_cases()["airrohr/p1_is_pm10_and_pressure_is_in_pascals"]["payload"]


class FakeDelivery(list):
    """Stands in for the agent, and records each reading's (device, PM2.5)."""

    commit_succeeds = True
    rejection = None

    def __call__(self, source, payload, decode, durable=False):
        assert TOKEN not in source
        with suppress(BadMessageError):
            self.extend((reading.device, reading.values["pm25"]) for reading in decode(source, payload))
        if self.rejection:
            raise BadMessageError(self.rejection)
        return self.commit_succeeds


def make_receiver_config(port):
    source = f'[[sources]]\nlisten = "127.0.0.1:{port}"\n'
    return parse_config(f'{source}preset = "airrohr"\n{source}preset = "airgradient"\ndevices = ["aa01"]')


@pytest.fixture
def post_message(monkeypatch):
    monkeypatch.setenv("HAZECAST_RECEIVER_TOKEN", TOKEN)
    port = find_free_port()

    def send_post(path, body, headers=None):
        connection = HTTPConnection("127.0.0.1", port, timeout=30)
        connection.request("POST", path, body, headers or {})
        with connection.getresponse() as response:
            return response.status

    send_post.delivery = FakeDelivery()
    with run_http_sources(make_receiver_config(port), send_post.delivery):
        yield send_post
    assert not is_listening(port)


def test_token_is_accepted_as_a_basic_password(post_message):
    basic = base64.b64encode(f"anyone:{TOKEN}".encode()).decode()
    assert post_message("/airrohr", AIRROHR, {"Authorization": f"Basic {basic}"}) == 200
    assert post_message.delivery == [("1029384", 27.63)]


def test_token_is_accepted_in_the_path(post_message):
    assert post_message(f"/{TOKEN}/sensors/airgradient:aa01/measures", '{"pm02": 4}') == 200
    assert post_message.delivery == [("aa01", 4)]


@pytest.mark.parametrize(
    ("path", "body", "headers", "status"),
    [
        ("/airrohr", AIRROHR, {}, 401),
        ("/airrohr", AIRROHR, {"Authorization": "Bearer k3v9x2m7q"}, 401),
        ("/airrohr", AIRROHR, {"Authorization": "Basic é"}, 401),
        ("/elsewhere", AIRROHR, BEARER, 404),
        ("/airrohr", "{", BEARER, 400),
        ("/airrohr", None, BEARER | {"Content-Length": "-1"}, 411),
        ("/airrohr", None, BEARER | {"Content-Length": str(MAX_BYTES + 1)}, 413),
        ("/sensors/airgradient:bb02/measures", '{"pm02": 4}', BEARER, 422),
    ],
)
def test_invalid_request_gets_its_status(post_message, path, body, headers, status):
    assert post_message(path, body, headers) == status
    assert not post_message.delivery


def test_rejected_reading_returns_422(post_message):
    post_message.delivery.rejection = "pm25 is 2500, outside 0 to 2000"
    assert post_message("/airrohr", AIRROHR, BEARER) == 422
    assert post_message("/airrohr", "{", BEARER) == 400


def test_failed_commit_returns_503(post_message):
    post_message.delivery.commit_succeeds = False
    assert post_message("/airrohr", AIRROHR, BEARER) == 503


@pytest.mark.parametrize("token", ["", "short"])
def test_receiver_requires_a_token(monkeypatch, token):
    monkeypatch.setenv("HAZECAST_RECEIVER_TOKEN", token)
    with (
        pytest.raises(UserError, match="needs a token"),
        run_http_sources(make_receiver_config(find_free_port()), FakeDelivery()),
    ):
        pass


def test_no_thread_starts_without_http_sources():
    initial_threads = set(threading.enumerate())
    with run_http_sources(parse_config(""), FakeDelivery()):
        assert set(threading.enumerate()) <= initial_threads


@contextmanager
def serve_responses(*responses):
    """Serve each (status, body, headers) in order, repeating the last. Yield the URL and the requests."""
    requests = []

    class ScriptedHandler(HttpRequestHandler):
        def do_GET(self):  # noqa: N802
            requests.append((self.path, self.headers["Authorization"]))
            self.send_reply(*responses[min(len(requests), len(responses)) - 1])

    server = HttpServer(("127.0.0.1", 0), ScriptedHandler)
    server.start()
    try:
        yield f"http://127.0.0.1:{server.server_address[1]}", requests
    finally:
        server.stop()


def test_poller_retries_without_following_redirects_or_sending_the_receiver_token(monkeypatch, caplog):
    monkeypatch.setenv("HAZECAST_RECEIVER_TOKEN", TOKEN)
    delivery, body = FakeDelivery(), json.dumps({"Geo": "PurpleAir-1", "pm2_5_atm": 5}).encode()
    with (
        serve_responses((302, b"", {"Location": "/other"}), (200, body, {})) as (url, requests),
        run_http_sources(
            parse_config(f'[[sources]]\npreset = "purpleair"\nurl = "{url}"\nevery_seconds = 1'), delivery
        ),
    ):
        wait_until(lambda: delivery)
    assert delivery[0] == ("PurpleAir-1", 5)
    assert set(requests) == {("/json", None)}
    assert caplog.text.count("Cannot poll") == 1
