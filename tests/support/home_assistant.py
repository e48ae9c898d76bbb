"""A real Home Assistant Core on loopback, for tests marked `long`.

It pins its dependencies, so it needs a separate virtual environment:

    python3.14 -m venv ENV
    uv pip install -p ENV/bin/python homeassistant==2026.11.0 paho-mqtt==2.1.0 SQLAlchemy==2.0.54 \\
        fnv-hash-fast==2.0.3 psutil-home-assistant==0.0.1 aiohasupervisor==0.8.1
    export HAZECAST_HOME_ASSISTANT_PYTHON=ENV/bin/python
"""

import json
import os
from pathlib import Path
from urllib.request import Request, urlopen

import pytest
from websockets.sync.client import connect

from hazecast_edge.data.times import format_time
from tests.support.servers import Mosquitto, Server, skip_or_fail, wait_until


class HomeAssistant(Server):
    """Connected to `broker`. `token` is an administrator's and `user_token` is not; both last 30 minutes."""

    token = user_token = None  # until it has started

    def __init__(self, directory, broker):
        super().__init__(directory)
        self.url, self.broker = f"http://127.0.0.1:{self.port}", broker
        python = os.environ.get("HAZECAST_HOME_ASSISTANT_PYTHON") or skip_or_fail(
            "set HAZECAST_HOME_ASSISTANT_PYTHON, as tests/support/home_assistant.py describes"
        )
        boot_script = Path(__file__).with_name("home_assistant_boot.py")
        self.command = [python, "-P", boot_script, directory, str(self.port), str(broker.port)]

    def start(self):
        ready_file = self.directory / "ready"
        ready_file.unlink(missing_ok=True)
        try:
            super().start()
            wait_until(lambda: ready_file.exists() or self.process.poll() is not None, "Home Assistant", 180)
            assert ready_file.exists(), (self.directory / "log").read_text()
        except BaseException:
            self.stop(kill=True)
            raise
        self.token, self.user_token = (
            (self.directory / name).read_text() for name in ("token", "user-token")
        )
        return self

    def call_api(self, path, body=None):
        """Return the JSON response to a GET of /api/`path`, or to a POST of `body`."""
        data = None if body is None else json.dumps(body).encode()
        request = Request(f"{self.url}/api/{path}", data, {"Authorization": f"Bearer {self.token}"})
        with urlopen(request, timeout=60) as response:
            return json.load(response)

    def call_websocket(self, command, **arguments):
        """Return the result of a WebSocket `command`."""
        with connect(f"ws://127.0.0.1:{self.port}/api/websocket", proxy=None) as socket:
            for message in (
                {"type": "auth", "access_token": self.token},
                {"id": 1, "type": command} | arguments,
            ):
                socket.recv(60)
                socket.send(json.dumps(message))
            response = json.loads(socket.recv(60))
        assert response["success"], response
        return response["result"]

    def import_statistics(self, entity_id, unit, unit_class, means):
        """Store `means`, keyed by epoch hour, and wait until the recorder serves them."""
        metadata = {"statistic_id": entity_id, "source": "recorder", "name": None, "mean_type": 1}
        metadata |= {"has_sum": False, "unit_class": unit_class, "unit_of_measurement": unit}
        rows = [{"start": format_time(hour), "mean": mean} for hour, mean in means.items()]
        self.call_websocket("recorder/import_statistics", metadata=metadata, stats=rows)
        query = {"start_time": format_time(max(means)), "statistic_ids": [entity_id], "period": "hour"}
        wait_until(lambda: self.call_websocket("recorder/statistics_during_period", **query), "the recorder")

    def get_states(self):
        return {state["entity_id"]: state for state in self.call_api("states")}


@pytest.fixture(scope="module")
def home_assistant(tmp_path_factory):
    directory = tmp_path_factory.mktemp("home-assistant")
    with Mosquitto(directory / "mosquitto") as broker, HomeAssistant(directory / "core", broker) as server:
        yield server
