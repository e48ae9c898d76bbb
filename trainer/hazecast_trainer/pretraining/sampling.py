"""Draws training batches: sequences of whole UTC days, each with many forecast origins."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from hazecast_edge.data.arrays import Floats, Ints, create_nan_array
from hazecast_edge.data.forecasts import LEADS
from hazecast_edge.inference.site_learner import LEARNING_DELAY_HOURS
from hazecast_edge.inference.starter_stages import HISTORY_HOURS, NEIGHBOUR_HOURS
from hazecast_edge.inference.statistics import HOURS_PER_WEEK, HistoryStatistics
from hazecast_edge.inference.weather_features import (
    NORMAL_DAYS,
    PAST_WEATHER_HOURS,
    build_encoder_input,
    compute_normals,
    fill_normals,
)
from hazecast_trainer.pretraining import simulation
from hazecast_trainer.pretraining.corpus import TARGETS, Station, slice_hours

type Batch = dict[str, Floats | Ints]

_LEADS = np.arange(1, LEADS + 1)
_MIN_OBSERVED_HOURS = 3000
_PARTICLES = (TARGETS.index("pm25"), TARGETS.index("pm10"))


@dataclass(frozen=True)
class SamplingSettings:
    sequence_count: int = 8
    weather_sequence_count: int = 6  # the first sequences of a batch have weather, and the rest have none
    day_count: int = 168
    origin_count: int = 20
    target_weights: tuple[float, ...] = (1, 0.3, 0.35, 0.35, 0.1, 0.12)
    augment: bool = True
    archive_share: float = 0.7  # of the sequences from stations that have archived forecasts
    ventilation_share: float = 0.15
    mixture_share: float = 0.2
    smoke_share: float = 0.06
    short_outlook_share: float = 0.35
    noise_outlook_share: float = 0.05


class Sequence(NamedTuple):
    """One target at one station. The arrays run `LEADS` hours past the last day."""

    station: Station
    target: int
    first_hour: int  # a UTC midnight, in hours since the epoch
    values: Floats  # [hour]
    neighbours: Floats  # [hour]
    weather: Floats  # [hour, channel], as observed


class BatchSampler:
    def __init__(self, stations: list[Station], settings: SamplingSettings) -> None:
        self._stations, self.settings = stations, settings
        self._length = settings.day_count * 24 + LEADS
        counts = np.array([np.isfinite(station.pollutants).sum(axis=0) for station in stations])
        weights = np.sqrt(counts) * (counts >= _MIN_OBSERVED_HOURS) * settings.target_weights
        weights *= np.array([station.weight for station in stations])[:, None]
        self._probabilities = weights / weights.sum()

    def draw_batch(self, seed: int | tuple[int, ...]) -> Batch:
        """Return arrays whose first axis is the sequence. The same `seed` gives the same batch."""
        rng, settings = np.random.default_rng(seed), self.settings
        examples = [
            self._draw_example(index < settings.weather_sequence_count, rng)
            for index in range(settings.sequence_count)
        ]
        return {
            name: np.stack([example[name] for example in examples if name in example]) for name in examples[0]
        }

    def _draw_example(self, has_weather: bool, rng: Generator) -> Batch:
        sequence = self._draw_sequence(rng)
        smoke_starts: Ints = np.zeros(0, np.int64)
        if self.settings.augment:
            sequence = self._augment_sequence(sequence, rng)
        level = float(np.nanmean(sequence.values))
        if (
            self.settings.augment
            and sequence.target in _PARTICLES
            and rng.random() < self.settings.smoke_share
        ):
            smoke, smoke_starts = simulation.simulate_smoke(self._length, level, rng)
            sequence = sequence._replace(
                values=sequence.values + smoke, neighbours=sequence.neighbours + smoke
            )
        origins = self._draw_origins(sequence.values, smoke_starts, rng)
        example = self._build_history(sequence, origins)
        # Nothing predicts a simulated episode, so its onset is not scored.
        onsets = np.searchsorted(smoke_starts, origins[:, None] + np.arange(LEADS + 1), "right")
        expected = sequence.values[origins[:, None] + _LEADS]
        example["expected"] = np.where(onsets[:, 1:] > onsets[:, :1], np.float32("nan"), expected)
        example["scale"] = np.maximum(level, sequence.values[origins] / 5) + np.float32(1)
        if has_weather:
            example |= self._build_weather(sequence, origins, rng)
        return example

    def _draw_sequence(self, rng: Generator, target: int | None = None) -> Sequence:
        probabilities = self._probabilities * (1 if target is None else np.eye(len(TARGETS))[target])
        while True:
            choice = rng.choice(probabilities.size, p=probabilities.ravel() / probabilities.sum())
            station, column = self._stations[choice // len(TARGETS)], int(choice % len(TARGETS))
            start = int(rng.integers(-240, max(len(station.weather) - self._length * 3 // 4, 1)))
            start -= (station.first_hour + start) % 24
            values = slice_hours(station.pollutants[:, column], start, self._length)
            if np.isfinite(values[NORMAL_DAYS * 24 : -LEADS]).sum() > self._length // 8:
                break
        first_hour = station.first_hour + start
        neighbours = self._read_neighbours(station, column, first_hour, rng)
        weather = slice_hours(station.weather, start, self._length)
        return Sequence(station, column, first_hour, values, neighbours, weather)

    def _read_neighbours(self, station: Station, target: int, first_hour: int, rng: Generator) -> Floats:
        if not station.neighbours or (self.settings.augment and rng.random() < 0.25):
            return create_nan_array(self._length)
        others = [self._stations[index] for index in station.neighbours[: rng.integers(1, 7)]]
        ranked = np.sort(
            [
                slice_hours(other.pollutants[:, target], first_hour - other.first_hour, self._length)
                for other in others
            ],
            axis=0,
        )
        counts = np.isfinite(ranked).sum(axis=0)
        return np.asarray(
            np.take_along_axis(ranked, np.array([(counts - 1) // 2, counts // 2]), 0).mean(axis=0)
        )

    def _augment_sequence(self, sequence: Sequence, rng: Generator) -> Sequence:
        """Vary the series and its neighbours alike, and then the sensor that measures it."""
        level = float(np.nanmean(sequence.values)) + 0.1
        pair = np.maximum([sequence.values, sequence.neighbours], 0) / level
        if rng.random() < self.settings.ventilation_share:
            share = min(rng.uniform(0.3, 1.2), 0.95)
            pair = pair ** (1 - share) * np.exp(
                share * simulation.simulate_ventilation(sequence.weather, rng)
            )
        elif rng.random() < self.settings.mixture_share:
            other = self._draw_sequence(rng, sequence.target).values.clip(0)
            other = np.nan_to_num(other / (np.nanmean(other) + 0.1), nan=1) + 0.05
            angle = rng.uniform(0.2, 0.7)
            pair = pair ** np.cos(angle) * other ** np.sin(angle)
        pair = pair ** rng.uniform(0.85, 1.2) * level * np.exp(rng.uniform(-0.8, 0.6))
        values, neighbours = pair.astype(np.float32)
        if np.isnan(neighbours).all() and rng.random() < 0.12:
            # A dense network: the sensor departs from the regional air by more than the median does.
            noise = simulation.draw_red_noise((2, self._length), rng.uniform(1, 8), rng) * rng.uniform(
                0.03, 0.2
            )
            values, neighbours = (
                values * np.exp(noise[0]),
                values * np.exp(0.5 * noise[1] + rng.normal(0, 0.2)),
            )
        if sequence.target in _PARTICLES and rng.random() < 0.04:
            values, neighbours = simulation.simulate_indoor_air(values, rng), create_nan_array(self._length)
        elif rng.random() < 0.2:
            values = simulation.simulate_low_cost_sensor(values, rng)
        if rng.random() < 0.12:
            interrupted = values * simulation.simulate_outages(self._length, rng)
            values = interrupted if np.isfinite(interrupted[NORMAL_DAYS * 24 : -LEADS]).any() else values
        # A sensor usually starts after the weather record does.
        start = rng.integers(NORMAL_DAYS * 24)
        values[:start] = neighbours[: start * rng.integers(2)] = np.nan
        return sequence._replace(values=values, neighbours=neighbours)

    def _draw_origins(self, values: Floats, smoke_starts: Ints, rng: Generator) -> Ints:
        """Draw observed hours uniformly, but for some in the sensor's first days and in smoke episodes."""
        observed, count = np.flatnonzero(np.isfinite(values[:-LEADS])), self.settings.origin_count
        quantiles = rng.random(count)
        if not self.settings.augment:
            return observed[((0.5 + quantiles / 2) * len(observed)).astype(int)]
        ranks = np.where(rng.random(count) < 0.15, len(observed) ** quantiles - 1, quantiles * len(observed))
        if len(smoke_starts):
            hours = rng.choice(smoke_starts, count // 3) + 120 * rng.random(count // 3) ** 2
            ranks[: len(hours)] = np.searchsorted(observed, hours.astype(int)).clip(max=len(observed) - 1)
        return observed[ranks.astype(int)]

    def _build_history(self, sequence: Sequence, origins: Ints) -> Batch:
        days = sequence.values[:-LEADS].reshape(1, -1, 24)
        statistics = HistoryStatistics().add_days(days, sequence.first_hour // 24)
        fit_days = (origins - LEARNING_DELAY_HOURS) // 24 - 1  # the last day learned from; negative: none
        is_fitted = (fit_days >= 0)[:, None]
        week_hours = (sequence.first_hour + origins[:, None] + np.arange(HOURS_PER_WEEK)) % HOURS_PER_WEEK
        return {
            "target": np.eye(len(TARGETS), dtype=np.float32)[sequence.target],
            "history": _gather_windows(sequence.values, origins, HISTORY_HOURS),
            "neighbours": _gather_windows(sequence.neighbours, origins, NEIGHBOUR_HOURS),
            "summary": statistics.summary[0, fit_days] * is_fitted,
            "weekly_profile": statistics.weekly_profile[0, fit_days[:, None], week_hours] * is_fitted,
            "fit_day": fit_days,
            "anomalies": statistics.anomalies[0],
            "observed": statistics.observed[0].astype(np.float32),
        }

    def _build_weather(self, sequence: Sequence, origins: Ints, rng: Generator) -> Batch:
        past, outlooks = self._draw_outlooks(sequence, origins, rng)
        if self.settings.augment:
            past, outlooks = self._degrade_outlooks(past, outlooks, origins, rng)
        hours, days = (
            sequence.first_hour + np.arange(len(past) - LEADS),
            past[:-LEADS].reshape(-1, 24, past.shape[1]),
        )
        normals = compute_normals(days)
        windows = np.concatenate([_gather_windows(past, origins, PAST_WEATHER_HOURS), outlooks], axis=1)
        window_hours = sequence.first_hour + origins[:, None] + np.arange(1 - PAST_WEATHER_HOURS, LEADS + 1)
        window_normals = fill_normals(normals[origins // 24], windows, window_hours)
        return {
            "past_weather": build_encoder_input(days, normals[:-1], hours.reshape(-1, 24)).reshape(
                len(hours), -1
            ),
            "weather": build_encoder_input(windows, window_normals, window_hours),
        }

    def _draw_outlooks(self, sequence: Sequence, origins: Ints, rng: Generator) -> tuple[Floats, Floats]:
        archive, weather = sequence.station.archive, sequence.weather
        if archive and rng.random() < self.settings.archive_share:
            past = archive.get_weather(sequence.first_hour + np.arange(-1, self._length - 1), _LEADS[:1])
            return past[:, 0], archive.get_weather(sequence.first_hour + origins, _LEADS)
        if rng.random() < self.settings.noise_outlook_share:
            weather = self._draw_sequence(rng).weather
            if rng.random() < 0.5:
                weather = rng.permutation(weather)
        return simulation.simulate_outlooks(weather, origins[:, None] + _LEADS, rng)

    def _degrade_outlooks(
        self, past: Floats, outlooks: Floats, origins: Ints, rng: Generator
    ) -> tuple[Floats, Floats]:
        """Vary the climate, and cut the outlooks as a short, interrupted or newly configured source does."""
        varied = simulation.vary_weather(np.concatenate([past, *outlooks]), rng)
        past, outlooks = varied[: len(past)], varied[len(past) :].reshape(outlooks.shape)
        horizons = np.where(rng.random(len(origins)) < 0.06, rng.integers(LEADS, size=len(origins)), LEADS)
        if rng.random() < self.settings.short_outlook_share:
            horizons = np.minimum(horizons, rng.integers(24, 84) - rng.integers(18, size=len(origins)))
        outlooks[horizons[:, None] < _LEADS] = np.nan
        if rng.random() < 0.1:
            past[: np.sort(origins)[rng.integers(len(origins) // 2)]] = np.nan
        elif rng.random() < 0.05:
            past *= simulation.simulate_outages(len(past) // 24, rng).repeat(24)[:, None]
        return past, outlooks


def _gather_windows(values: Floats, origins: Ints, length: int) -> Floats:
    """Return the `length` rows of `values` that end with each of `origins`."""
    return slice_hours(values, 1 - length, len(values) + length)[origins[:, None] + np.arange(length)]
