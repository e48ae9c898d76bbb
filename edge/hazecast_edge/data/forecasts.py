"""Forecast targets, batches of forecasts, and the loss that scores their quantiles."""

from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import date
from typing import Any, Self

import numpy as np

from hazecast_edge.data.arrays import Bools, Floats, Ints
from hazecast_edge.data.quantities import FORECAST_POLLUTANTS

LEADS = 96
OUTPUTS = ("mean", "p10", "p50", "p90")
DAY_OUTPUTS = (*OUTPUTS, "chance")
MEAN, P10, P50, P90, CHANCE = range(len(DAY_OUTPUTS))  # indices on the last axis of `curve` and `days`
RECENT_HOURS = 48  # the longest local day, plus the 23 hours that its first 24-hour mean needs


@dataclass(frozen=True)
class TargetSpec:
    """The quantity that a model forecasts, and the shape of its forecasts."""

    quantity: str
    leads: int  # hours ahead
    quantiles: tuple[float, ...]  # the levels of the outputs that follow the mean
    threshold: float  # the default limit on a daily mean, in the quantity's unit


PM25 = TargetSpec("pm25", LEADS, (0.1, 0.5, 0.9), threshold=35.0)  # the US 24-hour standard, in µg/m³
# The other thresholds are the WHO's 24-hour interim targets or guidelines; ozone's is its peak-season level.
_THRESHOLDS = {"pm25": PM25.threshold, "pm10": 50.0, "no2": 50.0, "o3": 70.0, "so2": 40.0, "co": 4000.0}
TARGETS = {name: replace(PM25, quantity=name, threshold=_THRESHOLDS[name]) for name in FORECAST_POLLUTANTS}


@dataclass(frozen=True)
class ForecastBatch:
    """Forecasts of one target for several sensors from one origin, in the target's unit.

    Lead h predicts the hour that starts at `origin + h * HOUR`.
    """

    origin: int  # the last observed hour
    sensors: list[str]
    curve: Floats  # [sensor, lead - 1, OUTPUTS], as published
    model_median: Floats  # [sensor, lead - 1]; differs from `median` only under a fallback
    fallback: Bools  # [sensor]: whether the persistence baseline replaced the model's output
    recent: Floats  # [sensor, RECENT_HOURS]: observed values, ending with the origin
    history_hours: Ints  # [sensor]: the number of observed hours in the model's window
    first_day: date  # the local date of lead 1
    days: Floats  # [sensor, day, DAY_OUTPUTS]: the complete local days, starting with `first_day`
    threshold: float  # the daily mean that `exceedance_probability` refers to
    outlook_issued: int | None  # None if no outlook was used
    provisional: bool = False  # computed from an open hour; neither stored nor scored
    target: TargetSpec = PM25

    @property
    def median(self) -> Floats:
        """The published hourly medians, shaped [sensor, lead - 1]."""
        return self.curve[..., P50]

    @property
    def exceedance_probability(self) -> Floats:
        """The probability that each daily mean exceeds `threshold`, shaped [sensor, day]."""
        return self.days[..., CHANCE]

    def select_rows(self, rows: Sequence[int]) -> Self:
        """Return a batch that holds only the sensors at the indices `rows`, in that order."""
        arrays: dict[str, Any] = {
            name: value[list(rows)] for name, value in vars(self).items() if isinstance(value, np.ndarray)
        }
        return replace(self, sensors=[self.sensors[row] for row in rows], **arrays)


@dataclass(frozen=True)
class ForecastSet:
    """Every target's forecasts for several sensors from one origin. A sensor's targets are never split."""

    origin: int
    sensors: list[str]  # those with a forecast of at least one target
    batches: dict[str, ForecastBatch]  # by quantity, in the order of TARGETS; each has some of `sensors`
    provisional: bool = False

    @classmethod
    def from_batches(cls, batches: Iterable[ForecastBatch]) -> Self:
        """Combine at least one batch. All must share an origin, and each must have its own target."""
        by_quantity = {batch.target.quantity: batch for batch in batches}
        ordered = {quantity: by_quantity[quantity] for quantity in TARGETS if quantity in by_quantity}
        sensors = dict.fromkeys(sensor for batch in ordered.values() for sensor in batch.sensors)
        first_batch = next(iter(ordered.values()))
        return cls(first_batch.origin, list(sensors), ordered, first_batch.provisional)

    def select_sensors(self, names: Container[str]) -> Self:
        """Return the set for the sensors in `names`, without the targets that none of them has."""
        batches = {
            quantity: batch.select_rows(rows)
            for quantity, batch in self.batches.items()
            if (rows := [row for row, sensor in enumerate(batch.sensors) if sensor in names])
        }
        return replace(self, sensors=[sensor for sensor in self.sensors if sensor in names], batches=batches)


def compute_pinball_loss(errors: Floats, quantiles: Floats | float) -> Floats:
    """Return the elementwise pinball loss of `errors` (observed minus forecast) at levels `quantiles`."""
    losses: Floats = quantiles * errors - errors.clip(max=0)
    return losses
