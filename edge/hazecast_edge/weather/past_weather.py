"""Decides which period of past weather to request next, so that each is requested once."""

from hazecast_edge.data.times import DAY, HOUR
from hazecast_edge.storage.feed_state import Interval
from hazecast_edge.weather.open_meteo import RECENT_DAYS

MAX_PAST_DAYS = 3 * 365  # the starter learns from no earlier day
_NORMAL_DAYS = 21  # of weather before an hour, against which the starter compares it


def add_interval(intervals: list[Interval], interval: Interval) -> list[Interval]:
    """Return the union of `intervals` and `interval`, ascending and disjoint."""
    merged: list[Interval] = []
    for start, end in sorted([*intervals, interval]):
        if merged and start <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(end, merged[-1][1])
        else:
            merged.append((start, end))
    return merged


def get_recent_start(now: int) -> int:
    """Return the earliest time that the Forecast API serves. Earlier ones need the historical API."""
    return (now // DAY - RECENT_DAYS) * DAY


def find_next_request(covered: list[Interval], first_hour: int | None, now: int) -> Interval | None:
    """Return the newest period before `now` that is not `covered` and fits one request, if there is one.

    The recent days are always needed, and earlier ones back to the stored hour `first_hour`.
    """
    start = recent_start = get_recent_start(now)
    if first_hour is not None:
        start = min(start, max(first_hour // DAY - _NORMAL_DAYS, now // DAY - MAX_PAST_DAYS) * DAY)
    end = now
    for covered_start, covered_end in reversed(covered):
        if covered_end < end:
            start = max(start, covered_end // HOUR * HOUR)
            break
        end = min(end, covered_start)
    if start >= end:
        return None
    return max(start, recent_start if end > recent_start else (end // DAY - RECENT_DAYS) * DAY), end
