"""A site's weather as its forecast source gave it: the past hours, and the outlook at each origin."""

from bisect import bisect_right
from typing import NamedTuple

import numpy as np

from hazecast_edge.data.arrays import Floats, create_nan_array
from hazecast_edge.data.forecasts import LEADS
from hazecast_edge.data.outlook import Outlook
from hazecast_edge.data.times import DAY, HOUR
from hazecast_edge.inference.outlook_blending import (
    MAX_BLEND_AGE,
    MAX_OUTLOOK_AGE,
    blend_outlooks,
    interpolate_outlook,
    select_issues,
)
from hazecast_edge.inference.weather_features import (
    NORMAL_DAYS,
    PAST_WEATHER_HOURS,
    WEATHER_CHANNELS,
    WEATHER_QUANTITIES,
    build_encoder_input,
    compute_normals,
    convert_to_channels,
    fill_normals,
)

_MAX_AGE_HOURS = MAX_OUTLOOK_AGE // HOUR
_STARTER_BLEND_HOURS = 24  # 12 to 30 score alike on real outlooks, before their test periods
_EMPTY_DAY = create_nan_array(24, len(WEATHER_CHANNELS))


class WeatherWindow(NamedTuple):
    """The weather encoder's input for one origin."""

    values: Floats  # [PAST_WEATHER_HOURS + LEADS, ENCODER_CHANNEL_COUNT]
    issued: int  # of the newest outlook in it


class WeatherRecord:
    """Collects outlooks in the order of their issue times.

    A past hour's weather is the shortest lead that was issued for it, so a regression on the past absorbs
    the source's bias. Hours start `grid_offset` seconds after UTC's.
    """

    def __init__(self, grid_offset: int) -> None:
        self.grid_offset = grid_offset
        self.issue_count = 0
        self.last_issued = 0
        self.last_backfill = 0  # the issue time of the last outlook that filled hours before that time
        self._days: dict[int, Floats] = {}  # [24, channel], by days since the epoch
        self._recent: list[Outlook] = []
        self._blends: dict[tuple[int, int], Outlook] = {}  # by newest issue time and decay
        self._hourly: dict[int, Floats] = {}  # the starter's blend as hourly channels, by issue time
        self._normals: dict[int, Floats] = {}  # by day

    def add_issue(self, issue: Outlook) -> None:
        """Add an outlook that was issued no earlier than any before it."""
        self.issue_count, self.last_issued = self.issue_count + 1, issue.issued
        if not len(issue.times):
            return
        issue_hour = self._get_next_hour(issue.issued)
        first_hour = min(self._get_next_hour(int(issue.times[0])), issue_hour)
        weather = self._interpolate_channels(issue, first_hour, issue_hour + _MAX_AGE_HOURS + 1 - first_hour)
        stored = self._read_hours(first_hour, len(weather))
        is_past = np.arange(len(weather))[:, None] < issue_hour - first_hour
        is_new = ~np.isnan(weather) & (np.isnan(stored) | ~is_past)
        if (is_new & is_past).any():
            self.last_backfill = issue.issued
            self._normals.clear()
        self._write_hours(first_hour, np.where(is_new, weather, stored))
        if issue.is_forecast:
            oldest = issue.issued - MAX_BLEND_AGE - DAY
            self._recent = [*(other for other in self._recent if other.issued >= oldest), issue]
            self._blends, self._hourly = {}, {}

    def get_outlook(self, time: int, decay_hours: int) -> Outlook | None:
        """Return the newest outlook issued by `time`, blended with earlier ones; None if it is stale."""
        count = bisect_right(self._recent, time, key=lambda issue: issue.issued)
        if not count or time - self._recent[count - 1].issued > MAX_OUTLOOK_AGE:
            return None
        if (key := (self._recent[count - 1].issued, decay_hours)) not in self._blends:
            self._blends[key] = blend_outlooks(select_issues(self._recent[:count]), decay_hours)
        return self._blends[key]

    def get_window(self, origin: int, known_until: int | None = None) -> WeatherWindow | None:
        """Return the weather around `origin`, from outlooks issued by `known_until` (default: `origin`).

        Returns None if no fresh outlook covers any lead.
        """
        if not (outlook := self.get_outlook(known_until or origin, _STARTER_BLEND_HOURS)):
            return None
        hour, first_hour = origin // HOUR, outlook.issued // HOUR - 1
        if outlook.issued not in self._hourly:
            self._hourly[outlook.issued] = self._interpolate_channels(
                outlook, first_hour, _MAX_AGE_HOURS + LEADS + 4
            )
        future = self._hourly[outlook.issued][hour + 1 - first_hour :][:LEADS]
        if np.isnan(future).all():
            return None
        hours = np.arange(hour + 1 - PAST_WEATHER_HOURS, hour + LEADS + 1)
        weather = np.concatenate([self._read_hours(int(hours[0]), PAST_WEATHER_HOURS), future])
        if (day := hour // 24) not in self._normals:
            self._normals = {day: compute_normals(self._read_days(day - NORMAL_DAYS, NORMAL_DAYS))[-1]}
        normals = fill_normals(self._normals[day], weather, hours)
        return WeatherWindow(build_encoder_input(weather, normals, hours), outlook.issued)

    def build_past_input(self, first_day: int, day_count: int) -> Floats | None:
        """Return the encoder's input [hour, channel] for whole past days, or None if they have no weather."""
        if not any(day in self._days for day in range(first_day, first_day + day_count)):
            return None
        days = self._read_days(first_day - NORMAL_DAYS, NORMAL_DAYS + day_count)
        hours = 24 * first_day + np.arange(24 * day_count).reshape(-1, 24)
        normals = compute_normals(days)[NORMAL_DAYS:-1]
        return build_encoder_input(days[NORMAL_DAYS:], normals, hours).reshape(hours.size, -1)

    def _get_next_hour(self, time: int) -> int:
        """Return the index of the first hour that starts at or after `time`."""
        return -((self.grid_offset - time) // HOUR)

    def _interpolate_channels(self, outlook: Outlook, first_hour: int, hour_count: int) -> Floats:
        times = (first_hour + np.arange(hour_count)) * HOUR + self.grid_offset
        columns = interpolate_outlook(outlook, times, WEATHER_QUANTITIES).T
        return convert_to_channels(dict(zip(WEATHER_QUANTITIES, columns, strict=True)))

    def _read_days(self, first_day: int, day_count: int) -> Floats:
        return np.array([self._days.get(day, _EMPTY_DAY) for day in range(first_day, first_day + day_count)])

    def _read_hours(self, first_hour: int, hour_count: int) -> Floats:
        first_day, offset = divmod(first_hour, 24)
        days = self._read_days(first_day, (offset + hour_count + 23) // 24)
        return days.reshape(-1, len(WEATHER_CHANNELS))[offset : offset + hour_count]

    def _write_hours(self, first_hour: int, weather: Floats) -> None:
        first_day, offset = divmod(first_hour, 24)
        days = self._read_days(first_day, (offset + len(weather) + 23) // 24)
        days.reshape(-1, len(WEATHER_CHANNELS))[offset : offset + len(weather)] = weather
        for day, values in enumerate(days, first_day):
            if not np.isnan(values).all():
                self._days[day] = values.copy()
