"""Checks that use only a sensor's own readings.

Arrays are [sensor, hour], PM2.5 is uncalibrated, in µg/m³, and `run_lengths` come from
`rolling.count_repeats`. After changing a threshold, rerun benchmarks/health.py.
"""

import numpy as np

from hazecast_edge.data.arrays import Bools, Floats, Ints
from hazecast_edge.quality import rolling

REPEAT_WINDOW_HOURS = 66
MAX_RUN_LENGTH = 48
FLAT_WINDOW_HOURS = 72
NEAR_ZERO_PM25 = 1
EXTREME_PM25 = 500  # the upper end of common modules' specified range

_MOSTLY_ZERO_PM25 = 0.2  # an hourly mean of integers, four in five of which are 0
_SDS011_MAX_PM25 = 999.9
_SDS011_MAX_PM10 = 1999.9


def detect_channel_disagreement(channel_a: Floats, channel_b: Floats) -> Bools:
    """Apply the US EPA's rule: the channels differ by over 5 µg/m³ and by over 70% of their mean."""
    if not (has_channel_b := ~np.isnan(channel_b)).any():
        return has_channel_b
    return np.abs(channel_a - channel_b) > np.maximum(5, 0.7 * (channel_a + channel_b) / 2)


def detect_saturation(pm25: Floats, pm10: Floats, run_lengths: Ints) -> Bools:
    """Return where an extreme value equals a known range limit, or repeats."""
    at_limit: Bools = (np.abs(pm25 - _SDS011_MAX_PM25) < 0.05) | (np.abs(pm10 - _SDS011_MAX_PM10) < 0.05)
    return (pm25 >= EXTREME_PM25) & (at_limit | (run_lengths >= 3))


def detect_stuck(pm25: Floats, run_lengths: Ints) -> Bools:
    """Return where a value has repeated for too long.

    Clean air rounds to one integer for many hours, so lower values may repeat for longer, and 0, 1 and 2
    indefinitely. A sensor that often repeated values before the run gets a higher limit.
    """
    earlier_count = rolling.count_true(run_lengths > 0, REPEAT_WINDOW_HOURS) - run_lengths
    usually_varies = rolling.count_true(run_lengths == 1, REPEAT_WINDOW_HOURS) > 0.7 * earlier_count
    limit = np.where(usually_varies, np.float32(72), np.float32(240))
    too_long: Bools = (run_lengths * pm25 >= limit) | (run_lengths >= MAX_RUN_LENGTH)
    return (run_lengths >= 6) & too_long & ~np.isin(pm25, (0, 1, 2))


def detect_unreliable(pm25: Floats, pm10: Floats, run_lengths: Ints) -> Bools:
    """Return where a sensor must not serve as a reference for its neighbours.

    This must look back less than a day: the neighbour checks use the other two days of the lookback.
    """
    return detect_saturation(pm25, pm10, run_lengths) | (run_lengths >= 6) | detect_near_zero(pm25, 12)


def detect_near_zero(pm25: Floats, hours: int) -> Bools:
    """Return where `pm25` has stayed below `NEAR_ZERO_PM25` for `hours`."""
    return rolling.is_sustained(pm25 < NEAR_ZERO_PM25, ~np.isnan(pm25), hours)


def detect_mostly_zero(pm25: Floats) -> Bools:
    """Tell a healthy Plantower in clean air, which reads 0 and sometimes 1, from a failing SDS011."""
    return rolling.is_sustained(pm25 < _MOSTLY_ZERO_PM25, ~np.isnan(pm25), FLAT_WINDOW_HOURS, fraction=0.5)


def detect_spikes(pm25: Floats, pm10: Floats) -> Bools:
    """Return the jumps that are too large for smoke, or that a lower PM10 contradicts."""
    previous = rolling.find_previous(pm25)
    if not (has_jumped := pm25 > 2 * previous + 50).any():  # both conditions below imply this one
        return has_jumped
    baseline = rolling.shift_one_hour(rolling.compute_mean(pm25, 48))
    implausible = (pm25 > 8 * previous + 200) & (pm25 > 10 * baseline)
    excess = pm25 - 2 * pm10
    return implausible | (has_jumped & (excess > 50) & (rolling.find_previous(excess) <= 0))


def mask_stuck_humidity(humidity: Floats, hours: int = 48) -> Floats:
    """Return `humidity` with NaN after `hours` at its maximum: a DHT22 that has been wet stays at 99.9%.

    Rain can hold a working hygrometer there for over a day.
    """
    if not (is_saturated := humidity > 99.5).any():
        return humidity
    return np.where(rolling.is_sustained(is_saturated, ~np.isnan(humidity), hours), np.nan, humidity)


def detect_fog(pm25: Floats, humidity: Floats) -> Bools:
    """Return the humid hours whose PM2.5 is well above that of the last two days' drier hours."""
    if not (is_humid := humidity >= 90).any():
        return is_humid
    dry_mean = rolling.compute_mean(np.where(humidity < 90, pm25, np.nan), 48)
    return is_humid & (pm25 > 1.5 * np.nan_to_num(dry_mean) + 10)
