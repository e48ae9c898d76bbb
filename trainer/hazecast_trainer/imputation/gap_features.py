"""RMI's features: alternative estimates of a missing hour, as offsets from the linear interpolation."""

import numpy as np

from hazecast_edge.data.arrays import Floats, Ints
from hazecast_trainer.imputation.gaps import Gaps

_WINDOW_HOURS = (2, 6, 24, 168)  # of the means on either side of a gap
_PROFILE_DAY_OFFSETS = np.concatenate([np.arange(-10, 0), np.arange(1, 11)])


class GapFeatureExtractor:
    """Reads no value inside a gap, so a synthetic gap has the same features as a real one."""

    def __init__(self, series: Floats, log_offset: float) -> None:
        self._series, self._offset = series, log_offset
        self._cumulative_sums = np.pad(np.nancumsum(series, axis=1, dtype=np.float64), ((0, 0), (1, 0)))
        self._cumulative_counts = np.pad(
            np.cumsum(~np.isnan(series), axis=1, dtype=np.int32), ((0, 0), (1, 0))
        )

    def extract_features(
        self, gaps: Gaps, covariate_estimate: Floats | None, frontier_corrections: list[Floats]
    ) -> tuple[Floats, Floats]:
        """Return the features [cell, feature] divided by the local level, and that level [cell] in µg/m³.

        `covariate_estimate` is the target [sensor, hour]. `frontier_corrections` holds the previous round's
        corrections [cell] at the two hours where that round stopped.
        """
        first, last = endpoints = gaps.get_endpoints(self._series)
        line, distances = gaps.interpolate_between(first, last), gaps.distances
        # The variance of a Brownian bridge: 0 at the endpoints, largest in the middle of a long gap.
        variance = distances[0] * distances[1] / (gaps.length + 1)
        side_means = [
            (
                self._compute_mean(gaps, gaps.before + 1 - hours, hours),
                self._compute_mean(gaps, gaps.after, hours),
            )
            for hours in _WINDOW_HOURS
        ]
        two_hour_means, _, day_means, week_means = side_means
        background = (week_means[0] + week_means[1]) / 2
        log_line = gaps.interpolate_between(*np.log1p(np.maximum(endpoints, 0)))
        columns: list[Floats] = [
            *(gaps.interpolate_between(*means) - line for means in side_means),
            *((background - line) * -np.expm1(-variance / hours) for hours in (3, 30)),
            (gaps.interpolate_between(*day_means) - line) * -np.expm1(-variance / 5),
            (first + last) / 2 - line,
            np.expm1(log_line) - line,
            *frontier_corrections,
            *((endpoints[side] - two_hour_means[side]) / distances[side] for side in (0, 1)),
        ]
        profile = [
            self._compute_daily_profile(gaps, hour, background)
            for hour in (gaps.hour, gaps.before, gaps.after)
        ]
        columns += self._align_reference(gaps, profile, endpoints)
        level = (line + background) / 2
        if covariate_estimate is not None:
            estimates = [covariate_estimate[gaps.cells], *gaps.get_endpoints(covariate_estimate)]
            columns += self._align_reference(gaps, estimates, endpoints)
            level = (level + 2 * estimates[0]) / 3
        level = np.maximum(level, 0) + self._offset
        return (np.stack(columns, axis=1) / level[:, None]).astype(np.float32), level

    def _align_reference(
        self, gaps: Gaps, reference: list[Floats], endpoints: tuple[Floats, Floats]
    ) -> list[Floats]:
        """Return a reference series as it is, and adjusted in four ways to match the readings at `endpoints`.

        `reference` holds its values at the cell, before the gap and after it.
        """
        at_cell, *at_endpoints = np.maximum(reference, 0)
        residuals = [reading - value for reading, value in zip(endpoints, at_endpoints, strict=True)]
        rescaled = [
            np.minimum(residual / (value + self._offset), 2) * (at_cell + self._offset)
            for residual, value in zip(residuals, at_endpoints, strict=True)
        ]
        from_start, from_end = gaps.distances
        decayed = [
            (rescaled[0] * np.exp(-from_start / hours) + rescaled[1] * np.exp(-from_end / hours))
            / (1 + np.exp(-(gaps.length + 1) / hours))
            for hours in (2, 10)
        ]
        line = gaps.interpolate_between(*endpoints)
        shifts = 0, gaps.interpolate_between(*residuals), gaps.interpolate_between(*rescaled), *decayed
        return [at_cell + shift - line for shift in shifts]

    def _compute_mean(self, gaps: Gaps, start: Ints, hour_count: int) -> Floats:
        low, high = np.maximum(start, 0), np.minimum(start + hour_count, self._series.shape[1])
        total, count = (
            cumulative[gaps.sensor, high] - cumulative[gaps.sensor, low]
            for cumulative in (self._cumulative_sums, self._cumulative_counts)
        )
        mean: Floats = total / count
        return mean

    def _compute_daily_profile(self, gaps: Gaps, hour: Ints, prior: Floats) -> Floats:
        """Return the mean at the same time on nearby days, with `prior` counted as one more sample."""
        hours, hour_count = hour[:, None] + 24 * _PROFILE_DAY_OFFSETS, self._series.shape[1]
        values = self._series[gaps.sensor[:, None], np.clip(hours, 0, hour_count - 1)]
        is_outside_gap = (hours <= gaps.before[:, None]) | (hours >= gaps.after[:, None])
        is_valid = is_outside_gap & (hours >= 0) & (hours < hour_count) & ~np.isnan(values)
        profile: Floats = (np.where(is_valid, values, 0).sum(axis=1) + prior) / (is_valid.sum(axis=1) + 1)
        return profile
