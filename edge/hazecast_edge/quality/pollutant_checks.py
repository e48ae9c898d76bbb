"""The checks of the gases and of PM10, which assume nothing about the instrument.

No value is judged by its size or its rate of change, so a peak is never withheld.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hazecast_edge.config.site import Config
from hazecast_edge.data.arrays import Bools, Floats, Ints
from hazecast_edge.data.hourly_table import HourlyTable
from hazecast_edge.quality import rolling
from hazecast_edge.quality.health import Health
from hazecast_edge.quality.locations import LocationSettings


class _StuckLimit(NamedTuple):
    run_length: int  # of equal hourly means, from which the value is stuck
    floor: float  # in µg/m³; clean air can round to one lower value, or stay at a detection limit, for days
    peak: float  # from which an episode can hold an analyser at its range limit, for _PEAK_RUN_LENGTH


_STUCK_LIMITS = {
    "pm10": _StuckLimit(12, 10, 500),
    "no2": _StuckLimit(12, 10, 400),
    "o3": _StuckLimit(12, 10, math.inf),  # no ozone peak lasts through a night
    "so2": _StuckLimit(24, 20, 500),
    "co": _StuckLimit(24, 1000, 10_000),  # usually reported in steps of 100
}
_PEAK_RUN_LENGTH = 48


def screen_other_pollutants(
    raw: HourlyTable, config: Config, values: Floats, health: Ints, quantities: Sequence[str]
) -> None:
    """Update `values` [sensor, hour, quantity] and `health` [sensor, hour], the end of `raw`, in place.

    Stuck values become NaN. A sensor without PM2.5 in the lookback gets its health from the other pollutants.
    """
    if not (names := [name for name in _STUCK_LIMITS if name in quantities]):
        return
    lookback_hours = raw.length - health.shape[1]
    is_enabled = LocationSettings(raw, config).is_enabled("stuck")
    is_any_stuck, is_any_valid = np.zeros((2, *health.shape), bool)
    for name in names:
        is_stuck = _detect_stuck(raw.get_column(name), _STUCK_LIMITS[name], lookback_hours) & is_enabled
        column = values[..., quantities.index(name)]
        column[is_stuck] = np.nan
        is_any_stuck |= is_stuck
        is_any_valid |= ~np.isnan(column)
    if (is_stale := health == Health.STALE).any():
        has_pm25 = ~np.isnan(np.fmax(raw.get_column("pm25"), raw.get_column("pm25_b")))
        lacks_pm25 = is_stale & (rolling.count_true(has_pm25, lookback_hours + 1)[:, lookback_hours:] == 0)
        health[lacks_pm25 & is_any_stuck] = Health.STUCK
        health[lacks_pm25 & is_any_valid] = Health.OK
    health[(health == Health.OK) & is_any_stuck] = Health.POLLUTANT_STUCK


def _detect_stuck(raw: Floats, limit: _StuckLimit, lookback_hours: int) -> Bools:
    """Return the stuck values of `raw` [sensor, hour] after its first `lookback_hours`."""
    run_lengths = rolling.count_repeats(raw, lookback_hours - rolling.MAX_GAP_HOURS)
    max_lengths = np.where(raw >= limit.peak, _PEAK_RUN_LENGTH, limit.run_length)
    is_stuck: Bools = (run_lengths >= max_lengths) & (raw > limit.floor)
    return is_stuck[:, lookback_hours:]
