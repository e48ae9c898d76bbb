"""A real agent in a subprocess, and MQTT helpers that act as its sensors."""

import json
import signal
import subprocess
import sys

from hazecast_edge.common.errors import UserError
from hazecast_edge.config.connections import BrokerConfig
from hazecast_edge.data.times import format_time
from hazecast_edge.net.mqtt_client import BlockingMqttClient
from hazecast_edge.storage import state
from hazecast_edge.storage.status import describe_state
from tests.support.servers import wait_until


class AgentProcess:
    """`hazecast-edge run` in a subprocess. Entering it waits for the subscription; later `options` win."""

    def __init__(self, directory, *options, environment=None, python=sys.executable):
        directory.mkdir(parents=True, exist_ok=True)
        self.state, self.process, self.environment = directory / "state", None, environment
        self._log_path = directory / "agent.log"
        defaults = ["--state", self.state, "--http", "off"]
        self.command = [str(part) for part in (python, "-m", "hazecast_edge", "run", *defaults, *options)]

    def start(self, wait=True):
        with self._log_path.open("a") as log:
            previous_count = self.read_log().count("Listening to")
            self.process = subprocess.Popen(self.command, stdout=log, stderr=log, env=self.environment)
        if wait:
            self.wait_until(
                lambda: self.read_log().count("Listening to") > previous_count, "the agent to subscribe"
            )
        return self

    def stop(self):
        self.process.send_signal(signal.SIGTERM)
        assert self.process.wait(30) == 0, self.read_log()

    def kill(self):
        self.process.kill()
        self.process.wait()

    def read_log(self):
        return self._log_path.read_text()

    def get_status(self):
        """Return what `status --json` prints, or {} until the state exists."""
        try:
            with state.open_reader(self.state) as database:
                return describe_state(database)
        except UserError:
            return {}

    def wait_until(self, predicate, description="the agent", timeout_seconds=90):
        def check_process_and_predicate():
            assert self.process.poll() is None, self.read_log()
            return predicate()

        try:
            return wait_until(check_process_and_predicate, description, timeout_seconds)
        except AssertionError as error:
            raise AssertionError(
                f"{error}\n{self.read_log()[-3000:]}\n{str(self.get_status())[:1500]}"
            ) from None

    def wait_for_log(self, phrase):
        self.wait_until(lambda: phrase in self.read_log(), f"{phrase!r} in the log")

    def wait_for_status(self, **expected):
        """Wait until the status contains every item of `expected`."""
        self.wait_until(lambda: expected.items() <= self.get_status().items(), str(expected))

    def __enter__(self):
        try:
            return self.start()
        except AssertionError:
            self.kill()
            raise

    def __exit__(self, exception_type, *_):
        self.kill()
        assert exception_type or "Traceback" not in self.read_log(), self.read_log()


def connect_mqtt(url):
    return BlockingMqttClient(BrokerConfig(url))


def send_reading(client, sensor, time, prefix="hazecast", **values):
    """Publish a reading in the native format. `time` is in epoch seconds, or None to omit it."""
    timestamp = {} if time is None else {"time": format_time(time)}
    client.publish(f"{prefix}/readings/{sensor}", json.dumps(timestamp | values))


def receive_message(client, predicate=bool, timeout_seconds=60):
    """Return the first JSON message on `client`'s subscriptions that satisfies `predicate`."""
    for message in client.iter_messages(timeout_seconds):
        if message.payload and predicate(content := json.loads(message.payload)):
            return content
    raise AssertionError(f"No matching message arrived within {timeout_seconds} s.")
