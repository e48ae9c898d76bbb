"""Keeps the stored drivers current, at a cost that does not grow with the number of sensors."""

from collections.abc import Sequence
from datetime import tzinfo

import numpy as np

from hazecast_edge.config.site import Config
from hazecast_edge.data.drivers import CHART_QUANTITIES, DriverReport, DriversByDay, WeatherHours
from hazecast_edge.data.times import DAY, HOUR
from hazecast_edge.inference.drivers import DriverAnalysis, convert_to_quantities
from hazecast_edge.inference.model_file import Model
from hazecast_edge.inference.predictor import Predictor
from hazecast_edge.inference.weather_features import PAST_WEATHER_HOURS, WEATHER_CHANNELS
from hazecast_edge.inference.weather_record import WeatherRecord, WeatherWindow
from hazecast_edge.pipeline.history_cache import HistoryCache
from hazecast_edge.storage.driver_cache import load_cache_entry, save_cache_entry
from hazecast_edge.storage.key_value_store import KeyValueStore

MAX_ANALYSED_SENSORS = 16  # the others get the median response of these
MIN_REFRESH_INTERVAL = 6 * HOUR  # even if a new outlook has arrived
MAX_REFRESH_INTERVAL = 13 * HOUR  # just over that of a twice-daily source, whose issues then set the times


class DriverTracker:
    def __init__(
        self, values: KeyValueStore, config: Config, model: Model, predictor: Predictor, zone: tzinfo
    ) -> None:
        self._values, self._model, self._predictor, self._zone = values, model, predictor, zone
        self._indoor_sensors = {name for name, settings in config.sensors.items() if settings.indoor}
        self._report = load_cache_entry(values, DriverReport)
        self._chart_key = 0, 0

    def save_chart_weather(self, origin: int, record: WeatherRecord, known_until: int) -> None:
        """Store the wind and rain around `origin`, from the outlooks issued by `known_until`."""
        chart_key = known_until, record.issue_count
        # A batch of late readings is forecast from an earlier origin, which must not shorten the chart.
        is_newer = chart_key > self._chart_key or known_until < self._chart_key[0] - DAY
        if is_newer and (window := record.get_window(origin, known_until)):
            weather = convert_to_quantities(window.values[:, : len(WEATHER_CHANNELS)].astype(float))
            columns = {name: weather[name].round(1).tolist() for name in CHART_QUANTITIES}
            save_cache_entry(self._values, WeatherHours(origin - (PAST_WEATHER_HOURS - 1) * HOUR, columns))
            self._chart_key = chart_key

    def refresh_drivers(
        self, origin: int, record: WeatherRecord, cache: HistoryCache, sensors: Sequence[str]
    ) -> None:
        """Recompute the drivers from the closed hour `origin`, if they are due."""
        learning_key = f"{self._model.sha256} {record.last_backfill}"
        window = record.get_window(origin)
        if not window or not self._is_due(origin, learning_key, window):
            return
        rows = np.flatnonzero(~np.isnan(cache.get_observed(origin, slice(None), 1)[:, 0]))
        if not len(rows):
            return
        rows = rows[np.linspace(0, len(rows) - 1, min(len(rows), MAX_ANALYSED_SENSORS), dtype=int)]
        analysis, names = (
            DriverAnalysis(record, window.values, origin, self._zone),
            [sensors[row] for row in rows.tolist()],
        )
        effects = analysis.compute_effects(
            self._predictor,
            cache.get_windows(origin, rows),
            self._predictor.get_weather(origin, record),
            self._model.info.outlook_channels,
        )
        by_sensor: dict[str, DriversByDay] = {name: {} for name in self._indoor_sensors}
        by_sensor |= zip(names, analysis.select_drivers(effects), strict=True)
        outdoor = effects[[name not in self._indoor_sensors for name in names]]
        site = analysis.select_drivers(np.median(outdoor, axis=0)[None])[0] if len(outdoor) else {}
        self._report = DriverReport(origin, learning_key, window.issued, by_sensor, site)
        save_cache_entry(self._values, self._report)

    def _is_due(self, origin: int, learning_key: str, window: WeatherWindow) -> bool:
        report = self._report
        interval = MAX_REFRESH_INTERVAL if window.issued == report.outlook_issued else MIN_REFRESH_INTERVAL
        return learning_key != report.learning_key or not 0 <= origin - report.origin < interval
