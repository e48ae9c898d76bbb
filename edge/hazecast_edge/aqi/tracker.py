"""Tracks the present level of one pollutant at one sensor, from its newest readings and without screening.

The level moves to another band only when successive readings agree, so one outlier moves nothing.
After changing a constant, rerun benchmarks/warning_latency.py.
"""

import math
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from operator import sub

from hazecast_edge.aqi.limits import PollutantLimits
from hazecast_edge.data.times import HOUR, MINUTE

# Crossing the alert limit takes three readings over 10 minutes, or two over 15. Both allow for jitter.
CONFIRMATION_READINGS, CONFIRMATION_SPAN, SPARSE_SPAN = 3, 9.5 * MINUTE, 14 * MINUTE
MIN_LIFETIME, MAX_LIFETIME = 30 * MINUTE, 4 * HOUR  # of a reading as evidence of the present

_LIFETIME_INTERVALS = 3
_UNCONFIRMED_HOLD = 4 * MINUTE  # for which a high reading withholds good news despite lower ones after it
_MIN_SPACING, _MAX_SAMPLES = MINUTE // 2, 48  # faster readings are thinned, so that the samples span 10 min
_OUTLIER_RATIO = 2  # to both adjacent readings


class LevelTracker:
    __slots__ = (
        "band",
        "ceiling",
        "floor",
        "is_unconfirmed",
        "late_high_count",
        "level",
        "limits",
        "outlier_time",
        "times",
        "values",
    )

    def __init__(self, limits: PollutantLimits) -> None:
        self.limits = limits
        self.times, self.values = array("q"), array("d")  # of the samples, ascending in Unix time
        self.level: float | None = None  # the newest reading within the confirmed band
        self.band = -1  # of `level`: its position in `limits.band_bounds`
        self.is_unconfirmed = False  # a recent reading exceeds the alert limit, but `level` does not
        self.outlier_time = 0  # of the newest isolated reading above the alert limit
        self.late_high_count = 0  # successive high readings that predate the newest sample
        self.floor = self.ceiling = -math.inf  # a reading in (floor, ceiling] changes no advice

    @property
    def is_high(self) -> bool:
        """Whether the confirmed level exceeds the alert limit."""
        return self.level is not None and self.level > self.limits.alert

    def add_sample(self, time: int, value: float) -> bool:
        """Record a reading. Return whether the band or `is_unconfirmed` changed."""
        times, values = self.times, self.values
        if self.floor < value <= self.ceiling and time > times[-1]:
            times.append(time)
            values.append(value)
            del times[:-CONFIRMATION_READINGS], values[:-CONFIRMATION_READINGS]
            self.level = value
            return False
        alert, bounds = self.limits.alert, self.limits.band_bounds
        previous_band, was_unconfirmed = self.band, self.is_unconfirmed
        is_late_and_high = value > alert and bool(times) and time < times[-1]
        self.late_high_count = self.late_high_count + 1 if is_late_and_high else 0
        self._insert_sample(time, value)
        newest_band = bisect_left(bounds, newest := values[-1])
        if newest_band != previous_band:
            self._move_level(newest_band)
        if newest_band == (band := self.band):
            self.level = newest
        self.is_unconfirmed = (
            not self.is_high
            and (
                self.late_high_count >= CONFIRMATION_READINGS  # a clock may have been set back
                or newest > alert
                or max(values[bisect_left(times, times[-1] - _UNCONFIRMED_HOLD) :]) > alert
            )
        )
        if band == newest_band and not (self.is_unconfirmed or is_late_and_high):
            self.floor, self.ceiling = (-math.inf, *bounds, math.inf)[band : band + 2]
        else:
            self.floor = self.ceiling = -math.inf
        return band != previous_band or self.is_unconfirmed != was_unconfirmed

    def get_expiry_time(self) -> int:
        """Return when the newest reading stops describing the present, given the sensor's cadence."""
        times = self.times[-CONFIRMATION_READINGS:]
        interval = min(map(sub, times[1:], times, strict=False), default=0)
        return times[-1] + min(max(_LIFETIME_INTERVALS * interval, MIN_LIFETIME), MAX_LIFETIME)

    def has_outlier(self, start: int, end: int) -> bool:
        """Return whether [`start`, `end`) holds an isolated high reading, or a jump that may prove one."""
        if len(self.times) > 1 and self.is_unconfirmed:
            previous, value = self.values[-2:]
            if start <= self.times[-1] < end and value > _OUTLIER_RATIO * previous:
                return True
        return start <= self.outlier_time < end

    def _insert_sample(self, time: int, value: float) -> None:
        times, values = self.times, self.values
        if not times or time > times[-1]:
            times.append(time)
            values.append(value)
        else:  # among the samples of one time, the highest counts as the newest
            index = bisect_right(values, value, bisect_left(times, time), bisect_right(times, time))
            times.insert(index, time)
            values.insert(index, value)
        if (
            len(times) >= 3
            and values[-2] > self.limits.alert
            and values[-2] > _OUTLIER_RATIO * max(values[-3], values[-1])
        ):
            self.outlier_time = times[-2]
        if len(times) > CONFIRMATION_READINGS and times[-3] - times[-4] < _MIN_SPACING:
            del times[-3], values[-3]
        span_start = times[-1] - CONFIRMATION_SPAN  # evidence reaches back to one sample before it
        while len(times) > _MAX_SAMPLES or (len(times) > CONFIRMATION_READINGS and times[1] <= span_start):
            del times[0], values[0]

    def _move_level(self, newest_band: int) -> None:
        """Move the level towards `newest_band`, as far as the samples confirm."""
        if values := self._select_evidence(self.values[-1] > self.limits.alert or self.is_high):
            # The value that is nearest to the old band confirms the move.
            nearest = min(values) if newest_band > self.band else max(values)
            nearest_band = bisect_left(self.limits.band_bounds, nearest)
            if (nearest_band - self.band) * (newest_band - self.band) > 0:
                self.level, self.band = nearest, nearest_band

    def _select_evidence(self, is_strict: bool) -> Sequence[float]:
        """Return the fewest newest values that may move the level, or none if there are too few."""
        times, newest_time = self.times, self.times[-1]
        if not is_strict:
            is_sparse = len(times) > 1 and newest_time - times[-2] >= SPARSE_SPAN
            return self.values[-1 if is_sparse or self.level is None else -CONFIRMATION_READINGS :]
        count = len(times) + 1 - bisect_right(times, newest_time - CONFIRMATION_SPAN)
        if count < CONFIRMATION_READINGS and newest_time - times[-min(count, len(times))] < SPARSE_SPAN:
            count = CONFIRMATION_READINGS
        return self.values[-count:] if count <= len(times) else ()
