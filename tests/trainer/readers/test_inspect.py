"""The output of `hazecast inspect`."""

import csv
import math
import os
import subprocess
import sys
from datetime import UTC, datetime

import numpy as np
import polars as pl
import pytest

from hazecast_edge.common.errors import UserError
from tests.support.commands import hazecast
from tests.support.history import read_sources, write_file

START = 1_709_251_200


@pytest.fixture
def history_path(tmp_path):
    """Ten days of one sensor, with a five-hour gap and two saturated hours."""
    pm25 = {hour: round(20 + 8 * math.sin(hour / 4), 1) for hour in range(240) if not 100 <= hour < 105}
    pm25 |= {200: 999.9, 201: 999.9}
    rows = "".join(f"{START + 3600 * hour},=roof,{value},50\n" for hour, value in pm25.items())
    return write_file(tmp_path / "air.csv", f"timestamp,device,PM2.5,Temp (F)\n{rows}")


def test_reports_contents_and_parsing(history_path):
    lines = [" ".join(line.split()) for line in hazecast("inspect", history_path).splitlines()]
    assert lines[:2] == ["233 hours of PM2.5 from 1 sensor", "2024-03-01 00:00 to 2024-03-10 23:00, UTC"]
    assert "temperature Temp (F) °F" in lines
    assert any(line.startswith("=roof raw 2024-03-01 2024-03-10 233 97% 2 5 ") for line in lines)
    assert any(line.startswith("saturated =roof") and line.endswith(" 2 2") for line in lines)


def test_exported_table_is_not_calibrated_again(history_path, tmp_path):
    config = write_file(tmp_path / "site.toml", '[sensors."=roof"]\ncalibration = {slope = 0.5}')
    first_export, second_export = tmp_path / "once.csv", tmp_path / "twice.csv"
    hazecast("inspect", history_path, "--config", config, "--out", first_export)
    hazecast("inspect", first_export, "--config", config, "--out", second_export)
    assert first_export.read_text().splitlines()[:2] == [
        "time,sensor,pm25,temperature,pm25_raw",
        "2024-03-01T00:00:00+00:00,'=roof,10,10,20",
    ]
    assert second_export.read_text() == first_export.read_text()


def test_repair_marks_filled_hours_which_read_back_as_gaps(history_path, tmp_path):
    hazecast("inspect", history_path, "--repair", "--imputer", "linear", "--out", tmp_path / "filled.csv")
    filled = pl.read_csv(tmp_path / "filled.csv", infer_schema_length=None)
    assert filled["pm25"].count() == 240
    assert np.flatnonzero(filled["filled"]).tolist() == [*range(100, 105), 200, 201]
    np.testing.assert_allclose(filled["pm25"][99:106], np.linspace(*filled["pm25"][[99, 105]], 7), rtol=1e-5)
    assert hazecast("inspect", tmp_path / "filled.csv").startswith("233 hours")


def test_exports_to_named_pipe(history_path, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with os.fdopen(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)) as output:
        hazecast("inspect", history_path, "--out", pipe)
        assert len(output.readlines()) == 236


def test_prints_warnings_and_errors(tmp_path):
    path = write_file(tmp_path / "a.csv", "time,pm25\n2024-03-13 08:00,5\n2024-03-13 09:00,broken\n")
    assert "--timezone" in hazecast("inspect", path, status=1)
    assert "such as 'broken'" in hazecast("inspect", path, "--timezone", "UTC")
    assert "There is no file" in hazecast("inspect", tmp_path / "none.csv", status=1)


def test_real_exports_match_expected_statistics(data_directory, tmp_path):
    with (data_directory / "exports/expected.csv").open() as file:
        cases = list(csv.DictReader(file))
    assert cases
    for case in cases:
        zone_options = ["--timezone", case["timezone"]] if case["timezone"] else []
        hazecast(
            "inspect", data_directory / "exports" / case["file"], *zone_options, "--out", tmp_path / "out.csv"
        )
        hours = pl.read_csv(tmp_path / "out.csv", infer_schema_length=None).drop_nulls("pm25")
        peak = datetime.fromisoformat(hours["time"][hours["pm25"].arg_max()])
        assert (len(hours), hours["pm25"].mean(), peak) == (
            pytest.approx(int(case["hours"]), abs=2),
            pytest.approx(float(case["mean_pm25"]), rel=0.03),
            datetime.fromisoformat(case["peak_hour_utc"]),
        ), case["file"]


def test_unusable_real_exports_explain_the_cause(data_directory):
    def run_inspect(name, *options, status=1):
        return hazecast("inspect", data_directory / "exports" / name, *options, status=status)

    assert "no PM2.5 column" in (output := run_inspect("no-pm-column.csv"))
    assert "CO(GT)" in output
    assert "--column pm25=" in run_inspect("anonymous-columns.csv")
    assert "6 values of pm25 outside" in run_inspect(
        "anonymous-columns.csv", "--column", "pm25=field4", status=0
    )
    assert "needs hourly or finer" in run_inspect("daily-cities.csv")


def test_real_inputs_match_expected_statistics(data_directory):
    with (data_directory / "inputs/expected.csv").open() as file:
        cases = list(csv.DictReader(file))
    assert cases
    for case in cases:
        columns = ["pm25=Registros*"] if case["file"] == "sinca.csv" else []  # it names no pollutant
        path = data_directory / "inputs" / case["file"]
        table = read_sources(path, timezone=case["timezone"] or None, columns=columns).raw
        pm25 = table.get_column("pm25")
        peak = datetime.fromtimestamp(table.hours[np.nanargmax(pm25) % table.length], UTC)
        assert (np.isfinite(pm25).sum(), np.nanmean(pm25), peak) == (
            int(case["hours"]),
            pytest.approx(float(case["mean_pm25"]), abs=0.01),
            datetime.fromisoformat(case["peak_hour_utc"]),
        ), case["file"]


def test_prints_under_ascii_locale(history_path):
    environment = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    command = [sys.executable, "-m", "hazecast_trainer", "inspect", history_path]
    assert (
        b"PM2.5 (?g/m?)" in subprocess.run(command, env=environment, capture_output=True, check=True).stdout
    )


def test_history_without_pm25_is_inspected_with_a_target(tmp_path):
    rows = "".join(f"{START + 3600 * hour},kerb,{30 + hour}\n" for hour in range(5))
    path = write_file(tmp_path / "gas.csv", f"time,sensor,NO2\n{rows}")
    with pytest.raises(UserError, match=r"--target .* such as no2"):
        read_sources(path)
    output = hazecast("inspect", path, "--target", "no2", "--out", tmp_path / "hourly.csv")
    lines = [" ".join(line.split()) for line in output.splitlines()]
    assert lines[0] == "5 hours of NO₂ from 1 sensor"
    assert "kerb raw 2024-03-01 2024-03-01 5 100% 0 0 32.00 34.00" in lines
    assert pl.read_csv(tmp_path / "hourly.csv")["no2"].to_list() == [30, 31, 32, 33, 34]
