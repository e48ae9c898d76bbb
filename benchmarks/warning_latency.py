"""Measure the minutes to a poor-air warning, and the false alerts on real readings and on injected spikes.

python benchmarks/warning_latency.py --data DIRECTORY
"""

import argparse
import csv
from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from hazecast_edge.alerts.air_quality_rules import AirQualityRules
from hazecast_edge.aqi.limits import get_pollutant_limits
from hazecast_edge.aqi.monitor import ConditionsMonitor
from hazecast_edge.config.site import Config
from hazecast_edge.data.clock import Clock
from hazecast_edge.data.forecasts import DAY_OUTPUTS, LEADS, OUTPUTS, RECENT_HOURS, ForecastBatch
from hazecast_edge.data.times import DAY, HOUR, MINUTE

START = 1_767_225_600  # 2026-01-01
MONTH = 30 * DAY
CADENCES = (1, 5, 15)  # minutes
BASELINE, NOISE, TRIAL_COUNT = 8, 0.1, 50  # µg/m³; the standard deviation of the logarithm
# Each onset's final concentration, and the minutes that it takes to reach it.
ONSETS = {
    "Step to 50": (50, 0),
    "Step to 800": (800, 0),
    "Ramp to 200 over 1 hour": (200, 60),
    "Ramp to 100 over 4 hours": (100, 240),
}
# Each file's time column and PM2.5 column.
EXPORTS = {
    "airgradient-api.csv": ("timestamp", "pm02"),
    "pi-logger.csv": ("timestamp", "pm25"),
    "purpleair-download.csv": ("time_stamp", "pm2.5_cf_1"),
    "purpleair-sd-card.csv": ("UTCDateTime", "pm2_5_atm"),
    "sensor-community.csv": ("timestamp", "P2"),
}

Readings = list[tuple[int, float]]  # Unix time and PM2.5, ascending


class Warnings(NamedTuple):
    withdrawal_times: list[int]  # of the readings after which good news was withheld
    alert_times: list[int]  # of the alerts that opened an episode


def replay_readings(readings: Readings, config: Config) -> Warnings:
    """Run the agent's monitor and alert rules. Each closed hour is unscreened, and is forecast to persist."""
    monitor = ConditionsMonitor(config, Clock(wall=lambda: readings[-1][0]))
    rules, warnings = AirQualityRules({}, config, UTC, monitor), Warnings([], [])
    finished_hour: tuple[int, float] | None = None
    for hour, group in groupby(readings, lambda reading: reading[0] // HOUR * HOUR):
        hour_readings = list(group)
        for time, value in hour_readings:
            monitor.add_reading("sensor", time, {"pm25": value})
            alerts = rules.evaluate_exceedances(monitor.exceedances)
            monitor.exceedances.clear()
            if finished_hour:  # the next hour's first reading closes it
                rules.add_batch(build_persistence_batch(*finished_hour))
                alerts += rules.evaluate_hour(finished_hour[0])
                finished_hour = None
            if monitor.has_warning("sensor"):
                warnings.withdrawal_times.append(time)
            warnings.alert_times.extend(
                time for item in alerts if item.state == "raised" and not item.escalated
            )
        finished_hour = hour, sum(value for _, value in hour_readings) / len(hour_readings)
    return warnings


def build_persistence_batch(origin: int, pm25: float) -> ForecastBatch:
    curve, days = np.full((1, LEADS, len(OUTPUTS)), pm25), np.zeros((1, 2, len(DAY_OUTPUTS)))
    recent, first_day = np.full((1, RECENT_HOURS), pm25), datetime.fromtimestamp(origin, UTC).date()
    return ForecastBatch(
        origin,
        ["sensor"],
        curve,
        curve[..., 0],
        np.zeros(1, bool),
        recent,
        np.ones(1),
        first_day,
        days,
        35,
        None,
    )


def measure_delays(peak: float, ramp_minutes: int, cadence: int, generator: np.random.Generator) -> str:
    """Return the median and maximum minutes from the true air crossing the limit to each kind of warning."""
    limit, delays = get_pollutant_limits(Config().answers)["pm25"].alert, []
    for _ in range(TRIAL_COUNT):
        onset, duration = START + HOUR + generator.uniform(0, HOUR), max(ramp_minutes * MINUTE, 1e-3)
        times = np.arange(START, START + 5 * HOUR, cadence * MINUTE)
        values = np.interp(times, (onset, onset + duration), (BASELINE, peak))
        values *= generator.lognormal(0, NOISE, len(times))
        crossing_time = onset + duration * (limit - BASELINE) / (peak - BASELINE)
        warnings = replay_readings([*zip(times.tolist(), values.tolist(), strict=True)], Config())
        delays.append([(times[0] - crossing_time) / MINUTE for times in warnings])
    medians, maxima = np.median(delays, axis=0), np.max(delays, axis=0)
    return " / ".join(
        f"{median:.0f} ({maximum:.0f})" for median, maximum in zip(medians, maxima, strict=True)
    )


def read_export(path: Path, time_column: str, pm25_column: str) -> Iterator[tuple[int, float]]:
    lines = path.read_text().splitlines()
    for row in csv.DictReader(lines, delimiter=";" if ";" in lines[0] else ","):
        if (text := row[time_column]).isdigit():
            timestamp = int(text)
        else:
            timestamp = int(
                datetime.fromisoformat(text[:19].replace("/", "-")).replace(tzinfo=UTC).timestamp()
            )
        if row[pm25_column] not in ("", "None"):
            yield timestamp, float(row[pm25_column])


def count_false_alerts(readings: Readings, config: Config) -> tuple[int, int]:
    """Return the episodes, and those for which no 60-minute mean within an hour of the alert is high."""
    times, values = np.array(readings).T
    limit, alert_times = (
        get_pollutant_limits(config.answers)["pm25"].alert,
        replay_readings(readings, config)[1],
    )

    def is_justified(alert_time: int) -> bool:
        starts = times[(times >= alert_time - 2 * HOUR) & (times <= alert_time)]
        return any(values[(times >= start) & (times < start + HOUR)].mean() > limit for start in starts)

    return len(alert_times), sum(not is_justified(time) for time in alert_times)


def inject_spikes(readings: Readings, generator: np.random.Generator) -> tuple[Readings, int]:
    """Replace one reading in about every six hours by 100 to 1,000 µg/m³. Return the count too."""
    spiked, next_time, count = [], readings[0][0] + HOUR, 0
    for time, value in readings:
        is_spike = time >= next_time
        spiked.append((time, float(generator.uniform(100, 1000)) if is_spike else value))
        if is_spike:
            next_time, count = time + int(generator.uniform(5, 7) * HOUR), count + 1
    return spiked, count


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    directory, generator = parser.parse_args().data / "exports", np.random.default_rng(0)
    print("Minutes to the end of good news / to the alert: median (maximum), at cadences of", CADENCES)
    for name, onset in ONSETS.items():
        print(f"| {name} |", *(f"{measure_delays(*onset, cadence, generator)} |" for cadence in CADENCES))

    exports = [sorted(read_export(directory / name, *columns)) for name, columns in EXPORTS.items()]
    months = sum(readings[-1][0] - readings[0][0] for readings in exports) / MONTH
    for level in (None, 25, 12):
        config = msgspec.convert({"answers": {"alerts": {"level": level}}}, Config)
        total, false_count = np.sum([count_false_alerts(readings, config) for readings in exports], axis=0)
        print(f"Exports, level={level}: {false_count} false of {total} alerts in {months:.2f} sensor-months")

    limit = get_pollutant_limits(Config().answers)["pm25"].alert
    series = {
        "clean exports": [readings for readings in exports if not replay_readings(readings, Config())[1]]
    }
    for cadence in (*CADENCES, 60):
        times = range(START, START + MONTH, cadence * MINUTE)
        values = np.minimum(BASELINE * generator.lognormal(0, 0.4, len(times)), limit)
        series[f"a simulated month at {cadence} min"] = [[*zip(times, values.tolist(), strict=True)]]
    for name, sensors in series.items():
        spiked = [inject_spikes(readings, generator) for readings in sensors]
        alert_count = sum(len(replay_readings(readings, Config()).alert_times) for readings, _ in spiked)
        print(f"Spikes in {name}: {alert_count} alerts from {sum(count for _, count in spiked)} spikes")


if __name__ == "__main__":
    main()
