"""Runs a model for one target at a site, with what its starter has learned there."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hazecast_edge.common.steps import Steps, run_steps
from hazecast_edge.data.arrays import Floats, Ints
from hazecast_edge.inference.inputs import OriginWeather, SensorWindows, get_origin_weather
from hazecast_edge.inference.model_file import Model
from hazecast_edge.inference.site_learner import HourSource
from hazecast_edge.inference.weather_record import WeatherRecord


class Prediction(NamedTuple):
    """A model's raw output for several sensors at one origin."""

    curve: Floats  # [sensor, lead - 1, OUTPUTS]
    outlook_issued: int | None  # None if no outlook was used


class Predictor:
    """`hours` supplies the long history of `target`, from which the starter learns."""

    def __init__(self, model: Model, target: str, hours: HourSource) -> None:
        self._model, self._target, self._hours = model, target, hours
        self.learner = model.create_learner(target)

    def is_current(self, origin: int, record: WeatherRecord) -> bool:
        """Return whether `learn_until` would change nothing."""
        return self.learner is None or self.learner.is_current(origin, record)

    def learn_until(self, origin: int, record: WeatherRecord) -> None:
        if self.learner:
            run_steps(self.learner.update(origin, self._hours, record))

    def learn_in_steps(self, origin: int, record: WeatherRecord) -> Steps[None]:
        """Like `learn_until`. It also solves the regression, which `predict` would otherwise do in one go."""
        if self.learner:
            yield from self.learner.update(origin, self._hours, record)
            if record.issue_count:
                yield from self.learner.solve_regression()

    def invalidate_from(self, hour: int) -> None:
        if self.learner:
            self.learner.invalidate_from(hour)

    def get_weather(
        self, origin: int, record: WeatherRecord, known_until: int | None = None
    ) -> OriginWeather:
        return get_origin_weather(record, self._model.info, self._target, origin, known_until)

    def predict(
        self, windows: SensorWindows, weathers: Sequence[OriginWeather], weather_rows: Ints | None = None
    ) -> Floats:
        """Return [row, lead - 1, OUTPUTS]. `weather_rows` [row] indexes `weathers`, and defaults to 0."""
        rows = np.zeros(len(windows.origins), int) if weather_rows is None else weather_rows
        return self._model.predict(self._target, self.learner, windows, weathers, rows)
