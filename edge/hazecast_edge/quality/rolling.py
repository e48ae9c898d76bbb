"""Trailing-window statistics on [sensor, hour] arrays. A window ends at the current hour, inclusive."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hazecast_edge.data.arrays import Bools, Floats, Ints

MAX_GAP_HOURS = 3  # two readings this far apart still count as consecutive


def _compute_sum(values: NDArray[Any], hours: int) -> NDArray[Any]:
    """Sum by window doubling. A cumulative sum is slower, and its rounding depends on all earlier hours."""
    if hours == 1:
        return values
    half_sums = _compute_sum(values, hours // 2)
    sums = np.copy(half_sums)
    sums[:, hours // 2 :] += half_sums[:, : -(hours // 2)]
    if hours % 2:
        sums[:, hours - 1 :] += values[:, : 1 - hours]
    return sums


def count_true(mask: Bools, hours: int) -> Ints:
    """Return the number of true values in each window. The result is int8, so `hours` is at most 127."""
    return _compute_sum(mask.astype(np.int8), hours)


def compute_mean(values: Floats, hours: int) -> Floats:
    """Return the mean of each window, ignoring NaN; NaN if the window is empty."""
    present = ~np.isnan(values)
    with np.errstate(invalid="ignore"):
        means: Floats = _compute_sum(np.where(present, values, 0), hours) / count_true(present, hours)
    return means


def compute_std(values: Floats, hours: int) -> Floats:
    """Return the standard deviation of each window, ignoring NaN."""
    variance: Floats = compute_mean(values**2, hours) - compute_mean(values, hours) ** 2
    return np.sqrt(np.maximum(variance, 0))


def is_sustained(mask: Bools, present: Bools, hours: int, fraction: float = 1) -> Bools:
    """Return where `mask` holds in `fraction` of the `present` hours, and of at least 75% of the window."""
    count = count_true(mask & present, hours)
    min_count = math.ceil(fraction * 0.75 * hours)
    return (count >= np.float32(fraction) * count_true(present, hours)) & (count >= min_count)


def shift_one_hour(values: Floats) -> Floats:
    """Return the previous hour's values, with NaN for the first hour."""
    shifted = np.full_like(values, np.nan)
    shifted[:, 1:] = values[:, :-1]
    return shifted


def find_previous(values: Floats) -> Floats:
    """Return the latest earlier value within `MAX_GAP_HOURS`, or NaN."""
    previous = shift_one_hour(values)
    for lag in range(2, MAX_GAP_HOURS + 1):
        np.copyto(previous[:, lag:], values[:, :-lag], where=np.isnan(previous[:, lag:]))
    return previous


def count_repeats(values: Floats, hours: int) -> Ints:
    """Return the length of the run of equal readings that ends at each hour, within `hours`; 0 for NaN."""
    present = ~np.isnan(values)
    reading_counts = np.cumsum(present, axis=1, dtype=np.min_scalar_type(values.shape[1] + 1))
    is_run_start = present & (values != find_previous(values))
    run_starts = np.maximum.accumulate(np.where(is_run_start, reading_counts, 0), axis=1)
    lengths = np.minimum(reading_counts - run_starts + 1, count_true(present, hours))
    return np.asarray(lengths * present, np.int8)
