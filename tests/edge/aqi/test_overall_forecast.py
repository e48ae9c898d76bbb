from dataclasses import replace
from datetime import UTC, date
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hazecast_edge.aqi.index import compute_daily_sub_index
from hazecast_edge.aqi.overall_forecast import OverallForecaster
from hazecast_edge.aqi.standards import STANDARDS
from hazecast_edge.aqi.summary import summarize_forecast_set
from hazecast_edge.config.services import AnswersConfig
from hazecast_edge.data.forecasts import P10, P90, TARGETS, ForecastSet
from tests.support.forecasts import make_forecast_batch, make_forecast_set

TOMORROW = date(2026, 3, 15)
HOURS_LEFT_TODAY = 15  # lead 1 is 09:00 UTC


def summarize_tomorrow(forecasts, standard):
    (days,) = OverallForecaster(forecasts, STANDARDS[standard], UTC).summarize_days([TOMORROW])
    return days


@pytest.mark.parametrize(
    ("standard", "expected"),
    [("cn-2012", 137), ("cn-2026", 137), ("us-2024", 190), ("in", 280), ("eu-2024", 6), ("uk", 8)],
)
def test_ozone_is_rated_by_its_afternoon_and_not_by_its_daily_mean(standard, expected):
    ozone = [20] * (HOURS_LEFT_TODAY + 10) + [200] * 8 + [20]
    (day,) = summarize_tomorrow(make_forecast_set(pm25={"roof": 5}, o3={"roof": ozone}), standard)
    assert (day.index, day.pollutant, day.indices.keys()) == (expected, "o3", {"pm25", "o3"})


@given(
    st.sampled_from([*STANDARDS]),
    st.sampled_from([*TARGETS]),
    st.lists(st.integers(0, 900), min_size=24, max_size=24).map(
        lambda hours: [10 * (value // 10) for value in hours]
    ),
)
def test_exact_forecast_gives_the_index_that_the_observed_day_will_have(standard, pollutant, hours):
    hours[-1] += -sum(hours) % 24  # makes the mean an integer, which rounding to tenths keeps
    forecasts = make_forecast_set(**{pollutant: {"roof": [0] * HOURS_LEFT_TODAY + hours}})
    (day,) = summarize_tomorrow(forecasts, standard)
    if pollutant in STANDARDS[standard].scales:
        assert day.index == compute_daily_sub_index(STANDARDS[standard], np.array(hours, float), pollutant)
    else:
        assert day is None


@given(st.sampled_from([*STANDARDS]), st.floats(0, 600), st.floats(0, 400))
def test_probabilities_sum_to_one_and_surround_the_category(standard, pm25, ozone):
    (day,) = summarize_tomorrow(make_forecast_set(pm25={"a": pm25}, o3={"a": ozone}), standard)
    chances, position = [*day.chances.values()], [*day.chances].index(day.category)
    assert min(chances) >= 0
    assert sum(chances) == pytest.approx(1)
    assert sum(chances[:position]) <= 0.501
    assert sum(chances[position + 1 :]) <= 0.751  # two independent pollutants, each at the limit


def test_probability_of_the_worse_categories_is_the_chance_of_passing_their_limit():
    forecasts = ForecastSet.from_batches([make_forecast_batch({"roof": 60}, threshold=75)])
    (tomorrow,) = summarize_forecast_set(forecasts, AnswersConfig(standard="cn-2012"), UTC).days[1]
    assert 0.1 < tomorrow.chance < 0.4
    assert sum([*tomorrow.overall.chances.values()][2:]) == pytest.approx(tomorrow.chance, abs=0.011)


def test_hourly_probabilities_follow_the_quantiles():
    batch = make_forecast_batch({"roof": 30})
    curve = batch.curve.copy()
    curve[..., P10], curve[..., P90] = 15, 50  # the limits of the European category "Moderate"
    forecaster = OverallForecaster(
        ForecastSet.from_batches([replace(batch, curve=curve)]), STANDARDS["eu-2024"], UTC
    )
    probabilities = forecaster.compute_hourly_probabilities()[0]
    assert probabilities[:, 2] == pytest.approx(0.8)


def test_each_sensor_is_rated_on_its_own_pollutants_and_each_hour_names_its_dominant_one():
    forecasts = make_forecast_set(pm25={"both": 20, "dust": 20}, no2={"gas": 70, "both": [5, 120, 5]})
    hours = OverallForecaster(forecasts, STANDARDS["eu-2024"], UTC).rate_hours()
    assert forecasts.sensors == ["both", "dust", "gas"]
    assert hours.index[:, :3].tolist() == [[3, 5, 3], [3, 3, 3], [4, 4, 4]]
    assert [hours.pollutants[position] for position in hours.dominant[0, :3]] == ["pm25", "no2", "pm25"]
    assert [day.indices for day in summarize_tomorrow(forecasts, "eu-2024")] == [
        {"pm25": 3, "no2": 1},
        {"pm25": 3},
        {"no2": 4},
    ]


@given(
    st.sampled_from([*STANDARDS]),
    st.lists(st.floats(0, 900, width=32), min_size=1, max_size=96),
    st.sampled_from(["UTC", "Pacific/Kiritimati", "America/Anchorage", "Pacific/Gambier"]).map(ZoneInfo),
    st.booleans(),
)
def test_overall_index_of_pm25_alone_is_its_sub_index(standard, medians, zone, provisional):
    forecasts = ForecastSet.from_batches(
        [make_forecast_batch({"roof": medians}, zone=zone, provisional=provisional)]
    )
    summary = summarize_forecast_set(forecasts, AnswersConfig(standard=standard), zone, 4)
    assert all(day.overall.index == day.index for (day,) in summary.days)
    hours = OverallForecaster(forecasts, STANDARDS[standard], zone).rate_hours()
    np.testing.assert_array_equal(hours.index, summary.index)
