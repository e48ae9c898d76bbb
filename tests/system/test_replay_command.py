import json
from datetime import datetime

import numpy as np
import pytest

from hazecast_edge.config.connections import BrokerConfig
from hazecast_edge.data.hourly_csv import write_hourly_csv
from hazecast_edge.net.mqtt_client import BlockingMqttClient
from hazecast_trainer.demo.simulation import simulate_site
from tests.support.agents import AgentProcess
from tests.support.commands import hazecast
from tests.support.servers import Mosquitto, find_free_port


def test_every_reading_arrives_in_time_order(mosquitto, tmp_path):
    table = simulate_site(days=8, sensor_count=3).table
    reading_count = write_hourly_csv(tmp_path / "h.csv", [table])
    with BlockingMqttClient(BrokerConfig(mosquitto.url)) as listener:
        listener.subscribe("town/readings/+")
        output = hazecast("replay", tmp_path / "h.csv", "--broker", mosquitto.url, "--prefix", "town")
        messages = list(listener.iter_messages(20, idle_timeout=0.5))
    assert f"Published {reading_count} readings" in output
    assert len(messages) == reading_count
    readings = [json.loads(message.payload) for message in messages]
    times = [int(datetime.fromisoformat(reading["time"]).timestamp()) for reading in readings]
    assert times == sorted(times)
    for message, reading, time in zip(messages, readings, times, strict=True):
        sensor = table.sensors.index(message.topic.rpartition("/")[2])
        assert np.float32(reading["pm25"]) == table.get_column("pm25")[sensor, table.get_hour_index(time)]


@pytest.mark.long
def test_no_reading_is_lost_with_the_default_broker_queue_limit(tmp_path):
    reading_count = write_hourly_csv(tmp_path / "h.csv", [simulate_site(days=170, sensor_count=1).table])
    with (
        Mosquitto(tmp_path / "mosquitto", "allow_anonymous true\nmax_queued_messages 1000") as broker,
        AgentProcess(tmp_path, "--broker", broker.url) as agent,
    ):
        hazecast("replay", tmp_path / "h.csv", "--broker", broker.url)
        agent.wait_for_status(readings_accepted=reading_count)


def test_an_unreachable_broker_is_reported(tmp_path):
    write_hourly_csv(tmp_path / "h.csv", [simulate_site(days=2).table])
    url = f"mqtt://127.0.0.1:{find_free_port()}"
    assert "Cannot reach the broker" in hazecast("replay", tmp_path / "h.csv", "--broker", url, status=1)
