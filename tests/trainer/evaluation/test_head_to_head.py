from datetime import UTC, date, datetime, timedelta

import numpy as np
import polars as pl
import pytest

import hazecast_trainer as hc
from tests.support.commands import hazecast

DAY_COUNT = 40
FIRST_DAY = date(2026, 1, 1)
DAYS = np.arange(DAY_COUNT)
PM25 = 20.0 + 7 * (DAYS % 9)  # each day's mean
OZONE_PEAK = np.where(DAYS % 4 == 0, 215.0, 60)  # from 10:00 to 18:00; 215 is index 150 under cn-2012


def to_time(day, hour=0):
    return datetime(2026, 1, 1, tzinfo=UTC) + timedelta(days=int(day), hours=int(hour))


@pytest.fixture(scope="module")
def history():
    hours = np.arange(24)
    return pl.DataFrame(
        {
            "time": [to_time(day, hour) for day in DAYS for hour in hours],
            "sensor": "roof",
            "pm25": (PM25[:, None] + 6 * np.cos(hours * np.pi / 12)).ravel(),
            "o3": np.where((hours >= 10) & (hours < 18), OZONE_PEAK[:, None], 20 + hours % 3).ravel(),
        }
    )


def make_hourly(history, error, column="pm25", days=DAYS[:-2], leads=range(1, 37)):
    """Return forecasts from 11:00 of each of `days` that are `error` too high."""
    values = history[column].to_numpy()
    rows = [
        ("roof", to_time(day, 11), lead, values[day * 24 + 11 + lead] + error)
        for day in days
        for lead in leads
    ]
    return pl.DataFrame(rows, ["sensor", "origin", "lead", "mean"], orient="row")


def write_daily(path, error, date_format="%Y-%m-%d", header="date"):
    rows = [
        f"roof,{to_time(day, 11):%Y-%m-%d %H:%M},{to_time(day + 1):{date_format}},{PM25[day + 1] + error}"
        for day in DAYS[:-1]
    ]
    path.write_text("\n".join([f"station,issued,{header},forecast", *rows]))
    return path


def get_scores(report, subject):
    rows = report.head_to_head.filter(subject=subject, season="All").iter_rows(named=True)
    return {row["forecaster"]: row for row in rows}


@pytest.mark.parametrize(
    ("date_format", "header"),
    [("%Y-%m-%d", "date"), ("%d.%m.%Y", "valid"), ("%Y-%m-%d 00:00:00", "Date"), ("%d %b %Y", "day")],
)
def test_daily_table_is_scored_as_days(tmp_path, history, date_format, header):
    report = hc.verify(write_daily(tmp_path / "daily.csv", 2, date_format, header), history, timezone="UTC")
    assert report.overall is None
    assert report.daily_means.filter(ahead=1, forecaster="forecast")["mae"].item() == pytest.approx(
        2, abs=1e-4
    )


def test_midnight_timestamps_are_still_scored_as_hours(tmp_path, history):
    report = hc.verify(
        write_daily(tmp_path / "hours.csv", 0, "%Y-%m-%d 00:00", "time"), history, timezone="UTC"
    )
    assert report.overall["mae"].item() == pytest.approx(6, abs=1e-4)


def test_hours_are_compared_on_shared_cells_only(history):
    ours = make_hourly(history, 1).with_columns(mean=pl.col("mean") + 50 * (pl.col("lead") == 36))
    other = make_hourly(history, 4, days=DAYS[5:-2], leads=range(1, 36))
    report = hc.verify(ours, history, against={"other": other})
    scores = get_scores(report, "Hourly forecasts")
    assert [(row["mae"], row["cells"]) for row in scores.values()] == [
        (pytest.approx(error, abs=1e-4), 33 * 35) for error in (1, 4)
    ]
    assert "Hourly forecasts, head to head: better than other." in report.verdict
    assert "75% below other's" in report.verdict


def test_equal_forecasters_are_not_told_apart(history):
    noise = np.random.default_rng(0).normal(0, 5, (2, 38)).repeat(36, axis=1)
    ours, other = (
        make_hourly(history, 0).with_columns(mean=pl.col("mean") + pl.Series(row)) for row in noise
    )
    verdict = hc.verify(ours, history, against={"other": other}).verdict
    assert "Hourly forecasts, head to head: not clearly different from other." in verdict


def test_command_compares_an_hourly_table_with_daily_ones(tmp_path, history):
    history.write_csv(tmp_path / "history.csv")
    make_hourly(history, 3).write_csv(tmp_path / "ours.csv")
    others = write_daily(tmp_path / "agency.csv", 1), write_daily(tmp_path / "<b>.csv", 30)
    arguments = ["--against", *others, "--timezone", "UTC", "--out", tmp_path / "report.html"]
    output = hazecast("verify", tmp_path / "ours.csv", tmp_path / "history.csv", *arguments)
    assert f"Tomorrow's mean, head to head: better than {others[1]}, but worse than {others[0]}." in output
    assert "Right category" in output
    assert "&lt;b&gt;.csv" in (tmp_path / "report.html").read_text()


def test_index_table_is_scored_by_category_and_dominant_pollutant(tmp_path, history):
    pm25_index = np.ceil(np.interp(PM25, (0, 35, 75, 115), (0, 50, 100, 150)).round(6))
    is_ozone_day = OZONE_PEAK > 200
    perfect = pl.DataFrame(
        {
            "sensor": "roof",
            "origin": [to_time(day - 1, 11) for day in DAYS],
            "day": [FIRST_DAY + timedelta(int(day)) for day in DAYS],
            "index": np.where(is_ozone_day, 150, np.maximum(pm25_index, 30)),
            "pollutant": np.where(is_ozone_day | (pm25_index < 30), "O3", "PM2.5"),
        }
    )
    (config := tmp_path / "site.toml").write_text('[answers]\nstandard = "cn-2012"')
    report = hc.verify(perfect, history, against={"pm25": make_hourly(history, 0)}, config=config)
    scores = get_scores(report, "Tomorrow's overall index")
    assert [scores["forecast"][name] for name in ("mae", "category_hits", "pollutant_hits")] == [0, 1, 1]
    scored_days = DAYS[2:-1]
    missed = is_ozone_day[scored_days] & (pm25_index[scored_days] <= 100)
    assert scores["pm25"]["category_hits"] == pytest.approx(1 - missed.mean())
    indices = perfect["index"].to_numpy()
    assert scores["persistence"]["mae"] == pytest.approx(
        abs(indices[scored_days] - indices[scored_days - 2]).mean()
    )
    report.save(tmp_path / "report.html")
    assert "Right pollutant" in (tmp_path / "report.html").read_text()


def test_target_selects_the_observed_pollutant(history):
    report = hc.verify(make_hourly(history, 5, "o3").rename({"mean": "o3"}), history, target="o3")
    assert report.overall["mae"].item() == pytest.approx(5)
    with pytest.raises(hc.UserError, match="no valid no2"):
        hc.verify(make_hourly(history, 0), history, target="no2")


def test_forecasts_without_shared_cells_are_refused(history):
    early, late = (make_hourly(history, 0, days=days) for days in (DAYS[:5], DAYS[10:15]))
    with pytest.raises(hc.UserError, match="share no observed cell"):
        hc.verify(early, history, against={"late": late})
