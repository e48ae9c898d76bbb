"""Simulates what the corpus lacks: other climates, low-cost and indoor sensors, smoke and outlook errors."""

import numpy as np
from numpy.random import Generator
from scipy.ndimage import uniform_filter1d
from scipy.signal import lfilter

from hazecast_edge.data.arrays import Floats, Ints

TEMPERATURE, DEW_POINT, PRESSURE, WIND_SPEED, RAIN, WIND_U, WIND_V = range(7)

_ERROR_MEMORY_HOURS = 10
_CHANNEL_DROPOUT: dict[tuple[int, ...], float] = {
    (TEMPERATURE,): 0.02,
    (DEW_POINT,): 0.1,
    (PRESSURE,): 0.1,
    (RAIN,): 0.1,
    (WIND_U, WIND_V): 0.03,
    (WIND_SPEED, WIND_U, WIND_V): 0.02,
}


def draw_red_noise(shape: int | tuple[int, ...], memory_hours: float, rng: Generator) -> Floats:
    """Draw AR(1) noise of unit variance along the last axis."""
    retention = np.exp(-1 / memory_hours)
    gain, noise = np.sqrt(1 - retention**2), rng.standard_normal(shape, np.float32)
    noise[..., 0] /= gain
    return np.asarray(lfilter([gain], [1, -retention], noise), np.float32)


def vary_weather(weather: Floats, rng: Generator) -> Floats:
    """Return `weather` [..., channel] with the wind rotated and scaled, and some channels dropped."""
    weather = weather.copy()
    wind = weather[..., WIND_U] * rng.choice([-1, 1]).item() + 1j * weather[..., WIND_V]
    wind *= np.exp(2j * np.pi * rng.random())
    weather[..., WIND_U], weather[..., WIND_V] = wind.real, wind.imag
    weather[..., [WIND_SPEED, WIND_U, WIND_V]] *= rng.lognormal(0.1, 0.25)
    weather[..., [TEMPERATURE, DEW_POINT]] += rng.normal(0, 3) + rng.normal(0, 1, 2)
    for channels, probability in _CHANNEL_DROPOUT.items():
        if rng.random() < probability:
            weather[..., list(channels)] = np.nan
    return weather


def simulate_outlooks(weather: Floats, future_indices: Ints, rng: Generator) -> tuple[Floats, Floats]:
    """Return a forecast source's shortest leads [hour, channel] and its outlooks [origin, lead, channel].

    `future_indices` [origin, lead] index the observed `weather`. Like archived forecasts, the source may be
    smoother than the station, mistimes fronts and rain, and errs partly alike in successive issues.
    """
    weather, (origin_count, lead_count) = weather.copy(), future_indices.shape
    if rng.random() < 0.5:
        weather = _smooth_hours(weather, int(rng.choice([3, 5])))
    if rng.random() < 0.5:
        weather[:, RAIN] = _mistime_rain(weather[:, RAIN], rng)
    speeds = weather[:, WIND_SPEED]
    wind_error = rng.uniform(0.25, 0.5) * np.nansum(speeds) / max(int(np.isfinite(speeds).sum()), 1)
    sizes = np.array([1.5, 2, 0.9, wind_error, 0.9, wind_error, wind_error], np.float32)
    sizes *= rng.uniform(0.3, 1.4)
    shared_error = draw_red_noise(weather.shape[::-1], _ERROR_MEMORY_HOURS, rng).T
    issue_error = draw_red_noise((origin_count, len(sizes), lead_count), _ERROR_MEMORY_HOURS, rng).mT
    growth = 1 + np.arange(7, lead_count + 7, dtype=np.float32) / 140
    errors = (shared_error[future_indices] + issue_error) * (0.5**0.5 * growth[:, None] * sizes)
    delays = np.rint(rng.normal(0, rng.uniform(0, 1.5), (origin_count, 1)) * growth**2).astype(int)
    mistimed = weather[np.minimum(future_indices + delays, len(weather) - 1)]
    return _add_errors(weather, shared_error * sizes), _add_errors(mistimed, errors)


def simulate_ventilation(weather: Floats, rng: Generator) -> Floats:
    """Return log concentration anomalies [hour] of a box that wind and rain empty and stable nights fill."""
    count = len(weather)
    temperature, _, _, speed, rain, wind_u, wind_v = np.nan_to_num(weather - _compute_offsets(weather)).T
    speed_scale, angle = speed.mean() + 0.1, rng.uniform(0, 2 * np.pi)
    upwind = (wind_u * np.cos(angle) + wind_v * np.sin(angle)) / (speed + 0.3 * speed_scale)
    wind_effect, direction_effect, rain_effect, cold_effect = rng.random(4) * (rng.random(4) < 0.6)
    removal = (speed.clip(0) / speed_scale + 0.1) ** (2 * wind_effect) / np.exp(rng.uniform(0.5, 3.5))
    decay = np.cumsum((removal + rain_effect * rain.clip(0) ** 0.5).clip(max=3), dtype=np.float64)
    warmth = (temperature - uniform_filter1d(temperature, int(rng.choice([24, 240])))).clip(-12, 12)
    emissions = 1.5 * direction_effect * upwind - 0.15 * cold_effect * warmth
    emissions += rng.uniform(0.1, 0.5) * draw_red_noise(count, rng.uniform(3, 60), rng)
    logs = np.logaddexp.accumulate(emissions + decay) - decay
    logs = np.logaddexp(logs - logs.mean(), rng.uniform(-3, -0.5))
    return np.asarray(logs - logs.mean(), np.float32)


def simulate_indoor_air(outdoor: Floats, rng: Generator) -> Floats:
    """Return particle concentrations [hour] in a room: infiltrated `outdoor` air, and peaks from cooking."""
    count, level = len(outdoor), float(np.nanmean(outdoor))
    meal_times = np.roll(rng.dirichlet([0.3] * 24), rng.integers(24))
    meal_times = np.resize(meal_times, count)
    peaks = (rng.random(count) < rng.uniform(0.2, 2) * meal_times) * rng.lognormal(
        rng.uniform(2, 4), 1, count
    )
    retention = rng.uniform(0.15, 0.7)
    sources = rng.uniform(0.15, 0.8) * (1 - retention) * np.nan_to_num(outdoor, nan=level) + peaks
    return np.where(np.isnan(outdoor), np.nan, lfilter([1], [1, -retention], sources)).astype(np.float32)


def simulate_low_cost_sensor(values: Floats, rng: Generator) -> Floats:
    """Return `values` as a sensor reads them that is smoother, noisier, near a stove or blind when clean."""
    count, level = len(values), float(np.nanmean(values))
    if rng.random() < 0.4:
        values = _smooth_hours(values[:, None], 2)[:, 0]
    if rng.random() < 0.4:
        values = values * np.exp(rng.uniform(0, 0.25) * draw_red_noise(count, rng.uniform(0.3, 12), rng))
    if rng.random() < 0.25:
        values = values + rng.normal(0, rng.uniform(0.3, 2), count)
    if rng.random() < 0.25:
        puffs = (rng.random(count) < rng.uniform(0, 0.02)) * rng.lognormal(0, 1, count)
        values = values + level * lfilter([1], [1, -rng.uniform(0, 0.5)], puffs)
    if rng.random() < 0.3:
        values = values - level * rng.uniform(0, 0.5)
    return np.maximum(values.round(0 if rng.random() < 0.3 else 2), 0).astype(np.float32)


def simulate_smoke(count: int, level: float, rng: Generator) -> tuple[Floats, Ints]:
    """Return the concentration [hour] that smoke episodes add to air at `level`, and their first hours."""
    smoke, starts = np.zeros(count, np.float32), np.sort(rng.integers(count, size=1 + count // 1500))
    for start in starts:
        hours = np.arange(count - start)
        duration, rise, fall = rng.uniform(24, 200), rng.choice([0.1, 1, 4]), rng.uniform(1, 12)
        decline = np.clip((hours - duration) / fall, 0, 30)
        envelope = (1 - np.exp(-(hours + 1) / rise)) * np.exp(-decline)
        fluctuation = np.exp(rng.uniform(0, 0.5) * draw_red_noise(len(hours), rng.uniform(6, 40), rng))
        smoke[start:] += max(level * np.exp(rng.uniform(1.5, 4.3)), 50) * envelope * fluctuation
    return smoke, starts


def simulate_outages(count: int, rng: Generator) -> Floats:
    """Return a factor [hour] that is NaN during outages and 1 elsewhere."""
    available = draw_red_noise(count, np.exp(rng.uniform(-1, 5.5)), rng) > rng.uniform(-2, -0.2)
    return np.where(available, np.float32(1), np.float32("nan"))


def _compute_offsets(weather: Floats) -> Floats:
    """Return the mean temperature in its channel, and 0 in the others."""
    temperature = weather[:, TEMPERATURE]
    return (
        np.eye(weather.shape[1])[TEMPERATURE]
        * np.nansum(temperature)
        / max(int(np.isfinite(temperature).sum()), 1)
    )


def _smooth_hours(values: Floats, width: int) -> Floats:
    known = np.isfinite(values)
    sums, counts = (
        uniform_filter1d(part, width, axis=0) for part in (np.nan_to_num(values), known * np.float32(1))
    )
    return np.where(known, sums / np.maximum(counts, 1e-3), np.float32("nan"))


def _mistime_rain(rain: Floats, rng: Generator) -> Floats:
    """Spread `rain` over nearby hours, and add false alarms."""
    spread = _smooth_hours(rain[:, None], int(rng.integers(4, 16)))[:, 0].clip(0)
    false_alarms = np.nan_to_num(np.roll(spread, 24 * rng.integers(2, 10))) * rng.uniform(0, 0.7)
    forecast = (spread + false_alarms) * np.exp(0.7 * draw_red_noise(len(rain), 6, rng) - 0.3)
    return np.asarray(forecast.round(1))


def _add_errors(weather: Floats, errors: Floats) -> Floats:
    result = weather + errors
    result[..., RAIN] = weather[..., RAIN] * np.exp(errors[..., RAIN] - 0.3)
    temperature, dew_point = result[..., TEMPERATURE], result[..., DEW_POINT]
    result[..., DEW_POINT] = np.where(dew_point > temperature, temperature, dew_point)
    vector_speed = np.hypot(result[..., WIND_U], result[..., WIND_V])
    result[..., WIND_SPEED] = np.where(np.isnan(vector_speed), np.abs(result[..., WIND_SPEED]), vector_speed)
    return result
