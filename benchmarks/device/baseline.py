"""The baseline script: a minimal replacement for the agent, which stores nothing on disk.

It makes hourly forecasts with the same model, through the package's `Predictor`, and writes
the same `forecast` and `observation` points.
It passes the batching writer a whole forecast as one record, which is faster than a record for each point.

baseline.py BROKER_PORT INFLUX_URL
"""

import json
import os
import sys
from datetime import datetime

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
from bare import subscribe
from influxdb_client import InfluxDBClient, WriteOptions

from hazecast_edge.data.neighbours import compute_neighbour_medians
from hazecast_edge.inference.inputs import SensorWindows
from hazecast_edge.inference.model_file import load_model
from hazecast_edge.inference.predictor import Predictor
from hazecast_edge.inference.starter_stages import HISTORY_HOURS, NEIGHBOUR_HOURS
from hazecast_edge.inference.weather_record import WeatherRecord

BATCH_SIZE = 64


class Baseline:
    def __init__(self, influx_url):
        self.predictor, self.weather = Predictor(load_model("starter"), "pm25", self), WeatherRecord(0)
        self.history = np.empty((0, HISTORY_HOURS, 1), np.float32)
        batching = WriteOptions(batch_size=50, flush_interval=1000)
        self.writer = InfluxDBClient(influx_url, token="none", org="none").write_api(batching)
        self.rows, self.sums, self.hour, self.first_hour = {}, {}, None, None

    def on_message(self, _client, _data, message):
        reading = json.loads(message.payload)
        hour = int(datetime.fromisoformat(reading["time"]).timestamp()) // 3600 * 3600
        if hour != self.hour:
            if self.sums:
                self.close_hour()
            self.hour, self.first_hour, self.sums = hour, self.first_hour or hour, {}
        total = self.sums.setdefault(message.topic.rpartition("/")[2], [0.0, 0])
        total[0] += reading["pm25"]
        total[1] += 1

    def close_hour(self):
        names, means = list(self.sums), [total / count for total, count in self.sums.values()]
        rows = [self.rows.setdefault(name, len(self.rows)) for name in names]
        if new_sensor_count := len(self.rows) - len(self.history):
            self.history = np.pad(
                self.history, ((0, new_sensor_count), (0, 0), (0, 0)), constant_values=np.nan
            )
        self.history[:, :-1], self.history[:, -1] = self.history[:, 1:], np.nan
        self.history[rows, -1, 0] = means
        self.write_lines(
            [
                f"observation,sensor={name} pm25={mean} {self.hour}"
                for name, mean in zip(names, means, strict=True)
            ]
        )
        template = "forecast,lead={},sensor=%s mean=%.3f,p10=%.3f,p50=%.3f,p90=%.3f,origin={}i {}"
        templates = [template.format(lead, self.hour, self.hour + 3600 * lead) for lead in range(1, 97)]
        self.predictor.learn_until(self.hour, self.weather)
        recent = self.history[:, -NEIGHBOUR_HOURS:]
        medians = compute_neighbour_medians(recent, np.zeros(len(recent), int))
        for first in range(0, len(rows), BATCH_SIZE):
            curves = self.predict(np.array(rows[first : first + BATCH_SIZE]), recent, medians)
            for name, curve in zip(names[first : first + BATCH_SIZE], curves.tolist(), strict=True):
                self.write_lines(
                    [template % (name, *values) for template, values in zip(templates, curve, strict=True)]
                )

    def predict(self, rows, recent, medians):
        origins = np.full(len(rows), self.hour)
        windows = SensorWindows(origins, rows, self.history[rows, :, 0], recent[rows], medians[rows])
        return self.predictor.predict(windows, [self.predictor.get_weather(self.hour, self.weather)])

    @property
    def sensor_count(self):
        return len(self.history)

    def get_first_hour(self):
        return self.first_hour

    def read_hours(self, start, end):
        return self.history[:, (np.arange(start, end, 3600) - self.hour) // 3600 - 1, 0]

    def write_lines(self, lines):
        self.writer.write("air", record="\n".join(lines), write_precision="s")


if __name__ == "__main__":
    subscribe(int(sys.argv[1]), Baseline(sys.argv[2]).on_message)
