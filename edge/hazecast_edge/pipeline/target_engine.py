"""Connects one target's `HourPipeline` to the state database, which supplies its inputs."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import tzinfo

import numpy as np

from hazecast_edge.common.steps import Steps
from hazecast_edge.config.site import Config
from hazecast_edge.data.arrays import Floats, Ints
from hazecast_edge.data.forecasts import ForecastBatch
from hazecast_edge.data.hourly_table import HourlyTable
from hazecast_edge.data.times import HOUR, format_time
from hazecast_edge.inference.adaptation import create_adaptation_state
from hazecast_edge.inference.forecaster import Forecaster
from hazecast_edge.inference.inputs import OriginWeather
from hazecast_edge.inference.model_file import Model
from hazecast_edge.inference.predictor import Prediction, Predictor
from hazecast_edge.inference.weather_record import WeatherRecord
from hazecast_edge.pipeline.driver_tracker import DriverTracker
from hazecast_edge.pipeline.history_cache import HistoryCache, Overlay
from hazecast_edge.pipeline.hour_pipeline import HourPipeline, PipelineState
from hazecast_edge.pipeline.stored_weather import StoredWeather
from hazecast_edge.pipeline.target_models import select_model
from hazecast_edge.pipeline.target_sensors import TargetSensors
from hazecast_edge.storage.forecast_table import FORECAST_BATCH_SIZE, ForecastTable
from hazecast_edge.storage.state import State

type ForecastFunction = Callable[[Ints], Iterator[ForecastBatch]]  # takes sensor ids


class TargetEngine:
    """Scores and forecasts the target of `sensors` with the model that `select_model` gives for it."""

    def __init__(
        self,
        state: State,
        config: Config,
        serving_model: Model,
        zone: tzinfo,
        sensors: TargetSensors,
        weather: StoredWeather,
    ) -> None:
        self._state, self._sensors, self._weather = state, sensors, weather
        self.target = target = sensors.target
        self._model = model = select_model(serving_model, target)
        self._serving_sha256 = serving_model.sha256  # which the forecasts of every target are stored under
        forecaster = Forecaster(model, zone, config.threshold if target == "pm25" else None, target)
        self._pipeline = HourPipeline(forecaster, FORECAST_BATCH_SIZE)
        self._cache = HistoryCache(state.hours, sensors, config, model.info)
        self._predictor = Predictor(model, target, self._cache)
        self._drivers = DriverTracker(state.values, config, model, self._predictor, zone)
        self._pipeline_state = self._load_pipeline_state()
        self.reports_weather = False  # whether `status` and the page describe this target's use of weather

    def load_history(self, origin: int) -> Steps[None]:
        """Update the cache for `origin`. Call it before scoring or forecasting."""
        yield from self._cache.load_hours(origin)

    def score_hour(self, table: HourlyTable) -> Steps[None]:
        """Score past forecasts against the closing hour in `table`."""
        self._cache.add_hours(table)
        self._predictor.invalidate_from(table.start)
        history = self._open_history()
        self._pipeline_state = yield from self._pipeline.score_until(
            history, table.start, self._pipeline_state
        )

    def save_pipeline_state(self) -> None:
        state, values = self._pipeline_state, self._state.values
        self._state.sensors.set_adaptation(self.target, self._sensors.ids.tolist(), state.adaptation)
        values.first_scored_origin, values.last_scored_hour = state.first_origin, state.last_scored_hour

    def prepare_forecasts(self, table: HourlyTable, is_provisional: bool) -> Steps[ForecastFunction]:
        """Return the function that forecasts from the last hour of `table`, unstored if provisional."""
        origin = table.end - HOUR
        weather = yield from self._prepare_origin(origin, is_provisional)
        history = self._open_history(weather, self._cache.build_overlay(table) if is_provisional else None)

        def forecast_sensors(sensor_ids: Ints) -> Iterator[ForecastBatch]:
            rows = self._sensors.find_rows(sensor_ids)
            batches = self._pipeline.forecast(history, origin, rows, self._pipeline_state, is_provisional)
            return map(self._require_finite, batches)

        return forecast_sensors

    def invalidate_from(self, hour: int) -> None:
        self._cache.invalidate_from(hour)
        self._predictor.invalidate_from(hour)

    def _load_pipeline_state(self) -> PipelineState:
        stored, values = self._state.sensors.read_adaptation(self.target), self._state.values
        adaptation = create_adaptation_state(self._sensors.count)
        for row, sensor_id in enumerate(self._sensors.ids.tolist()):
            if sensor_id in stored:
                adaptation[row] = stored[sensor_id]
        return PipelineState(adaptation, values.first_scored_origin, values.last_scored_hour)

    def _open_history(
        self, weather: OriginWeather | None = None, overlay: Overlay | None = None
    ) -> _StoredHistory:
        sensors, forecasts = self._sensors, self._state.forecasts
        return _StoredHistory(
            sensors.list_names(),
            sensors.ids,
            self.target,
            self._cache,
            overlay,
            forecasts,
            self._serving_sha256,
            self._predictor,
            weather,
        )

    def _prepare_origin(self, origin: int, is_provisional: bool) -> Steps[OriginWeather]:
        """Bring the starter's learning up to `origin`, and return that origin's weather."""
        known_until = learned_until = origin
        if is_provisional:
            # It may use an outlook from the open hour, but must not learn ahead of the next close.
            known_until = origin + HOUR - 1
            learned_until = max(self._state.values.closed_hour + HOUR, origin - 2 * HOUR)
        uses_outlook = self._model.info.uses_outlook
        record = (
            self._weather.load_record(origin, known_until) if uses_outlook else WeatherRecord(origin % HOUR)
        )
        yield from self._predictor.learn_in_steps(learned_until, record)
        weather, learner = self._predictor.get_weather(origin, record, known_until), self._predictor.learner
        if self.reports_weather:
            self._state.values.weather_usage = {
                "in_use": weather.issued is not None,
                "learned_days": learner.weather_days if learner else 0,
                "is_supported": uses_outlook,
            }
            self._drivers.save_chart_weather(origin, record, known_until)
        if self.target == "pm25" and weather.issued is not None and not is_provisional:
            self._drivers.refresh_drivers(origin, record, self._cache, self._sensors.list_names())
            yield
        return weather

    def _require_finite(self, batch: ForecastBatch) -> ForecastBatch:
        if not np.isfinite(batch.curve).all():
            raise ArithmeticError(
                f"model {self._model.sha256:.12} returned NaN or infinity "
                f"for {self.target} at origin {format_time(batch.origin)}"
            )
        return batch


@dataclass(frozen=True)
class _StoredHistory:
    """A `SiteHistory` over the database and its cache."""

    sensors: list[str]
    sensor_ids: Ints
    target: str
    cache: HistoryCache
    overlay: Overlay | None
    forecasts: ForecastTable
    model_sha256: str  # a model that was replaced during a close shares that origin with its successor
    predictor: Predictor
    weather: OriginWeather | None  # of the origin that is forecast; None for scoring

    def get_observed(self, hour: int, rows: slice | Ints, hour_count: int) -> Floats:
        return self.cache.get_observed(hour, rows, hour_count, self.overlay)

    def get_issued(self, origin: int, rows: slice) -> tuple[Floats, Floats]:
        return self.forecasts.read_curves(origin, self.target, self.sensor_ids[rows], self.model_sha256)

    def get_prediction(self, origin: int, rows: Ints) -> Prediction:
        weather, windows = self.weather, self.cache.get_windows(origin, rows, self.overlay)
        assert weather
        return Prediction(self.predictor.predict(windows, [weather]), weather.issued)
