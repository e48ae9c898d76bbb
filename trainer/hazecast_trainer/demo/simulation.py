"""A simulated site: weather systems pass, PM2.5 accumulates in still air, and wind and rain remove it."""

from dataclasses import dataclass, replace

import numpy as np

from hazecast_edge.data.arrays import Bools, Floats
from hazecast_edge.data.hourly_table import HourlyTable
from hazecast_edge.data.outlook import Outlook
from hazecast_edge.data.quantities import QUANTITIES
from hazecast_edge.data.times import DAY, HOUR

START = 1_735_689_600  # 2025-01-01, UTC
SENSOR_NAMES = ("market", "school", "station", "harbour", "park", "ring-road", "hospital", "hillside")
WEATHER = ("temperature", "dew_point", "humidity", "pressure", "rain", "wind_speed", "wind_direction")
OUTLOOK_INTERVAL_HOURS, OUTLOOK_HOURS = 12, 108
_MEASURED = ("pm25", "pm10", *WEATHER)
_SPIN_UP_HOURS = 72  # discarded, so that the initial condition has decayed
_MEAN_OUTAGE_HOURS = 12


@dataclass(frozen=True)
class Simulation:
    table: HourlyTable  # pm25, pm10, then WEATHER
    outlooks: list[Outlook]  # weather forecasts whose errors grow with the lead


def simulate_site(
    days: int = 60,
    sensor_count: int = 4,
    *,
    seed: int = 0,
    start: int = START,
    utc_offset: int = 0,
    gap_fraction: float = 0.04,
) -> Simulation:
    """Return `days` of hourly readings and outlooks from `start` (Unix seconds), determined by `seed`.

    Each sensor lacks about `gap_fraction` of its hours: a quarter of them singly, and the rest in outages.
    """
    rng = np.random.default_rng(seed)
    start += -(start + utc_offset) % HOUR
    times = start + HOUR * np.arange(-_SPIN_UP_HOURS, days * 24 + OUTLOOK_HOURS + 1)
    hour, winter = (times + utc_offset) % DAY / HOUR, np.cos(2 * np.pi * (times / DAY - 15) / 365.25)
    drivers = _generate_smooth_noise(rng, (4, len(times)), 30)
    weather = _compute_weather(drivers, hour, winter)
    period = slice(_SPIN_UP_HOURS, _SPIN_UP_HOURS + days * 24)
    background = _simulate_background_pm25(rng, weather, hour, winter)
    values = _simulate_sensors(rng, background[period], weather[period], hour[period], sensor_count)
    values[_generate_gap_mask(rng, sensor_count, days * 24, gap_fraction)] = np.nan
    names = (
        *SENSOR_NAMES[:sensor_count],
        *(f"sensor-{n + 1}" for n in range(len(SENSOR_NAMES), sensor_count)),
    )

    outlooks = []
    error_scale = np.linspace(0.1, 0.6, OUTLOOK_HOURS)
    for issue_index in range(period.start, period.stop, OUTLOOK_INTERVAL_HOURS):
        horizon = slice(issue_index + 1, issue_index + 1 + OUTLOOK_HOURS)
        perturbed = drivers[:, horizon] + error_scale * _generate_smooth_noise(rng, (4, OUTLOOK_HOURS), 12)
        predicted = _clip_and_round(_compute_weather(perturbed, hour[horizon], winter[horizon]), WEATHER)
        outlooks.append(Outlook(int(times[issue_index]), times[horizon], WEATHER, predicted))
    return Simulation(HourlyTable(start, names, _MEASURED, values, utc_offset), outlooks)


def add_ozone(table: HourlyTable, seed: int = 0) -> HourlyTable:
    """Return a simulated `table` with ozone, which peaks on warm afternoons and falls in stagnant air."""
    hour = (table.hours + table.utc_offset) % DAY / HOUR
    noise = _generate_smooth_noise(np.random.default_rng(seed), (len(table.sensors), table.length), 6)
    production = (30 + 2 * table.get_column("temperature").clip(0)) * _compute_daily_peak(hour, 15, 3.5)
    ozone = (62 + production) * np.exp(0.06 * noise - table.get_column("pm25") / 60)
    values = np.dstack([table.values, _clip_and_round(ozone[..., None], ("o3",))])
    return replace(table, quantities=(*table.quantities, "o3"), values=values)


def _generate_smooth_noise(
    rng: np.random.Generator, shape: tuple[int, int], correlation_hours: int
) -> Floats:
    """Return unit-variance noise that is autocorrelated along the last axis."""
    lags = np.arange(1, 4 * correlation_hours + 1) / correlation_hours
    kernel = lags * np.exp(-2 * lags)
    noise = rng.standard_normal((shape[0], shape[1] + len(kernel) - 1))
    return np.array([np.convolve(row, kernel / np.linalg.norm(kernel), "valid") for row in noise])


def _compute_daily_peak(hour: Floats, centre: float, width: float) -> Floats:
    return np.asarray(np.exp(-0.5 * (((hour - centre + 12) % 24 - 12) / width) ** 2))


def _compute_weather(drivers: Floats, hour: Floats, winter: Floats) -> Floats:
    """Return [hour, WEATHER]. High pressure gives calm, and low pressure gives wind and rain."""
    high, warmth, moisture, veer = drivers
    afternoon = np.cos(2 * np.pi * (hour - 15) / 24)
    temperature = 11 - 9 * winter + 3.5 * afternoon + 3 * warmth
    dew_point_spread = np.logaddexp(0, 4.5 + 3 * afternoon + 1.5 * high - 1.5 * moisture)
    dew_point, humidity = temperature - dew_point_spread, 97 * np.exp(-0.065 * dew_point_spread)
    rain = 1.5 * np.maximum(0, 0.7 * moisture - 0.7 * high - 1.2)
    wind_speed, wind_direction = (
        2.6 * np.exp(0.25 * veer - 0.5 * high + 0.2 * afternoon),
        (250 + 70 * veer) % 360,
    )
    return np.stack(
        (temperature, dew_point, humidity, 1014 + 8 * high, rain, wind_speed, wind_direction), axis=1
    )


def _simulate_background_pm25(
    rng: np.random.Generator, weather: Floats, hour: Floats, winter: Floats
) -> Floats:
    """Return the site's PM2.5, [hour], from a box model: traffic and stoves emit, and the weather removes."""
    wind_speed, rain = (weather[:, WEATHER.index(name)] for name in ("wind_speed", "rain"))
    emissions = 0.8 + 1.3 * _compute_daily_peak(hour, 8, 1.5) + 2.2 * _compute_daily_peak(hour, 19, 2.5)
    emissions *= 1.1 + 0.35 * winter
    emissions *= np.exp(0.25 * _generate_smooth_noise(rng, (1, len(hour)), 24)[0])
    mixing = 0.7 + _compute_daily_peak(hour, 14, 3)
    retention = np.exp(-(0.008 + 0.02 * wind_speed**1.5 * mixing + 0.25 * rain))
    level, levels = 0.0, []
    for emitted, retained in zip(emissions.tolist(), retention.tolist(), strict=True):
        level = level * retained + emitted
        levels.append(3 + level)
    return np.array(levels)


def _simulate_sensors(
    rng: np.random.Generator, background: Floats, weather: Floats, hour: Floats, sensor_count: int
) -> Floats:
    """Return [sensor, hour, quantity]. Each sensor has its own offset, rush hour, plumes and noise."""
    shape = (sensor_count, len(background))
    offset = rng.normal(0, 0.15, (sensor_count, 1))
    rush_hour = rng.uniform(0, 0.25, (sensor_count, 1)) * _compute_daily_peak(hour, 8, 1.5)
    plumes = 0.1 * _generate_smooth_noise(rng, shape, 4)
    pm25 = background * np.exp(offset + rush_hour + plumes + rng.normal(0, 0.05, shape))
    pm10 = 1.25 * pm25 + 6 * np.exp(0.4 * _generate_smooth_noise(rng, shape, 8))
    jitter = np.array([0.3, 0.3, 1, 0.2, 0, 0.1, 0]) * rng.standard_normal((*shape, len(WEATHER)))
    return _clip_and_round(np.dstack([pm25, pm10, weather + jitter]), _MEASURED)


def _clip_and_round(values: Floats, quantities: tuple[str, ...]) -> Floats:
    low, high = np.array([(QUANTITIES[name].low, QUANTITIES[name].high) for name in quantities]).T
    return np.clip(values, low, high).round(1).astype(np.float32)


def _generate_gap_mask(
    rng: np.random.Generator, sensor_count: int, hour_count: int, fraction: float
) -> Bools:
    is_gap = rng.random((sensor_count, hour_count)) < fraction / 4
    for sensor, hour in np.argwhere(rng.random(is_gap.shape) < 0.75 * fraction / _MEAN_OUTAGE_HOURS):
        is_gap[sensor, hour : hour + rng.geometric(1 / _MEAN_OUTAGE_HOURS)] = True
    return is_gap
