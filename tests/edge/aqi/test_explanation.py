from dataclasses import replace
from datetime import UTC, date

import pytest

from hazecast_edge.aqi.explanation import attach_drivers, find_weather_driven_rows, format_explanation
from hazecast_edge.aqi.standards import STANDARDS
from hazecast_edge.aqi.summary import summarize_forecasts
from hazecast_edge.config.services import AnswersConfig
from hazecast_edge.data.drivers import Driver, DriverReport
from hazecast_edge.data.times import DAY
from tests.support.forecasts import ORIGIN, make_forecast_batch

SUNDAY, MONDAY = date(2026, 3, 15), date(2026, 3, 16)
CALM = (Driver("wind_speed", 0.6, "the wind drops"),)
WINDY = (Driver("wind_speed", -0.3, "a north-west wind picks up"),)
EPISODE = [10] * 15 + [80] * 24 + [8]


def explain(medians, report, outlook_issued=ORIGIN, anchor_scale=1):
    batch = replace(make_forecast_batch({"roof": medians}), outlook_issued=outlook_issued)
    published = replace(batch, curve=batch.curve * anchor_scale)
    summary = summarize_forecasts(published, AnswersConfig(), UTC, 4)
    attach_drivers(summary, published, find_weather_driven_rows(batch, published), report)
    days = [day for (day,) in summary.days]
    return format_explanation(batch, published, days, report, STANDARDS["us-2024"])


@pytest.mark.parametrize(
    ("medians", "drivers", "expected"),
    [
        (
            EPISODE,
            {SUNDAY: CALM, MONDAY: WINDY},
            "Sunday is unhealthy mainly because the wind drops. "
            "It clears on Monday, when a north-west wind picks up.",
        ),
        (EPISODE, {SUNDAY: CALM}, "Sunday is unhealthy mainly because the wind drops."),
        (5, {SUNDAY: CALM}, "The air on Sunday is worse than in usual weather, because the wind drops."),
        (
            EPISODE,
            {SUNDAY: WINDY},
            "The air on Sunday is cleaner than in usual weather, because a north-west wind picks up.",
        ),
        (
            EPISODE,
            {SUNDAY: (Driver("pressure", 0.06, "the pressure is high"),)},
            "The air on Sunday is worse than in usual weather, because the pressure is high.",
        ),
        (EPISODE, {}, "No weather input moves this forecast much."),
    ],
)
def test_explanation_names_only_supported_drivers(medians, drivers, expected):
    assert explain(medians, DriverReport(ORIGIN, site=drivers)) == expected


def test_own_drivers_take_precedence_over_the_site_median():
    report = DriverReport(ORIGIN, sensors={"roof": {}}, site={SUNDAY: CALM})
    assert explain(EPISODE, report) == "No weather input moves this forecast much."


def test_forecast_without_an_outlook_rests_on_recent_readings():
    assert "rests on recent readings" in explain(EPISODE, DriverReport(ORIGIN, site={SUNDAY: CALM}), None)


@pytest.mark.parametrize("report_origin", [ORIGIN - DAY, ORIGIN + 1])
def test_expired_or_later_drivers_are_not_used(report_origin):
    assert explain(EPISODE, DriverReport(report_origin, site={SUNDAY: CALM})) is None


def test_forecast_anchored_to_a_sudden_rise_is_not_attributed_to_weather():
    assert "rests on recent readings" in explain(
        EPISODE, DriverReport(ORIGIN, site={SUNDAY: CALM}), anchor_scale=5
    )
