"""The leave-one-out median of each sensor's neighbour group."""

import numpy as np

from hazecast_edge.data.arrays import Floats, Ints, create_nan_array

NO_GROUP = -1  # the group of a sensor that neither has nor is a neighbour


def compute_neighbour_medians(values: Floats, groups: Ints) -> Floats:
    """Return, for each sensor, the median of the other sensors in its group, ignoring NaN.

    `values` and the result are shaped [sensor, ...], and `groups` is [sensor].
    """
    medians = create_nan_array(*values.shape)
    for group in np.flatnonzero(np.bincount(groups[groups != NO_GROUP]) > 1):
        is_member = groups == group
        medians[is_member] = _compute_leave_one_out_medians(values[is_member])
    return medians


def _compute_leave_one_out_medians(values: Floats) -> Floats:
    """Sort once for all sensors: removing a value only shifts the ranks above it down by one."""
    sorted_values = np.sort(values, axis=0)  # NaN sorts last
    is_missing = np.isnan(values)
    count = len(values) - is_missing.sum(axis=0)
    middle_ranks = np.maximum(np.add.outer([-2, -1, 0, 1], count) // 2, 0)
    below, lower, upper, above = np.take_along_axis(sorted_values, middle_ranks, axis=0)
    middle_sum = np.where(values <= below, upper, below) + np.where(values <= lower, above, lower)
    return np.asarray(np.where(is_missing, lower + upper, np.where(count > 1, middle_sum, np.nan)) / 2)
