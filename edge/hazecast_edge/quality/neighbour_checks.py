"""Checks that compare a sensor with its neighbour group.

Arrays are [sensor, hour], and PM2.5 is calibrated, in µg/m³. Air really differs between locations, so each
check requires more evidence than a difference.
"""

from functools import cached_property

import numpy as np

from hazecast_edge.data.arrays import Bools, Floats, Ints, create_nan_array
from hazecast_edge.data.neighbours import NO_GROUP, compute_neighbour_medians
from hazecast_edge.quality import rolling
from hazecast_edge.quality.sensor_checks import NEAR_ZERO_PM25, detect_near_zero

_DAY_HOURS = 24
WINDOW_HOURS = 2 * _DAY_HOURS  # a day of evidence, which then stays latched for a day
MIN_GROUP_SIZE = 4  # needed to identify an outlier, which is included in the count
_LARGE_GROUP_SIZE = 7  # fewer sensors may agree by chance


class NeighbourComparison:
    """Compares each sensor's `pm25` with the `reliable` sensors of its group."""

    def __init__(self, pm25: Floats, reliable: Bools, groups: Ints) -> None:
        references = np.where(reliable, pm25, np.nan)
        self._pm25, self._median = pm25, np.asfortranarray(compute_neighbour_medians(references, groups))
        self._lowest, self._low, self._high, self._highest, counts = _compute_group_bounds(references, groups)
        self._is_large_group = counts >= _LARGE_GROUP_SIZE
        self._comparable = ~np.isnan(pm25 + self._low)
        self._log_ratio = _to_log(pm25) - _to_log(self._median)
        self._above: Bools = (self._log_ratio > np.log(1.6)) & (pm25 > 1.3 * self._high + 5)
        self._below = (self._log_ratio < -np.log(1.6)) & (1.3 * pm25 + 5 < self._low)

    @cached_property
    def _log_ratio_mean(self) -> Floats:
        return rolling.compute_mean(self._log_ratio, _DAY_HOURS)

    @cached_property
    def _log_ratio_std(self) -> Floats:
        return rolling.compute_std(self._log_ratio, _DAY_HOURS)

    def is_confirmed(self) -> Bools:
        """Return where the neighbours read at least a third as much."""
        reference: Floats = np.fmax(self._median, self._high)
        return self._pm25 < 3 * reference

    def detect_spikes(self) -> Bools:
        """Return where a value is far above both the previous reading and the neighbours."""
        expected: Floats = np.maximum(rolling.find_previous(self._pm25), self._high)
        return self._pm25 > 3 * expected + 100

    def detect_stuck(self, run_lengths: Ints) -> Bools:
        """Return where one value has repeated for hours while the neighbours varied."""
        if not (has_repeated := run_lengths >= 5).any():
            return has_repeated
        neighbours_varied = rolling.compute_std(self._median, 5) > 5 + 0.1 * self._pm25
        return _hold_flag(has_repeated & neighbours_varied, has_repeated)

    def detect_flat(self, raw_pm25: Floats) -> Bools:
        """Return where the uncalibrated value is near zero while the neighbours report polluted air."""
        is_low = raw_pm25 < NEAR_ZERO_PM25
        for_hours = rolling.is_sustained(is_low & (self._low > 15), self._comparable, 4)
        daily_median = rolling.compute_mean(self._median, _DAY_HOURS)
        return _hold_flag(for_hours | detect_near_zero(raw_pm25, _DAY_HOURS) & (daily_median > 10), is_low)

    def detect_above(self) -> Bools:
        """Return where the sensor has been well above its neighbours for six hours."""
        return self._above & rolling.is_sustained(self._above, self._comparable, 6)

    def detect_upward_drift(self) -> Bools:
        """Return where the sensor keeps a constant ratio or offset to its neighbours, which smoke doesn't."""
        sustained = rolling.is_sustained(self._above, self._comparable, _DAY_HOURS, fraction=0.8)
        if not sustained.any():
            return sustained
        ratio_mean, ratio_std = self._log_ratio_mean, self._log_ratio_std
        excess = self._pm25 - self._median
        group_spread = rolling.compute_mean(_to_log(self._high) - _to_log(self._lowest), _DAY_HOURS)
        tolerance = np.where(self._is_large_group & (group_spread < 0.55), 0.6, 0.28)
        median_std = rolling.compute_std(_to_log(self._median), _DAY_HOURS)
        constant_ratio = (ratio_std < tolerance * median_std) & (ratio_mean > 0.8)
        outlier = self._is_large_group & (ratio_std < 0.25) & (group_spread < 0.4) & (ratio_mean > 1)
        excess_mean = rolling.compute_mean(excess, _DAY_HOURS)
        constant_offset = rolling.compute_std(excess, _DAY_HOURS) < 0.12 * excess_mean
        return _hold_flag(sustained & (constant_ratio | outlier | constant_offset), self._log_ratio > 0.3)

    def detect_downward_drift(self) -> Bools:
        """Return where the sensor reads a steady fraction of its neighbours, as with a clogged inlet.

        Cleaner air, by contrast, varies independently of the neighbours.
        """
        sustained = rolling.is_sustained(self._below, self._comparable, _DAY_HOURS, fraction=0.7)
        if not sustained.any():
            return sustained
        group_spread = rolling.compute_mean(_to_log(self._highest) - _to_log(self._low), _DAY_HOURS)
        min_deficit = np.where(self._is_large_group, 1.5, 2.2) * group_spread
        outlier = (self._log_ratio_std < 0.3) & (-self._log_ratio_mean > min_deficit)
        return _hold_flag(sustained & outlier, self._log_ratio < -0.3)

    def detect_erratic(self) -> Bools:
        """Return where the sensor is far from its neighbours, by a ratio that changes from hour to hour."""
        jumps = np.abs(self._log_ratio - rolling.shift_one_hour(self._log_ratio)) > np.log(2)
        jumps &= np.abs(self._pm25 - rolling.shift_one_hour(self._pm25)) > 30
        outlier = self._above | self._below
        sustained = rolling.is_sustained(outlier, self._comparable, 12, fraction=0.5)
        sustained &= rolling.is_sustained(jumps, self._comparable, 12, fraction=0.5)
        return _hold_flag(sustained, outlier)


def _hold_flag(trigger: Bools, condition: Bools) -> Bools:
    """Apply hysteresis: stay set for a day after `trigger`, wherever the weaker `condition` holds."""
    return condition & (rolling.count_true(trigger, _DAY_HOURS) > 0)


def _to_log(pm25: Floats) -> Floats:
    """Offset the logarithm, because instrument noise makes ratios unstable near zero."""
    return np.log(pm25 + 5)


def _compute_group_bounds(references: Floats, groups: Ints) -> Floats:
    """Return each group's two lowest values, two highest values and count, shaped [5, sensor, hour].

    The outer 10% on each side are trimmed first. For an outlier, the other sensors range from the inner
    bound on its side to the outer bound on the opposite side.
    """
    group_ids, group_indices, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    bounds = create_nan_array(5, references.shape[1], len(group_ids))
    for group_index in np.flatnonzero((sizes >= MIN_GROUP_SIZE) & (group_ids != NO_GROUP)):
        sorted_values = np.sort(references[group_indices == group_index], axis=0)
        count = (~np.isnan(sorted_values)).sum(axis=0)
        trim_count = count // 10
        ranks = np.stack([trim_count, trim_count + 1, count - trim_count - 2, count - trim_count - 1])
        selected = np.take_along_axis(sorted_values, ranks, 0)
        bounds[..., group_index] = np.where(count >= MIN_GROUP_SIZE, np.vstack([selected, count]), np.nan)
    # Match the memory layout of `references`. With one group, its single row broadcasts over the sensors.
    return (bounds.take(group_indices, axis=2) if len(group_ids) > 1 else bounds).transpose(0, 2, 1)
