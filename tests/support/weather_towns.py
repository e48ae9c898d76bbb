"""Simulated towns whose air is driven by one weather quantity, while the others vary independently."""

from typing import NamedTuple

import numpy as np

from hazecast_edge.data.hourly_table import HourlyTable
from hazecast_edge.data.outlook import Outlook
from hazecast_edge.data.times import DAY, HOUR

START = 20_454 * DAY  # 2026-01-01
OUTLOOK_HOURS = 133


class Town(NamedTuple):
    table: HourlyTable
    outlooks: list[Outlook]
    true_effects: np.ndarray  # [hour]: the log ratio of PM2.5 to its level in the driver's mean weather


def simulate_town(driver, day_count, seed, sensor_count=1):
    """`driver` is "wind_speed", "rain" or None. Outlooks come twice a day, and err more at longer leads."""
    rng, hours = np.random.default_rng(seed), np.arange(24 * day_count + OUTLOOK_HOURS)

    def draw_noise(memory_hours, length=hours.size):
        kernel = np.exp(-np.arange(5 * memory_hours) / memory_hours)
        return np.convolve(
            rng.normal(size=length + len(kernel) - 1), kernel / np.linalg.norm(kernel), "valid"
        )

    daily_cycle = np.cos((hours - 15) * np.pi / 12)

    def build_weather(states, rows):
        temperature = 8 + 4 * states[0] + 4 * daily_cycle[rows]
        return {
            "temperature": temperature,
            "dew_point": temperature - np.exp(1.4 + 0.4 * states[1] + 0.4 * daily_cycle[rows]),
            "pressure": 1005 + 8 * states[2],
            "rain": 1.5 * np.maximum(states[3] - 0.8, 0),
            "wind_speed": np.exp(1.1 + 0.55 * states[4] + 0.15 * daily_cycle[rows]),
            "wind_direction": np.degrees(np.arctan2(states[5] - 0.5, states[6])) % 360,
        }

    states = np.array([draw_noise(memory_hours) for memory_hours in (72, 30, 60, 16, 30, 40, 40)])
    weather = build_weather(states, hours)
    # A box model: constant emissions, removed at a rate that only the driver changes.
    rates = {"wind_speed": 0.02 + 0.05 * weather["wind_speed"], "rain": 0.08 + 0.4 * weather["rain"]}
    removal, levels = rates.get(driver, np.full(len(hours), 0.1)), np.ones(len(hours))
    for hour in hours[1:]:
        levels[hour] = (levels[hour - 1] + removal.mean()) / (1 + removal[hour])
    noise = [0.1 * draw_noise(12) + 0.05 * rng.normal(size=len(hours)) for _ in range(sensor_count)]
    values = (30 * levels * np.exp(noise))[:, : 24 * day_count, None].astype(np.float32)
    outlooks, error_scales = [], 0.1 + 0.3 * np.arange(OUTLOOK_HOURS) / 96
    for first in range(0, 24 * day_count, 12):
        rows = hours[first : first + OUTLOOK_HOURS]
        errors = error_scales * [draw_noise(24, OUTLOOK_HOURS) for _ in states]
        forecast = build_weather(states[:, rows] + errors, rows)
        columns = np.array([*forecast.values()], np.float32).T
        outlooks.append(Outlook(START + first * HOUR, START + rows * HOUR, tuple(forecast), columns))
    sensors = tuple(f"sensor-{index}" for index in range(sensor_count))
    return Town(HourlyTable(START, sensors, ("pm25",), values), outlooks, np.log(levels))
