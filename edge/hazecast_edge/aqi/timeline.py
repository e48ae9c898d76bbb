"""A forecast's timeline: the `RECENT_HOURS` that end with its origin, followed by its leads."""

from datetime import date, datetime, timedelta, tzinfo
from functools import lru_cache

import numpy as np

from hazecast_edge.data.arrays import Floats
from hazecast_edge.data.forecasts import LEADS, RECENT_HOURS, ForecastBatch
from hazecast_edge.data.times import HOUR

ORIGIN_STEP = RECENT_HOURS - 1


def get_current_step(is_provisional: bool) -> int:
    """Return the step of the hour in progress."""
    return ORIGIN_STEP if is_provisional else ORIGIN_STEP + 1


def list_days(batch: ForecastBatch, zone: tzinfo, day_count: int) -> list[date]:
    """Return up to `day_count` local days that `batch` covers, starting with that of the hour in progress."""
    today = build_timeline(batch.origin, zone)[get_current_step(batch.provisional)].date()
    days = (today + timedelta(offset) for offset in range(day_count))
    return [day for day in days if (day - batch.first_day).days < batch.days.shape[1]]


@lru_cache(4)
def build_timeline(origin: int, zone: tzinfo) -> list[datetime]:
    """Return the start of each hour of the timeline, followed by the end of the last."""
    return [datetime.fromtimestamp(origin + HOUR * step, zone) for step in range(-ORIGIN_STEP, LEADS + 2)]


@lru_cache(16)
def find_day_steps(origin: int, zone: tzinfo, day: date) -> slice:
    """Return the steps of the timeline that lie in the local `day`."""
    steps = [step for step, time in enumerate(build_timeline(origin, zone)[:-1]) if time.date() == day]
    return slice(steps[0], steps[-1] + 1)


def round_to_tenths(values: Floats) -> Floats:
    """Return `values` rounded to one decimal, as float64, as they are published."""
    return np.rint(values * np.float64(10)) / 10
