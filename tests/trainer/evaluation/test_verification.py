"""Verification of synthetic forecasts whose scores are known."""

import re
from dataclasses import replace
from datetime import UTC, date
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

from hazecast_edge.common.errors import UserError
from hazecast_edge.config.site import Config
from hazecast_edge.data.hourly_csv import write_hourly_csv
from hazecast_edge.data.hourly_table import HourlyTable
from hazecast_edge.data.times import format_time, parse_time
from hazecast_edge.quality.screening import screen_hours
from hazecast_trainer.demo.simulation import START, simulate_site
from hazecast_trainer.evaluation.observations import Observations, compute_climatology
from hazecast_trainer.evaluation.verdicts import derive_verdicts
from hazecast_trainer.evaluation.verification import verify_forecasts
from hazecast_trainer.readers import History
from tests.support.commands import hazecast

TABLE = screen_hours(simulate_site(days=100, sensor_count=2).table, Config()).table


def make_forecasts(predict, table=TABLE, every=25, first=30 * 24, leads=range(1, 49)):
    """Return a forecast table whose median is `predict(truth, last)`, with both arguments as columns."""
    pm25, leads = table.get_column("pm25").astype(float), np.array(leads)
    axes = range(len(table.sensors)), range(first, table.length - leads[-1], every), leads
    sensor, origin, lead = (axis.ravel() for axis in np.meshgrid(*axes, indexing="ij"))
    truth, last = pm25[sensor, origin + lead], pm25[sensor, origin]
    median = np.nan_to_num(predict(truth, last), nan=20).round(2)
    columns = {
        "sensor": np.array(table.sensors)[sensor],
        "origin": [format_time(time) for time in table.hours[origin].tolist()],
        "lead": lead,
        "mean": median + 1,
        "p10": median - 3,
        "p50": median,
        "p90": median + 3,
        "truth": truth,
        "last": last,
    }
    return pl.DataFrame(columns, nan_to_null=True)


def predict_with_noise(truth, _):
    return truth + np.random.default_rng(0).normal(0, 2, truth.shape)


def verify_frame(frame, table=TABLE, **options):
    return verify_forecasts(frame, History(table, UTC), Config(), **options)


def make_daily_table(means):
    """Return the hours of one sensor whose daily means are `means`."""
    hours = np.repeat(means, 24) + np.tile([-1.5, 0.5, -0.5, 1.5], 6 * len(means))
    return HourlyTable(START, ("roof",), ("pm25",), hours.astype(np.float32).reshape(1, -1, 1))


@settings(max_examples=10)
@given(st.integers(5, 60), st.sets(st.integers(1, 120), min_size=1, max_size=9), st.integers(0, 99))
def test_scores_match_a_reference_calculation_in_any_row_order(every, leads, seed):
    frame = make_forecasts(predict_with_noise, every=every, leads=sorted(leads))
    frame = frame.sample(fraction=0.9, shuffle=True, seed=seed)
    truth, scores = pl.col("truth"), verify_frame(frame).hourly
    losses = [
        pl.max_horizontal(q / 100 * (truth - pl.col(f"p{q}")), (q / 100 - 1) * (truth - pl.col(f"p{q}")))
        for q in (10, 50, 90)
    ]
    for key, actual in (("lead", scores.by_lead), ("sensor", scores.by_sensor)):
        expected = (
            frame.drop_nulls()
            .group_by(key)
            .agg(
                cells=pl.len(),
                mae=(pl.col("p50") - truth).abs().mean(),
                persistence_mae=(pl.col("last") - truth).abs().mean(),
                rmse=((pl.col("mean") - truth) ** 2).mean().sqrt(),
                bias=(pl.col("mean") - truth).mean(),
                pinball=(sum(losses) / 3).mean(),
                coverage=truth.cast(pl.Float32)
                .is_between(*(pl.col(end).cast(pl.Float32) for end in ("p10", "p90")))
                .mean(),
            )
        )
        assert_frame_equal(actual[expected.columns], expected.sort(key), check_dtypes=False, abs_tol=1e-3)


@pytest.mark.parametrize(
    ("predict", "finding", "tone"),
    [
        (predict_with_noise, "better than persistence and climatology", "good"),
        (lambda _, last: last, "not clearly different from persistence", None),
        (lambda truth, _: truth + 60, "worse than persistence and climatology", "bad"),
    ],
)
def test_verdict_matches_the_forecast_quality(predict, finding, tone):
    verdict = derive_verdicts(verify_frame(make_forecasts(predict)))[0]
    assert finding in verdict.headline
    assert "95% interval" in verdict.detail
    assert verdict.tone == tone if tone else verdict.tone != "good"


def test_many_rows_from_few_days_are_inconclusive():
    result = verify_frame(make_forecasts(predict_with_noise, every=1, first=88 * 24))
    assert all("too few events to tell" in verdict.headline for verdict in derive_verdicts(result))


def test_threshold_without_exceedances_is_inconclusive():
    hours, days = derive_verdicts(verify_frame(make_forecasts(predict_with_noise), threshold=900))
    assert (hours.tone, days.headline) == ("good", "Tomorrow's mean above 900 µg/m³: too few events to tell.")


def test_each_day_counts_once_regardless_of_origin_count():
    observed, predicted = [10, 12, 50, 52, 10, 12, 50, 10, 12, 10], [10, 10, 10, 50, 50, 10, 50, 10, 10, 10]
    frame = make_forecasts(lambda truth, _: truth, make_daily_table(predicted), every=1, first=0)
    daily = verify_frame(frame, make_daily_table(observed), threshold=35).daily
    counts = {row[:2]: row[2:5] for row in daily.warnings.rows()}
    assert counts["all", "forecast"] == (2, 1, 1)
    assert counts["first", "forecast"] == (1, 1, 0)
    tomorrow = daily.pairs.filter(ahead=1)
    assert tomorrow["observed"].to_list() == observed[1:9]
    assert tomorrow["persistence"].to_list()[:3] == [10, 11, 31]  # the 24 hours to noon


def test_daily_table_supplies_the_threshold_and_chances():
    table = make_daily_table([10, 50, 10, 50, 10, 10])
    frame = make_forecasts(lambda truth, _: truth, table, every=24, first=11)
    daily = pl.DataFrame(
        {
            "origin": frame["origin"].unique(maintain_order=True),
            "day": [f"2025-01-0{day}" for day in (2, 3, 4, 5)],
            "mean": [45, 15, 30, 15],
            "threshold": 40.1,
            "chance": [0.9, 0.1, 0.5, 0.1],
        }
    )
    result = verify_frame(frame, table, daily_source=daily)
    assert result.threshold == 40.1
    assert result.daily.brier["forecast"] == pytest.approx(0.28 / 4)
    np.testing.assert_allclose(result.daily.reliability, [[0.1, 0, 2], [0.5, 1, 1], [0.9, 1, 1]], rtol=1e-6)
    other = verify_frame(frame, table, daily_source=daily, threshold=20)
    assert not other.daily.has_chances
    assert "no chances of passing 20" in other.notes[-1]
    with pytest.raises(UserError, match="outside 0 to 1"):
        verify_frame(frame, table, daily_source=daily.with_columns(pl.col("chance") * 100))


def test_days_are_local_and_need_18_hours():
    zone = ZoneInfo("Europe/Warsaw")
    table = replace(make_daily_table([10, 20, 30]), start=parse_time("2025-03-29", zone))
    table.values[0, 47:55] = np.nan
    observations = Observations(table, zone)
    assert observations.dates[1] == date(2025, 3, 30)
    assert (observations.day_index == 1).sum() == 23
    np.testing.assert_allclose(observations.daily[0, :3], [10, 20, np.nan], atol=0.1)


def test_climatology_uses_the_earlier_season_or_else_the_last_30_days():
    observations = Observations(make_daily_table([80] * 60 + [20] * 305 + [5] * 10), UTC)
    seasonal = compute_climatology(observations, np.array([365, 372]) * 24, threshold=35)
    assert seasonal.mean[0, 372] == pytest.approx((38 * 80 + 23 * 20) / 61, abs=1)
    assert seasonal.chance[0, 372] == pytest.approx(38 / 61, abs=0.02)
    recent = compute_climatology(observations, np.array([0, 75]) * 24, threshold=35)
    assert np.isnan(recent.mean[0, 0])
    assert recent.mean[0, 75] == pytest.approx(50)


def test_foreign_layout_scores_like_the_canonical_layout(tmp_path):
    canonical = make_forecasts(predict_with_noise).select("sensor", "origin", "lead", "p50")
    issued = pl.col("origin").str.to_datetime("%+").dt.replace_time_zone(None)
    foreign = canonical.select(
        pl.col("sensor").str.to_uppercase().alias("Station"),
        issued.dt.to_string("%d.%m.%Y %H:%M").alias("Issue time"),
        (issued + pl.duration(hours="lead")).dt.to_string("%d.%m.%Y %H:%M").alias("Valid time"),
        pl.col("p50").alias("Forecast"),
    )
    (tmp_path / "foreign.csv").write_text(
        "Our model;;;\n\n" + foreign.write_csv(separator=";", decimal_comma=True)
    )
    actual = verify_frame(tmp_path / "foreign.csv").hourly.by_lead
    assert_frame_equal(actual, verify_frame(canonical).hourly.by_lead)
    assert actual["coverage"].count() == 0


def test_duplicate_rows_count_once():
    frame = make_forecasts(predict_with_noise)
    assert_frame_equal(
        verify_frame(pl.concat([frame, frame])).hourly.overall, verify_frame(frame).hourly.overall
    )


@pytest.mark.parametrize(
    ("corrupt", "expected_message"),
    [
        (lambda f: f.drop("mean", "p50"), "no column `mean` or `p50`"),
        (lambda f: f.drop("lead"), "neither `lead`"),
        (lambda f: f.with_columns(date=pl.col("origin").str.head(10)), "disagree"),
        (lambda f: f.drop("sensor"), "name no sensor"),
        (lambda f: f.with_columns(sensor=pl.col("sensor") + "2"), "for market2, school2, but"),
        (lambda f: f.with_columns(pl.col("origin").str.replace("2025", "2021")), "origins run from 2021"),
        (lambda f: f.with_columns(pl.col("lead") + 0.5), "whole hours"),
        (lambda f: pl.concat([f, f.with_columns(pl.col("p50") + 1)]), "different forecasts for 'market'"),
        (lambda f: f.rename({"p10": "p90", "p90": "p10"}), "Swap"),
    ],
)
def test_invalid_table_is_rejected_with_its_cause(corrupt, expected_message):
    with pytest.raises(UserError, match=expected_message):
        verify_frame(corrupt(make_forecasts(predict_with_noise)))


def test_html_report_is_self_contained_and_escapes_names(tmp_path):
    table = replace(TABLE, sensors=("<script>[red]$x$", "school"))
    write_hourly_csv(tmp_path / "hours.csv", [table])
    make_forecasts(predict_with_noise, table).write_csv(tmp_path / "f.csv")
    output = hazecast("verify", tmp_path / "f.csv", tmp_path / "hours.csv", "--out", tmp_path / "r.html")
    assert output.startswith("Hourly forecasts: better than")
    page = (tmp_path / "r.html").read_text()
    assert "&lt;script&gt;[red]$x$" in page
    assert not re.search(r"<script|(src|href)=\"(?!#|data:)", page)
    assert all(title in page for title in ("By lead", "By sensor", "By season", "first day", "Reliability"))
