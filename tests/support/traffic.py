"""Seeded readings for the fault tests, and assertions that a fault did not change the output."""

import json
import tempfile
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

import numpy as np

from hazecast_edge.data.times import HOUR, MINUTE, format_time
from tests.support.agents import AgentProcess, connect_mqtt
from tests.support.servers import InfluxDB, Mosquitto

START = 1_740_960_000  # 2025-03-03, UTC


@dataclass(frozen=True)
class Traffic:
    """Each sensor reports `per_hour` times in each of `hours`, and once more to close the last hour."""

    sensors: int = 3
    hours: int = 12
    per_hour: int = 12
    start: int = START
    seed: int = 0
    prefix: str = "hazecast"

    @property
    def names(self):
        return [f"s{index}" for index in range(self.sensors)]

    @property
    def message_count(self):
        return self.values.size

    @cached_property
    def values(self):
        """PM2.5, with shape [step, sensor]."""
        hour = np.arange(self.hours * self.per_hour + 1)[:, None] / self.per_hour
        noise = np.random.default_rng(self.seed).normal(0, 0.08, (len(hour), self.sensors))
        return np.round(
            (20 + self.seed) * np.exp(0.3 * np.sin(hour / 3.82) + 0.5 * np.sin(hour / 17) + noise), 1
        )

    def make_message(self, index):
        step, sensor = divmod(index, self.sensors)
        time = format_time(self.start + step * (60 // self.per_hour) * MINUTE)
        return f"{self.prefix}/readings/s{sensor}", json.dumps(
            {"time": time, "pm25": self.values[step, sensor]}
        )

    def publish(self, url, indices=None):
        """Publish the messages at `indices`, or all, and wait for the broker's acknowledgements."""
        with connect_mqtt(url) as client:
            for index in range(self.message_count) if indices is None else indices:
                client.publish(*self.make_message(index))

    def get_closing_messages(self, first, end):
        """Return the indices of the messages that close the hours in range(`first`, `end`)."""
        return range(
            first and (first * self.per_hour + 1) * self.sensors, (end * self.per_hour + 1) * self.sensors
        )

    def format_hour(self, index):
        return format_time(self.start + index * HOUR)


def create_agent(directory, broker, influx, *options, leads=(1, 24, 96)):
    """Return an unstarted agent that writes to `influx`. Few `leads` keep InfluxDB's load low."""
    config = directory / "site.toml"
    agent = AgentProcess(directory, "--config", config, "--broker", broker, "--influx", influx, *options)
    config.write_text(f'timezone = "UTC"\n[influx]\nbucket = "air"\nleads = {list(leads)}\n')
    agent.leads = leads
    return agent


def query_measurements(influxdb, where=""):
    def query_rows(name):
        measurements = influxdb.query(f"SELECT * FROM {name} {where}")
        return sorted(measurements, key=lambda row: (row["time"], row["sensor"], row.get("lead")))

    return {name: query_rows(name) for name in ("observation", "forecast", "decision")}


def assert_complete(agent, influxdb, traffic, where=""):
    """Wait for the last hour, assert every count, hourly mean and forecast, and return InfluxDB's rows."""
    agent.wait_for_status(closed_hour=traffic.format_hour(traffic.hours - 1), outbox_pending=0)
    status, measurements = agent.get_status(), query_measurements(influxdb, where)
    assert (status["readings_accepted"], status["readings_rejected"]) == (traffic.message_count, 0)
    assert (status["influx_refused"], status["outbox_dropped"]) == (0, 0)
    means = traffic.values[:-1].reshape(traffic.hours, traffic.per_hour, -1).mean(axis=1)
    observed = [row["pm25"] for row in measurements["observation"]]
    np.testing.assert_allclose(observed, means[:, np.argsort(traffic.names)].ravel(), rtol=1e-5)
    assert (len(measurements["decision"]), len(measurements["forecast"])) == (
        means.size,
        means.size * len(agent.leads),
    )
    return measurements


def assert_matches_reference(agent, influxdb, traffic):
    """Assert that the run is complete, and that InfluxDB holds exactly what a run without faults writes."""
    measurements = assert_complete(agent, influxdb, traffic)
    for name, expected in _record_reference_run(traffic, agent.leads).items():
        assert (
            next(
                (pair for pair in zip(measurements[name], expected, strict=True) if pair[0] != pair[1]), None
            )
            is None
        )


@cache
def _record_reference_run(traffic, leads):
    with (
        tempfile.TemporaryDirectory() as directory,
        Mosquitto(Path(directory, "mosquitto")) as broker,
        InfluxDB(Path(directory, "influxdb")) as influxdb,
        create_agent(Path(directory), broker.url, influxdb.url, leads=leads) as agent,
    ):
        traffic.publish(broker.url)
        return assert_complete(agent, influxdb, traffic)
