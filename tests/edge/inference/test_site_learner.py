"""The starter's use of weather, on simulated sites."""

from dataclasses import replace

import numpy as np
import pytest

from hazecast_edge.data.outlook import Outlook
from hazecast_edge.data.times import DAY, HOUR
from hazecast_edge.inference.model_file import load_model
from hazecast_edge.inference.site_learner import get_learning_days
from hazecast_edge.inference.weather_record import WeatherRecord
from hazecast_edge.pipeline.table_replay import TableWindows, predict_origins
from hazecast_trainer.demo.simulation import simulate_site

MODEL = load_model("starter")
SITE = simulate_site(days=90, sensor_count=2, gap_fraction=0)
HOURS = np.arange(40 * 24, 86 * 24, 11)


def predict_hours(hours, table=SITE.table, outlooks=SITE.outlooks, target="pm25"):
    windows = TableWindows(table, np.zeros(len(table.sensors), int), MODEL.info, target)
    return predict_origins(MODEL, windows, outlooks, np.zeros(len(hours), int), np.array(hours))


def compute_mae(outlooks, target="pm25"):
    observed = SITE.table.get_column(target)[0, HOURS[:, None] + np.arange(1, 97)]
    return np.abs(predict_hours(HOURS, outlooks=outlooks, target=target)[..., 2] - observed).mean()


def get_time(hour):
    return SITE.table.start + int(hour) * HOUR


@pytest.mark.parametrize("target", ["pm25", "pm10"])
def test_an_outlook_lowers_the_error(target):
    assert compute_mae(SITE.outlooks, target) < 0.85 * compute_mae((), target)


def test_a_stale_outlook_gives_the_history_only_forecast():
    outlooks = [outlook for outlook in SITE.outlooks if outlook.issued < get_time(HOURS[-1] - 36)]
    np.testing.assert_array_equal(
        predict_hours(HOURS[-1:], outlooks=outlooks), predict_hours(HOURS[-1:], outlooks=())
    )


def test_a_source_of_noise_gives_the_history_only_forecast():
    rng, pool = np.random.default_rng(0), np.concatenate([outlook.values for outlook in SITE.outlooks])
    noise = [replace(outlook, values=rng.choice(pool, len(outlook.times))) for outlook in SITE.outlooks]
    np.testing.assert_array_equal(
        predict_hours(HOURS[-1:], outlooks=noise), predict_hours(HOURS[-1:], outlooks=())
    )


def test_one_replay_reaches_the_state_of_daily_updates():
    np.testing.assert_allclose(predict_hours(HOURS[-1:]), predict_hours(HOURS)[-1:], atol=0.002)


def test_hours_and_outlooks_after_the_origin_do_not_change_its_forecast():
    hours, origin = HOURS[:21], get_time(HOURS[20])
    table = replace(SITE.table, values=SITE.table.values.copy())
    table.values[:, hours[-1] + 1 :] = 500
    # The later issues also describe the past, as fetched past weather does.
    outlooks = [
        outlook if outlook.issued <= origin else replace(outlook, times=outlook.times - 50 * DAY)
        for outlook in SITE.outlooks
    ]
    actual = predict_hours(HOURS[:30], table, outlooks)[:21]
    np.testing.assert_allclose(actual, predict_hours(hours), atol=1e-4)


def test_fetched_past_weather_teaches_as_the_earlier_outlooks_do():
    *earlier, newest = (outlook for outlook in SITE.outlooks if outlook.issued <= get_time(HOURS[-1]))
    times = np.concatenate([outlook.times[:12] for outlook in earlier])
    values = np.concatenate([outlook.values[:12] for outlook in earlier])
    past = Outlook(newest.issued + 1, times, newest.quantities, values)
    expected, with_past, without_past = (
        predict_hours(HOURS[-1:], outlooks=outlooks)
        for outlooks in (SITE.outlooks, [*earlier[-4:], newest, past], [*earlier[-4:], newest])
    )
    assert np.abs(with_past - expected).mean() < 0.1 * np.abs(without_past - expected).mean()


def test_past_rows_fill_only_the_hours_that_no_outlook_covered():
    def make_outlook(issue_hour, first_hour, temperature):
        times = get_time(first_hour) + HOUR * np.arange(48)
        return Outlook(
            get_time(issue_hour), times, ("temperature",), np.full((48, 1), temperature, np.float32)
        )

    record = WeatherRecord(0)
    for outlook in (make_outlook(50, 51, 10), make_outlook(60, 12, 20)):
        record.add_issue(outlook)
    window = record.get_window(get_time(60))
    assert window.issued == get_time(50)
    assert window.values[71 - 48 : 73, 0].tolist() == [20] * 39 + [10] * 11


def test_the_forecast_does_not_depend_on_the_time_zone():
    table = replace(SITE.table, utc_offset=8 * HOUR)
    np.testing.assert_array_equal(predict_hours(HOURS[:1], table), predict_hours(HOURS[:1]))


def test_learning_ends_hours_before_the_origin_and_spans_two_to_three_years():
    for origin in range(SITE.table.start, SITE.table.start + 800 * DAY, 23 * HOUR):
        days = get_learning_days(origin)
        assert 6 * HOUR <= origin - days.stop * DAY < 30 * HOUR
        assert 730 <= len(days) <= 1095
