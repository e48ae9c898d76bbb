"""Freeze the current stored formats: `python -m tests.formats.make NUMBER`. Never redo a released one."""

import json
import os
import sys
import tempfile
from pathlib import Path
from unittest import mock

from hazecast_edge.data.hourly_csv import write_hourly_csv
from hazecast_edge.data.outlook import encode_outlook
from hazecast_edge.data.times import DAY
from hazecast_edge.sinks.csv_export import write_outlooks
from hazecast_trainer.demo.simulation import simulate_site
from tests.support.agents import connect_mqtt
from tests.support.commands import hazecast, hazecast_edge
from tests.support.servers import InfluxDB, Mosquitto
from tests.support.traffic import START, Traffic, create_agent

TRAFFIC = Traffic(2, 14, 2)
STORED_HOURS = 12  # in the frozen state; the test publishes the remaining hours


def write_formats(output_directory, work_directory):
    site = simulate_site(days=61, sensor_count=2, start=START - 61 * DAY)
    model = output_directory / "model.onnx"
    write_hourly_csv(work_directory / "history.csv", [site.table.select_quantities(["pm25", "wind_speed"])])
    write_outlooks(work_directory / "outlooks.csv", site.outlooks)
    hazecast(
        "train",
        work_directory / "history.csv",
        "--outlook",
        work_directory / "outlooks.csv",
        "--trials",
        1,
        "--out",
        model,
    )
    hazecast("keygen", "--out", work_directory)
    (output_directory / "signing.pub").write_text((work_directory / "signing.pub").read_text())

    with Mosquitto(work_directory / "mosquitto") as broker, InfluxDB(work_directory / "influxdb") as influxdb:
        options = ("--name", "roof", "--trust", output_directory / "signing.pub")
        with create_agent(work_directory, broker.url, influxdb.url, *options) as agent:
            hazecast(
                "publish",
                model,
                "--broker",
                broker.url,
                "--key",
                work_directory / "signing.key",
                "--now",
                "--wait",
            )
            with connect_mqtt(broker.url) as client:
                client.publish("hazecast/outlook", encode_outlook(site.outlooks[-1]))
                client.publish("hazecast/readings/s0", "{")
            TRAFFIC.publish(broker.url, TRAFFIC.get_closing_messages(0, STORED_HOURS))
            agent.wait_for_status(closed_hour=TRAFFIC.format_hour(STORED_HOURS - 1), outbox_pending=0)
            hazecast_edge("backup", "--state", agent.state, "--out", output_directory / "backup.zip")
            status = agent.get_status()
    status_keys = (
        "name",
        "model_sha256",
        "closed_hour",
        "readings_accepted",
        "readings_rejected",
        "outlook_issued",
    )
    (output_directory / "status.json").write_text(
        json.dumps({name: status[name] for name in status_keys}, indent=2) + "\n"
    )
    for table in ("hours", "forecasts"):
        hazecast_edge("export", table, "--state", agent.state, "--out", output_directory / f"{table}.csv.gz")


if __name__ == "__main__":
    directory = Path(__file__).parent / sys.argv[1]
    directory.mkdir()
    with tempfile.TemporaryDirectory() as temporary, mock.patch.dict(os.environ, XDG_STATE_HOME=temporary):
        write_formats(directory, Path(temporary))
