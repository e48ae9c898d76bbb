"""Standardizes quantities, whether measured or taken from an outlook."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from hazecast_edge.data.arrays import Floats
from hazecast_edge.data.quantities import QUANTITIES
from hazecast_trainer.models.onnx_builder import Tensor, concat_tensors
from hazecast_trainer.models.preprocessing import MAX_Z_SCORE

WIND_COMPONENTS = ("wind from the north", "wind from the east")
_SKEWED = {name for name, quantity in QUANTITIES.items() if quantity.unit == "µg/m³"} | {"rain", "wind_speed"}


@dataclass(frozen=True)
class ChannelStatistics:
    """One quantity's distribution at a site."""

    median: float
    log_offset: float | None  # if set, `mean` and `std` are those of log(value + log_offset)
    mean: float
    std: float

    @classmethod
    def from_values(cls, quantity: str, values: Floats) -> Self:
        """Estimate the statistics of `values`, ignoring NaN. Skewed quantities are log-transformed."""
        values = values[~np.isnan(values)].astype(np.float64)
        log_offset = None
        if quantity in _SKEWED:
            log_offset = 0.2 if quantity == "rain" else 0.15 * float(np.abs(values).mean()) + 0.01
        transformed = values if log_offset is None else np.log(np.abs(values) + log_offset)
        # Rain is mostly 0, so its own standard deviation would make every shower an outlier.
        std = 1 if quantity == "rain" else max(float(transformed.std()), 0.01)
        return cls(float(np.median(values)), log_offset, float(transformed.mean()), std)

    @property
    def waveform(self) -> tuple[float, float]:
        """A plausible midpoint and amplitude for the model file's check vectors."""
        return round(self.median, 2), round(self.std if self.log_offset is None else self.median / 2, 2)


@dataclass(frozen=True)
class StandardizedChannels:
    """Named time series as z-scores."""

    names: list[str]
    scores: Tensor  # [B, channel, hour]; 0 where missing
    mask: Tensor  # [B, channel, hour]; 1 where present

    def select_channels(self, names: Sequence[str]) -> StandardizedChannels:
        indices = [self.names.index(name) for name in names]
        scores, mask = (tensor.take_indices(indices, axis=1) for tensor in (self.scores, self.mask))
        return StandardizedChannels([*names], scores, mask)


def standardize_channels(
    values: Tensor, channels: Sequence[str], statistics: Mapping[str, ChannelStatistics]
) -> StandardizedChannels:
    """Standardize those `channels` of `values` [B, channel, hour] that have `statistics`.

    Wind direction becomes two vector components, and the dew point depression is added as "dryness".
    """

    def select_raw(*names: str) -> Tensor:
        return values.take_indices([channels.index(name) for name in names], axis=1)

    offsets = {name: [stats.log_offset] for name, stats in statistics.items() if stats.log_offset is not None}
    linear = [name for name in statistics if name not in offsets and name != "wind_direction"]
    moments = {name: (statistics[name].mean, statistics[name].std) for name in (*offsets, *linear)}
    blocks = [(abs(select_raw(*offsets)) + np.array([*offsets.values()])).log()] if offsets else []
    blocks += [select_raw(*linear)] if linear else []
    if "wind_direction" in statistics:
        speed = statistics.get("wind_speed")
        angles = select_raw("wind_direction") * (np.pi / 180) - np.array([[0], [np.pi / 2]])
        components = angles.apply_op("Cos")
        blocks.append(components * select_raw("wind_speed") if speed else components)
        moments |= dict.fromkeys(WIND_COMPONENTS, (0, speed.median + 0.5 if speed else 1))
    if "temperature" in statistics and "dew_point" in statistics:
        blocks.append(select_raw("temperature") - select_raw("dew_point"))
        moments["dryness"] = statistics["temperature"].mean - statistics["dew_point"].mean, 6
    means, stds = np.array([*moments.values()]).T[..., None]
    scores, mask = ((concat_tensors(blocks, axis=1) - means) * (1 / stds)).fill_missing()
    return StandardizedChannels([*moments], scores.clip(-MAX_Z_SCORE, MAX_Z_SCORE), mask)
