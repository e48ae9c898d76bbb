"""Converts concentrations in µg/m³ to index values. Time is the last axis, and NaN means no index."""

from collections.abc import Callable, Iterable
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hazecast_edge.aqi.standards import NOWCAST, Period, Rounding, Scale, Standard
from hazecast_edge.data.arrays import Floats, Ints

# 28.4 is 28.3999996 in float32 and would truncate to 28.3, so values are first rounded to four decimals.
_FIXED_POINT_DECIMALS = 4
_EPSILON = 1e-8
_ROUNDING_FUNCTIONS: dict[Rounding, Callable[[Floats], Floats]] = {
    "down": np.floor,
    "nearest": lambda values: np.floor(values + (0.5 + _EPSILON)),
    "even": np.rint,
    "up": lambda values: np.ceil(values - _EPSILON),
}


def compute_sub_index(standard: Standard, concentration: ArrayLike, pollutant: str = "pm25") -> Floats:
    """Return the index of `concentration`, which is already averaged over the standard's period."""
    return _reduce_maximum(
        compute_scale_index(standard, scale, concentration) for scale in standard.scales[pollutant]
    )


def compute_running_index(
    standard: Standard, hours: Floats, pollutant: str = "pm25", last_hours: int = 0
) -> Floats:
    """Return the index at each of the consecutive `hours`, or only at the `last_hours` if that is nonzero."""
    return _reduce_maximum(
        compute_scale_index(standard, scale, compute_running_average(scale.period, hours, last_hours))
        for scale in standard.scales[pollutant]
    )


def compute_daily_sub_index(standard: Standard, hours: Floats, pollutant: str = "pm25") -> Floats:
    """Return the index of one local day's `hours`, or NaN where under three quarters of them are valid."""
    valid_counts = (~np.isnan(hours)).sum(axis=-1)
    mean: Floats = np.nansum(hours, axis=-1) / valid_counts.clip(1)
    index = _reduce_maximum(
        compute_scale_index(standard, scale, compute_daily_concentration(scale.period, hours, mean))
        for scale in get_daily_scales(standard, pollutant)
    )
    return np.where(valid_counts >= 0.75 * hours.shape[-1], index, np.nan)


def get_daily_scales(standard: Standard, pollutant: str) -> tuple[Scale, ...]:
    return standard.daily_scales.get(pollutant) or standard.scales[pollutant]


def compute_daily_concentration(period: Period, hours: Floats, mean: Floats) -> Floats:
    """Return the concentration by which a table for `period` rates a day with these `hours` and `mean`.

    A table for 24 hours or the NowCast takes the mean. Any other takes the highest of its averages that lie
    within the day, such as ozone's 8-hour maximum.
    """
    if period.hours >= NOWCAST.hours:
        return mean
    averages = compute_running_average(period, hours)[..., period.hours - 1 :]
    highest: Floats = np.fmax.reduce(averages, axis=-1)
    return highest


def get_category_position(standard: Standard, index: ArrayLike) -> Ints:
    """Return the position of each `index` in `standard.categories`; for NaN, the number of categories."""
    return np.searchsorted([category.max_index for category in standard.categories], np.asarray(index))


def categorize_indices(standard: Standard, index: Floats) -> tuple[list[Any], list[Any]]:
    """Return the 1-D `index` as integers, and their category names. Both are None where `index` is NaN."""
    names = np.array([*(category.name for category in standard.categories), None])
    integers = [None if value != value else int(value) for value in index.tolist()]
    return integers, names[get_category_position(standard, index)].tolist()


def get_category_upper_bounds(standard: Standard) -> list[float]:
    """Return the PM2.5 in µg/m³ at which each category but the last ends."""
    (scale,) = standard.scales["pm25"]
    concentrations = {index: concentration for concentration, index in scale.breakpoints}
    return [concentrations[category.max_index] for category in standard.categories[:-1]]


def compute_running_average(period: Period, hours: Floats, last_hours: int = 0) -> Floats:
    """Return the trailing average at each of `hours`, or only at the `last_hours` if that is nonzero.

    The average is NaN where `period` has too few valid hours.
    """
    hour_count = last_hours or hours.shape[-1]
    # With time as the first axis, each step below runs over contiguous memory.
    padded = np.full((hour_count + period.hours - 1, *hours.shape[:-1]), np.nan)
    source = np.moveaxis(hours, -1, 0)[-len(padded) :]
    padded[len(padded) - len(source) :] = source
    is_valid = ~np.isnan(padded)
    values, valid = np.where(is_valid, padded, 0), is_valid.astype(float)
    valid_counts = _reduce_windows(np.add, valid[period.hours - period.recent_hours :], period.recent_hours)
    with np.errstate(invalid="ignore"):
        if period == NOWCAST:
            low, high = (_reduce_windows(ufunc, padded, period.hours) for ufunc in (np.fmin, np.fmax))
            weight = np.fmax(low / high, 0.5)
            means = _sum_with_decay(values, weight) / _sum_with_decay(valid, weight)
        else:
            means = _reduce_windows(np.add, values, period.hours) / valid_counts
    means[valid_counts < period.min_valid_hours] = np.nan
    return np.moveaxis(means, 0, -1)


def _reduce_windows(ufunc: np.ufunc, values: Floats, width: int) -> Floats:
    """Reduce each window of `width` consecutive rows, in about log2(`width`) passes."""
    if width == 1:
        return values
    half = width // 2
    halves = _reduce_windows(ufunc, values, half)
    reduced: Floats = ufunc(halves[:-half], halves[half:])
    return ufunc(reduced[:-1], values[width - 1 :]) if width % 2 else reduced


def _sum_with_decay(values: Floats, weight: Floats) -> Floats:
    """Sum each trailing window, in which a value that is k hours old is multiplied by `weight` ** k."""
    total = values[: len(weight)].copy()
    for offset in range(1, len(values) - len(weight) + 1):
        total *= weight
        total += values[offset : offset + len(weight)]
    return total


def compute_scale_index(standard: Standard, scale: Scale, concentration: ArrayLike) -> Floats:
    """Return the index of `concentration` on one `scale`; NaN below its first breakpoint."""
    clipped = np.asarray(concentration, float).clip(0)
    fixed_point = np.rint(clipped * (10**_FIXED_POINT_DECIMALS / scale.unit))
    steps = fixed_point / 10 ** (_FIXED_POINT_DECIMALS - scale.decimals)
    if standard.concentration_rounding:
        steps = _ROUNDING_FUNCTIONS[standard.concentration_rounding](steps)
    concentrations, indices = zip(*scale.breakpoints, strict=True)
    index = np.interp(steps / 10**scale.decimals, concentrations, indices, left=np.nan)
    rounded = _ROUNDING_FUNCTIONS[standard.index_rounding](index)
    return np.asarray(np.maximum(rounded, standard.min_index) + 0.0)  # adding zero turns ceil's -0 into 0


def _reduce_maximum(indices: Iterable[Floats]) -> Floats:
    return reduce(np.fmax, indices)
