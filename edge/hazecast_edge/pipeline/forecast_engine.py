"""Runs a `TargetEngine` for each measured pollutant, and combines and stores their forecasts."""

from collections.abc import Callable
from datetime import tzinfo

import numpy as np

from hazecast_edge.common.steps import Steps
from hazecast_edge.config.site import Config
from hazecast_edge.data.arrays import Ints
from hazecast_edge.data.forecasts import TARGETS, ForecastBatch, ForecastSet
from hazecast_edge.data.hourly_table import HourlyTable
from hazecast_edge.data.times import HOUR, format_time
from hazecast_edge.inference.model_file import Model
from hazecast_edge.pipeline.stored_weather import StoredWeather
from hazecast_edge.pipeline.target_engine import TargetEngine
from hazecast_edge.pipeline.target_sensors import TargetSensors
from hazecast_edge.storage.forecast_table import FORECAST_BATCH_SIZE
from hazecast_edge.storage.state import State

MAX_OTHER_SERIES = 25_000  # pairs of a sensor and a target other than PM2.5, which take about 7 KB each

type ForecastHandler = Callable[[ForecastSet], None]


class ForecastEngine:
    """Runs one model on the device. If `model` is not the one stored last, adaptation starts again.

    A target costs nothing until some sensor measures it.
    """

    def __init__(self, state: State, config: Config, model: Model, zone: tzinfo) -> None:
        self._state, self._config, self.model, self._zone = state, config, model, zone
        self._weather = StoredWeather(state.outlooks, config)
        self._sensors: dict[str, TargetSensors] = {}  # by measured target
        self._engines: dict[str, TargetEngine] = {}  # of those within MAX_OTHER_SERIES
        self._changed_hours: list[int] = []  # applied when the next task starts
        if state.values.model_sha256 != model.sha256:
            self._register_model()
        self._adapted_targets = state.sensors.list_adapted_targets()  # their past forecasts await scoring

    def process_hour(self, table: HourlyTable, on_stored: ForecastHandler = lambda _: None) -> Steps[None]:
        """Score past forecasts against the closing hour in `table`, and store the forecasts from it.

        Only the last step stores the scores, so that an interrupted hour can be processed again.
        """

        def store_and_report(forecasts: ForecastSet) -> None:
            self.store_forecasts(forecasts)
            on_stored(forecasts)

        yield from self._update_engines(table)
        for engine in self._engines.values():
            yield from engine.score_hour(table)
        yield from self._forecast_sensors(table, np.arange(len(table.sensors)), store_and_report, False)
        for engine in self._engines.values():
            engine.save_pipeline_state()

    def forecast_open_hour(
        self, open_hours: HourlyTable, sensor_ids: Ints, on_forecasts: ForecastHandler
    ) -> Steps[None]:
        """Make provisional forecasts for `sensor_ids` from the last of the unstored `open_hours`."""
        yield from self._update_engines(open_hours)
        yield from self._forecast_sensors(open_hours, sensor_ids, on_forecasts, True)

    def store_forecasts(self, forecasts: ForecastSet) -> None:
        count = self._state.forecasts.add_set(forecasts, self.model.sha256)
        self._state.counters.increment("forecasts_issued", count)

    def invalidate_from(self, hour: int) -> None:
        """Note that the stored `hour` and later ones have changed. A running task does not see it."""
        self._changed_hours.append(hour)

    def format_limit_alarm(self) -> str | None:
        """Return a message that names the measured targets beyond MAX_OTHER_SERIES, or None."""
        if not (omitted := [target for target in self._sensors if target not in self._engines]):
            return None
        return (
            f"Not forecasting {', '.join(omitted)}: besides PM2.5, one device forecasts at most "
            f"{MAX_OTHER_SERIES:,} pairs of a sensor and a pollutant. Choose the pollutants with `targets`."
        )

    def _register_model(self) -> None:
        values, trained_until = self._state.values, self.model.info.trained_until
        values.model_sha256 = self.model.sha256
        values.model_summary = {
            "bytes": len(self.model.data),
            "trained_until": trained_until and format_time(trained_until),
        }
        values.first_scored_origin = values.last_scored_hour = None
        self._state.sensors.clear_adaptation()

    def _update_engines(self, table: HourlyTable) -> Steps[None]:
        """Register the targets and sensors in `table`, and load the history of each admitted target."""
        if changed_hour := min(self._changed_hours, default=None):
            self._changed_hours.clear()
            for sensors in self._sensors.values():
                sensors.scan_stored_hours(changed_hour)
            for engine in self._engines.values():
                engine.invalidate_from(changed_hour)
        for target in self._config.targets:
            if target not in self._sensors:
                is_measured = target in table.quantities and not np.isnan(table.get_column(target)).all()
                if not is_measured and target not in self._adapted_targets:
                    continue
                self._sensors[target] = TargetSensors(self._state, target, table.start)
            self._sensors[target].add_table(table)
        self._engines = {
            target: self._engines.get(target) or self._create_engine(target)
            for target in self._list_admitted_targets()
        }
        for index, engine in enumerate(self._engines.values()):
            engine.reports_weather = index == 0
            yield from engine.load_history(table.end - HOUR)

    def _list_admitted_targets(self) -> list[str]:
        """Return the measured targets within MAX_OTHER_SERIES. Those with the most sensors are left out."""
        counts = {
            target: 0 if target == "pm25" else sensors.count for target, sensors in self._sensors.items()
        }
        while sum(counts.values()) > MAX_OTHER_SERIES:
            del counts[max(reversed(TARGETS), key=lambda target: counts.get(target, 0))]
        return [target for target in TARGETS if target in counts]

    def _create_engine(self, target: str) -> TargetEngine:
        sensors = self._sensors[target]
        return TargetEngine(self._state, self._config, self.model, self._zone, sensors, self._weather)

    def _forecast_sensors(
        self, table: HourlyTable, sensor_ids: Ints, on_forecasts: ForecastHandler, is_provisional: bool
    ) -> Steps[None]:
        """Forecast from the last hour of `table`, FORECAST_BATCH_SIZE sensors at a time."""
        is_observed = np.zeros(len(sensor_ids), bool)
        for target in self._engines:
            is_observed |= ~np.isnan(table.get_column(target)[sensor_ids, -1])
        sensor_ids = sensor_ids[is_observed]
        functions = []
        for engine in self._engines.values():
            if not np.isnan(table.get_column(engine.target)[sensor_ids, -1]).all():
                functions.append((yield from engine.prepare_forecasts(table, is_provisional)))
        for start in range(0, len(sensor_ids), FORECAST_BATCH_SIZE):
            batches: list[ForecastBatch] = []
            for function in functions:
                batches += function(sensor_ids[start : start + FORECAST_BATCH_SIZE])
                yield
            on_forecasts(ForecastSet.from_batches(batches))
            yield
