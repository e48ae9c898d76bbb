"""A real agent that receives signed configurations, and reloads its local file."""

import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.client import HTTPConnection

import msgspec
import pytest

from hazecast_edge.cli._remote_check import check_remote_config
from hazecast_edge.config.connections import BrokerConfig
from hazecast_edge.config.loader import load_config
from hazecast_edge.net.mqtt_client import connect_to_broker
from hazecast_edge.storage.state import open_writer
from hazecast_edge.updates.remote_config import load_effective_config
from tests.support.agents import connect_mqtt, receive_message
from tests.support.commands import hazecast_edge
from tests.support.crashing_agent import CONFIG_STEPS
from tests.support.devices import Device, send_hours
from tests.support.releases import TOPICS, Operator, make_manifest, make_signer
from tests.support.servers import Mosquitto, find_free_port
from tests.system.test_update_kills import run_until_killed

MAX_READINGS = 6000
TOKEN = "only-for-this-test"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    directory = tmp_path_factory.mktemp("remote")
    with Mosquitto(directory / "broker") as broker:
        operator = Operator(directory / "keys", broker.url)
        with Device(directory, broker.url, operator.public, settings="threshold = 10\n") as device:
            send_hours(broker.url, range(3))
            operator.publish_unchecked_config("threshold = 20")
            wait_for_config_verdict(device, "accepted", "threshold = 20")
            yield operator, device


def wait_for_config_verdict(device, outcome, reason):
    with connect_mqtt(device.url) as client:
        client.subscribe(TOPICS.format_status_topic(device.name))

        def has_verdict(report):
            verdict = report["config"]["verdict"]
            return verdict and verdict["outcome"] == outcome and reason in verdict["reason"]

        return receive_message(client, has_verdict)["config"]


@contextmanager
def stream_at_qos_0(url, topic):
    """Publish 100 readings a second, which a broker never queues, and yield the list of their numbers."""
    sent, stop_event, client = [], threading.Event(), connect_to_broker(BrokerConfig(url))

    def publish_readings():
        while not stop_event.wait(0.01) and len(sent) < MAX_READINGS:
            client.publish(topic, f'{{"time": {1_735_700_400 + len(sent)}, "pm25": 12}}')
            sent.append(len(sent))

    publisher = threading.Thread(target=publish_readings)
    publisher.start()
    try:
        yield sent
    finally:
        stop_event.set()
        publisher.join()
        client.disconnect()


REFUSALS = {
    "no signature": lambda _: {"encode": msgspec.json.encode},
    "an unknown key": lambda _: {"encode": make_signer(9).sign},
    "an old one": lambda _: {"sequence": 999},
    "another site": lambda _: {"site": "elsewhere"},
    "another audience": lambda _: {"audience": "shed"},
    "carries no signature": lambda operator: {
        "encode": lambda _: operator.signer.sign(make_manifest(b"m", 10**6))
    },
    "threshold: Expected": lambda _: {"text": "threshold = -5"},
    "not valid TOML": lambda _: {"text": "threshold ="},
    "updates, which is not a remote key": lambda _: {"text": "threshold = 30\nupdates.trust = []"},
    "hours": lambda _: {"text": 'timezone = "Asia/Kolkata"'},
    "pm99": lambda _: {"text": '[[sources]]\ntopic = "a/{device}"\nfields.pm99 = "x"'},
}


@pytest.mark.parametrize("reason", REFUSALS)
def test_a_bad_configuration_is_refused_with_the_old_one_in_force(site, reason):
    operator, device = site
    in_force = device.get_status()["remote_config"]["sha256"]
    operator.publish_unchecked_config(**{"text": "threshold = 30"} | REFUSALS[reason](operator))
    assert wait_for_config_verdict(device, "refused", reason)["sha256"] == in_force
    assert device.get_status()["remote_config"]["sha256"] == in_force


def test_remote_and_local_changes_apply_without_losing_a_reading(site):
    operator, device = site
    local_file = device.state.parent / "site.toml"
    local_text, initial_count = local_file.read_text(), 3
    with stream_at_qos_0(operator.url, TOPICS.format_readings_topic("fast")) as sent:
        operator.publish_unchecked_config("threshold = 33\n[sensors.garden]\ncalibration = { slope = 0.5 }")
        wait_for_config_verdict(device, "accepted", "threshold = 33")
        start_count = device.read_log().count("Listening to")
        local_file.write_text(local_text + '[answers]\nstandard = "eu-2024"\n')
        device.process.send_signal(signal.SIGHUP)
        device.wait_until(lambda: device.read_log().count("Listening to") > start_count)
    with connect_mqtt(operator.url) as client:
        client.subscribe(TOPICS.format_forecasts_topic("garden"))
        send_hours(operator.url, range(5, 8))
        forecast = receive_message(client, lambda message: message["origin"] >= "2025-01-01T05")
        assert (forecast["threshold"], "eu-2024" in str(forecast)) == (33, True)
    device.wait_for_status(readings_accepted=initial_count + len(sent) + 3)
    assert "threshold = 33, sensors (1)" in hazecast_edge("status", "--state", device.state)
    config, results = check_remote_config(load_config(local_file, state=device.state))
    assert (config.threshold, results[1][1].strip()) == (33, "threshold = 33")


def test_the_receiver_answers_every_request_during_rebuilds(operator, tmp_path):
    port, statuses = find_free_port(), []
    (tmp_path / "token").write_text(TOKEN)
    settings = f'[[sources]]\nlisten = "127.0.0.1:{port}"\ntoken_file = "token"\n'

    def post_reading():
        connection = HTTPConnection("127.0.0.1", port, timeout=30)
        connection.request(
            "POST", f"/{TOKEN}/readings/porch", f'{{"time": {1_735_700_400 + len(statuses)}, "pm25": 9}}'
        )
        statuses.append(connection.getresponse().status)
        connection.close()

    with (
        Device(tmp_path, operator.url, operator.public, settings=settings) as device,
        ThreadPoolExecutor() as pool,
    ):
        for threshold in (21, 22):
            operator.publish_unchecked_config(f"threshold = {threshold}")
            verdict = pool.submit(wait_for_config_verdict, device, "accepted", f"= {threshold}")
            while not verdict.done():
                post_reading()
            verdict.result()
        assert set(statuses) == {200}
        assert device.read_log().count("Receiving readings over HTTP") == 1
        device.wait_for_status(readings_accepted=len(statuses))


def test_an_invalid_local_edit_leaves_the_agent_running_with_an_alarm(site):
    _, device = site
    local_file = device.state.parent / "site.toml"
    local_text = local_file.read_text()
    with socket.create_server(("127.0.0.1", 0)) as occupied:
        listener = f'[[sources]]\nlisten = "127.0.0.1:{occupied.getsockname()[1]}"\ntoken_file = "token"\n'
        local_file.with_name("token").write_text(TOKEN)
        for text, expected in (("[mistyped]\n", "mistyped"), (listener, str(occupied.getsockname()[1]))):
            local_file.write_text(local_text + text)
            device.process.send_signal(signal.SIGHUP)
            device.wait_until(
                lambda expected=expected: expected in device.get_status()["alarms"].get("reload", "")
            )
    local_file.write_text(local_text)
    device.process.send_signal(signal.SIGHUP)
    device.wait_until(lambda: "reload" not in device.get_status()["alarms"])


@pytest.mark.parametrize(
    "steps",
    [
        pytest.param(list(CONFIG_STEPS), marks=pytest.mark.long, id="every step"),
        pytest.param(["config recorded", "config rescreened"], id="key steps"),
    ],
)
def test_a_kill_leaves_the_old_configuration_or_the_new_one_whole(operator, tmp_path, steps):
    device = Device(tmp_path, operator.url, operator.public)
    local_config = load_config(state=device.state, updates__trust=(operator.public,))
    for number, step in enumerate(steps, 1):
        operator.publish_unchecked_config(f'threshold = {number}\nsensors.garden.group = "{number}"')
        run_until_killed(step, device)
        with open_writer(device.state) as state:
            config = load_effective_config(local_config, state.values)
        expected = number - (list(CONFIG_STEPS).index(step) < list(CONFIG_STEPS).index("config committed"))
        groups = [sensor.group for sensor in config.sensors.values()]
        assert (config.threshold, groups) == ((expected, [str(expected)]) if expected else (None, [])), step
        with device:
            wait_for_config_verdict(device, "accepted", f"threshold = {number},")
