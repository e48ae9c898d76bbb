"""Skill against a baseline, with a confidence interval."""

from dataclasses import dataclass

import numpy as np

from hazecast_edge.data.arrays import Floats

BLOCK_DAYS = 7  # errors are autocorrelated for as long as a pollution episode lasts
MIN_DAYS = 3 * BLOCK_DAYS
RESAMPLE_COUNT = 2000
CONFIDENCE = 0.95
_EPSILON = 1e-9


@dataclass(frozen=True)
class Skill:
    """`1 - error / baseline error`, and its confidence interval, which is NaN with under `MIN_DAYS` days."""

    value: float
    low: float = np.nan
    high: float = np.nan

    @property
    def has_interval(self) -> bool:
        return not np.isnan(self.low)


def estimate_skill(errors: Floats, baseline_errors: Floats) -> Skill:
    """Return the skill of `errors` against `baseline_errors`, both [day] in date order.

    Each value is a day's sum over all sensors, because sensors at one site share their weather. The interval
    comes from a circular block bootstrap. Bootstrap percentiles are too narrow with few blocks, so it is a
    Student's t interval on `errors / (errors + baseline_errors)`, which is finite when either is zero.
    """
    day_count = len(errors)
    ratio = (errors.sum() + _EPSILON) / (baseline_errors.sum() + _EPSILON)
    if day_count < MIN_DAYS:
        return Skill(float(1 - ratio))

    from scipy.special import stdtrit  # slow to import, and `hazecast forecast` never needs it

    block_count = round(day_count / BLOCK_DAYS)
    block_days = (np.arange(day_count)[:, None] + np.arange(BLOCK_DAYS)) % day_count
    block_starts = np.random.default_rng(0).integers(day_count, size=(RESAMPLE_COUNT, block_count))
    resampled, baseline_resampled = (
        daily_errors[block_days].sum(axis=1)[block_starts].sum(axis=1) + _EPSILON
        for daily_errors in (errors, baseline_errors)
    )
    deviation = (resampled / (resampled + baseline_resampled)).std() * np.sqrt(
        block_count / (block_count - 1)
    )
    margin = stdtrit(block_count - 1, (1 + CONFIDENCE) / 2) * deviation
    fractions = np.clip(ratio / (1 + ratio) + np.array([margin, -margin]), 0, 1 - _EPSILON)
    low, high = (1 - fractions / (1 - fractions)).tolist()
    return Skill(float(1 - ratio), low, high)
