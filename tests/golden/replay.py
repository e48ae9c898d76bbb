"""Replay simulated readings through a real agent and broker, and record everything that the agent outputs.

It uses only public interfaces. InfluxDB is a fake that records lines, and the agent's wall clock is frozen
between steps. After an intended change of output, regenerate `expected/` and review the diff:

    .venv/bin/python -m tests.golden.replay
"""

import json
import os
import re
import subprocess
import sys
import tempfile
from collections import defaultdict
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from urllib.request import urlopen

import numpy as np
from paho.mqtt.client import CallbackAPIVersion, Client

from hazecast_edge import __version__
from tests.golden.model import build_model
from tests.support.fake_influx import FakeInflux
from tests.support.servers import Mosquitto, wait_until

EXPECTED_DIRECTORY = Path(__file__).with_name("expected")
MINUTE, HOUR = 60, 3600
START = int(datetime(2026, 3, 28, 6, tzinfo=UTC).timestamp())  # Warsaw's summer time begins in hour 19
HOUR_COUNT, OUTLOOK_HOUR, LATE_READING_HOUR = 34, 5, 26
EPISODE_HOURS, SATURATED_HOURS, SILENT_HOURS = range(12, 18), range(4, 10), range(28, HOUR_COUNT + 1)
SENSORS = ("roof", "garden", "depot", "old shed")
CONFIG = """
name = "golden"
timezone = "Europe/Warsaw"
grace = 3000
provisional = {provisional}
[influx]
url = "{influx_url}"
bucket = "air"
leads = [1, 24]
[answers]
leads = [1, 24, 96]
[sensors.garden]
calibration = {{ slope = 0.75, offset = 2 }}
"""
# Runs `hazecast-edge` with a `time.time` that returns the modification time of the file in argv[1].
LAUNCHER = """
import os, runpy, sys, time
clock_path = sys.argv.pop(1)
time.time = lambda: os.stat(clock_path).st_mtime
runpy.run_module("hazecast_edge", run_name="__main__")
"""
API_PATHS = ("api/status", "api/sensors", "api/sensor?name=roof", "api/sensor?name=old+shed", "healthz")


def format_time(hour, minute=0):
    return datetime.fromtimestamp(START + hour * HOUR + minute * MINUTE, UTC).isoformat()


def make_reading(sensor, hour, minute):
    noise = (hour * 37 + minute * 11 + SENSORS.index(sensor) * 53) % 29 / 10
    pm25 = round((70 if hour in EPISODE_HOURS else 4) + abs(hour % 12 - 6) + noise, 1)
    reading = {"time": format_time(hour, minute), "humidity": 50 + hour % 7, "pm25": pm25}
    if sensor == "roof":
        reading["pm10"] = round(pm25 * 1.5, 1)
    if sensor == "depot" and hour in SATURATED_HOURS:
        reading["pm25"] = 999.9
    if sensor == "old shed" and hour in SILENT_HOURS:
        del reading["pm25"]
    return reading


def make_outlook():
    hours = range(OUTLOOK_HOUR, OUTLOOK_HOUR + 120, 6)
    return {
        "version": 1,
        "issued": format_time(OUTLOOK_HOUR),
        "time": [format_time(hour) for hour in hours],
        "wind_speed": [hour % 5 * 0.75 for hour in hours],
    }


def select_reproducible(topic, payloads):
    """Return `payloads` without the updates that a timer sends, whose number varies between runs."""
    if "/forecasts/" in topic:
        by_origin = {}
        for index, text in enumerate(payloads):
            by_origin.setdefault(json.loads(text)["origin"] if text else index, text)
        return by_origin.values()
    if "/answers/" in topic:
        return payloads[-1:]
    return payloads[:1] if "status" in topic else payloads


class Replay:
    def __init__(self, directory, broker, influx):
        self.directory, self.broker, self.influx = directory, broker, influx
        self.messages = defaultdict(list)  # payloads by topic, in order of arrival
        self.client = Client(CallbackAPIVersion.VERSION2)
        self.client.on_message = self._record_message
        self.clock_path, self.log_path = directory / "clock", directory / "agent.log"
        self.clock_path.touch()
        (directory / "model.onnx").write_bytes(build_model())

    def run(self):
        """Return the text of each golden file, by file name."""
        self.client.connect("127.0.0.1", self.broker.port)
        self.client.subscribe("#", qos=1)
        self.client.loop_start()
        try:
            self._set_clock(0)
            with self._run_agent(provisional=False):
                for hour in range(HOUR_COUNT + 1):
                    self._publish_hour(hour)
                self._wait_for_empty_outbox()
                outputs = {f"{re.sub(r'\W+', '-', path)}.json": self._get_json(path) for path in API_PATHS}
                outputs["metrics.txt"] = re.sub(r"# HELP .*\n", "", self._get("metrics"))
            for kind in ("forecasts", "health", "alerts", "homeassistant"):
                outputs[f"mqtt-{kind}.txt"] = self._format_messages(kind)
            outputs["influx.txt"] = "".join(f"{line}\n" for line in sorted(self.influx.lines))
            outputs |= self._export_tables()

            self.messages.clear()
            with self._run_agent(provisional=True):
                self._publish("readings/porch", {"pm25": 14.2})
                self._wait_for_forecast(HOUR_COUNT, "porch")
            outputs["mqtt-after-restart.txt"] = self._format_messages("porch", "health", "devices")
        finally:
            self.client.disconnect()
            self.client.loop_stop()
        return {name: text.replace(f'"{__version__}"', '"VERSION"') for name, text in outputs.items()}

    @contextmanager
    def _run_agent(self, provisional):
        config = CONFIG.format(provisional=json.dumps(provisional), influx_url=self.influx.url)
        (self.directory / "site.toml").write_text(config)
        options = ["--broker", self.broker.url, "--http", "127.0.0.1:0"]
        with self.log_path.open("w") as log:
            self.process = self._start_command("run", "--model", "model.onnx", *options, stderr=log)
        try:
            self._wait_until(lambda: "Listening to" in self.log_path.read_text(), "the subscription")
            yield
            self.process.terminate()
            assert self.process.wait(60) == 0, self.log_path.read_text()
        finally:
            self.process.kill()
            self.process.wait()
        wait_until(lambda: "false" in self.messages["hazecast/devices/golden/online"], "the last message")
        assert "Traceback" not in self.log_path.read_text(), self.log_path.read_text()

    def _start_command(self, *arguments, **options):
        # NumPy's SIMD kernels for log and exp round differently from one CPU to the next.
        simd_extensions = np.show_config("dicts")["SIMD Extensions"].get("found", [])
        environment = os.environ | {"NPY_DISABLE_CPU_FEATURES": " ".join(simd_extensions)}
        command = [sys.executable, "-c", LAUNCHER, self.clock_path, *arguments]
        command += ["--config", "site.toml", "--state", "state"]
        return subprocess.Popen(command, cwd=self.directory, env=environment, **options)

    def _publish_hour(self, hour):
        """Publish up to minute 5 of `hour`. The last reading closes the previous hour, so no timer does."""
        self._set_clock(hour)
        if hour == OUTLOOK_HOUR:
            self._publish("outlook", make_outlook())
            self._publish("readings/roof", {"pm25": "high"})
            self._publish("readings/roof", make_reading("roof", hour - 1, 5))  # a duplicate
        if hour == LATE_READING_HOUR:
            self._wait_for_empty_outbox()
            self._publish("readings/roof", make_reading("roof", hour - 3, 50) | {"pm25": 21.5})
        for timestamp in [(hour - 1, 35), (hour, 5)] if hour else [(hour, 5)]:
            for sensor in SENSORS:
                self._publish(f"readings/{sensor}", make_reading(sensor, *timestamp))
        if hour:
            self._wait_for_forecast(hour - 1)

    def _export_tables(self):
        # A forecast takes 96 rows, so only the last origin is exported.
        last_origin = ["--daily", "daily.csv", "--from", format_time(HOUR_COUNT - 1)]
        for table, options in {"hours": [], "outlooks": [], "forecasts": last_origin}.items():
            arguments = ["export", table, "--out", f"{table}.csv", *options]
            assert self._start_command(*arguments).wait(60) == 0
        return {f"export-{path.name}": path.read_bytes().decode() for path in self.directory.glob("*.csv")}

    def _set_clock(self, hour):
        os.utime(self.clock_path, (0, START + hour * HOUR + 10 * MINUTE))

    def _publish(self, topic, content):
        self.client.publish(f"hazecast/{topic}", json.dumps(content), qos=1)

    def _record_message(self, _client, _userdata, message):
        self.messages[message.topic].append(message.payload.decode())

    def _format_messages(self, *topic_levels):
        lines = []
        for topic, payloads in sorted(self.messages.items()):
            if set(topic_levels) & set(topic.split("/")) and not topic.endswith("/presence"):  # it is random
                lines += [f"{topic} {text}\n" for text in select_reproducible(topic, payloads)]
        return "".join(lines)

    def _get(self, path):
        self.page_url = re.search(r"http://127\.0\.0\.1:\d+/", self.log_path.read_text())[0]
        with urlopen(self.page_url + path, timeout=60) as response:
            return response.read().decode().replace(self.page_url, "PAGE_URL")

    def _get_json(self, path):
        """Return the response with a line for each object, and without the error texts of `rejects`."""
        text = self._get(path).replace(f'"port":{self.broker.port}', '"port":"BROKER_PORT"')
        for reject in json.loads(text).get("rejects", []):
            text = text.replace(json.dumps(reject["reason"], ensure_ascii=False), '"REASON"')
        return text.replace("},", "},\n") + "\n"

    def _wait_for_forecast(self, hour, sensor="roof"):
        payloads, origin = self.messages[f"hazecast/forecasts/{sensor}"], f'"origin":"{format_time(hour)}"'
        self._wait_until(lambda: payloads and origin in payloads[-1], f"the forecast from hour {hour}")

    def _wait_for_empty_outbox(self):
        self._wait_until(lambda: not json.loads(self._get("api/status"))["outbox_pending"], "an empty outbox")

    def _wait_until(self, predicate, description):
        def is_done():
            log = self.log_path.read_text()
            assert self.process.poll() is None, log
            assert "Traceback" not in log, log
            return predicate()

        wait_until(is_done, description)


def record_outputs(directory):
    """Run the replay in `directory`, and return the text of each golden file by file name."""
    with Mosquitto(directory / "mosquitto") as broker, FakeInflux() as influx:
        return Replay(directory, broker, influx).run()


if __name__ == "__main__":
    EXPECTED_DIRECTORY.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as temporary_directory:
        for file_name, text in record_outputs(Path(temporary_directory)).items():
            (EXPECTED_DIRECTORY / file_name).write_bytes(text.encode())
