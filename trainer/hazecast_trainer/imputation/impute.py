"""The entry point for imputation, and the baseline imputers.

Every imputer reads hours after a gap, so none may fill a forecast's inputs.
"""

from collections.abc import Callable

import numpy as np
from scipy.interpolate import CubicSpline

from hazecast_edge.data.arrays import Floats, Ints
from hazecast_edge.data.hourly_table import HourlyTable
from hazecast_edge.data.quantities import QUANTITIES
from hazecast_trainer.imputation.gaps import MAX_GAP_HOURS, Gaps
from hazecast_trainer.registry import IMPUTERS, load_method

# Takes a table whose first quantity has the gaps, each sensor's neighbour group, the gaps and a seed.
# Returns that quantity's values [cell].
Imputer = Callable[[HourlyTable, Ints, Gaps, int], Floats]


def impute_quantity(
    table: HourlyTable, groups: Ints, method: str = "rmi", seed: int = 0, quantity: str = "pm25"
) -> Floats:
    """Return `quantity` [sensor, hour], with each interior gap of up to `MAX_GAP_HOURS` filled."""
    table = table.select_quantities([*dict.fromkeys((quantity, *table.quantities))])
    values = table.get_column(quantity).copy()
    gaps = Gaps.from_values(values)
    gaps = gaps[gaps.length <= MAX_GAP_HOURS]
    if len(gaps.hour):
        imputer: Imputer = load_method(IMPUTERS, method)
        _, low, high = QUANTITIES[quantity]
        values[gaps.cells] = np.clip(imputer(table, groups, gaps, seed), low, high)
    return values


def impute_linear(table: HourlyTable, groups: Ints, gaps: Gaps, seed: int) -> Floats:
    """Interpolate linearly between the readings at each gap's endpoints."""
    return gaps.interpolate_values(table.values[..., 0])


def impute_mean(table: HourlyTable, groups: Ints, gaps: Gaps, seed: int) -> Floats:
    """Fill with the sensor's mean."""
    sensors, inverse = np.unique(gaps.sensor, return_inverse=True)
    means: Floats = np.nanmean(table.values[sensors, :, 0], axis=1)
    return means[inverse]


def impute_spline(table: HourlyTable, groups: Ints, gaps: Gaps, seed: int) -> Floats:
    """Evaluate a natural cubic spline through the sensor's readings."""
    imputed = np.empty(len(gaps.hour))
    for sensor in np.unique(gaps.sensor):
        series, cells = table.values[sensor, :, 0], gaps.sensor == sensor
        hours = np.flatnonzero(~np.isnan(series))
        imputed[cells] = CubicSpline(hours, series[hours], bc_type="natural")(gaps.hour[cells])
    return imputed
