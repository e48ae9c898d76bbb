"""The bytes that a small site writes to disk and to the network. The real agent runs on a simulated clock."""

import json
import tempfile
import threading
import time
from pathlib import Path

from benchmarks.device.harness import START, CountingInflux, generate_readings, print_table
from hazecast_edge.agent.loop import Agent
from hazecast_edge.agent.supervisor import SERVICES
from hazecast_edge.config.loader import load_config
from hazecast_edge.data.times import HOUR, MINUTE, format_time
from hazecast_edge.inference.model_file import load_model
from hazecast_edge.storage import state
from tests.support.agents import connect_mqtt
from tests.support.clocks import FakeClock
from tests.support.servers import Mosquitto, wait_until

SENSORS, HOURS = 10, 4
FEW_LEADS = [1, 3, 6, 12, 24, 48, 72, 96]
METERED = {
    "provisional": False,
    "influx__gzip": True,
    "influx__leads": FEW_LEADS,
    "answers__leads": FEW_LEADS,
}


def benchmark_wear():
    """Measure ten sensors with a reading a minute, spread over the minute: four hours, scaled to a day."""
    rows = [
        (name, *(f"{count * 24 / HOURS / 1e6:.2f}" for count in _measure_bytes(settings)))
        for name, settings in (("Defaults", {}), ("Set for a metered link", METERED))
    ]
    print_table(("MB a day", "To disk", "To MQTT", "To InfluxDB"), rows)


def _measure_bytes(settings):
    # Use the working directory, since the kernel does not count writes to an in-memory /tmp.
    with (
        tempfile.TemporaryDirectory(dir=".") as directory,
        Mosquitto(Path(directory).resolve()) as broker,
        CountingInflux() as sink,
    ):
        settings |= {"broker__url": broker.url, "influx__url": sink.url, "influx__bucket": "air"}
        config = load_config(state=Path(directory), web__listen="off", **settings)
        clock = FakeClock(START)
        agents = []

        def run_agent():
            with state.open_writer(config.state) as database:
                agents.append(Agent(config, database, load_model("starter"), clock))
                agents[0].run(SERVICES)

        (thread := threading.Thread(target=run_agent)).start()
        wait_until(lambda: agents and agents[0].online)
        with connect_mqtt(broker.url) as sensors, connect_mqtt(broker.url) as listener:
            listener.subscribe("#")
            _publish_readings(sensors, clock, range(START, START + HOUR + MINUTE, MINUTE))  # warm-up
            _receive_messages(listener, START)
            disk, influx = _read_bytes_written(), sink.bytes
            _publish_readings(
                sensors, clock, range(START + HOUR + MINUTE, START + (HOURS + 1) * HOUR + MINUTE, MINUTE)
            )
            agent_messages = _receive_messages(listener, START + HOURS * HOUR)
            disk, influx = _read_bytes_written() - disk, sink.bytes - influx
        agents[0].stop()
        thread.join()
    return disk, sum(len(message.topic) + len(message.payload) + 6 for message in agent_messages), influx


def _receive_messages(listener, last_origin):
    """Return the agent's messages, until it is silent after every sensor's forecast from `last_origin`."""
    messages, sensors, expected = [], set(), {"origin": format_time(last_origin), "provisional": False}
    for message in listener.iter_messages(60):
        messages.append(message)
        if "/forecasts/" in message.topic and expected.items() <= json.loads(message.payload or "{}").items():
            sensors.add(message.topic)
            if len(sensors) == SENSORS:
                break
    assert len(sensors) == SENSORS, f"only {len(sensors)} forecasts from {expected['origin']}"
    messages += listener.iter_messages(30, idle_timeout=1)
    return [message for message in messages if "/readings/" not in message.topic]


def _publish_readings(client, clock, minutes):
    for topic, payload in generate_readings(SENSORS, minutes):
        clock.advance(MINUTE / SENSORS)
        client.publish(topic, payload)
        client.flush()
        time.sleep(0.004)


def _read_bytes_written():
    return int(Path("/proc/self/io").read_text().partition("\nwrite_bytes:")[2].split()[0])
