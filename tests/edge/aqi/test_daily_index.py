import numpy as np
import pytest

from hazecast_edge.aqi.index import compute_daily_sub_index
from hazecast_edge.aqi.standards import STANDARDS


def make_day(base, peak=None, peak_hours=8):
    hours = np.full(24, float(base))
    hours[10 : 10 + peak_hours] = base if peak is None else peak
    return hours


@pytest.mark.parametrize(
    ("standard", "pollutant", "hours", "expected"),
    [
        ("cn-2012", "o3", make_day(20, 160), 100),  # the 8-hour maximum; the hourly table gives 50
        ("cn-2012", "o3", make_day(20, 300, 1), 150),  # the hourly maximum counts too
        ("cn-2026", "o3", make_day(20, 300, 1), 28),  # only the 8-hour mean of 55 counts
        ("cn-2012", "no2", make_day(60, 120), 100),  # the daily mean of 80
        ("cn-2012", "co", make_day(4000), 100),
        ("cn-2026", "pm25", make_day(40, 100), 100),  # the daily mean of 60
        ("us-2024", "pm25", make_day(4, 19), 50),  # the daily mean of 9, not the NowCast
        ("eu-2024", "pm25", make_day(4, 60, 1), 4),  # the worst hour
        ("uk", "o3", make_day(20, 110), 4),
        ("in", "no2", make_day(60, 120), 100),
    ],
)
def test_a_day_is_averaged_as_its_standard_says(standard, pollutant, hours, expected):
    assert compute_daily_sub_index(STANDARDS[standard], hours[None], pollutant).tolist() == [expected]


def test_a_day_needs_three_quarters_of_its_hours():
    days = np.where(np.arange(24) < [[18], [17]], 9, np.nan)
    np.testing.assert_array_equal(compute_daily_sub_index(STANDARDS["us-2024"], days), [50, np.nan])
