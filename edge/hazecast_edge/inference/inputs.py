"""The inputs of a model's stages, as the trainer, the backtest and the agent all build them."""

from typing import NamedTuple

import numpy as np

from hazecast_edge.data.arrays import Floats, Ints, create_nan_array
from hazecast_edge.data.forecasts import LEADS
from hazecast_edge.data.times import DAY, HOUR
from hazecast_edge.inference.metadata import ModelMetadata
from hazecast_edge.inference.outlook_blending import interpolate_outlook
from hazecast_edge.inference.weather_record import WeatherRecord

DAYS_PER_YEAR = 365.2425


class SensorWindows(NamedTuple):
    """The screened hours that end with each row's origin. Channels are `ModelMetadata.list_channels`."""

    origins: Ints  # [row]
    sensors: Ints  # [row]: indices among the site's sensors
    history: Floats  # [row, window]: the target
    own: Floats  # [row, ModelMetadata.recent_hours, channel]
    others: Floats  # the same, of the neighbours' median

    def select_rows(self, rows: Ints) -> SensorWindows:
        """Return the windows at the indices `rows`, which may repeat."""
        return SensorWindows._make(array[rows] for array in self)


class OriginWeather(NamedTuple):
    """What a model is told of the weather at one origin."""

    window: Floats | None  # `WeatherWindow.values` for the starter; None if it has no outlook
    outlook: Floats  # [lead - 1, outlook channel] for a site stage
    issued: int | None  # of the newest outlook in either; None if there is none


class ModelInputs(NamedTuple):
    """A site stage's inputs, under the graph's names for them. All are float32, and NaN where missing."""

    own: Floats  # [row, hour, channel]: the sensor's recent hours, ending with the origin
    others: Floats  # [row, hour, channel]: the median of its neighbours
    outlook: Floats  # [row, lead - 1, outlook channel]
    calendar: Floats  # [row, 3]: the origin's local hour, weekday (Monday is 0) and day of year (from 0)
    history: Floats  # [row, window]: the target
    base: Floats  # [row, lead - 1, OUTPUTS]: the starter's forecast


def build_inputs(
    metadata: ModelMetadata, target: str, windows: SensorWindows, outlook: Floats, base: Floats
) -> ModelInputs:
    """Return the site stage's inputs for each row of `windows`. `outlook` and `base` have the same rows."""
    days, seconds = np.divmod(windows.origins + (metadata.utc_offset or 0), DAY)
    calendar = np.stack([seconds // HOUR, (days + 3) % 7, days % DAYS_PER_YEAR], axis=1).astype(np.float32)
    columns = [metadata.list_channels(target).index(channel) for channel in metadata.channels]
    own, others = create_nan_array(2, len(calendar), metadata.site_hours, len(columns))
    if hour_count := min(metadata.site_hours, windows.own.shape[1]):
        own[:, -hour_count:] = windows.own[:, -hour_count:, columns]
        others[:, -hour_count:] = windows.others[:, -hour_count:, columns]
    if metadata.format == 1:
        own[:, :, 0] = windows.history
    return ModelInputs(own, others, outlook, calendar, windows.history, base)


def get_origin_weather(
    record: WeatherRecord, metadata: ModelMetadata, target: str, origin: int, known_until: int | None = None
) -> OriginWeather:
    """Return the weather at `origin`, from the outlooks issued by `known_until` (default: `origin`)."""
    known_until, channels = known_until or origin, metadata.outlook_channels
    window, outlook, issued = None, create_nan_array(LEADS, len(channels)), None
    if target in metadata.starter_targets and (found := record.get_window(origin, known_until)):
        window, issued = found
    reads_outlook = channels and target in metadata.trained_targets
    if reads_outlook and (blend := record.get_outlook(known_until, metadata.outlook_memory)):
        outlook = interpolate_outlook(blend, origin + HOUR * np.arange(1, LEADS + 1), channels)
        issued = issued if np.isnan(outlook).all() else blend.issued
    return OriginWeather(window, outlook, issued)


def create_sliding_windows(values: Floats, length: int) -> Floats:
    """Return the NaN-padded window of `length` hours that ends with each hour of `values`.

    `values` is [sensor, hour, channel]. The result is a view shaped [sensor, hour, length, channel].
    """
    padded = np.concatenate([create_nan_array(len(values), length, values.shape[2]), values], axis=1)
    return np.lib.stride_tricks.sliding_window_view(padded, length, axis=1)[:, 1:].swapaxes(2, 3)
