"""`backtest` and `forecast` for other targets than PM2.5, and the table of overall indices."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import hazecast_trainer as hc
from tests.support.commands import hazecast

START = "2025-06-04T11:00"
SITE = ("--timezone", "UTC")


@pytest.fixture(scope="module")
def history_file(tmp_path_factory):
    """Clean particles with afternoon ozone at `park`, and high CO with no PM2.5 at `road`."""
    times = pl.datetime_range(
        pl.datetime(2025, 6, 1), pl.datetime(2025, 6, 6, 23), "1h", time_zone="UTC", eager=True
    )
    noise = np.random.default_rng(0).uniform(0.9, 1.1, (3, len(times)))
    ozone = 150 + 100 * np.cos(2 * np.pi * (times.dt.hour().to_numpy() - 15) / 24)
    park = pl.DataFrame({"time": times, "sensor": "park", "pm25": 10 * noise[0], "o3": ozone * noise[1]})
    road = pl.DataFrame({"time": times, "sensor": "road", "co": 15_000 * noise[2]})
    path = tmp_path_factory.mktemp("overall") / "history.csv"
    pl.concat([park, road], how="diagonal").write_csv(path)
    return path


def test_index_table_covers_every_station_matches_the_api_and_can_be_verified(history_file, tmp_path):
    index_file, hourly_file = tmp_path / "index.csv", tmp_path / "co.csv"
    options = ("--from", START, "--every", 24, "--standard", "cn-2012", "--index", index_file)
    output = hazecast(
        "backtest", "starter", history_file, *SITE, *options, "--target", "co", "--out", hourly_file
    )
    assert "pm25, o3, co" in " ".join(output.split())
    table = pl.read_csv(index_file, try_parse_dates=True)
    assert table.columns == ["sensor", "origin", "day", "index", "category", "pollutant"]
    assert {*table.select("sensor", "pollutant").rows()} == {("park", "o3"), ("road", "co")}
    assert table.height == 2 * 3 * 4
    assert pl.read_csv(hourly_file)["p50"].max() > 10_000

    frame = hc.backtest(
        "starter", history_file, START, every=24, index=True, standard="cn-2012", timezone="UTC"
    )
    assert frame.rows() == table.rows()
    report = hazecast(
        "verify", index_file, history_file, *SITE, "--standard", "cn-2012", "--out", tmp_path / "report.html"
    )
    assert "overall index" in report


def test_history_without_pm25_has_an_index(history_file, tmp_path):
    options = ("--only", "road", "--from", "2025-06-06T11:00", "--index", tmp_path / "index.csv")
    hazecast("backtest", "starter", history_file, *SITE, *options, "--every", 24)
    assert pl.read_csv(tmp_path / "index.csv")["pollutant"].to_list() == ["co"] * 4


def test_forecast_of_a_gas_equals_the_first_of_its_backtest(history_file):
    options = {"target": "o3", "timezone": "UTC"}
    forecast = hc.forecast("starter", history_file, at=START, **options)
    first = hc.backtest("starter", history_file, START, every=1000, **options)
    assert_frame_equal(forecast, first, rel_tol=1e-5)  # float32 sums depend on the size of the batch
    assert forecast["p50"].min() > 20


@pytest.mark.parametrize(
    ("target", "standard", "expected"), [("o3", "us-2024", "going by ozone"), ("co", "eu-2024", "CO is 1")]
)
def test_forecast_command_names_and_plots_the_target(history_file, tmp_path, target, standard, expected):
    options = ("--target", target, "--standard", standard, "--out", tmp_path / "plot.svg")
    output = hazecast("forecast", "starter", history_file, *SITE, *options)
    assert expected in output
    assert "PM2.5" not in output + (tmp_path / "plot.svg").read_text()


def test_unmeasured_target_and_missing_or_shared_outputs_are_refused(history_file, tmp_path):
    command, path = ("backtest", "starter", history_file, *SITE, "--from", START), tmp_path / "out.csv"
    assert "measures: pm25, o3, co" in hazecast(*command, "--target", "so2", "--out", path, status=1)
    assert "same file" in hazecast(*command, "--out", path, "--index", path, status=2)
    assert "--out" in hazecast(*command, status=2)
    assert not path.exists()
