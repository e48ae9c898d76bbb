"""Runs a model over a table's hours, with the outlooks and the learning that a device would have had."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from hazecast_edge.data.arrays import Floats, Ints, create_nan_array
from hazecast_edge.data.forecasts import LEADS, OUTPUTS
from hazecast_edge.data.hourly_table import HourlyTable
from hazecast_edge.data.neighbours import compute_neighbour_medians
from hazecast_edge.data.outlook import Outlook
from hazecast_edge.data.times import HOUR
from hazecast_edge.inference.inputs import OriginWeather, SensorWindows, create_sliding_windows
from hazecast_edge.inference.metadata import ModelMetadata
from hazecast_edge.inference.model_file import Model
from hazecast_edge.inference.onnx_stages import INFERENCE_BATCH_SIZE
from hazecast_edge.inference.predictor import Prediction, Predictor
from hazecast_edge.inference.weather_record import WeatherRecord


class TableWindows:
    """A model's windows over a screened `table`, for `target`. It is also that target's `HourSource`."""

    def __init__(self, table: HourlyTable, groups: Ints, metadata: ModelMetadata, target: str) -> None:
        self.table, self.sensor_count = table.select_quantities([target]), len(table.sensors)
        values = table.select_quantities(metadata.list_channels(target)).values
        self.history = create_sliding_windows(self.table.values, metadata.window)[..., 0]
        self._own = create_sliding_windows(values, metadata.recent_hours)
        medians = compute_neighbour_medians(values, groups)
        self._others = create_sliding_windows(medians, metadata.recent_hours)
        self.has_neighbours = not np.isnan(medians[..., 0]).all()

    def get_windows(self, sensors: Ints, hours: Ints) -> SensorWindows:
        """Return a row for each pair of a sensor's index and an hour's index."""
        windows = (array[sensors, hours] for array in (self.history, self._own, self._others))
        return SensorWindows(self.table.start + hours * HOUR, sensors, *windows)

    def find_observed_sensors(self, hour: int) -> Ints:
        """Return the indices of the sensors that have a value in the hour with index `hour`."""
        return np.flatnonzero(~np.isnan(self.table.values[:, hour, 0]))

    def get_first_hour(self) -> int:
        return self.table.start

    def read_hours(self, start: int, end: int) -> Floats:
        return self.table.slice_hours(start, end).values[..., 0]


class WeatherReplay:
    """Adds `outlooks` to `record` as their issue times pass."""

    def __init__(self, outlooks: Sequence[Outlook], grid_offset: int) -> None:
        self.record = WeatherRecord(grid_offset)
        self._pending = deque(sorted(outlooks, key=lambda outlook: outlook.issued))

    def advance_to(self, origin: int) -> WeatherRecord:
        while self._pending and self._pending[0].issued <= origin:
            self.record.add_issue(self._pending.popleft())
        return self.record


class _PendingOrigin(NamedTuple):
    hour: int
    sensors: Ints
    weather: OriginWeather


def iter_predictions(
    model: Model, windows: TableWindows, outlooks: Sequence[Outlook], origins: Iterable[tuple[int, Ints]]
) -> Iterator[Prediction]:
    """Yield a prediction for each of `origins`: an hour's index, ascending, and sensors with a value in it.

    Origins that share the learner's state are run together, which amortises the calls at a small site.
    """
    table, block, row_count = windows.table, list[_PendingOrigin](), 0
    predictor = Predictor(model, table.quantities[0], windows)
    replay = WeatherReplay(outlooks if model.info.uses_outlook else (), table.start % HOUR)
    for hour, sensors in origins:
        origin = table.start + hour * HOUR
        record = replay.advance_to(origin)
        if row_count >= INFERENCE_BATCH_SIZE or not predictor.is_current(origin, record):
            yield from _predict_block(predictor, windows, block)
            predictor.learn_until(origin, record)
            block, row_count = [], 0
        block.append(_PendingOrigin(hour, sensors, predictor.get_weather(origin, record)))
        row_count += max(len(sensors), 1)
    yield from _predict_block(predictor, windows, block)


def predict_origins(
    model: Model, windows: TableWindows, outlooks: Sequence[Outlook], sensors: Ints, hours: Ints
) -> Floats:
    """Return the raw predictions [row, lead - 1, OUTPUTS] at pairs of sensor and hour indices."""
    order = np.argsort(hours, kind="stable")
    distinct_hours, starts = np.unique(hours[order], return_index=True)
    groups, curves = np.split(order, starts)[1:], create_nan_array(len(hours), LEADS, len(OUTPUTS))
    origins = zip(distinct_hours.tolist(), (sensors[rows] for rows in groups), strict=True)
    for rows, prediction in zip(groups, iter_predictions(model, windows, outlooks, origins), strict=True):
        curves[rows] = prediction.curve
    return curves


def _predict_block(
    predictor: Predictor, windows: TableWindows, block: list[_PendingOrigin]
) -> list[Prediction]:
    counts = [len(pending.sensors) for pending in block]
    curves = create_nan_array(0, LEADS, len(OUTPUTS))
    if any(counts):
        hours, sensors, weathers = zip(*block, strict=True)
        rows = windows.get_windows(np.concatenate(sensors), np.repeat(hours, counts))
        curves = predictor.predict(rows, weathers, np.repeat(np.arange(len(block)), counts))
    parts = np.split(curves, np.cumsum(counts, dtype=int))
    return [Prediction(curve, pending.weather.issued) for pending, curve in zip(block, parts, strict=False)]
