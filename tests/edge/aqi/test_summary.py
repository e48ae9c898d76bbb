from datetime import UTC, date, datetime, timedelta
from itertools import groupby
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hazecast_edge.aqi.index import compute_running_index
from hazecast_edge.aqi.overall_index import compute_overall_indices
from hazecast_edge.aqi.standards import STANDARDS
from hazecast_edge.aqi.summary import summarize_forecasts
from hazecast_edge.config.services import AnswersConfig
from hazecast_edge.data.forecasts import P50
from hazecast_edge.data.times import HOUR
from tests.support.forecasts import ORIGIN, make_forecast_batch

US, WARSAW = STANDARDS["us-2024"], ZoneInfo("Europe/Warsaw")


def get_lead_time(lead):
    return datetime.fromtimestamp(ORIGIN + lead * HOUR, UTC)


def summarize_medians(medians, settings=None, zone=UTC, **batch_options):
    return summarize_forecasts(
        make_forecast_batch({"roof": medians}, zone=zone, **batch_options), settings or AnswersConfig(), zone
    )


def test_config_accepts_every_standard():
    assert [AnswersConfig(standard=name).standard for name in STANDARDS] == list(STANDARDS)
    assert AnswersConfig(standard="EU-2024").standard == "eu-2024"
    with pytest.raises(ValueError, match="eu-2024"):
        AnswersConfig(standard="eu")


def test_forecast_index_combines_observed_and_forecast_hours():
    # After eleven hours at 50, an hour at 40 has a NowCast of 47.8 (index 131). A steady 40 is index 112.
    assert summarize_medians([40], observed=50).index[0, [0, 11]].tolist() == [131, 112]


def test_today_combines_observed_and_forecast_hours():
    (today,), (tomorrow,) = summarize_medians(
        [10] * 15 + [20] * 8 + [60] + [20], observed=[10, 90, 10, 10]
    ).days
    assert (today.date, today.peak, today.peak_time) == (date(2026, 3, 14), 90, get_lead_time(-2))
    assert today.mean == round((120 + 150) / 19, 1)
    assert (tomorrow.peak, tomorrow.peak_time, tomorrow.mean) == (60, get_lead_time(24), 21.7)
    assert (tomorrow.index, tomorrow.category) == (74, "Moderate")
    assert (tomorrow.peak_index, tomorrow.peak_category) == (112, "Unhealthy for Sensitive Groups")
    assert tomorrow.low < tomorrow.mean < tomorrow.high
    assert 0 < tomorrow.chance < 0.5


@pytest.mark.parametrize("standard", STANDARDS)
def test_daily_peak_is_stable_when_observations_match_the_forecast(standard):
    midnight = ORIGIN - 8 * HOUR
    pm25 = np.full(24 * 8, 12.0)
    pm25[[60, 70, 73]] = 300, 200, 150  # the day starts at hour 72
    peaks = set()
    for hour in range(71, 95):
        origin = midnight + (hour - 72) * HOUR
        settings = AnswersConfig(standard=standard)
        today = summarize_medians(
            pm25[hour + 1 :][:96], settings, observed=pm25[: hour + 1][-48:], origin=origin
        ).days[0][0]
        peaks.add((today.date, today.peak, today.peak_time, today.peak_index, today.index))
    assert len(peaks) == 1


def test_european_daily_index_uses_the_worst_hour():
    (tomorrow,) = summarize_medians([4] * 20 + [60, 4], AnswersConfig(standard="eu-2024")).days[1]
    assert (tomorrow.mean < 15, tomorrow.category) == (True, "Poor")


def test_local_day_has_25_hours_when_daylight_saving_ends():
    origin = int(datetime(2026, 10, 24, 22, tzinfo=WARSAW).timestamp())
    (today,), (tomorrow,) = summarize_medians([99] + [10] * 24 + [35, 99], zone=WARSAW, origin=origin).days
    assert (today.peak, tomorrow.peak, tomorrow.mean) == (99, 35, 11)
    assert tomorrow.peak_time.isoformat() == "2026-10-25T23:00:00+01:00"


def test_provisional_forecast_in_the_last_hour_keeps_the_current_day():
    last_hour = {"origin": ORIGIN + 15 * HOUR, "observed": 50}
    (today,), (tomorrow,) = summarize_medians([5], provisional=True, **last_hour).days
    assert (today.date, today.mean, today.chance, tomorrow.mean) == (date(2026, 3, 14), 50, 1, 5)
    assert summarize_medians([5], **last_hour).days[0][0].date == date(2026, 3, 15)


def test_first_reading_has_daily_indices_but_no_current_index():
    summary = summarize_medians([12], observed=[12], provisional=True)
    assert (summary.now[0].pm25, summary.now[0].index, summary.now[0].category) == (12, None, None)
    assert summary.days[1][0].index == 56


@given(st.lists(st.sampled_from([2, 9, 9.1, 40]), min_size=96, max_size=96), st.integers(1, 5))
def test_clean_windows_match_brute_force_search(medians, hours):
    summary = summarize_medians(medians, AnswersConfig(clean_hours=hours))
    runs = [
        [lead for lead, _ in run]
        for is_clean, run in groupby(enumerate(medians, 1), lambda item: item[1] <= 9)
        if is_clean
    ]
    expected = next(
        ((get_lead_time(run[0]), get_lead_time(run[-1] + 1)) for run in runs if len(run) >= hours), None
    )
    (window,), (cleanest,) = summary.clean_window, summary.cleanest
    assert (window and (window.start, window.end)) == expected
    lowest_mean = min(np.mean(medians[start : start + hours]) for start in range(25 - hours))
    assert cleanest.pm25 == pytest.approx(lowest_mean, abs=0.051)
    assert cleanest.end - cleanest.start == timedelta(hours=hours)


@given(st.lists(st.floats(0, 2000, width=32), min_size=1, max_size=96), st.sampled_from(list(STANDARDS)))
def test_summary_is_independent_of_other_sensors_in_the_batch(medians, standard):
    settings = AnswersConfig(standard=standard)
    single, batched = (
        summarize_medians(medians, settings),
        summarize_forecasts(make_forecast_batch({"a": 3, "roof": medians}), settings, UTC),
    )
    np.testing.assert_array_equal(single.index[0], batched.index[1])
    assert (single.clean_window, single.days[1][0].peak) == (
        batched.clean_window[1:],
        batched.days[1][1].peak,
    )
    assert all(day.low <= day.mean <= min(day.high, day.peak) for (day,) in single.days)


def test_overall_index_is_the_highest_sub_index():
    ozone = int(compute_running_index(US, np.full(8, 160.0), "o3")[-1])
    ozone_dominant, only_pm25, no_pm25 = compute_overall_indices(
        US, [56, 56, None], [{"o3": ozone, "pm10": 20}, {}, {"pm10": 20}]
    )
    assert (ozone_dominant.index, ozone_dominant.pollutant, ozone_dominant.indices) == (
        136,
        "o3",
        {"pm25": 56, "o3": 136, "pm10": 20},
    )
    assert (only_pm25, no_pm25.indices) == (None, {"pm10": 20})


@pytest.mark.parametrize("standard", STANDARDS)
def test_peak_index_is_at_least_the_daily_index(standard):
    batch = make_forecast_batch({"roof": 20})
    batch.days[..., P50] = 60  # a skewed day, whose median exceeds that of every hour
    (tomorrow,) = summarize_forecasts(batch, AnswersConfig(standard=standard), UTC).days[1]
    assert tomorrow.peak_index >= tomorrow.index
