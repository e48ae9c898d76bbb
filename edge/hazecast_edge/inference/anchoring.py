"""Raises a forecast that starts far below the observed level. A model cannot extrapolate beyond its data."""

import numpy as np

from hazecast_edge.data.arrays import Bools, Floats
from hazecast_edge.data.forecasts import P50

_MIN_START_RATIO = 0.6  # of the first median to the level; a forecast that starts higher is left alone
# The lower bounds of (mean, p10, p50, p90): each starts at a multiple of the level and decays exponentially.
# These are conservative settings, not fitted ones.
_START_RATIOS = np.array([1, 0.5, 1, 1.3])
_HALF_LIFE_HOURS = np.array([6, 2, 6, 12])
_EXTREME_RATIO = 4  # to the threshold


def select_anchor_levels(recent: Floats, threshold: float) -> Floats:
    """Return each sensor's level above `threshold`, or NaN, from its screened hours [sensor, hour].

    A single raised hour often reverts, so the level must have lasted two hours unless it is extreme.
    """
    last, sustained = recent[:, -1], np.fmin.reduce(recent[:, -2:], axis=1)
    levels = np.where(last > _EXTREME_RATIO * threshold, last, sustained)
    return np.where(levels > threshold, levels, np.nan)


def anchor_curve(curve: Floats, levels: Floats, elapsed_hours: int = 0) -> tuple[Floats, Bools]:
    """Return `curve` [sensor, lead - 1, OUTPUTS], raised where it starts far below `levels`, and those rows.

    `levels` [sensor] are NaN where no anchor applies, and were observed `elapsed_hours` after the origin.
    """
    is_raised = curve[:, max(elapsed_hours - 1, 0), P50] < _MIN_START_RATIO * levels
    if is_raised.any():
        hours_ahead = np.maximum(np.arange(1, curve.shape[1] + 1) - elapsed_hours, 0)
        decay = _START_RATIOS * 0.5 ** (hours_ahead[:, None] / _HALF_LIFE_HOURS)
        curve = curve.copy()
        curve[is_raised] = np.maximum(curve[is_raised], levels[is_raised, None, None] * decay)
    return curve, is_raised
