"""Synthetic inputs, which show whether a device computes what the trainer did."""

from collections.abc import Sequence

import numpy as np

from hazecast_edge.data.arrays import Floats, create_nan_array
from hazecast_edge.data.forecasts import LEADS
from hazecast_edge.data.times import MIN_VALID_TIME
from hazecast_edge.inference.inputs import OriginWeather, SensorWindows
from hazecast_edge.inference.metadata import CheckVector, ModelMetadata
from hazecast_edge.inference.weather_features import PAST_WEATHER_HOURS, build_encoder_input

CHECKED_LEADS = np.array([1, 5, 24, 61, 96])  # the leads whose outputs a test vector records

_WEATHER_WAVES = ((15, 6), (7, 3), (1010, 5), (3, 2), (0.3, 0.3), (1, 2), (-1, 2))  # of WEATHER_CHANNELS


def build_vector_windows(metadata: ModelMetadata, vector: CheckVector) -> SensorWindows:
    """Return the single row of hours that `vector` describes."""
    channel_count = len(metadata.list_channels(vector.target))
    own, others = (
        _synthesize_waves(waves, metadata.window, channel_count)[None]
        for waves in (vector.own, vector.others)
    )
    own[:, : -vector.hours] = others[:, : -vector.hours] = own[:, -3::-7] = np.nan
    recent = slice(metadata.window - metadata.recent_hours, None)
    origins, sensors = np.array([MIN_VALID_TIME]), np.zeros(1, int)
    return SensorWindows(origins, sensors, own[:, :, 0].copy(), own[:, recent], others[:, recent])


def build_vector_weather(metadata: ModelMetadata, vector: CheckVector) -> OriginWeather:
    window, hours = None, np.arange(PAST_WEATHER_HOURS + LEADS)
    if vector.has_weather:
        weather = _synthesize_waves(_WEATHER_WAVES, len(hours), len(_WEATHER_WAVES))
        window = build_encoder_input(weather, np.array([14, 6, 1012, 3, 0], np.float32), hours)
    return OriginWeather(
        window, _synthesize_waves(vector.outlook, LEADS, len(metadata.outlook_channels)), None
    )


def _synthesize_waves(waves: Sequence[tuple[float, float]], length: int, channel_count: int) -> Floats:
    values, hours = create_nan_array(length, channel_count), np.arange(length)
    for channel, (mean, amplitude) in enumerate(waves[:channel_count]):
        values[:, channel] = mean + amplitude * np.sin(hours / 3.8 + channel) * np.cos(hours / 31)
    return values
