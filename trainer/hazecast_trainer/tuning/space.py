"""Search spaces. Optimizers work in the unit cube, and a space decodes their points into settings."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from hazecast_edge.data.arrays import Floats

Settings = dict[str, float]  # hyperparameter values by name; an integer dimension's value is an int


@dataclass(frozen=True)
class Dimension:
    """The range and default of one hyperparameter."""

    low: float
    high: float
    default: float
    integer: bool = False
    log: bool = False

    def to_value(self, coordinate: float) -> float:
        """Return the hyperparameter value at `coordinate`, which is in [0, 1]."""
        low, high = self._compute_bounds()
        scaled = low + coordinate * (high - low)
        value = math.exp(scaled) if self.log else scaled
        # Rounding makes the value the same on every machine, and lets the default round-trip exactly.
        value = min(max(float(f"{value:.10g}"), self.low), self.high)
        return round(value) if self.integer else value

    def to_coordinate(self, value: float) -> float:
        """Return the coordinate of `value` in [0, 1]."""
        low, high = self._compute_bounds()
        return ((math.log(value) if self.log else value) - low) / (high - low) if high > low else 0.5

    def _compute_bounds(self) -> tuple[float, float]:
        margin = 0.5 if self.integer else 0  # gives the extreme integers an interval as wide as the others'
        low, high = self.low - margin, self.high + margin
        return (math.log(low), math.log(high)) if self.log else (low, high)


SearchSpace = Mapping[str, Dimension]


def get_default_settings(space: SearchSpace) -> Settings:
    """Return the default value of each dimension."""
    return {name: dimension.default for name, dimension in space.items()}


def encode_defaults(space: SearchSpace) -> Floats:
    """Return the default settings as a point [dimension] in the unit cube."""
    return np.array([dimension.to_coordinate(dimension.default) for dimension in space.values()])


def decode_point(space: SearchSpace, point: Floats) -> Settings:
    """Return the settings at `point` [dimension] in the unit cube."""
    return {name: space[name].to_value(float(x)) for name, x in zip(space, point, strict=True)}
