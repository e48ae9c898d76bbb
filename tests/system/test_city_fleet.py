"""Twelve stations on three gateways, one of them offline, run with one command for each task."""

import json
import os
import subprocess
import sys
import time
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from hazecast_edge.config.site import Config
from hazecast_edge.data.hourly_csv import write_hourly_csv
from hazecast_edge.data.times import DAY, HOUR
from hazecast_edge.updates.manifest import compute_sha256
from hazecast_trainer.demo.simulation import simulate_site
from hazecast_trainer.readers import read_history
from tests.support.agents import connect_mqtt, send_reading
from tests.support.commands import hazecast, hazecast_edge
from tests.support.devices import FIRST_MODEL, Device, send_hours
from tests.support.servers import ROOT

SITES, CITY = ("north", "centre", "south"), ("--prefix", "city/#")
DAY_COUNT, LIVE_HOURS = 60, 10
FIRST_RELEASE_COMMIT = "e32242d"


def load_stations():
    """Return twelve stations' PM2.5, dated to end yesterday: Beijing's if available, or else simulated."""
    if directory := os.environ.get("HAZECAST_DATA"):
        table = read_history([str(Path(directory) / "bench/beijing.csv.gz")], Config()).raw
    else:
        table = simulate_site(days=DAY_COUNT, sensor_count=12).table
    table = table.slice_hours(table.end - DAY_COUNT * DAY, table.end).select_quantities(["pm25"])
    return replace(table, start=(int(time.time()) // DAY - DAY_COUNT - 1) * DAY, utc_offset=0)


class Gateway(Device):
    def __init__(self, directory, operator, influxdb, site, table):
        settings = f'prefix = "city/{site}"\n[influx]\nurl = "{influxdb.url}"\nbucket = "air"\nleads = [1]\n'
        super().__init__(directory / site, operator.url, operator.public, site, settings)
        self.table, self.sent_count, self._next_index = table, 0, table.length - LIVE_HOURS
        history = table.slice_hours(table.start, table.end - LIVE_HOURS * HOUR)
        write_hourly_csv(directory / site / "history.csv", [history])
        hazecast_edge("import", directory / site / "history.csv", "--state", self.state, "--timezone", "UTC")

    def send_hours(self, hour_count):
        with connect_mqtt(self.url) as client:
            for index in range(self._next_index, self._next_index + hour_count):
                for sensor, value in zip(
                    self.table.sensors, self.table.values[:, index, 0].tolist(), strict=True
                ):
                    if not np.isnan(value):
                        send_reading(
                            client, sensor, self.table.start + index * HOUR, f"city/{self.name}", pm25=value
                        )
                        self.sent_count += 1
        self._next_index += hour_count


@pytest.mark.long
@pytest.mark.timeout(1500)
def test_one_command_each_lists_configures_retrains_stages_rolls_out_and_back(operator, influxdb, tmp_path):
    table = load_stations()
    site_tables = [
        replace(table, sensors=table.sensors[row::3], values=table.values[row::3]) for row in range(3)
    ]
    north, _, south = gateways = [
        Gateway(tmp_path, operator, influxdb, *pair) for pair in zip(SITES, site_tables, strict=True)
    ]
    model_file, config_file = tmp_path / "city.onnx", tmp_path / "remote.toml"
    config_file.write_text("threshold = 75\n")

    def run_during_readings(*arguments):
        for gateway in gateways:
            gateway.send_hours(2)
        print(output := operator.run(*arguments, *CITY, "--wait"))
        return output

    def get_fleet(key):
        devices = json.loads(hazecast("fleet", "--broker", operator.url, *CITY, "--json"))
        return [next(device[key] for device in devices if device["name"] == name) for name in SITES]

    with ExitStack() as stack:
        for gateway in gateways:
            stack.enter_context(gateway).wait_for_status(influx=True, outbox_pending=0)
        south.stop()
        assert get_fleet("online") == [True, True, False]

        output = run_during_readings("publish-config", config_file)
        assert (output.count("accepted"), output.count("city/south/south: offline")) == (2, 1)

        history = f"influx+{influxdb.url}/air"
        options = ["--serving", north.model_file, "--trials", 1, "--jobs", 1, "--budget", 2, "--holdout", 10]
        run_during_readings("retrain", history, *options, "--out", model_file, "--to", "north")
        first_hash, new_hash = compute_sha256(FIRST_MODEL), compute_sha256(model_file.read_bytes())
        assert get_fleet("model_sha256") == [new_hash, first_hash, first_hash]
        run_during_readings("publish", model_file, "--to", "north,city/centre/centre")
        assert get_fleet("model_sha256") == [new_hash, new_hash, first_hash]
        assert run_during_readings("publish", model_file).count("for all devices of city/") == 3

        south.start()
        south.wait_until(lambda: south.is_serving(model_file.read_bytes()), timeout_seconds=300)
        assert run_during_readings("rollback").count("serving the configured model") == 3
        assert get_fleet("model_sha256") == [first_hash] * 3
        config_hash = compute_sha256(config_file.read_bytes())
        south.wait_until(lambda: [config["sha256"] for config in get_fleet("config")] == [config_hash] * 3)
        print(hazecast("fleet", "--broker", operator.url, *CITY))

        for gateway in gateways:
            gateway.wait_for_status(readings_accepted=gateway.sent_count, readings_rejected=0)
        stored = hazecast("inspect", history, *CITY)
        assert all(
            f"{sensor}@city/{each.name}" in stored for each in gateways for sensor in each.table.sensors
        )
        print("Readings sent and stored:", [gateway.sent_count for gateway in gateways])


@pytest.mark.long
def test_a_device_of_the_first_release_ignores_a_configuration(operator, tmp_path):
    archive = subprocess.run(["git", "archive", FIRST_RELEASE_COMMIT, "edge"], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip(f"this clone lacks the commit {FIRST_RELEASE_COMMIT}")
    subprocess.run(["tar", "-xC", tmp_path], input=archive.stdout, check=True)
    (config_file := tmp_path / "remote.toml").write_text("threshold = 75\n")
    # The wide source makes the broker deliver the configuration's topics too.
    device = Device(
        tmp_path / "roof", operator.url, operator.public, settings='[[sources]]\ntopic = "{device}/#"\n'
    )
    device.environment = os.environ | {"PYTHONPATH": str(tmp_path / "edge")}
    status_command = [sys.executable, "-m", "hazecast_edge", "status", "--json", "--state", device.state]
    with device:
        assert "too old" in operator.run("publish-config", config_file)
        operator.run("publish-config", config_file, "--to", "roof")
        send_hours(operator.url, range(3))

        def get_status_after_readings():
            status = json.loads(subprocess.check_output(status_command, env=device.environment))
            return status["readings_accepted"] == 3 and status

        status = device.wait_until(get_status_after_readings)
    assert (status["update"], status["readings_rejected"], "remote_config" in status) == (None, 0, False)
