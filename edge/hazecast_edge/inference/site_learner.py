"""Learns each sensor's response to weather by ridge regression on the starter's basis, and forecasts with it.

The learned state is a cache: a function of the model, the screened hours and the outlooks. It advances by
whole UTC days, and a new learner that replays them reaches the same state.
"""

from collections import defaultdict
from typing import Protocol

import numpy as np

from hazecast_edge.common.steps import Steps, run_steps
from hazecast_edge.data.arrays import Floats, Ints, create_nan_array
from hazecast_edge.data.forecasts import LEADS
from hazecast_edge.data.times import DAY, HOUR
from hazecast_edge.inference.starter_stages import (
    FIT_QUALITY_SIZE,
    REGRESSION_MEMORY_DAYS,
    RESIDUAL_HOURS,
    StarterStages,
)
from hazecast_edge.inference.statistics import (
    HOURS_PER_WEEK,
    SUMMARY_SIZE,
    DailyStatistics,
    HistoryStatistics,
)
from hazecast_edge.inference.weather_record import WeatherRecord
from hazecast_edge.inference.weather_regression import RegressionFit, WeatherRegression

LEARNING_DELAY_HOURS = 6  # after a day's end, so that late readings seldom force a replay
MAX_LEARNING_DAYS = 3 * 365

_ENCODER_CONTEXT_DAYS = 3  # cover the encoder's receptive field
_BLOCK_SENSOR_DAYS, _MAX_BLOCK_DAYS = 1024, 64  # bound the memory of a replay


class HourSource(Protocol):
    """A site's screened hours of one target."""

    @property
    def sensor_count(self) -> int: ...

    def get_first_hour(self) -> int:
        """Return a time before which there is no value."""

    def read_hours(self, start: int, end: int) -> Floats:
        """Return [sensor, hour] from the time `start` and before `end`."""


def get_learning_days(origin: int) -> range:
    """Return the UTC days, counted from the epoch, that a forecast from `origin` learns from.

    The first day moves once a year, so that the state of a running device equals that of a restarted one.
    """
    end = (origin - LEARNING_DELAY_HOURS * HOUR) // DAY
    return range((end // 365 + 1) * 365 - MAX_LEARNING_DAYS, end)


class SiteLearner:
    """Holds what the starter has learned about one `target` at every sensor of a site."""

    def __init__(self, stages: StarterStages, target: str) -> None:
        self._stages, self._target = stages, target
        self._reset(0)

    def _reset(self, first_day: int) -> None:
        self._days = range(first_day, first_day)
        self._version: tuple[WeatherRecord, int] | None = None
        self._statistics = defaultdict[int, HistoryStatistics](HistoryStatistics)  # by a block's first sensor
        self._regression = WeatherRegression(self._stages)
        # The last row is for a sensor that has no learned day.
        self._summary: Floats = np.zeros((1, SUMMARY_SIZE), np.float32)
        self._weekly_profile: Floats = np.zeros((1, HOURS_PER_WEEK), np.float32)
        self._fit: RegressionFit | None = None

    @property
    def weather_days(self) -> int:
        """The number of learned days on which some sensor had both readings and weather."""
        return self._regression.weather_days

    def invalidate_from(self, time: int) -> None:
        """Forget everything if the hour at `time`, which has changed, was learned from."""
        if time // DAY < self._days.stop:
            self._reset(0)

    def is_current(self, origin: int, weather: WeatherRecord) -> bool:
        """Return whether `update` would change nothing."""
        return self._days == get_learning_days(origin) and self._version == (weather, weather.last_backfill)

    def update(self, origin: int, hours: HourSource, weather: WeatherRecord) -> Steps[None]:
        """Learn from the `hours` and `weather` of `get_learning_days(origin)`."""
        if self.is_current(origin, weather):
            return
        days, version = get_learning_days(origin), (weather, weather.last_backfill)
        if days.start != self._days.start or days.stop < self._days.stop or version != self._version:
            self._reset(days.start)
            self._version = version
        first_hour = hours.get_first_hour()
        while (first_day := self._days.stop) < days.stop:
            start, day_count = (
                first_day * DAY + weather.grid_offset,
                min(days.stop - first_day, _MAX_BLOCK_DAYS),
            )
            if start + DAY <= first_hour:
                day_count, values = min(day_count, (first_hour - start) // DAY), None
            else:
                day_count = min(day_count, 1 + _BLOCK_SENSOR_DAYS // (hours.sensor_count + 1))
                values = hours.read_hours(start, start + day_count * DAY)
            self._learn_days(first_day, day_count, values, weather)
            self._days, self._fit = range(days.start, first_day + day_count), None
            if values is not None:
                yield

    def solve_regression(self) -> Steps[RegressionFit]:
        self._fit = self._fit or (yield from self._regression.compute_fit(len(self._summary)))
        return self._fit

    def predict(
        self,
        origins: Ints,
        sensors: Ints,
        history: Floats,
        neighbours: Floats,
        weather: Floats | None,
        weather_rows: Ints,
    ) -> Floats:
        """Return [row, LEADS, OUTPUTS] for the sensor indices `sensors` at `origins`, both [row].

        `history` and `neighbours` are [row, hour] and end with the origins. `weather_rows` [row] indexes
        `weather` [window, hour, channel], a stack of `WeatherWindow.values`; None means no weather at all.
        """
        row_count, stages = len(sensors), self._stages
        sensors = np.minimum(sensors, len(self._summary) - 1)
        week_hours = (origins[:, None] // HOUR + np.arange(HOURS_PER_WEEK)) % HOURS_PER_WEEK
        regression = create_nan_array(row_count, len(REGRESSION_MEMORY_DAYS), RESIDUAL_HOURS + LEADS)
        fit_quality: Floats = np.zeros((row_count, FIT_QUALITY_SIZE), np.float32)
        embedding: Floats = np.zeros((row_count, LEADS + 1, stages.embedding_size), np.float32)
        if weather is not None:
            fit = run_steps(self.solve_regression())
            basis, present, embeddings = stages.encode_weather(weather, self._target)
            centred = np.where(present > 0, basis - self._regression.centre, np.float32("nan"))
            regression = fit.coefficients[sensors] @ centred[weather_rows, -RESIDUAL_HOURS - LEADS :].mT
            fit_quality = fit.fit_quality[sensors] * present.max(axis=1)[weather_rows]
            embedding = embeddings[weather_rows]
            ignored = fit.is_useless[sensors]
            regression[ignored], fit_quality[ignored], embedding[ignored] = np.nan, 0, 0
        inputs = {
            "history": history,
            "neighbours": neighbours,
            "summary": self._summary[sensors],
            "weekly_profile": self._weekly_profile[sensors[:, None], week_hours],
            "regression": regression,
            "fit_quality": fit_quality,
            "weather_embedding": embedding,
        }
        return stages.decode_forecast(inputs, self._target)

    def _learn_days(
        self, first_day: int, day_count: int, values: Floats | None, record: WeatherRecord
    ) -> None:
        statistics = None
        if values is not None:
            days = create_nan_array(len(values) + 1, day_count, 24)
            days[:-1] = values.reshape(len(values), day_count, 24)
            blocks = (
                self._statistics[row].add_days(days[row : row + _BLOCK_SENSOR_DAYS], first_day)
                for row in range(0, len(days), _BLOCK_SENSOR_DAYS)
            )
            statistics = DailyStatistics(*map(np.concatenate, zip(*blocks, strict=True)))
            self._summary = statistics.summary[:, -1].copy()
            self._weekly_profile = np.ascontiguousarray(statistics.weekly_profile[:, -1])
        weather = record.build_past_input(
            first_day - _ENCODER_CONTEXT_DAYS, _ENCODER_CONTEXT_DAYS + day_count
        )
        if weather is None:
            self._regression.skip_days(day_count)
        else:
            basis, present, _ = self._stages.encode_weather(weather[None], self._target)
            basis, present = (
                part[0, -24 * day_count :].reshape(day_count, 24, -1) for part in (basis, present)
            )
            self._regression.add_days(basis, present, statistics)
