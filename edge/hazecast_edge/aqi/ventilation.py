"""Finds when to ventilate, where a pollutant other than PM2.5 is forecast to exceed its clean limit.

Each is converted to the PM2.5 concentration with the same standing against the clean and alert limits, so
that the search for clean windows applies to the highest of them.
"""

from datetime import tzinfo
from typing import NamedTuple

import numpy as np

from hazecast_edge.aqi.limits import convert_to_pm25, get_pollutant_limits
from hazecast_edge.aqi.summary import TimeWindow, create_windows
from hazecast_edge.aqi.summary_arrays import CLEANEST_SEARCH_HOURS, find_clean_windows, find_cleanest_windows
from hazecast_edge.aqi.timeline import ORIGIN_STEP, build_timeline, get_current_step, round_to_tenths
from hazecast_edge.common.errors import BadMessageError
from hazecast_edge.config.site import Config
from hazecast_edge.data.arrays import Floats, Ints
from hazecast_edge.data.forecasts import LEADS, ForecastSet
from hazecast_edge.data.outlook import Outlook, decode_outlook
from hazecast_edge.data.quantities import QUANTITIES
from hazecast_edge.data.times import HOUR
from hazecast_edge.inference.outlook_blending import MAX_OUTLOOK_AGE
from hazecast_edge.storage.message_tables import OutlookTable

_MAX_SAMPLE_DISTANCE = 3 * HOUR  # from an hour to a regional value; a longer gap is not interpolated


class VentilationWindows(NamedTuple):
    """The `pm25` of each window is the PM2.5 equivalent of the worst pollutant."""

    clean_window: TimeWindow | None
    cleanest: TimeWindow | None
    regional_ozone: TimeWindow | None  # the first period in which the regional forecast is not clean


def read_regional_ozone(outlooks: OutlookTable, now: int) -> Outlook | None:
    """Return the ozone of the newest outlook issued by `now`, if it is fresh and has any."""
    try:
        payload = outlooks.get_newest_forecast(now)
        outlook = decode_outlook(payload, {"o3": QUANTITIES["o3"]}) if payload else None
    except BadMessageError:  # it has no ozone
        return None
    return outlook if outlook and now - outlook.issued <= MAX_OUTLOOK_AGE else None


def find_ventilation_windows(
    forecasts: ForecastSet,
    regional_ozone: Outlook | None,
    lacks_ozone: list[bool],
    config: Config,
    zone: tzinfo,
) -> dict[str, VentilationWindows]:
    """Return the windows of each sensor for which PM2.5 alone does not decide them.

    `regional_ozone` applies for the next 24 hours to the sensors that `lacks_ozone` marks.
    """
    if forecasts.batches.keys() == {"pm25"} and not any(lacks_ozone):
        return {}
    settings, current_step = config.answers, get_current_step(forecasts.provisional)
    limits, times = get_pollutant_limits(settings), build_timeline(forecasts.origin, zone)[current_step:]
    positions = {sensor: row for row, sensor in enumerate(forecasts.sensors)}
    pm25, others = np.full((2, len(positions), len(times) - 1), np.nan)
    for pollutant in forecasts.batches.keys() & limits.keys():
        batch = forecasts.batches[pollutant]
        rows = [positions[sensor] for sensor in batch.sensors]
        hours = np.concatenate([batch.recent, round_to_tenths(batch.median)], axis=1)[:, current_step:]
        if pollutant == "pm25":
            pm25[rows] = hours
        else:
            others[rows] = np.fmax(others[rows], convert_to_pm25(hours, pollutant, settings))

    clean_limit, regional_window = limits["pm25"].clean, None
    if regional_ozone and any(lacks_ozone):
        hours = forecasts.origin + HOUR * np.arange(current_step - ORIGIN_STEP, LEADS + 1)
        ozone = convert_to_pm25(_interpolate_ozone(regional_ozone, hours), "o3", settings)
        ozone[CLEANEST_SEARCH_HOURS:] = np.nan
        others[lacks_ozone] = np.fmax(others[lacks_ozone], ozone)
        if (is_raised := round_to_tenths(ozone) > clean_limit).any():
            start = int(is_raised.argmax())
            end = start + int(is_raised[start:].argmin())
            regional_window = TimeWindow(times[start], times[end], float(ozone[start:end].mean()))

    is_unclean = round_to_tenths(others) > clean_limit
    lacks_pm25 = np.isnan(pm25[:, -1]) & ~np.isnan(others[:, -1])
    selected = np.flatnonzero(is_unclean.any(axis=1) | lacks_pm25).tolist()
    if not selected:
        return {}
    # A clean pollutant must not decide which hours are best, unless there is no PM2.5 to go by.
    worst = np.fmax(pm25, np.where(is_unclean | lacks_pm25[:, None], others, np.nan))[selected]
    return {
        forecasts.sensors[row]: VentilationWindows(
            clean, cleanest, regional_window if lacks_ozone[row] else None
        )
        for row, clean, cleanest in zip(
            selected,
            create_windows(find_clean_windows(worst, clean_limit, settings.clean_hours), times),
            create_windows(find_cleanest_windows(worst, settings.clean_hours), times),
            strict=True,
        )
    }


def _interpolate_ozone(outlook: Outlook, hours: Ints) -> Floats:
    """Return the regional ozone at the start of each of `hours`, with NaN where `outlook` has none."""
    is_valid = ~np.isnan(outlook.values[:, 0])
    times, values = outlook.times[is_valid], outlook.values[is_valid, 0]
    distances = np.abs(hours[:, None] - times).min(axis=1)
    return np.where(distances < _MAX_SAMPLE_DISTANCE, np.interp(hours, times, values), np.nan)
