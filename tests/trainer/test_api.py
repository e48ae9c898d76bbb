import re
import subprocess
import sys
import warnings
from datetime import date, timedelta
from pathlib import Path

import pandas as pd
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import hazecast_trainer as hc
from hazecast_edge.data.hourly_csv import write_hourly_csv
from hazecast_trainer.demo.simulation import simulate_site
from hazecast_trainer.reports.python_arguments import to_python_arguments
from tests.support.commands import hazecast

API_MANUAL = Path(__file__).parents[2] / "docs/python.md"


@pytest.fixture
def history_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_hourly_csv(
        tmp_path / "h.csv", [simulate_site(days=12, sensor_count=3, utc_offset=19_800, gap_fraction=0).table]
    )
    return "h.csv"


def test_documented_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_hourly_csv(
        tmp_path / "history.csv", [simulate_site(days=125, sensor_count=2, utc_offset=3600).table]
    )
    namespace, text = {}, API_MANUAL.read_text()
    for example in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
        exec(example, namespace)
    assert namespace["hours"].height == 2 * 96
    assert namespace["report"].skill.filter(baseline="persistence")["skill"].item() > 0
    assert "Forecast verification" in Path("report.html").read_text()
    hazecast(*re.search(r"```sh\nhazecast (.*)", text)[1].split())
    assert Path("forecast.png").read_bytes().startswith(b"\x89PNG")


def test_package_import_loads_no_heavy_dependency():
    code = "import sys, hazecast_trainer; sys.exit(bool({'numpy', 'polars'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@pytest.mark.parametrize("daily", [False, True])
def test_backtest_of_a_frame_matches_the_command(history_file, daily):
    hazecast(
        "backtest",
        "starter",
        history_file,
        "--from",
        "2025-01-09",
        "--every",
        7,
        "--out",
        "f.csv",
        "--daily",
        "d.csv",
    )
    expected = pl.read_csv("d.csv" if daily else "f.csv", try_parse_dates=True)
    actual = hc.backtest("starter", hc.read_history(history_file), date(2025, 1, 9), every=7, daily=daily)
    actual = actual.drop("time", strict=False).with_columns(pl.col("origin").dt.convert_time_zone("UTC"))
    assert_frame_equal(actual, expected, check_dtypes=False, abs_tol=1e-3)


def test_forecast_equals_the_first_backtest_origin_and_ignores_later_hours(history_file):
    history, at = hc.read_history(history_file), "2025-01-09T07:00"
    actual = hc.forecast("starter", history, at=at)
    assert_frame_equal(actual, hc.backtest("starter", history, at).head(3 * 96), abs_tol=1e-3)
    assert_frame_equal(actual, hc.forecast("starter", history.filter(pl.col("time") <= actual["origin"][0])))


def test_each_sensor_is_forecast_from_its_own_last_hour(history_file):
    history = hc.read_history(history_file)
    end, lag = history["time"].max(), {"market": 0, "school": 2, "station": 30}
    truncated = history.filter(
        pl.col("time") <= end - pl.duration(hours=pl.col("sensor").replace_strict(lag))
    )
    forecasts = hc.forecast("starter", truncated)
    origins = dict(forecasts.select("sensor", "origin").unique().rows())
    assert origins == {"market": end, "school": end - timedelta(hours=2)}
    for sensor, origin in origins.items():
        expected = hc.backtest("starter", truncated, origin).filter(sensor=sensor, origin=origin)
        assert_frame_equal(forecasts.filter(sensor=sensor), expected, abs_tol=1e-3)
    truncated.write_csv("cut.csv")
    output = hazecast("forecast", "starter", "cut.csv", "--out", "f.csv")
    assert "No forecast for station" in output
    assert pl.read_csv("f.csv").height == 2 * 96


def test_pandas_input_gives_pandas_output_in_its_zone(history_file):
    history = hc.read_history(pd.read_csv(history_file))
    forecasts = hc.backtest(hc.load(), history, pd.Timestamp("2025-01-05"), every=6)
    assert str(forecasts["origin"][0]) == "2025-01-05 00:00:00+05:30"
    report = hc.verify(forecasts, history)
    assert isinstance(report.by_lead, pd.DataFrame)
    assert "too few events to tell" in report.verdict


def test_edited_frame_changes_the_forecast(history_file):
    history = hc.read_history(history_file)
    original, tripled = (
        hc.forecast("starter", history.with_columns(pl.col("pm25") * k))["p50"][0] for k in (1, 3)
    )
    assert tripled > 2 * original


def test_calibration_is_applied_once(history_file):
    Path("site.toml").write_text("[sensors.market]\ncalibration = { slope = 0.5 }\n")
    history = hc.read_history(history_file, config="site.toml")
    market = history.filter(sensor="market")
    assert (market["pm25"] == market["pm25_raw"] / 2).all()
    assert_frame_equal(
        *(hc.forecast("starter", source, config="site.toml") for source in (history, history_file))
    )


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        (("--at", "2024-01-01"), "No sensor has a valid PM2.5 reading in the 24 hours"),
        (("--at", "2030-01-01"), "No sensor has a valid PM2.5 reading in the 24 hours"),
        (("--show", "roof"), "no sensor 'roof'"),
        (("--out", "plot.doc"), "End its name in .png"),
    ],
)
def test_forecast_command_reports_invalid_options(history_file, options, expected_message):
    assert expected_message in hazecast("forecast", "starter", history_file, *options, status=1)


def test_invalid_arguments_are_rejected(history_file):
    with pytest.raises(hc.UserError, match="stamps is 'ending'"):
        hc.read_history(history_file, stamps="ending")
    with pytest.raises(hc.UserError, match="smaller `every`"):
        hc.backtest("starter", history_file, "2020-01-01", every=100_000)
    for call, message in [
        (lambda: hc.train(history_file, max_size=1000), "Raise `max_size`, or add `starter=None`"),
        (lambda: hc.train(history_file, trails=3), "no argument `trails`"),
        (lambda: hc.train(history_file, trials=0), "`trials` is 0"),
        (lambda: hc.forecast("starter", history_file, target="pm1"), "`target` is 'pm1'"),
        (lambda: hc.read_history(history_file, config={"sensor": {}}), "`config`: unknown key sensor"),
        (lambda: hc.compare("peers", history_file), "`kind` is 'peers'"),
    ]:
        with pytest.raises(hc.UserError, match=message):
            call()


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("Name it with --column pm25=HEADER.", 'Name it with `columns={"pm25": "HEADER"}`.'),
        ("Give --column 'temperature=T 1:F'.", 'Give `columns={"temperature": "T 1:F"}`.'),
        ("Give --timezone UTC, or --from.", 'Give `timezone="UTC"`, or `start`.'),
        ("Give --decimal , or --decimal .", 'Give `decimal=","` or `decimal="."`'),
        ("Run `hazecast outlook --from` on a--b.csv.", "Run `hazecast outlook --from` on a--b.csv."),
    ],
)
def test_options_in_messages_become_python_arguments(message, expected):
    assert to_python_arguments(message) == expected


def test_a_dropped_or_missing_input_is_reported(history_file):
    history = hc.read_history(history_file).with_columns(traffic=pl.col("pm10") * 9)
    options, config = {"budget": 1, "trials": 1, "targets": "pm10"}, {"quantities": {"traffic": {}}}
    with pytest.warns(UserWarning, match="Not used as inputs: traffic.* in the `config`") as caught:
        assert "traffic" not in hc.train(history, **options).info.channels
    assert {warning.filename for warning in caught if warning.category is UserWarning} == {__file__}
    model = hc.train(history, config=config, **options)
    assert "traffic" in model.info.channels
    with pytest.warns(UserWarning, match="lacks traffic.*declared in the `config`"):
        hc.forecast(model, history, target="pm10")
    with warnings.catch_warnings(action="error", category=UserWarning):
        hours = hc.forecast(model, history, target="pm10", config=config)
    assert hours["p50"].mean() > hc.forecast(model, history)["p50"].mean()


def test_compare_returns_the_table_of_the_command(history_file):
    hazecast("compare", "index", history_file, "--trials", 1, "--out", "table.csv")
    comparison = hc.compare("index", history_file, trials=1)
    assert callable(hc.compare)
    assert_frame_equal(
        comparison.table.drop("seconds"), pl.read_csv("table.csv").drop("seconds"), abs_tol=1e-3
    )
    comparison.save("report.html")
    assert "<svg" in Path("report.html").read_text()
